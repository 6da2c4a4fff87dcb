"""Keeps the learner's store level with the bus, and the bus level with the memory.

The memory holds rare classes for longer than the runs and labels topics do, so its runs are
copied to a topic of their own. Nothing is then lost with the learner's disk.
"""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import islice

import structlog

from streamagent.bus import Bus, Writer
from streamagent.bus.sqlite import scrub
from streamagent.bus.store import Store
from streamagent.config import Config
from streamagent.errors import InputError
from streamagent.formats import codec, mapping
from streamagent.formats.records import REUSED_KEY, Reused, RunRecord, unpack
from streamagent.formats.topics import DAY, Outgoing, Record, Topic
from streamagent.messages import WITHDRAWN, Label
from streamagent.online.outcome import Outcome
from streamagent.service.learner.status import LearnerStatus

BATCH = 1_000  # records stored, or rejections written, in one transaction
COPY_BYTES = 4 << 20

log = structlog.get_logger()


class Intake:
    """Lasts as long as one connection to the bus. `stack` closes its readers."""

    def __init__(
        self, bus: Bus, writer: Writer, store: Store, status: LearnerStatus, stack: ExitStack
    ) -> None:
        self.writer, self.store, self.status = writer, store, status
        self.forgotten: frozenset[str] = frozenset()
        self.decode = mapping.label_decoder(store.config.input)
        self.sources = {topic: bus.identity(topic) for topic in (Topic.RUNS, Topic.LABELS)}
        self.runs, self.labels = (
            stack.enter_context(closing(bus.reader(topic, store.offsets(source))))
            for topic, source in self.sources.items()
        )
        if lost := self.labels.skipped:
            log.error("retention removed labels before they were read", lost=lost)
            status.expired_labels += lost
        with closing(bus.reader(Topic.MEMORY)) as memory:
            latest = {(record.key or b"").decode(): record.value for record in memory.drain()}
        self.copied: dict[str, bool] = {}  # whether the memory topic's copy is up to date
        with store.transaction():
            for run_id, value in latest.items():
                if value is not None:
                    store.adopt(run_id, value)
                    self.copied[run_id] = store.export(run_id) == value

    def forget(self, run_ids: Collection[str]) -> None:
        """Removes these runs from the store and the memory topic, and passes over them from now."""
        self.forgotten = frozenset(run_ids)
        if self.store.forget(run_ids):
            scrub(self.store.db)
        self._remove_copies(run_ids)

    def _remove_copies(self, run_ids: Collection[str]) -> None:
        if copies := self.copied.keys() & run_ids:
            self.writer.write([Outgoing(Topic.MEMORY, name.encode(), None, 0) for name in copies])
        for run_id in copies:
            del self.copied[run_id]

    def catch_up(self, alive: Callable[[], None]) -> None:
        """Stores all that is on the bus now."""
        runs, labels = self.runs.drain(), self.labels.drain()
        while batch := list(islice(runs, BATCH)):
            self._store(batch, [], [])
            alive()
        while batch := list(islice(labels, BATCH)):
            self._store([], batch, self._accept(batch))
            alive()

    def poll(self) -> tuple[int, list[tuple[Outcome, bool]]]:
        """How many records came, and each run that they changed, with whether its label is new."""
        runs, records = self.runs.poll(0), self.labels.poll(0)
        if not (runs or records):
            return 0, []
        labels = self._accept(records)
        ids = [_run_id(record) for record in runs] + [label.run_id for label, _ in labels]
        before = {run_id: self.store.outcome(run_id) for run_id in ids}
        self._store(runs, records, labels)
        after = ((self.store.outcome(run_id), old) for run_id, old in before.items())
        changes = [
            (new, not (old and old.run.label))
            for new, old in after
            if new and _gist(new) != (old and _gist(old))
        ]
        return len(runs) + len(records), changes

    def _accept(self, records: Sequence[Record]) -> list[tuple[Label, Record]]:
        """The labels among the records. Publishes a rejection for all else."""
        config, labels, rejections = self.store.config, [], []
        topic, classes = config.topics.name(Topic.LABELS), config.task.classes
        for record in records:
            for original, item in self.decode(record.value, record.key):
                if not isinstance(item, InputError):
                    if item.run_id in self.forgotten:
                        continue
                    labels.append((item, record))
                    if item.label == WITHDRAWN or item.label in classes:
                        continue
                    item = InputError(
                        f"the label {item.label!r} is not in task.classes {list(classes)};"
                        " it is kept, and counts once it is"
                    )
                rejections.append(codec.rejection_message(topic, record, original, item))
        for start in range(0, len(rejections), BATCH):
            self.writer.write(rejections[start : start + BATCH])
        if rejections:
            log.warning("rejected labels", count=len(rejections))
            self.status.rejected_labels += len(rejections)
        return labels

    def _store(
        self, runs: Sequence[Record], records: Sequence[Record], labels: list[tuple[Label, Record]]
    ) -> None:
        store, touched = self.store, {label.run_id for label, _ in labels}
        with store.transaction():
            for record, value in _readable(runs):
                if _run_id(record) in self.forgotten:
                    continue
                if _tells_reuse(record):
                    store.put_reuse(_run_id(record), record.timestamp)
                elif store.put_run(_run_id(record), record.timestamp, value):
                    log.error(
                        "two deciders have each decided a part of one run", run_id=_run_id(record)
                    )
                    self.status.split_runs += 1
                touched.add(_run_id(record))
            for label, record in labels:
                store.put_label(label, record.timestamp, record.partition)
            store.mark_read(self.sources[Topic.RUNS], runs)
            store.mark_read(self.sources[Topic.LABELS], records)
        self.copied |= dict.fromkeys(touched & self.copied.keys(), False)
        if accepted := sum(label.label in store.config.task.classes for label, _ in labels):
            self.status.labels += accepted
            self.status.last_label = time.time()

    def keep(self, remembered: Collection[str]) -> None:
        """Makes the memory topic hold these runs. Another leaves it only to make room for one of
        them, so a memory that was made too small by mistake can be made large again.
        """
        wanted, added = set(remembered), sum(run_id not in self.copied for run_id in remembered)
        others = [run_id for run_id in self.copied if run_id not in wanted]
        leaving = set(others[:added])
        # A copy that stays must not outlast the withdrawal of its label.
        written = [name for name in (*remembered, *others[added:]) if not self.copied.get(name)]
        changes = [*written, *leaving]
        batch, size = [], 0
        for count, run_id in enumerate(changes, 1):
            value = None if run_id in leaving else self.store.export(run_id)
            batch.append(Outgoing(Topic.MEMORY, run_id.encode(), value, 0))
            size += len(value or b"")
            if size > COPY_BYTES or len(batch) == BATCH or count == len(changes):
                self.writer.write(batch)
                batch, size = [], 0
        self.copied |= dict.fromkeys(written, True)
        for run_id in leaving:
            del self.copied[run_id]

    def expire(self, config: Config) -> None:
        stream = config.stream
        before = int(1000 * (time.time() - stream.retention_days * DAY))
        self._remove_copies(self.store.unlabelled_since(before))  # only a label is worth keeping
        if lost := self.store.expire(before, self.copied, stream.max_waiting_labels):
            log.warning(
                "labels never met their run, within stream.retention_days and"
                " stream.max_waiting_labels",
                count=lost,
            )
            self.status.expired_labels += lost
        self.status.waiting_labels = self.store.waiting_labels()


def _gist(outcome: Outcome) -> tuple[object, ...]:
    run = outcome.run
    return run.label, run.group, run.values.size, run.complete, *outcome[1:]


def _run_id(record: Record) -> str:
    return (record.key or b"").removesuffix(REUSED_KEY).decode(errors="replace")


def _tells_reuse(record: Record) -> bool:
    return (record.key or b"").endswith(REUSED_KEY)


def _readable(runs: Sequence[Record]) -> Iterator[tuple[Record, bytes]]:
    """A bad record in the store would pass for damage, and come back with each rebuild."""
    for record in runs:
        if (value := record.value) is None:
            continue  # it removes a forgotten run
        try:
            unpack(value, Reused if _tells_reuse(record) else RunRecord)
        except InputError as error:
            log.error("skipped a run record", cause=str(error), offset=record.offset)
        else:
            yield record, value
