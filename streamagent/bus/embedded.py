"""The bus without a broker: one SQLite file, shared by the processes of one computer.

Each topic has one partition.
"""

import secrets
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager

import structlog

from streamagent.bus import BusError, ReassignedError
from streamagent.bus.registry import Registry
from streamagent.bus.sqlite import explain, network_file_system, open_database, scrub, transaction
from streamagent.config import Config
from streamagent.errors import InputError
from streamagent.formats.topics import DAY, Offsets, Outgoing, Record, Topic, keeping

FORMAT = 1
SCHEMA = """
CREATE TABLE log (
    topic TEXT NOT NULL, offset INTEGER NOT NULL, timestamp INTEGER NOT NULL,
    key BLOB, value BLOB, compacted INTEGER NOT NULL
);
CREATE INDEX by_topic ON log (topic, offset);
CREATE UNIQUE INDEX by_key ON log (topic, key) WHERE compacted;
CREATE TABLE ends (topic TEXT PRIMARY KEY, offset INTEGER NOT NULL);
CREATE TABLE owners (name TEXT PRIMARY KEY, token TEXT NOT NULL);
CREATE TABLE checkpoints (topic TEXT PRIMARY KEY, offset INTEGER NOT NULL);
CREATE TABLE identity AS SELECT hex(randomblob(16));
"""
POLL_SECONDS = 0.01
POLL_RECORDS = 10_000
POLL_BYTES = 32 << 20
EXPIRY_SECONDS = 60


@contextmanager
def _bus_errors() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError) as error:
        raise BusError(f"the embedded log in state_dir failed: {explain(error)}") from error


def _offset(db: sqlite3.Connection, table: str, topic: str) -> int:
    row = db.execute(f"SELECT offset FROM {table} WHERE topic = ?", (topic,)).fetchone()
    return int(row[0]) if row else 0


class EmbeddedBus:
    def __init__(self, config: Config) -> None:
        self.config, self.path = config, config.state_dir / "log.sqlite"

    def open(self) -> sqlite3.Connection:
        with _bus_errors():
            return open_database(self.path, SCHEMA, FORMAT)

    @_bus_errors()
    def check_exists(self) -> None:
        if not self.path.exists():
            raise InputError(
                f"there is no embedded log in {self.path.parent.resolve()}: give the service's"
                " configuration with -c, or its folder with --set state_dir=FOLDER"
            )

    @_bus_errors()
    def create_topics(self) -> None:
        if kind := network_file_system(self.path):
            raise InputError(
                f"the embedded log needs a local disk, but {self.path.parent.resolve()} is on a"
                f" network share ({kind}): set state_dir to a local folder"
            )
        if not (folder := self.config.state_dir).exists():  # perhaps not the service's
            structlog.get_logger().info("starting a new embedded log", folder=str(folder.resolve()))
        self.open().close()

    def reader(self, topic: Topic, start: Offsets | None = None) -> "_Reader":
        return _Reader(self, topic, (start or {}).get(0))

    def writer(self, exclusive: str | None = None) -> "_Writer":
        return _Writer(self, exclusive)

    def claim(self) -> "_Claim":
        return _Claim(self)

    def ends(self, topic: Topic) -> Offsets:
        with closing(self.reader(topic)) as reader:
            return {0: reader.end()}

    @_bus_errors()
    def checkpoints(self) -> Offsets:
        with closing(self.open()) as db:
            return {0: _offset(db, "checkpoints", self.config.topics.name(Topic.MEASUREMENTS))}

    @_bus_errors()
    def identity(self, topic: Topic) -> str:
        with closing(self.open()) as db:
            (log,) = db.execute("SELECT * FROM identity").fetchone()
        return f"{self.config.topics.name(topic)} {log}"

    def lifetime(self, topic: Topic) -> float | None:
        return keeping(topic, self.config).seconds

    @_bus_errors()
    def rewrite(self, changes: Sequence[tuple[Topic, int, bytes | None]]) -> None:
        """Gives the records at these offsets other values, or deletes them. Nothing that has ever
        been deleted is then left in the file."""
        with closing(self.open()) as db:
            with transaction(db):
                for topic, offset, value in changes:
                    which, place = (
                        "topic = ? AND offset = ?",
                        (self.config.topics.name(topic), offset),
                    )
                    if value is None:
                        db.execute(f"DELETE FROM log WHERE {which}", place)
                    else:
                        db.execute(f"UPDATE log SET value = ? WHERE {which}", (value, *place))
            scrub(db)

    def close(self) -> None:
        """Each reader and writer has its own connection, so nothing is held here."""


class _Reader:
    @_bus_errors()
    def __init__(self, bus: EmbeddedBus, topic: Topic, start: int | None) -> None:
        self.db = bus.open()
        self.name = bus.config.topics.name(topic)
        self.position, self.skipped = start or 0, 0
        if start is not None and not keeping(topic, bus.config).compacted:
            query = "SELECT min(offset) FROM log WHERE topic = ?"
            (first,) = self.db.execute(query, (self.name,)).fetchone()
            self.skipped = max(0, (self.end() if first is None else first) - start)

    @_bus_errors()
    def poll(self, timeout: float) -> list[Record]:
        deadline = time.monotonic() + timeout
        while not (records := self._read()) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
        return records

    def _read(self) -> list[Record]:
        query = (
            "SELECT 0, offset, timestamp, key, value FROM log"
            " WHERE topic = ? AND offset >= ? ORDER BY offset LIMIT ?"
        )
        records, size = [], 0
        with closing(self.db.execute(query, (self.name, self.position, POLL_RECORDS))) as rows:
            for row in rows:
                records.append(Record._make(row))
                size += len(row[4] or b"")
                if size > POLL_BYTES:
                    break
        if records:
            self.position = records[-1].offset + 1
        return records

    def drain(self) -> Iterator[Record]:
        end = self.end()
        while self.position < end and (records := self.poll(0)):
            yield from records

    @_bus_errors()
    def end(self) -> int:
        return _offset(self.db, "ends", self.name)

    def close(self) -> None:
        self.db.close()


class _Writer:
    @_bus_errors()
    def __init__(self, bus: EmbeddedBus, exclusive: str | None) -> None:
        self.db = bus.open()
        self.topics = {t: (bus.config.topics.name(t), keeping(t, bus.config)) for t in Topic}
        self.owner = exclusive and (f"{bus.config.topics.prefix}.{exclusive}", secrets.token_hex())
        if self.owner:
            with transaction(self.db):
                self.db.execute("REPLACE INTO owners VALUES (?, ?)", self.owner)

    @_bus_errors()
    def write(self, messages: Sequence[Outgoing]) -> None:
        with transaction(self.db):
            self.append(messages)

    def append(self, messages: Sequence[Outgoing]) -> None:
        holds = "SELECT 1 FROM owners WHERE name = ? AND token = ?"
        if self.owner and not self.db.execute(holds, self.owner).fetchone():
            raise BusError(f"another process has taken over as {self.owner[0]}")
        now = int(time.time() * 1000)
        ends: dict[str, int] = {}
        for topic, key, value, _ in messages:
            name, keep = self.topics[topic]
            if value is None and keep.compacted:
                self.db.execute(
                    "DELETE FROM log WHERE topic = ? AND key = ? AND compacted", (name, key)
                )
                continue
            offset = ends.get(name) or _offset(self.db, "ends", name)
            ends[name] = offset + 1
            row = name, offset, now, key, value, keep.compacted
            self.db.execute("REPLACE INTO log VALUES (?, ?, ?, ?, ?, ?)", row)
        self.db.executemany("REPLACE INTO ends VALUES (?, ?)", ends.items())

    def close(self) -> None:
        self.db.close()


class _Claim:
    partitions = 1
    skipped = 0  # a measurement expires only once it has been read

    def __init__(self, bus: EmbeddedBus) -> None:
        self.bus = bus
        self.writer = bus.writer("decider")
        self.reader = bus.reader(Topic.MEASUREMENTS)
        self.registry = Registry(bus)
        self.forgotten = frozenset(self.registry.history.forgotten)
        self.next_expiry = 0.0

    def restore(self) -> Iterator[Record]:
        self.registry.refresh()
        self.forgotten = frozenset(self.registry.history.forgotten)
        with _bus_errors():
            self.reader.position = _offset(self.reader.db, "checkpoints", self.reader.name)
        with closing(self.bus.reader(Topic.STATE)) as changelog:
            yield from changelog.drain()

    def poll(self, timeout: float) -> Sequence[Record]:
        end = self.reader.end()
        if not (records := self.reader.poll(timeout)):  # the last ones may have been deleted
            self.reader.position = max(self.reader.position, end)
        return records

    def strays(self, runs: Mapping[str, int]) -> set[str]:
        return set()

    @_bus_errors()
    def commit(self, messages: Sequence[Outgoing], *, checkpoint: bool) -> None:
        with transaction(self.writer.db):
            self.registry.refresh()  # within the transaction, so nothing follows a forgetting
            if len(self.registry.history.forgotten) > len(self.forgotten):
                raise ReassignedError
            self.writer.append(messages)
            if checkpoint:
                db, name, position = self.writer.db, self.reader.name, self.reader.position
                if position != _offset(db, "checkpoints", name):  # an idle service writes nothing
                    db.execute("REPLACE INTO checkpoints VALUES (?, ?)", (name, position))
                self._expire()

    def _expire(self) -> None:
        now = time.time()
        if now < self.next_expiry:
            return
        retention = self.bus.config.stream.retention_days * DAY
        self.next_expiry = now + min(EXPIRY_SECONDS, retention / 10)
        young = "SELECT offset FROM log WHERE topic = ? AND timestamp >= ? ORDER BY offset LIMIT 1"
        for topic, (name, keep) in self.writer.topics.items():
            if keep.seconds is None:
                continue
            row = self.writer.db.execute(young, (name, (now - keep.seconds) * 1000)).fetchone()
            below = row[0] if row else 2**62
            if topic is Topic.MEASUREMENTS:
                below = min(below, self.reader.position)
            self.writer.db.execute("DELETE FROM log WHERE topic = ? AND offset < ?", (name, below))

    def positions(self) -> Offsets:
        return {0: self.reader.position}

    def ends(self) -> Offsets:
        return {0: self.reader.end()}

    def close(self) -> None:
        self.registry.close()
        self.reader.close()
        self.writer.close()
