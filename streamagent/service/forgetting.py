"""Forgets runs: records that on the bus, and removes all that this computer can reach.

The record comes first. From then on every part of the service passes over those runs and removes
what it still holds of them, so it does not matter whether it is running, or where. Each step can
be repeated.
"""

import sqlite3
import time
from collections.abc import Collection, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass

from streamagent.bus import Bus, BusError, past, store
from streamagent.bus.embedded import EmbeddedBus
from streamagent.bus.registry import Registry, event_message
from streamagent.bus.sqlite import explain
from streamagent.bus.traces import Traces
from streamagent.config import Config
from streamagent.errors import InputError
from streamagent.formats.model_file import load_model
from streamagent.formats.records import Forgotten
from streamagent.formats.topics import Outgoing, Record, Topic, keeping
from streamagent.runs.example import SEEDED
from streamagent.service.bench import tables, watched
from streamagent.service.decider.ledger import erasures, run_erasures

IDS_IN_EVENT = 500  # of the longest kind, they still fit in a message of 1 MB


@dataclass
class Forgetting:
    removed: dict[Topic, int]  # records
    left: dict[Topic, list[Record]]  # that the bus still has
    seeded: set[str]  # the runs that the file in `model.initial` holds


def forget(
    config: Config, registry: Registry, run_ids: Collection[str], *, unseen: bool
) -> Forgetting:
    """An id of which there is no trace is refused as a slip, unless `unseen` allows it."""
    bus, wanted, known = registry.bus, set(run_ids), registry.history.forgotten
    examples = load_model(config.model.initial).examples if config.model.initial else ()
    seeded = wanted & {example.run_id.lstrip(SEEDED) for example in examples}
    with ExitStack() as stack:
        traces = Traces(bus, past.as_served(bus, config), wanted, stack)
        traces.search()
        if not unseen and (unknown := sorted(wanted - traces.seen - seeded - known.keys())):
            raise InputError(
                f"there is no record of {', '.join(map(repr, unknown[:5]))}"
                f"{' and others' * (len(unknown) > 5)}, so nothing was forgotten. Check the"
                " spelling; --unseen forgets such an id all the same"
            )
        writer, new = stack.enter_context(closing(bus.writer())), sorted(wanted - known.keys())
        for start in range(0, len(new), IDS_IN_EVENT):
            writer.write([event_message(Forgotten(time.time(), new[start : start + IDS_IN_EVENT]))])
        registry.refresh()
        traces.search()
        writer.write([*erasures(traces.records[Topic.STATE], time.time()), *_removals(wanted)])
    left = _rewrite(bus, config, traces)
    try:
        store.forget_in_file(config, wanted)
        tables.forget_in_files(config, wanted)
        watched.forget_in_files(config, wanted)
    except (sqlite3.Error, OSError) as error:
        raise BusError(f"a file in state_dir was not cleared: {explain(error)}") from error
    removed = {topic: len(found) - len(left[topic]) for topic, found in traces.records.items()}
    return Forgetting(removed, left, seeded)


def _removals(run_ids: Collection[str]) -> Iterator[Outgoing]:
    for run_id in run_ids:
        yield from run_erasures(run_id)
        yield Outgoing(Topic.MEMORY, run_id.encode(), None, 0)


def _rewrite(bus: Bus, config: Config, traces: Traces) -> dict[Topic, list[Record]]:
    """Returns the records that are left. A plate's message is, since it is other runs' too."""
    if not isinstance(bus, EmbeddedBus):
        return traces.records
    left: dict[Topic, list[Record]] = {topic: [] for topic in traces.records}
    left[Topic.PLATES], changes = traces.records[Topic.PLATES], []
    for topic, records in traces.records.items():
        cutter = traces.cutters.get(topic)
        for record in () if topic is Topic.PLATES or keeping(topic, config).compacted else records:
            rest = cutter.cut(record.value, record.key) if cutter else None
            changes.append((topic, record.offset, rest))
            if cutter and rest and cutter.runs_in(rest, record.key):
                left[topic].append(record)
    bus.rewrite(changes)
    return left
