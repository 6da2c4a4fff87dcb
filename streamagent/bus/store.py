"""The learner's store: decided runs and labels, joined whichever comes first.

It is only a copy of the runs, labels and memory topics, so a learner can rebuild it from the bus.
"""

import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path

from msgspec import Struct

from streamagent.bus.labels import Arrival, label_that_counts
from streamagent.bus.sqlite import among, explain, is_damage, open_database, scrub, transaction
from streamagent.config import Config
from streamagent.errors import InputError
from streamagent.formats.records import RunRecord, pack, shape_of, unpack
from streamagent.formats.topics import DAY, Offsets, Record
from streamagent.messages import WITHDRAWN, Label
from streamagent.online.outcome import Outcome

FORMAT = 1
SCHEMA = """
CREATE TABLE runs (run_id TEXT PRIMARY KEY, timestamp INTEGER NOT NULL, record BLOB NOT NULL);
CREATE INDEX by_age ON runs (timestamp);
CREATE TABLE labels (
    run_id TEXT NOT NULL, label TEXT NOT NULL, "group" TEXT, timestamp INTEGER NOT NULL,
    partition INTEGER NOT NULL
);
CREATE UNIQUE INDEX by_run ON labels (run_id, label);
CREATE TABLE reused (run_id TEXT PRIMARY KEY, timestamp INTEGER NOT NULL);
CREATE TABLE offsets (
    source TEXT, partition INTEGER, offset INTEGER NOT NULL, PRIMARY KEY (source, partition)
);
"""
WAITING = "run_id NOT IN (SELECT run_id FROM runs)"
UNMET = f"{WAITING} AND label != '{WITHDRAWN}'"


class Remembered(Struct):
    """Memory topic: the store's rows for one run."""

    timestamp: int
    record: bytes
    labels: list[tuple[str, str | None, int, int]]


class StoreError(Exception):
    """The store cannot be used. Opening it again may work."""


class _BadRecordError(sqlite3.DatabaseError):
    sqlite_errorcode = sqlite3.SQLITE_CORRUPT


def _path(config: Config) -> Path:
    return config.state_dir / f"{config.topics.prefix}.learner.sqlite"


@contextmanager
def open_store(config: Config) -> Iterator["Store"]:
    """A store that proves damaged is set aside, so that the next one starts empty."""
    path = _path(config)
    try:
        with closing(Store(config)) as store:
            yield store
    except sqlite3.Error as error:
        if not is_damage(error):
            raise StoreError(f"{path}: {explain(error)}") from error
        for suffix in ("-wal", "-shm"):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
        aside = path.replace(f"{path}.damaged")
        raise StoreError(f"{aside}: {explain(error)}; rebuilding it from the bus") from error


def forget_in_file(config: Config, run_ids: Collection[str]) -> None:
    """If this `state_dir` has a store. A learner may be using it."""
    if _path(config).exists():
        with closing(Store(config)) as store:
            store.forget(run_ids)
            scrub(store.db)


class Store:
    def __init__(self, config: Config) -> None:
        self.config, self.path, self.shape = config, _path(config), shape_of(config.task)
        self.db = open_database(self.path, SCHEMA, FORMAT)

    def transaction(self) -> AbstractContextManager[None]:
        return transaction(self.db)

    def offsets(self, source: str) -> Offsets:
        """How far a topic has been read. `source` is its identity on the bus."""
        query = "SELECT partition, offset FROM offsets WHERE source = ?"
        return dict(self.db.execute(query, (source,)))

    def mark_read(self, source: str, records: Iterable[Record]) -> None:
        reached = {record.partition: record.offset + 1 for record in records}
        rows = [(source, *item) for item in reached.items()]
        self.db.executemany("REPLACE INTO offsets VALUES (?, ?, ?)", rows)

    def put_run(self, run_id: str, timestamp: int, record: bytes) -> bool:
        """Returns whether the run has another decision too, as when it was split between deciders.
        Its labels are then distrusted.

        A run that the memory holds outlasts its id, so a new run must not inherit its labels.
        """
        retention = self.config.stream.retention_days * DAY * 1000
        old = self.db.execute(
            "SELECT timestamp, record FROM runs WHERE run_id = ?", (run_id,)
        ).fetchone()
        other = bool(old) and _run(old[1]).decision != _run(record).decision
        if split := other and abs(timestamp - old[0]) <= retention:
            self.put_reuse(run_id, int(timestamp + retention))
        elif other:
            stale = "DELETE FROM labels WHERE run_id = ? AND timestamp < ?"
            self.db.execute(stale, (run_id, old[0] + retention))
        self.db.execute("REPLACE INTO runs VALUES (?, ?, ?)", (run_id, timestamp, record))
        return bool(split)

    def put_reuse(self, run_id: str, timestamp: int) -> None:
        self.db.execute("REPLACE INTO reused VALUES (?, ?)", (run_id, timestamp))

    def put_label(self, label: Label, timestamp: int, partition: int = 0) -> None:
        """Keeps labels of unknown classes too: they count once the class is configured.

        A run has one row for each class, so the row takes over the time and the group that
        `label_that_counts` would have found in the one that it replaces.
        """
        run_id, earlier = label.run_id, self._arrivals(label.run_id)
        for old in earlier:
            if old.partition == partition or old.label.label == label.label:
                timestamp = max(timestamp, old.timestamp)
        latest = label_that_counts([*earlier, Arrival(label, timestamp, partition)], ())
        if label.label == WITHDRAWN:
            withdrawn = "DELETE FROM labels WHERE run_id = ? AND timestamp <= ?"
            self.db.execute(withdrawn, (run_id, timestamp))
        group = label.group or (latest.group if latest and latest.label == label.label else None)
        row = run_id, label.label, group, timestamp, partition
        self.db.execute("REPLACE INTO labels VALUES (?, ?, ?, ?, ?)", row)

    def _labels(self, run_id: str) -> list[tuple[str, str | None, int, int]]:
        """The latest last."""
        query = 'SELECT label, "group", timestamp, partition FROM labels WHERE run_id = ?'
        return self.db.execute(f"{query} ORDER BY timestamp, rowid", (run_id,)).fetchall()

    def _arrivals(self, run_id: str) -> list[Arrival]:
        return [
            Arrival(Label(run_id, label, group), timestamp, partition)
            for label, group, timestamp, partition in self._labels(run_id)
        ]

    def outcome(self, run_id: str) -> Outcome | None:
        """The decided run, with the label that counts if there is one."""
        query = """SELECT record, reused.timestamp >= runs.timestamp
            FROM runs LEFT JOIN reused USING (run_id) WHERE run_id = ?"""
        row, task = self.db.execute(query, (run_id,)).fetchone(), self.config.task
        if row is None or (run := _run(row[0])).shape != self.shape:
            return None
        run.reused |= bool(row[1])
        found = label_that_counts(self._arrivals(run_id), task.classes)
        return run.outcome(task, found.label, found.group) if found else run.outcome(task)

    def outcomes(self) -> Iterator[tuple[float, Outcome]]:
        """All of them, with when each was last recorded, the oldest first."""
        query = "SELECT timestamp, run_id FROM runs ORDER BY timestamp, rowid"
        for timestamp, run_id in self.db.execute(query):
            if outcome := self.outcome(run_id):
                yield timestamp / 1000, outcome

    def export(self, run_id: str) -> bytes | None:
        """A run with its labels, for the memory topic."""
        query = "SELECT timestamp, record FROM runs WHERE run_id = ?"
        row = self.db.execute(query, (run_id,)).fetchone()
        return pack(Remembered(row[0], row[1], self._labels(run_id))) if row else None

    def adopt(self, run_id: str, exported: bytes) -> None:
        """Adds whatever of an exported run is not here."""
        found: Remembered = unpack(exported, Remembered)
        row = run_id, found.timestamp, found.record
        if self.db.execute("INSERT OR IGNORE INTO runs VALUES (?, ?, ?)", row).rowcount:
            rows = [(run_id, *label) for label in found.labels]
            self.db.executemany("INSERT OR IGNORE INTO labels VALUES (?, ?, ?, ?, ?)", rows)

    def forget(self, run_ids: Collection[str]) -> bool:
        """Returns whether there was anything to delete."""
        theirs, ids = among(run_ids)
        with self.transaction():
            deleted = [
                self.db.execute(f"DELETE FROM {table} WHERE run_id {theirs}", ids).rowcount
                for table in ("runs", "labels", "reused")
            ]
        return any(deleted)

    def waiting_labels(self) -> int:
        """Labels whose run has no decision yet."""
        return int(self.db.execute(f"SELECT count(*) FROM labels WHERE {UNMET}").fetchone()[0])

    def labels_that_wait(self) -> Iterator[Label]:
        for (run_id,) in self.db.execute(f"SELECT DISTINCT run_id FROM labels WHERE {UNMET}"):
            if found := label_that_counts(self._arrivals(run_id), self.config.task.classes):
                yield found

    def unlabelled_since(self, before: int) -> list[str]:
        """The runs that are older than this, and have had no label since."""
        query = f"""SELECT run_id FROM runs WHERE timestamp < :before AND run_id NOT IN (
            SELECT run_id FROM labels WHERE label != '{WITHDRAWN}' OR timestamp >= :before)"""
        return [run_id for (run_id,) in self.db.execute(query, {"before": before})]

    def expire(self, before: int, keep: Collection[str], most_waiting: int) -> int:
        """Removes old rows, except those of `keep`. Returns how many labels never met a run."""
        kept, ids = among(keep)
        old, arguments = f"timestamp < :before AND run_id NOT {kept}", {"before": before, **ids}
        newest = f"SELECT rowid FROM labels WHERE {WAITING} ORDER BY rowid DESC"
        with self.transaction():
            run = self.db.execute
            lost = run(f"DELETE FROM labels WHERE {old} AND {UNMET}", arguments).rowcount
            run(f"DELETE FROM labels WHERE {old} AND {WAITING}", arguments)
            excess = f"DELETE FROM labels WHERE rowid IN ({newest} LIMIT -1 OFFSET ?)"
            lost += run(excess, (most_waiting,)).rowcount
            gone = f"run_id IN (SELECT run_id FROM runs WHERE {old})"
            run(f"DELETE FROM labels WHERE {gone}", arguments)
            run(f"DELETE FROM runs WHERE {old}", arguments)
            run(f"DELETE FROM reused WHERE {old}", arguments)
        return lost

    def close(self) -> None:
        self.db.close()


def _run(record: bytes) -> RunRecord:
    try:
        return unpack(record, RunRecord)
    except InputError as error:
        raise _BadRecordError(str(error)) from None
