"""Gathers all that is known about one run's decision."""

from contextlib import closing
from dataclasses import asdict
from typing import Any

import msgspec
import numpy as np

from streamagent.bus import Bus
from streamagent.bus.past import read
from streamagent.bus.registry import INITIAL, Registry
from streamagent.config import Config, Task
from streamagent.deciding.trail import estimates
from streamagent.errors import InputError
from streamagent.formats import codec, mapping
from streamagent.formats.records import Configured, Event, RunRecord, unpack
from streamagent.formats.topics import DAY, Topic


def explain(bus: Bus, config: Config, run_id: str) -> dict[str, Any]:
    """The published decision, with what it was based on and the labels that came for it.
    A withdrawal is among those, without a label."""
    with closing(Registry(bus)) as registry:
        history, key = registry.history, run_id.encode()
    if at := history.forgotten.get(run_id):
        raise InputError(f"the run {run_id!r} was forgotten at {codec.timestamp(at)}")
    published = [r for r in read(bus, Topic.DECISIONS) if r.key == key and r.value]
    recorded = [r.value for r in read(bus, Topic.RUNS) if r.key == key and r.value]
    if not published:
        raise InputError(f"there is no decision for the run {run_id!r}")
    # Of a run that two deciders shared, the part with the answer. An older one is another run.
    since = published[-1].timestamp - 1000 * config.stream.retention_days * DAY
    parts = [msgspec.json.decode(r.value or b"") for r in published if r.timestamp >= since]
    found: dict[str, Any] = max(reversed(parts), key=lambda part: part["label"] is not None)
    configured = [
        event
        for event in history.events
        if isinstance(event, Configured) and event.config_hash == found["config_hash"]
    ]
    found["configuration"] = configured[-1].settings if configured else None
    earlier = [event for event in configured if codec.timestamp(event.at) <= found["decided_at"]]
    if earlier and found["model_version"] == INITIAL:
        found["model_sha256"] = earlier[-1].initial_sha256
    run: RunRecord | None = unpack(recorded[-1], RunRecord) if recorded else None
    if run and run.decision.label == found["label"] and found["configuration"]:
        task = Task(**found["configuration"]["task"])
        rows = run.outcome(task).run.values.T
        found["measurements"] = [
            {"step": step, "values": dict(zip(task.channels, map(_number, row), strict=True))}
            for step, row in enumerate(rows, 1)
        ]
        found["trail"] = [asdict(estimate) for estimate in estimates(run.trail, task.classes)]
    decode = mapping.label_decoder(config.input)
    found["labels"] = [
        {"label": label.label or None, "at": codec.timestamp(record.timestamp / 1000)}
        for record in read(bus, Topic.LABELS)
        for _, label in decode(record.value, record.key)
        if not isinstance(label, InputError) and label.run_id == run_id
    ]
    return found


def describe(event: Event) -> dict[str, Any]:
    return {**msgspec.to_builtins(event), "at": codec.timestamp(event.at)}


def _number(value: np.float32) -> float | None:
    return None if np.isnan(value) else float(str(value))
