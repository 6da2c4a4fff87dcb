"""The history's tables, and the file that holds them."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from streamagent.config import Config

FORMAT = 1
# A run's decision, record and label come in any order, and each fills its own columns.
# Times are in seconds since 1970. `stops` is the step at which the instrument was told to stop, or
# would have been outside shadow mode. `partition` and `offset` are those of the run's record.
SCHEMA = """
CREATE TABLE runs (
    run_id TEXT PRIMARY KEY,
    at REAL, answer TEXT, probability REAL, step INTEGER, reason TEXT, version INTEGER, plate TEXT,
    early INTEGER, unbiased INTEGER, control INTEGER, shadow INTEGER, paused INTEGER,
    sample INTEGER, stops INTEGER, decision_id TEXT,
    recorded REAL, partition INTEGER, offset INTEGER, measured INTEGER, complete INTEGER,
    whole TEXT, run_group TEXT, reused INTEGER, reused_at REAL,
    label TEXT, label_group TEXT, labelled REAL
);
CREATE INDEX by_decision ON runs (at, run_id);
CREATE INDEX by_label ON runs (labelled);
CREATE INDEX by_length ON runs (measured) WHERE complete AND unbiased;
CREATE TABLE labels (run_id TEXT, label TEXT, label_group TEXT, at REAL, partition INTEGER);
CREATE INDEX by_run ON labels (run_id);
CREATE TABLE plates (plate TEXT PRIMARY KEY, at REAL NOT NULL, stops INTEGER);
CREATE TABLE rejected (
    kind TEXT, run_id TEXT, cause TEXT NOT NULL, at REAL NOT NULL, messages INTEGER NOT NULL,
    PRIMARY KEY (kind, run_id)
);
CREATE TABLE offsets (
    topic TEXT, partition INTEGER, offset INTEGER NOT NULL, PRIMARY KEY (topic, partition)
);
CREATE TABLE about (source TEXT NOT NULL, level INTEGER NOT NULL, changes INTEGER NOT NULL);
INSERT INTO about VALUES ('', 0, 0);
"""


def path_of(config: Config) -> Path:
    return config.state_dir / f"{config.topics.prefix}.history.sqlite"


def in_memory() -> sqlite3.Connection:
    db = sqlite3.connect(":memory:", isolation_level=None)
    db.executescript(SCHEMA)
    return db


def for_reading(config: Config) -> sqlite3.Connection:
    """The service's file as it is at this moment, or an empty history if it has no usable one."""
    with suppress(sqlite3.Error, OSError):
        address = f"{path_of(config).resolve().as_uri()}?mode=rw"  # which creates nothing
        db = sqlite3.connect(address, uri=True, isolation_level=None)
        with suppress(sqlite3.Error):
            db.execute("BEGIN")
            if db.execute("PRAGMA user_version").fetchone() == (FORMAT,):
                return db
        db.close()
    return in_memory()


def copy_of(config: Config) -> sqlite3.Connection:
    """In memory, where a command can bring it up to date without disturbing the service."""
    copy = sqlite3.connect(":memory:", isolation_level=None)
    with suppress(sqlite3.Error), closing(for_reading(config)) as db:
        db.backup(copy)
        return copy
    copy.close()
    return in_memory()


def remove(config: Config) -> None:
    for suffix in ("", "-wal", "-shm"):
        Path(f"{path_of(config)}{suffix}").unlink(missing_ok=True)
