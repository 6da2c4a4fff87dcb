"""Copies records from the bus into the history. Each batch is stored with its offsets."""

import hashlib
import json
import sqlite3
from collections.abc import Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from itertools import islice
from typing import Any

import msgspec
import structlog

from streamagent.bus import Bus, Reader
from streamagent.bus.labels import Arrival, label_that_counts
from streamagent.bus.registry import Registry
from streamagent.bus.rejections import Rejections
from streamagent.bus.sqlite import among
from streamagent.config import Config
from streamagent.errors import InputError
from streamagent.formats import mapping
from streamagent.formats.records import REUSED_KEY, CarriedOver, RunRecord, shape_of, unpack
from streamagent.formats.topics import DAY, Offsets, Record, Topic
from streamagent.messages import Decision, Label, PlateDecision, Reason

BATCH = 500  # records in one transaction, which takes about 10 ms
VALUE_BYTES = 4
KEPT_REJECTED = 1_000  # runs; the page shows a few, and `decisions --rejected` has them all
OLD_REJECTED = f"""DELETE FROM rejected WHERE rowid IN (
    SELECT rowid FROM rejected ORDER BY at DESC LIMIT -1 OFFSET {KEPT_REJECTED})"""

log = structlog.get_logger()


class _Published(msgspec.Struct):
    decision_id: str | None = None


class Intake:
    def __init__(self, db: sqlite3.Connection, bus: Bus, config: Config) -> None:
        """Empties a history that is not of these topics and settings, or is ahead of the bus, as
        after a backup was restored."""
        self.db, self.bus, self.config, self.shape = db, bus, config, shape_of(config.task)
        self.decode_label, self.rejections = mapping.label_decoder(config.input), Rejections(config)
        self.forgotten: set[str] = set()
        self.puts = {
            Topic.DECISIONS: self._put_decision,
            Topic.RUNS: self._put_run,
            Topic.PLATES: self._put_plate,
            Topic.LABELS: self._put_labels,
            Topic.REJECTED: self._put_rejected,
        }
        with closing(Registry(bus)) as registry:
            if any(isinstance(event, CarriedOver) for event in registry.history.events):
                self.puts[Topic.MEMORY] = self._put_remembered
        ends = {topic: bus.ends(topic) for topic in self.puts}
        read_by = config.audited()["task"], config.audited()["input"]["labels"]
        named = json.dumps([read_by, *map(bus.identity, self.puts)], sort_keys=True)
        source = hashlib.sha256(named.encode()).hexdigest()
        ahead = any(
            offset > ends[topic].get(partition, 0)
            for topic in self.puts
            for partition, offset in self._offsets(topic).items()
        )
        if ahead or db.execute("SELECT source FROM about").fetchone() != (source,):
            with self._changing():
                for table in "runs", "labels", "plates", "rejected", "offsets":
                    db.execute(f"DELETE FROM {table}")
                db.execute("UPDATE about SET source = ?, level = 0", (source,))

    @contextmanager
    def _changing(self) -> Iterator[None]:
        self.db.execute("BEGIN IMMEDIATE")
        with self.db:
            yield
            self.db.execute("UPDATE about SET changes = changes + 1")

    def _offsets(self, topic: Topic) -> Offsets:
        query = "SELECT partition, offset FROM offsets WHERE topic = ?"
        return dict(self.db.execute(query, (topic,)))

    def readers(self, stack: ExitStack) -> dict[Topic, Reader]:
        return {
            topic: stack.enter_context(closing(self.bus.reader(topic, self._offsets(topic))))
            for topic in self.puts
        }

    def take(self, topic: Topic, records: Iterable[Record]) -> Iterator[None]:
        """Yields after each batch."""
        put, coming = self.puts[topic], iter(records)
        while batch := list(islice(coming, BATCH)):
            with self._changing():
                for record in batch:
                    try:
                        put(record)
                    except (InputError, msgspec.DecodeError, UnicodeDecodeError) as error:
                        log.error("the history skipped a record", topic=topic, cause=str(error))
                if topic is Topic.REJECTED:
                    self.db.execute(OLD_REJECTED)
                reached = {record.partition: record.offset + 1 for record in batch}
                rows = [(topic, *item) for item in reached.items()]
                self.db.executemany("REPLACE INTO offsets VALUES (?, ?, ?)", rows)
            yield

    def forget(self, forgotten: Collection[str]) -> bool:
        """Takes all runs that were ever forgotten. Returns whether it had more to delete."""
        if len(forgotten) <= len(self.forgotten):
            return False
        self.forgotten = set(forgotten)
        with self._changing():
            theirs, ids = among(self.forgotten)
            for table in "runs", "labels", "rejected":
                self.db.execute(f"DELETE FROM {table} WHERE run_id {theirs}", ids)
        return True

    def mark_level(self) -> None:
        with self._changing():
            self.db.execute("UPDATE about SET level = 1")

    def _set(self, run_id: str, **columns: Any) -> None:
        if run_id not in self.forgotten:
            self.db.execute(_upsert(*columns), (run_id, *columns.values()))

    def _put_decision(self, record: Record) -> None:
        """A run that was split between deciders has two, of which one at most has an answer.
        That one is kept, and the run is distrusted as in the learner's store."""
        decision = msgspec.json.decode(record.value or b"", type=Decision)
        decision_id = msgspec.json.decode(record.value or b"", type=_Published).decision_id
        at, retention = record.timestamp / 1000, self.config.stream.retention_days * DAY
        query = "SELECT 1 FROM runs WHERE run_id = ? AND decision_id != ? AND at >= ?"
        if self.db.execute(query, (decision.run_id, decision_id, at - retention)).fetchone():
            self._set(decision.run_id, reused_at=at + retention)
            if decision.label is None:
                return
        self._set(
            decision.run_id,
            at=at,
            answer=decision.label,
            probability=decision.probabilities.get(decision.label or ""),
            step=decision.step,
            reason=decision.reason.value,
            version=decision.model_version,
            plate=decision.plate,
            early=decision.early,
            unbiased=decision.unbiased,
            control=decision.control,
            shadow=decision.shadow,
            paused=decision.paused,
            sample=not self.config.task.expected(decision.facts),
            stops=_stops(decision),
            decision_id=decision_id,
        )

    def _put_run(self, record: Record) -> None:
        key, at = record.key or b"", record.timestamp / 1000
        if record.value is None:
            return
        if key.endswith(REUSED_KEY):
            self._set(key.removesuffix(REUSED_KEY).decode(), reused_at=at)
            return
        run: RunRecord = unpack(record.value, RunRecord)
        if run.shape == self.shape:
            self._set(
                key.decode(),
                recorded=at,
                partition=record.partition,
                offset=record.offset,
                measured=len(run.values) // (VALUE_BYTES * len(self.config.task.channels)),
                complete=run.complete,
                whole=run.whole,
                run_group=run.group,
                reused=run.reused,
            )

    def _put_remembered(self, record: Record) -> None:
        """A run that was carried over has no decision here, yet labels come for it."""
        if record.value and (run_id := (record.key or b"").decode()) not in self.forgotten:
            self.db.execute(
                """INSERT INTO runs (run_id, recorded) VALUES (?, ?)
                ON CONFLICT DO UPDATE SET recorded = coalesce(recorded, excluded.recorded)""",
                (run_id, record.timestamp / 1000),
            )

    def _put_plate(self, record: Record) -> None:
        end = msgspec.json.decode(record.value or b"", type=PlateDecision)
        row = end.plate, record.timestamp / 1000, _stops(end)
        self.db.execute("REPLACE INTO plates VALUES (?, ?, ?)", row)

    def _put_labels(self, record: Record) -> None:
        """A label that is sent again takes the place of its earlier row, so a run has few."""
        at = record.timestamp / 1000
        repeated = """DELETE FROM labels WHERE run_id = ? AND label = ? AND label_group IS ?
            AND partition = ? RETURNING at"""
        query = (
            "SELECT label, label_group, at, partition FROM labels WHERE run_id = ? ORDER BY rowid"
        )
        for _, label in self.decode_label(record.value, record.key):
            if isinstance(label, InputError) or label.run_id in self.forgotten:
                continue
            run_id, classes = label.run_id, self.config.task.classes
            earlier = [came for (came,) in self.db.execute(repeated, (*label, record.partition))]
            row = *label, max([at, *earlier]), record.partition
            self.db.execute("INSERT INTO labels VALUES (?, ?, ?, ?, ?)", row)
            arrivals = (
                Arrival(Label(run_id, name, group), round(1000 * came), partition)
                for name, group, came, partition in self.db.execute(query, (run_id,))
            )
            if (found := label_that_counts(arrivals, classes)) is None:
                self._set(run_id, label=None, label_group=None, labelled=None)
            elif label.label in classes or not classes:
                self._set(run_id, label=found.label, label_group=found.group, labelled=at)

    def _put_rejected(self, record: Record) -> None:
        kind, run_ids, cause = self.rejections.read(record.value or b"")
        if not run_ids & self.forgotten:
            self.db.execute(
                """INSERT INTO rejected VALUES (?, ?, ?, ?, 1) ON CONFLICT DO UPDATE
                SET at = excluded.at, cause = excluded.cause, messages = messages + 1""",
                (kind, min(run_ids, default=""), cause, record.timestamp / 1000),
            )

    def expire(self, before: float) -> None:
        """A label may come before its run, and a record or a label after the decision."""
        waiting = "at IS NULL AND coalesce(labelled, recorded, reused_at, 0) < :before"
        with self._changing():
            run = self.db.execute
            run(f"DELETE FROM runs WHERE at < :before OR {waiting}", {"before": before})
            for table in "labels", "plates", "rejected":
                run(f"DELETE FROM {table} WHERE at < ?", (before,))


@cache
def _upsert(*columns: str) -> str:
    changes = ", ".join(f"{name} = excluded.{name}" for name in columns)
    return (
        f"INSERT INTO runs (run_id, {', '.join(columns)}) VALUES (?{', ?' * len(columns)})"
        f" ON CONFLICT DO UPDATE SET {changes}"
    )


def _stops(end: Decision | PlateDecision) -> int | None:
    return end.step if end.reason is Reason.CONFIDENT and not end.control else None
