"""Reads the service's record from the bus, so that any computer with access to it can."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

from streamagent.bus import Bus
from streamagent.bus.labels import Arrival, label_that_counts
from streamagent.bus.registry import Registry, forgotten_runs
from streamagent.config import Config
from streamagent.errors import InputError
from streamagent.formats import mapping
from streamagent.formats.config_file import config_from
from streamagent.formats.records import REUSED_KEY, Configured, RunRecord, shape_of, unpack
from streamagent.formats.topics import Record, Topic
from streamagent.messages import Label


def read(bus: Bus, topic: Topic) -> Iterator[Record]:
    with closing(bus.reader(topic)) as reader:
        yield from reader.drain()


def as_served(bus: Bus, config: Config) -> Config:
    """With the settings that the service last ran under, if it ever has."""
    with closing(Registry(bus)) as registry:
        events = [event for event in registry.history.events if isinstance(event, Configured)]
    if not events:
        return config
    served = config_from(events[-1].settings)
    return replace(config, **{name: getattr(served, name) for name in events[-1].settings})


def labels(bus: Bus, config: Config) -> dict[str, Label]:
    """Each run's label that counts."""
    decode, forgotten = mapping.label_decoder(config.input), forgotten_runs(bus)
    sent = defaultdict(list)
    for record in read(bus, Topic.LABELS):
        for _, label in decode(record.value, record.key):
            if not isinstance(label, InputError) and label.run_id not in forgotten:
                sent[label.run_id].append(Arrival(label, record.timestamp, record.partition))
    found = (label_that_counts(arrivals, config.task.classes) for arrivals in sent.values())
    return {label.run_id: label for label in found if label}


def labelled_runs(bus: Bus, config: Config) -> list[tuple[RunRecord, Label]]:
    """The oldest first. Blanks, control wells and runs whose id was used twice are left out."""
    known, shape, found = labels(bus, config), shape_of(config.task), []
    latest = {record.key or b"": record for record in read(bus, Topic.RUNS) if record.value}
    for key, record in sorted(latest.items(), key=lambda item: item[1].timestamp):
        if key.endswith(REUSED_KEY) or not (label := known.get(key.decode())):
            continue
        run: RunRecord = unpack(record.value or b"", RunRecord)
        reuse = latest.get(key + REUSED_KEY)
        reused = run.reused or (reuse is not None and reuse.timestamp >= record.timestamp)
        if run.shape == shape and not (reused or config.task.expected(run.decision.facts)):
            found.append((run, label))
    return found
