"""Finds the records that some runs have left on the bus."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing, suppress

import msgspec

from streamagent.bus import Bus
from streamagent.bus.rejections import Rejections
from streamagent.config import Config
from streamagent.errors import InputError
from streamagent.formats.cutting import Cutter
from streamagent.formats.records import REUSED_KEY, run_in_state, unpack
from streamagent.formats.topics import Record, Topic

SEARCHED = [topic for topic in Topic if topic not in (Topic.MODELS, Topic.EVENTS)]
OF_PLATES = Topic.DECISIONS, Topic.PLATES, Topic.STATE, Topic.RUNS  # which tell of their groups
STRAY = msgspec.DecodeError, InputError, ValueError, KeyError  # such a record names no run


class _Well(msgspec.Struct):
    """Where a run lies, as its decision, its record or its state says."""

    plate: str | None = None
    group: str | None = None
    decision: "_Well | None" = None


class Traces:
    """`config` has the service's mappings, and `stack` closes the readers."""

    def __init__(
        self,
        bus: Bus,
        config: Config,
        run_ids: Collection[str],
        stack: ExitStack,
        topics: Collection[Topic] = SEARCHED,
    ) -> None:
        self.rejections, self.run_ids = Rejections(config), frozenset(run_ids)
        self.cutters = {
            Topic.MEASUREMENTS: Cutter(config.input.measurements, self.run_ids),
            Topic.LABELS: Cutter(config.input.labels, self.run_ids),
        }
        self.records: dict[Topic, list[Record]] = {topic: [] for topic in SEARCHED}
        self.seen: set[str] = set()  # the runs that have left any
        self._messages: list[Record] = []  # of all plates
        self._plates: set[str | None] = set()  # of these runs
        self._groups: set[tuple[str | None, str, str]] = set()  # plate, group and id of others
        self._readers = {t: stack.enter_context(closing(bus.reader(t))) for t in topics}

    def search(self) -> None:
        """Goes on from where it had come to."""
        for topic, reader in self._readers.items():
            for record in reader.drain():
                if found := self._runs_in(topic, record):
                    self.records[topic].append(record)
                    self.seen.update(found)
                with suppress(*STRAY):
                    self._note_place(topic, record, bool(found))

    def _note_place(self, topic: Topic, record: Record, theirs: bool) -> None:
        key, value = record.key or b"", record.value or b""
        if topic is Topic.PLATES:
            self._messages.append(record)
        elif topic is Topic.DECISIONS and theirs:
            self._plates.add(msgspec.json.decode(value, type=_Well).plate)
        elif topic in (Topic.RUNS, Topic.STATE):
            well: _Well = unpack(value, _Well)
            plate = (well.decision or well).plate
            if theirs:
                self._plates.add(plate)
            elif plate and well.group:
                run_id = run_in_state(key) if topic is Topic.STATE else key.decode()
                self._groups.add((plate, well.group, run_id or ""))

    def plates_without_groups(self, forgotten: Collection[str]) -> Iterator[Record]:
        """The messages of these runs' plates that name a group of which no run is left, as they
        are without those groups."""
        left = {(plate, group) for plate, group, run_id in self._groups if run_id not in forgotten}
        for record in self._messages:
            with suppress(*STRAY):
                body = msgspec.json.decode(record.value or b"", type=dict)
                groups = {
                    g: call for g, call in body["groups"].items() if (body["plate"], g) in left
                }
                if body["plate"] in self._plates and groups != body["groups"]:
                    value = msgspec.json.encode(body | {"groups": groups})
                    yield Record(
                        record.partition, record.offset, record.timestamp, record.key, value
                    )

    def _runs_in(self, topic: Topic, record: Record) -> Collection[str]:
        if cutter := self.cutters.get(topic):
            return cutter.runs_in(record.value, record.key)
        if topic is Topic.STATE:
            return self.run_ids & {run_in_state(record.key)}
        if topic not in (Topic.REJECTED, Topic.PLATES):
            key = (record.key or b"").removesuffix(REUSED_KEY)
            return self.run_ids & {key.decode(errors="replace")}
        with suppress(*STRAY):
            if topic is Topic.REJECTED:
                return self.run_ids & self.rejections.read(record.value or b"").run_ids
            plate = msgspec.json.decode(record.value or b"", type=dict)
            return self.run_ids.intersection(plate["failed_controls"])
        return ()
