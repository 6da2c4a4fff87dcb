"""The bus on Apache Kafka, through kafka-python.

Fencing: each of a decider's transactions carries input offsets under the group generation in
which it restored its state, so the broker refuses the transaction once the partitions have moved.
"""

import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from itertools import chain
from typing import Any

from kafka import (
    ConsumerRebalanceListener,
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    OffsetSpec,
    TopicPartition,
    errors,
)

from streamagent.config import Config
from streamagent.errors import InputError
from streamagent.io.bus import BusError, Offsets, Outgoing, ReassignedError, Record, Topic, keeping

REQUEST_MS = 5_000
SESSION_MS = 10_000  # also the transaction timeout: how long a dead process holds things up
STALL_SECONDS = 30  # outlasts a dead process's open transaction
MAX_RECORD_BYTES = 8 << 20  # holds the largest allowed run
POLL_RECORDS = 10_000


@contextmanager
def _bus_errors() -> Iterator[None]:
    try:
        yield
    except (errors.KafkaError, OSError) as error:
        raise BusError(f"Kafka: {error or type(error).__name__}") from error


def _watched(call: Callable[[], None]) -> None:
    """Gives up on a call that stalls: kafka-python's transaction calls have no timeout."""
    done: Future[None] = Future()

    def attempt() -> None:
        try:
            call()
            done.set_result(None)
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    try:
        done.result(1.5 * SESSION_MS / 1000)
    except TimeoutError:
        raise BusError("Kafka did not confirm a write in time") from None


class KafkaBus:
    def __init__(self, config: Config) -> None:
        self.config = config
        servers = config.kafka.bootstrap_servers or ()
        self.options: dict[str, Any] = {
            "bootstrap_servers": servers if isinstance(servers, str) else list(servers),
            "client_id": "streamagent",
            "bootstrap_timeout_ms": REQUEST_MS,
            "reconnect_backoff_max_ms": 1_000,
        }

    @cached_property
    def admin(self) -> Any:
        """Asks for offsets on a connection of its own, where no long fetch is in the way."""
        return KafkaAdminClient(**self.options, request_timeout_ms=REQUEST_MS)

    def consumer(self, **options: object) -> Any:
        return KafkaConsumer(
            **self.options,
            **options,
            isolation_level="read_committed",
            enable_auto_commit=False,
            allow_auto_create_topics=False,
            max_poll_records=POLL_RECORDS,
            metrics_enabled=False,
        )

    @_bus_errors()
    def create_topics(self) -> None:
        self._create({Topic.MEASUREMENTS: self.config.topics.partitions})
        inputs = len(self.partitions(Topic.MEASUREMENTS))
        self._create(dict.fromkeys(Topic, 1) | {Topic.STATE: inputs})
        if (logs := len(self.partitions(Topic.STATE))) < inputs:
            name = self.config.topics.name
            raise InputError(
                f"{name(Topic.MEASUREMENTS)} has {inputs} partitions but {name(Topic.STATE)} has"
                f" {logs}: give both the same number, at a time when no run is open"
            )

    def _create(self, partitions: dict[Topic, int]) -> None:
        existing = set(self.admin.list_topics())
        missing = {
            name: {"num_partitions": count, "configs": self._topic_settings(topic)}
            for topic, count in partitions.items()
            if (name := self.config.topics.name(topic)) not in existing
        }
        if missing:
            with suppress(errors.TopicAlreadyExistsError):  # another process was quicker
                self.admin.create_topics(missing)
            self.admin.wait_for_topics(list(missing))

    def _topic_settings(self, topic: Topic) -> dict[str, str]:
        keep = keeping(topic, self.config)
        settings = {"retention.ms": int(keep.seconds * 1000) if keep.seconds else -1}
        if keep.compacted:  # only closed segments are compacted, so close them often
            settings |= {"segment.bytes": 2 * MAX_RECORD_BYTES, "segment.ms": 3_600_000}
            settings["max.message.bytes"] = MAX_RECORD_BYTES
        policy = ["compact"] * keep.compacted + ["delete"] * bool(keep.seconds) or ["delete"]
        return {key: str(v) for key, v in settings.items()} | {"cleanup.policy": ",".join(policy)}

    def partitions(self, topic: Topic) -> list[Any]:
        name = self.config.topics.name(topic)
        (found,) = self.admin.describe_topics([name])
        if not found["partitions"]:
            raise BusError(f"Kafka has no topic {name}")
        return [TopicPartition(name, p) for p in range(len(found["partitions"]))]

    @_bus_errors()
    def offsets(self, partitions: Sequence[Any], spec: Any = OffsetSpec.LATEST) -> Offsets:
        """The latest offsets count open transactions too, so reading up to them misses nothing."""
        if not partitions:
            return {}
        wanted = dict.fromkeys(partitions, spec)
        found = self.admin.list_partition_offsets(wanted, timeout_ms=REQUEST_MS)
        return {tp.partition: answer.offset for tp, answer in found.items()}

    @_bus_errors()
    def ends(self, topic: Topic) -> Offsets:
        return self.offsets(self.partitions(topic))

    @_bus_errors()
    def reader(self, topic: Topic, start: Offsets | None = None) -> "_Reader":
        return _Reader(self, self.partitions(topic), start or {})

    @_bus_errors()
    def writer(self, exclusive: str | None = None) -> "_Writer":
        return _Writer(self, exclusive)

    @_bus_errors()
    def claim(self) -> "_Claim":
        return _Claim(self)

    def close(self) -> None:
        if "admin" in vars(self):
            self.admin.close()


def _poll(consumer: Any, timeout: float) -> list[Record]:
    """Kafka's records have all of `Record`'s fields, so they are passed on as they are."""
    return list(chain.from_iterable(consumer.poll(timeout * 1000).values()))


def _positions(consumer: Any, partitions: Sequence[Any]) -> Offsets:
    return {tp.partition: consumer.position(tp, REQUEST_MS) or 0 for tp in partitions}


def _behind(positions: Offsets, ends: Offsets) -> bool:
    return any(positions[partition] < end for partition, end in ends.items())


class _Reader:
    @_bus_errors()
    def __init__(self, bus: KafkaBus, partitions: Sequence[Any], start: Offsets) -> None:
        self.bus, self.partitions = bus, partitions
        self.consumer = bus.consumer(auto_offset_reset="earliest")
        self.consumer.assign(partitions)
        for tp in partitions:
            if tp.partition in start:
                self.consumer.seek(tp, start[tp.partition])

    @_bus_errors()
    def poll(self, timeout: float) -> Sequence[Record]:
        return _poll(self.consumer, timeout)

    def drain(self) -> Iterator[Record]:
        with _bus_errors():
            ends = self.bus.offsets(self.partitions)
            reached, moved = None, time.monotonic()
            while _behind(positions := _positions(self.consumer, self.partitions), ends):
                if positions != reached:
                    reached, moved = positions, time.monotonic()
                elif time.monotonic() - moved > STALL_SECONDS:
                    raise BusError(f"reading {self.partitions[0].topic} has stalled")
                yield from _poll(self.consumer, 0.05)

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self.consumer.close(timeout_ms=1_000)


class _Writer:
    def __init__(self, bus: KafkaBus, exclusive: str | None) -> None:
        self.names = {topic: bus.config.topics.name(topic) for topic in Topic}
        self.exclusive = exclusive
        self.producer = KafkaProducer(
            **bus.options,
            transactional_id=exclusive and f"{bus.config.topics.prefix}.{exclusive}",
            transaction_timeout_ms=SESSION_MS,
            max_block_ms=SESSION_MS,
            max_request_size=MAX_RECORD_BYTES,
            batch_size=1 << 18,
            linger_ms=50,  # every write ends in a flush, which does not linger
            allow_auto_create_topics=False,
            metrics_enabled=False,
        )
        try:
            if exclusive:
                self.producer.init_transactions()
        except errors.KafkaError:
            self.close()
            raise

    @_bus_errors()
    def write(self, messages: Sequence[Outgoing], offsets: tuple[Any, Any] | None = None) -> None:
        def attempt() -> None:
            if self.exclusive:
                self.producer.begin_transaction()
            sent = [
                self.producer.send(self.names[topic], value, key, partition=partition)
                for topic, key, value, partition in messages
            ]
            if offsets:
                self.producer.send_offsets_to_transaction(*offsets)
            self.producer.flush()
            for future in sent:  # flush() does not report a failed send
                if future.failed():
                    raise future.exception
            if self.exclusive:
                self.producer.commit_transaction()

        _watched(attempt)

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self.producer.close(timeout=0)


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    """Runs on the client's I/O thread, where it may do no more than set flags."""

    moved = False
    assigned = False

    def on_partitions_revoked(self, revoked: object) -> None:
        self.moved, self.assigned = True, False

    def on_partitions_assigned(self, assigned: object) -> None:
        self.moved, self.assigned = True, True


class _Claim:
    def __init__(self, bus: KafkaBus) -> None:
        self.bus = bus
        self.partitions = self.skipped = 0
        self.mine: list[Any] = []
        self.checkpoint: Offsets = {}
        self.listener = _Listener()
        self.writer = bus.writer(f"decider.{secrets.token_hex(8)}")
        try:
            self.consumer = bus.consumer(
                group_id=f"{bus.config.topics.prefix}.deciders",
                auto_offset_reset="none",  # a jump must not pass in silence
                session_timeout_ms=SESSION_MS,
                heartbeat_interval_ms=1_000,
            )
        except errors.KafkaError:
            self.writer.close()
            raise
        name = bus.config.topics.name(Topic.MEASUREMENTS)
        self.consumer.subscribe([name], listener=self.listener)

    def restore(self) -> Iterator[Record]:
        with _bus_errors():
            self._join()
            self.bus.create_topics()  # checks again that the changelog matches the input
            self.partitions = len(self.bus.partitions(Topic.MEASUREMENTS))
            self._rewind()
        if self.mine:
            name = self.bus.config.topics.name(Topic.STATE)
            logs = [TopicPartition(name, tp.partition) for tp in self.mine]
            with closing(_Reader(self.bus, logs, {})) as changelog:
                yield from changelog.drain()

    def _join(self) -> None:
        """Polls without a break: the client discards a join that completes between polls."""
        deadline = time.monotonic() + STALL_SECONDS
        while not self.listener.assigned:
            if time.monotonic() > deadline:
                raise BusError("could not join the consumer group")
            with suppress(errors.NoOffsetForPartitionError, errors.OffsetOutOfRangeError):
                self.consumer.poll(500, max_records=1)
        self.listener.moved = False
        self.generation = self.consumer.group_metadata()
        self.mine = sorted(self.consumer.assignment())

    def _rewind(self) -> None:
        """Asking for a committed offset waits for the last owner's transaction to end."""
        done = {
            tp: self.consumer.committed(tp, timeout_ms=STALL_SECONDS * 1000) for tp in self.mine
        }
        firsts, ends = self.bus.offsets(self.mine, OffsetSpec.EARLIEST), self.ends()
        self.checkpoint, self.skipped = {}, 0
        for tp, offset in done.items():
            first = firsts[tp.partition]
            known = offset is not None and offset <= ends[tp.partition]
            self.skipped += max(0, first - offset) if known else 0
            self.checkpoint[tp.partition] = max(first, offset) if known else first
            self.consumer.seek(tp, self.checkpoint[tp.partition])

    @_bus_errors()
    def poll(self, timeout: float) -> Sequence[Record]:
        try:
            records = _poll(self.consumer, timeout)
        except (errors.NoOffsetForPartitionError, errors.OffsetOutOfRangeError):
            raise ReassignedError from None
        if self.listener.moved:
            raise ReassignedError
        return records

    def commit(self, messages: Sequence[Outgoing], *, checkpoint: bool) -> None:
        reached = self.positions() if checkpoint else self.checkpoint
        if messages or reached != self.checkpoint:
            offsets = {tp: OffsetAndMetadata(reached[tp.partition], "", -1) for tp in self.mine}
            self.writer.write(messages, (offsets, self.generation))
            self.checkpoint = reached

    @_bus_errors()
    def positions(self) -> Offsets:
        return _positions(self.consumer, self.mine)

    def ends(self) -> Offsets:
        return self.bus.offsets(self.mine)

    def close(self) -> None:
        self.writer.close()
        with suppress(errors.KafkaError):
            self.consumer.close(timeout_ms=1_000)
