"""Opens the SQLite files in `state_dir`."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from streamagent.errors import InputError


def open_database(path: Path, schema: str, version: int) -> sqlite3.Connection:
    """Creates the file if needed. A commit on the connection survives a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    db = sqlite3.connect(path, timeout=30, isolation_level=None)
    with FileLock(f"{path}.lock"):  # switching to WAL does not wait for other connections
        (found,) = db.execute("PRAGMA user_version").fetchone()
        if found == 0:
            db.execute("PRAGMA journal_mode = WAL")
            db.executescript(f"BEGIN; {schema} PRAGMA user_version = {version}; COMMIT")
        elif found != version:
            db.close()
            raise InputError(f"{path} has format {found}, but this release reads {version}")
    db.execute("PRAGMA synchronous = FULL")
    return db


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield
