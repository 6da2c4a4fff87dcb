"""Keeps a decider's runs in the changelog, and hands decided ones to the learner.

A run is written in blocks of steps, and only the blocks that grew. Once nothing more is expected
of a decided run it is retired: a small marker remains, until the retention has passed.
"""

import math
from array import array
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from msgspec.structs import asdict

from streamagent.config import Task
from streamagent.deciding.episode import Episode
from streamagent.deciding.plate import Plate
from streamagent.errors import InputError
from streamagent.formats.records import (
    PLATE,
    REUSED_KEY,
    Block,
    PlateStatus,
    Retired,
    Reused,
    RunRecord,
    pack,
    run_in_state,
    shape_of,
    unpack,
)
from streamagent.formats.topics import NEW_TASK, Outgoing, Record, Topic
from streamagent.messages import Measurement
from streamagent.runs.assembly import Run

BLOCK_STEPS = 128
START_STEPS = 3  # that a marker keeps; the first alone may be the same in every run
TAIL_GROWTH = 1.25  # how much a decided run must grow before the learner gets it again


class Ledger:
    def __init__(self, task: Task) -> None:
        self.channels, self.shape = len(task.channels), shape_of(task)
        self.retired: OrderedDict[str, tuple[Retired, int]] = OrderedDict()  # with partitions
        self._saved: dict[str, int] = {}  # steps in the changelog
        self._recorded: dict[str, int] = {}  # steps that the learner has; -1 once it has the end

    def restore(self, changelog: Iterable[Record]) -> tuple[list[Episode], dict[str, Plate]]:
        values: dict[str, dict[int, bytes]] = defaultdict(dict)
        latest: dict[str, tuple[Block, int]] = {}
        retired: dict[str, tuple[Retired, int]] = {}
        plates: dict[str, Plate] = {}
        for record in changelog:
            index, _, name = (record.key or b"").decode().partition(":")
            if record.value is None:
                if index == PLATE:
                    plates.pop(name, None)
                elif index == "0":  # compaction may have taken its marker while this was reading
                    for held in (retired, values, latest):
                        held.pop(name, None)
                continue
            entry: Block | Retired | PlateStatus = unpack(
                record.value, Block | Retired | PlateStatus
            )
            if isinstance(entry, PlateStatus):
                plates[name] = Plate.restore(name, record.partition, asdict(entry))
            elif isinstance(entry, Retired):
                retired[name] = entry, record.partition
                values.pop(name, None)
                latest.pop(name, None)
            else:
                values[name][int(index)] = entry.values
                latest[name] = entry, record.partition
                retired.pop(name, None)
        self.retired = OrderedDict(sorted(retired.items(), key=lambda item: item[1][0].at))
        return [self._revive(name, *found, values[name]) for name, found in latest.items()], plates

    def _revive(
        self, run_id: str, block: Block, partition: int, values: dict[int, bytes]
    ) -> Episode:
        if block.shape != self.shape:
            raise InputError(
                "the stored runs have other task.channels or task.max_steps than the"
                f" configuration: {NEW_TASK}"
            )
        prefix, saved = b"".join(values[index] for index in sorted(values)), asdict(block)
        run = Run.restore(run_id, self.channels, prefix, saved)
        self._saved[run_id], self._recorded[run_id] = run.length, block.recorded
        return Episode.restore(run, partition, saved)

    def save(self, episode: Episode, growth: float = TAIL_GROWTH) -> Iterator[Outgoing]:
        yield from self._record(episode, growth)
        run, size = episode.run, BLOCK_STEPS * self.channels
        status = run.save() | episode.save()
        status["recorded"] = self._recorded.get(run.run_id, 0)
        unchanged = episode.revised - 1 if episode.revised else run.length
        first = min(self._saved.get(run.run_id, 0), unchanged) // BLOCK_STEPS
        for index in range(first, run.length // BLOCK_STEPS + 1):
            block = Block(
                self.shape, run.prefix[index * size : (index + 1) * size].tobytes(), **status
            )
            yield _change(run.run_id, index, pack(block), episode.partition)
        self._saved[run.run_id], episode.revised = run.length, 0

    def _record(self, episode: Episode, growth: float) -> Iterator[Outgoing]:
        if episode.decision is None:
            return
        run = episode.run
        had, ended = self._recorded.get(run.run_id, 0), run.complete or run.reused
        if had == 0 or run.reused or (had > 0 and (ended or run.length > growth * had)):
            self._recorded[run.run_id] = -1 if ended else run.length
            record = RunRecord(
                self.shape,
                episode.decision,
                run.prefix.tobytes(),
                run.complete,
                run.reused,
                run.group,
                episode.trail,
                episode.config_hash,
                episode.early,
                episode.whole,
            )
            yield Outgoing(Topic.RUNS, run.run_id.encode(), pack(record))

    def retire(self, episode: Episode, now: float) -> Iterator[Outgoing]:
        yield from self._record(episode, 1.0)
        run, partition = episode.run, episode.partition
        self._recorded.pop(run.run_id, None)
        placer, start = run.placer, run.prefix[: START_STEPS * self.channels].tobytes()
        times = (placer.origin, placer.clock) if placer and placer.origin is not None else None
        self.retired[run.run_id] = (marker := Retired(now, start, times, run.reused)), partition
        for index in range(1, self._saved.pop(run.run_id) // BLOCK_STEPS + 1):
            yield _change(run.run_id, index, None, partition)
        yield _change(run.run_id, 0, pack(marker), partition)

    def markers(self, episodes: Iterable[Episode], plates: Iterable[Plate]) -> Iterator[Outgoing]:
        """What keeps another task's decider from deciding these runs and plates again."""
        decided = [(name, marker.at, at) for name, (marker, at) in self.retired.items()]
        decided += [(episode.run.run_id, episode.seen, episode.partition) for episode in episodes]
        for run_id, seen, partition in decided:
            yield _change(run_id, 0, pack(Retired(seen, b"", None)), partition)
        yield from (plate_change(plate) for plate in plates if plate.decision)

    def note_reuse(self, measurement: Measurement) -> Iterator[Outgoing]:
        """If it shows another run under a retired id, the learner must distrust the id's labels."""
        run_id = measurement.run_id
        marker, partition = self.retired[run_id]
        if not marker.reused and _contradicts(measurement, marker):
            marker.reused = True
            yield _change(run_id, 0, pack(marker), partition)
            yield Outgoing(Topic.RUNS, run_id.encode() + REUSED_KEY, pack(Reused()))

    def expire(self, before: float, most: int) -> Iterator[Outgoing]:
        for _ in range(min(most, len(self.retired))):
            run_id, (marker, partition) = next(iter(self.retired.items()))
            if marker.at >= before:
                return
            del self.retired[run_id]
            yield _change(run_id, 0, None, partition)


def _contradicts(measurement: Measurement, marker: Retired) -> bool:
    step, time, row = measurement.step, measurement.time, array("f", measurement.values)
    if time is not None and marker.times:
        first, last = marker.times
        if time != first:
            return not first < time <= last
        step = 1
    held = array("f", marker.start)[(step - 1) * len(row) : step * len(row)]
    return any(a != b and math.isfinite(a - b) for a, b in zip(held, row, strict=False))


def erasures(changelog: Iterable[Record], now: float) -> Iterator[Outgoing]:
    """Takes the records of forgotten runs. Leaves of each run a marker that holds no values."""
    latest = {record.key or b"": record for record in changelog}
    for key, record in sorted(latest.items()):
        if record.value is None or (run_id := run_in_state(key)) is None:
            continue
        entry: Block | Retired = unpack(record.value, Block | Retired)
        if isinstance(entry, Block) or entry.start or entry.times:
            marker = pack(Retired(now, b"", None)) if key.startswith(b"0:") else None
            yield Outgoing(Topic.STATE, key, marker, record.partition)
            yield from run_erasures(run_id)


def run_erasures(run_id: str) -> Iterator[Outgoing]:
    for key in run_id.encode(), run_id.encode() + REUSED_KEY:
        yield Outgoing(Topic.RUNS, key, None)


def plate_change(plate: Plate, *, gone: bool = False) -> Outgoing:
    """Without the groups, whose names would outlast a forgotten run."""
    status = PlateStatus(**plate.save())
    status.decision = status.decision and replace(status.decision, groups={})
    return _change(plate.name, PLATE, None if gone else pack(status), plate.partition)


def _change(name: str, part: int | str, value: bytes | None, partition: int) -> Outgoing:
    return Outgoing(Topic.STATE, f"{part}:{name}".encode(), value, partition)
