"""The learner's store: decided runs and labels, joined whichever comes first.

It is a copy of the runs and labels topics, so a learner can rebuild it from the bus. It also
holds the memory's runs past the topics' retention.
"""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

from streamagent.config import Config
from streamagent.io.bus import Offsets, Record, Topic
from streamagent.io.formats import RunRecord, unpack
from streamagent.io.sqlite import open_database, transaction
from streamagent.messages import Label

FORMAT = 1
SCHEMA = """
CREATE TABLE runs (run_id TEXT PRIMARY KEY, timestamp INTEGER NOT NULL, record BLOB NOT NULL);
CREATE TABLE labels (
    run_id TEXT NOT NULL, label TEXT NOT NULL, timestamp INTEGER NOT NULL, "group" TEXT
);
CREATE UNIQUE INDEX by_run ON labels (run_id, label);
CREATE TABLE offsets (
    source TEXT, partition INTEGER, offset INTEGER NOT NULL, PRIMARY KEY (source, partition)
);
"""


class Joined(NamedTuple):
    run: RunRecord
    label: Label


class Store:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.path = config.state_dir / f"{config.topics.prefix}.learner.sqlite"
        self.db = open_database(self.path, SCHEMA, FORMAT)

    def transaction(self) -> AbstractContextManager[None]:
        return transaction(self.db)

    def offsets(self, topic: Topic) -> Offsets:
        query = "SELECT partition, offset FROM offsets WHERE source = ?"
        return dict(self.db.execute(query, (self._source(topic),)))

    def mark_read(self, topic: Topic, records: Iterable[Record]) -> None:
        reached = {record.partition: record.offset + 1 for record in records}
        rows = [(self._source(topic), *item) for item in reached.items()]
        self.db.executemany("REPLACE INTO offsets VALUES (?, ?, ?)", rows)

    def _source(self, topic: Topic) -> str:
        """Offsets mean nothing on another bus, where reading starts again, to no harm."""
        return f"{self.config.kafka.bootstrap_servers} {self.config.topics.name(topic)}"

    def put_run(self, run_id: str, timestamp: int, record: bytes) -> None:
        self.db.execute("REPLACE INTO runs VALUES (?, ?, ?)", (run_id, timestamp, record))

    def put_label(self, label: Label, timestamp: int) -> None:
        """Keeps labels of unknown classes too: they count once the class is configured."""
        row = label.run_id, label.label, timestamp, label.group
        self.db.execute("REPLACE INTO labels VALUES (?, ?, ?, ?)", row)

    def labels(self, run_id: str) -> list[tuple[Label, int]]:
        """A run's labels with their times, the latest last."""
        query = 'SELECT label, "group", timestamp FROM labels WHERE run_id = ? ORDER BY 3, rowid'
        return [(Label(run_id, *row), at) for *row, at in self.db.execute(query, (run_id,))]

    def joined(self, run_id: str) -> Joined | None:
        """The run with its latest label of a known class, if both have come."""
        known = [one for one, _ in self.labels(run_id) if one.label in self.config.task.classes]
        query = "SELECT record FROM runs WHERE run_id = ?"
        row = self.db.execute(query, (run_id,)).fetchone() if known else None
        return Joined(unpack(row[0], RunRecord), known[-1]) if row else None

    def all_joined(self) -> Iterator[Joined]:
        """In the order in which their labels came."""
        query = "SELECT run_id FROM labels GROUP BY run_id ORDER BY min(rowid)"
        return filter(None, (self.joined(run_id) for (run_id,) in self.db.execute(query)))

    def waiting_labels(self) -> int:
        """Labels whose run has no decision yet."""
        query = "SELECT count(*) FROM labels WHERE run_id NOT IN (SELECT run_id FROM runs)"
        return int(self.db.execute(query).fetchone()[0])

    def expire(self, before: int, keep: Collection[str]) -> int:
        """Removes old rows, except those of `keep`. Returns how many labels never met a run."""
        waiting = self.waiting_labels()
        old = "timestamp < ? AND run_id NOT IN (SELECT value FROM json_each(?))"
        arguments = before, json.dumps(list(keep))
        unmet = "run_id NOT IN (SELECT run_id FROM runs)"
        with self.transaction():
            self.db.execute(f"DELETE FROM labels WHERE {old} AND {unmet}", arguments)
            lost = waiting - self.waiting_labels()
            gone = f"run_id IN (SELECT run_id FROM runs WHERE {old})"
            self.db.execute(f"DELETE FROM labels WHERE {gone}", arguments)
            self.db.execute(f"DELETE FROM runs WHERE {old}", arguments)
        return lost

    def close(self) -> None:
        self.db.close()
