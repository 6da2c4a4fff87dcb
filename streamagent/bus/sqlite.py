"""Opens the SQLite files in `state_dir`."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock

from streamagent.errors import InputError

JOURNAL_BYTES = 16 << 20  # what the write-ahead log shrinks to after a burst
BUSY_SECONDS = 30
TURN_POLL_SECONDS = 0.002  # about as long as a small commit takes
MOUNTS = Path("/proc/self/mountinfo")
NETWORK_FILE_SYSTEMS = {"nfs", "nfs4", "cifs", "smb3", "ceph", "fuse.sshfs", "fuse.glusterfs"}


def network_file_system(path: Path) -> str | None:
    """Its kind, if the path is known to be on one. SQLite's write-ahead log relies on shared
    memory and on locks, which such a file system does not carry between computers."""
    path = path.resolve()
    if path.drive.startswith("\\\\"):
        return "a Windows share"
    if not MOUNTS.exists():
        return None
    device = next(folder for folder in path.parents if folder.exists()).stat().st_dev
    for mount in MOUNTS.read_text("utf-8", "replace").splitlines():
        number, kind = mount.split()[2], mount.partition(" - ")[2].split()[0]
        if number == f"{os.major(device)}:{os.minor(device)}" and kind in NETWORK_FILE_SYSTEMS:
            return kind
    return None


def open_database(path: Path, schema: str, version: int) -> sqlite3.Connection:
    """Creates the file if needed. A commit on the connection survives a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    db = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None)
    try:
        with FileLock(f"{path}.lock"):  # switching to WAL does not wait for other connections
            (found,) = db.execute("PRAGMA user_version").fetchone()
            if found == 0:
                db.execute("PRAGMA journal_mode = WAL")
                db.executescript(f"BEGIN; {schema} PRAGMA user_version = {version}; COMMIT")
            elif found != version:
                raise InputError(f"{path} has format {found}, but this release reads {version}")
        db.execute("PRAGMA synchronous = FULL")
        db.execute(f"PRAGMA journal_size_limit = {JOURNAL_BYTES}")
    except BaseException:
        db.close()
        raise
    return db


def among(run_ids: Iterable[str]) -> tuple[str, dict[str, str]]:
    """The SQL that tests for one of these ids, however many they are, and its parameter."""
    return "IN (SELECT value FROM json_each(:ids))", {"ids": json.dumps(list(run_ids))}


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_damage(error: Exception) -> bool:
    return _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


def explain(error: Exception) -> str:
    if is_damage(error):
        return f"the file is damaged ({error})"
    if _code(error) in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
        return f"the disk is full or failing ({error})"
    return str(error)


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    with _turn(db):
        db.execute("BEGIN IMMEDIATE")
        with db:
            yield


def scrub(db: sqlite3.Connection) -> None:
    """Writes the file anew, since deleted rows linger in free pages and in the write-ahead log."""
    with _turn(db):
        db.execute("VACUUM")
        busy, _, _ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if busy:
        raise sqlite3.OperationalError("a reader keeps deleted rows on the disk, so try again")


@contextmanager
def _turn(db: sqlite3.Connection) -> Iterator[None]:
    """Every write goes through this.

    A commit may copy the write-ahead log into the file, after SQLite has let the next writer in.
    Before SQLite 3.51.3 that writer can restart the log unnoticed, and commits are lost (the
    "WAL-reset bug" in sqlite.org/wal.html). So writers take turns until the copy is over too.
    """
    _, _, path = db.execute("PRAGMA database_list").fetchone()
    with ExitStack() as turn:
        try:
            lock = FileLock(f"{path}.write.lock")
            turn.enter_context(lock.acquire(BUSY_SECONDS, TURN_POLL_SECONDS))
        except OSError as error:
            raise sqlite3.OperationalError(f"no turn to write: {error}") from error
        yield
