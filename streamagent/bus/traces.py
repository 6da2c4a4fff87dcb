"""Finds the records that some runs have left on the bus."""

from collections.abc import Collection
from contextlib import ExitStack, closing, suppress

import msgspec

from streamagent.bus import Bus
from streamagent.bus.rejections import Rejections
from streamagent.config import Config
from streamagent.formats.cutting import Cutter
from streamagent.formats.records import REUSED_KEY, run_in_state
from streamagent.formats.topics import Record, Topic

SEARCHED = [topic for topic in Topic if topic not in (Topic.MODELS, Topic.EVENTS)]


class Traces:
    """`config` has the service's mappings, and `stack` closes the readers."""

    def __init__(
        self, bus: Bus, config: Config, run_ids: Collection[str], stack: ExitStack
    ) -> None:
        self.rejections, self.run_ids = Rejections(config), frozenset(run_ids)
        self.cutters = {
            Topic.MEASUREMENTS: Cutter(config.input.measurements, self.run_ids),
            Topic.LABELS: Cutter(config.input.labels, self.run_ids),
        }
        self.records: dict[Topic, list[Record]] = {topic: [] for topic in SEARCHED}
        self.seen: set[str] = set()  # the runs that have left any
        self._readers = {t: stack.enter_context(closing(bus.reader(t))) for t in SEARCHED}

    def search(self) -> None:
        """Goes on from where it had come to."""
        for topic, reader in self._readers.items():
            for record in reader.drain():
                if found := self._runs_in(topic, record):
                    self.records[topic].append(record)
                    self.seen.update(found)

    def _runs_in(self, topic: Topic, record: Record) -> Collection[str]:
        if cutter := self.cutters.get(topic):
            return cutter.runs_in(record.value, record.key)
        if topic is Topic.STATE:
            return self.run_ids & {run_in_state(record.key)}
        if topic not in (Topic.REJECTED, Topic.PLATES):
            key = (record.key or b"").removesuffix(REUSED_KEY)
            return self.run_ids & {key.decode(errors="replace")}
        with suppress(msgspec.DecodeError, ValueError, KeyError):  # a stray record names no run
            if topic is Topic.REJECTED:
                return self.run_ids & self.rejections.read(record.value or b"").run_ids
            plate = msgspec.json.decode(record.value or b"", type=dict)
            return self.run_ids.intersection(plate["failed_controls"])
        return ()
