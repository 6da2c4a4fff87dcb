"""A decider's share of the measurements, as a member of a consumer group.

Fencing: each transaction carries input offsets under the group generation in which the state was
restored, so the broker refuses the transaction once the partitions have moved.
"""

import secrets
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

from kafka import ConsumerRebalanceListener, OffsetAndMetadata, TopicPartition, errors

from streamagent.bus import BusError, ReassignedError
from streamagent.bus.kafka.clients import SESSION_MS, STALL_SECONDS, bus_errors
from streamagent.bus.kafka.records import (
    CLOSE_MS,
    KafkaReader,
    KafkaWriter,
    open_consumer,
    poll,
    positions,
)
from streamagent.bus.kafka.starts import Starts
from streamagent.bus.kafka.topics import Topics, state_was_lost
from streamagent.bus.registry import Registry
from streamagent.errors import InputError
from streamagent.formats.records import Position, pack, unpack
from streamagent.formats.topics import Offsets, Outgoing, Record, Topic

# Kafka forgets an idle group's offsets after a week, so the changelog has a copy under this key.
OFFSET_KEY = b"offset"
# A batch that takes longer than a transaction may would fail again and again. So a new claim
# starts with small ones, and each quick commit doubles them.
FIRST_BATCH_BYTES = 32 << 10
BATCH_BYTES = 2 << 20
QUICK_SECONDS = 1
HANGING_SECONDS = 60
LOST_PLACE = errors.NoOffsetForPartitionError, errors.OffsetOutOfRangeError


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    """Runs on the client's I/O thread, where it may do no more than set flags."""

    moved = False
    assigned = False

    def on_partitions_revoked(self, revoked: object) -> None:
        self.moved, self.assigned = True, False

    def on_partitions_assigned(self, assigned: object) -> None:
        self.moved, self.assigned = True, True


class KafkaClaim:
    def __init__(self, topics: Topics, open_registry: Callable[[], Registry]) -> None:
        self.topics, config = topics, topics.config
        self.partitions = self.skipped = 0
        self.inputs = topics.partitions(Topic.MEASUREMENTS)
        self.mine: list[Any] = []
        self.changelog_id = ""  # goes with each offset, so that a changelog made anew is noticed
        self.checkpoint: Offsets = {}
        self.logged: Offsets = {}  # the checkpoint, as the changelog has it
        self.fetched: deque[Record] = deque()  # and not yet polled
        self.batch_bytes = FIRST_BATCH_BYTES
        self.written: Offsets = {}  # the ends of the decisions topic at the last check
        self.next_check = 0.0
        self.listener = _Listener()
        with ExitStack() as opened:
            self.registry = opened.enter_context(closing(open_registry()))
            name = f"decider.{secrets.token_hex(8)}"
            self.writer = opened.enter_context(closing(KafkaWriter(config, name)))
            self.starts = opened.enter_context(closing(Starts(topics)))
            self.consumer = open_consumer(
                config,
                group_id=f"{config.topics.prefix}.deciders",
                session_timeout_ms=SESSION_MS,
                heartbeat_interval_ms=1_000,
            )
            self.opened = opened.pop_all()
        self.forgotten = frozenset(self.registry.history.forgotten)
        self.consumer.subscribe([topics.name(Topic.MEASUREMENTS)], listener=self.listener)

    def restore(self) -> Iterator[Record]:
        with bus_errors():
            self._join()
            self._count_partitions()
            self.changelog_id = self.topics.identity(Topic.STATE)
            # Asking for a committed offset waits for the last owner's transaction to end.
            asked = {
                tp: self.consumer.committed(tp, True, STALL_SECONDS * 1000) for tp in self.mine
            }
            committed = {tp.partition: mark for tp, mark in asked.items() if mark is not None}
            if any(mark.metadata not in ("", self.changelog_id) for mark in committed.values()):
                raise InputError(state_was_lost(self.topics.config))
            self.logged, self.fetched = {}, deque()
            self.registry.poll(0)
            self.forgotten = frozenset(self.registry.history.forgotten)
            yield from self._changelog()
            done = {tp.partition: 0 for tp in self.mine} | self.logged
            done |= {partition: mark.offset for partition, mark in committed.items()}
            self.checkpoint, self.skipped = self.topics.resume(self.mine, done)
            for tp in self.mine:
                self.consumer.seek(tp, self.checkpoint[tp.partition])

    def _join(self) -> None:
        """Polls without a break: the client discards a join that completes between polls."""
        deadline = time.monotonic() + STALL_SECONDS
        while not self.listener.assigned:
            if time.monotonic() > deadline:
                raise BusError("could not join the consumer group")
            with suppress(*LOST_PLACE):
                self.consumer.poll(500, max_records=1)
        self.listener.moved = False
        self.generation = self.consumer.group_metadata()
        if self.generation.generation_id < 0:  # the broker would take such a commit unchecked
            raise BusError("the consumer group has dropped this decider")
        self.mine = sorted(self.consumer.assignment())

    def _count_partitions(self) -> None:
        self.inputs, name = self.topics.partitions(Topic.MEASUREMENTS), self.topics.name
        self.partitions, logs = len(self.inputs), len(self.topics.partitions(Topic.STATE))
        if logs < self.partitions:
            raise InputError(
                f"{name(Topic.MEASUREMENTS)} has {self.partitions} partitions but"
                f" {name(Topic.STATE)} has {logs}: give both the same number, at a time when no"
                " run is open"
            )

    def _changelog(self) -> Iterator[Record]:
        if logs := [TopicPartition(self.topics.name(Topic.STATE), p) for _, p in self.mine]:
            with closing(KafkaReader(self.topics, logs, {})) as changelog:
                for record in changelog.drain():
                    if record.key == OFFSET_KEY:
                        self.logged[record.partition] = unpack(record.value or b"", Position).offset
                    else:
                        yield record

    @bus_errors()
    def poll(self, timeout: float) -> Sequence[Record]:
        try:
            if not self.fetched:
                self.fetched.extend(poll(self.consumer, timeout))
        except LOST_PLACE:
            raise ReassignedError from None
        if self.listener.moved:
            raise ReassignedError
        batch, room = [], self.batch_bytes
        while self.fetched and room > 0:
            batch.append(record := self.fetched.popleft())
            room -= len(record.value or b"")
        return batch

    def strays(self, runs: Mapping[str, int]) -> set[str]:
        if not runs or self.partitions == 1:
            return set()
        self.starts.note(runs)  # a decider that joins later may need it
        return self.starts.elsewhere(runs) if len(self.mine) < self.partitions else set()

    def commit(self, messages: Sequence[Outgoing], *, checkpoint: bool) -> None:
        reached = self.positions() if checkpoint else self.checkpoint
        moved = [
            Outgoing(Topic.STATE, OFFSET_KEY, pack(Position(offset)), partition)
            for partition, offset in reached.items()
            if offset != self.logged.get(partition)
        ]
        if messages or moved:
            offsets = {
                tp: OffsetAndMetadata(reached[tp.partition], self.changelog_id, -1)
                for tp in self.mine
            }
            started = time.monotonic()
            self.writer.write([*messages, *moved], (offsets, self.generation))
            self.checkpoint = self.logged = reached
            if time.monotonic() - started < QUICK_SECONDS:
                self.batch_bytes = min(2 * self.batch_bytes, BATCH_BYTES)

    @bus_errors()
    def positions(self) -> Offsets:
        waiting = {record.partition: record.offset for record in reversed(self.fetched)}
        return positions(self.consumer, self.mine) | waiting

    def ends(self) -> Offsets:
        """A decider without partitions asks too, or it would not notice an outage."""
        self.registry.poll(0)
        if len(self.registry.history.forgotten) > len(self.forgotten):
            raise ReassignedError
        self._check_readable()
        ends = self.topics.offsets(self.mine or self.inputs[:1])
        return ends if self.mine else {}

    def _check_readable(self) -> None:
        """A broker that fails to end a transaction hides every later decision from readers."""
        if time.monotonic() < self.next_check:
            return
        decisions = self.topics.partitions(Topic.DECISIONS)
        for partition, offset in self.topics.offsets(decisions, readable=True).items():
            if offset < self.written.get(partition, 0):
                raise BusError(
                    f"a hanging transaction holds readers of {decisions[0].topic} at offset"
                    f" {offset} of partition {partition}: see docs/delivery.md"
                )
        self.written = self.topics.offsets(decisions)
        self.next_check = time.monotonic() + HANGING_SECONDS

    def close(self) -> None:
        self.opened.close()
        with suppress(errors.KafkaError):
            self.consumer.close(timeout_ms=CLOSE_MS)
