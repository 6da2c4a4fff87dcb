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
from streamagent.bus.history.index import for_reading
from streamagent.bus.history.keeping import discard
from streamagent.bus.registry import Registry, forgetting_messages
from streamagent.bus.sqlite import among, explain
from streamagent.bus.traces import Traces
from streamagent.config import Config
from streamagent.errors import InputError
from streamagent.formats.model_file import load_model
from streamagent.formats.topics import Outgoing, Record, Topic, keeping
from streamagent.service.bench import tables, watched
from streamagent.service.decider.ledger import erasures, run_erasures

HISTORY_SECONDS = 60  # a service that is still building its history deletes from it afterwards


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
    seeded = wanted & {example.name for example in examples}
    with ExitStack() as stack:
        traces = Traces(bus, past.as_served(bus, config), wanted, stack)
        traces.search()
        if not unseen and (unknown := sorted(wanted - traces.seen - seeded - known.keys())):
            raise InputError(
                f"there is no record of {', '.join(map(repr, unknown[:5]))}"
                f"{' and others' * (len(unknown) > 5)}, so nothing was forgotten. Check the"
                " spelling; --unseen forgets such an id all the same"
            )
        writer = stack.enter_context(closing(bus.writer()))
        writer.write(list(forgetting_messages(wanted - known.keys(), time.time())))
        registry.refresh()
        traces.search()
        writer.write([*erasures(traces.records[Topic.STATE], time.time()), *_removals(wanted)])
    left = _rewrite(bus, config, traces, list(traces.plates_without_groups(known)))
    try:
        store.forget_in_file(config, wanted)
        _clear_history(config, wanted)
        tables.forget_in_files(config, wanted)
        watched.forget_in_files(config, wanted)
    except (sqlite3.Error, OSError) as error:
        raise BusError(
            f"the runs are forgotten, but not cleared from state_dir: {explain(error)}"
        ) from error
    removed = {topic: len(found) - len(left[topic]) for topic, found in traces.records.items()}
    return Forgetting(removed, left, seeded)


def _clear_history(config: Config, run_ids: Collection[str]) -> None:
    """Only one process may write the history, so this waits for a service that keeps it."""
    held = " UNION ALL ".join(f"SELECT run_id FROM {t}" for t in ("runs", "labels", "rejected"))
    theirs, ids = among(run_ids)
    deadline = time.monotonic() + HISTORY_SECONDS
    while time.monotonic() < deadline:
        discard(config)
        with closing(for_reading(config)) as db:
            if not db.execute(f"SELECT 1 FROM ({held}) WHERE run_id {theirs}", ids).fetchone():
                return
        time.sleep(0.1)
    raise TimeoutError("the service has not yet taken the runs out of its history, so try again")


def _removals(run_ids: Collection[str]) -> Iterator[Outgoing]:
    for run_id in run_ids:
        yield from run_erasures(run_id)
        yield Outgoing(Topic.MEMORY, run_id.encode(), None, 0)


def _rewrite(
    bus: Bus, config: Config, traces: Traces, plates: list[Record]
) -> dict[Topic, list[Record]]:
    """Returns the records that are left. A failed control is, since its plate's runs need that."""
    failed = traces.records[Topic.PLATES]
    traces.records[Topic.PLATES] = list(
        {(r.partition, r.offset): r for r in failed + plates}.values()
    )
    if not isinstance(bus, EmbeddedBus):
        return traces.records
    left: dict[Topic, list[Record]] = {topic: [] for topic in traces.records}
    left[Topic.PLATES] = failed
    changes = [(Topic.PLATES, record.offset, record.value) for record in plates]
    for topic, records in traces.records.items():
        cutter = traces.cutters.get(topic)
        for record in () if topic is Topic.PLATES or keeping(topic, config).compacted else records:
            rest = cutter.cut(record.value, record.key) if cutter else None
            changes.append((topic, record.offset, rest))
            if cutter and rest and cutter.runs_in(rest, record.key):
                left[topic].append(record)
    bus.rewrite(changes)
    return left
