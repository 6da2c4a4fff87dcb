"""One run as the page's dialog shows it, and as a saved page does."""

import math
import sqlite3
from array import array
from collections.abc import Sequence
from contextlib import closing

from streamagent.bus import Bus
from streamagent.bus.history.questions import Row, named
from streamagent.config import Task
from streamagent.deciding.episode import Episode
from streamagent.deciding.trail import estimates
from streamagent.formats.records import Configured, Event, RunRecord, unpack
from streamagent.formats.topics import Topic

CURVE_POINTS = 200


def known(db: sqlite3.Connection, run_id: str) -> Row | None:
    """The history's row of a run, with each label that came for it, and when it last did."""
    for row in named(db.execute("SELECT * FROM runs WHERE run_id = ?", (run_id,))):
        query = "SELECT at, label FROM labels WHERE run_id = ? ORDER BY at, rowid"
        return row | {"labels": list(named(db.execute(query, (run_id,))))}
    return None


def recorded(bus: Bus, task: Task, row: Row, events: Sequence[Event]) -> Row | None:
    """A run's course from its record on the bus, unless retention has removed that. A newer record
    may have taken the place of the one that the history knows."""
    if row["offset"] is None:
        return None
    with closing(bus.reader(Topic.RUNS, {row["partition"]: row["offset"]})) as reader:
        for record in reader.drain():
            if record.key == row["run_id"].encode() and record.value:
                run: RunRecord = unpack(record.value, RunRecord)
                return course(task, array("f", run.values), run, events)
    return None


def course(
    task: Task, values: "array[float]", source: RunRecord | Episode, events: Sequence[Event]
) -> Row:
    """What was measured, what the model made of it, and under which settings."""
    width, digest = len(task.channels), source.config_hash
    configured = (event for event in reversed(events) if isinstance(event, Configured))
    settings = next((event.settings for event in configured if event.config_hash == digest), {})
    return {
        "steps": len(values) // width,
        "glances": list(estimates(source.trail, task.classes)),
        "curves": [curve(values, width, channel) for channel in range(width)],
        "facts": source.decision.facts if source.decision else {},
        "config_hash": digest,
        "settings": {key: settings[key] for key in ("reward", "policy") if key in settings},
    }


def curve(values: "array[float]", width: int, channel: int) -> Row:
    """Every `stride`th step, from the first."""
    stride = max(1, math.ceil(len(values) / width / CURVE_POINTS))
    points = values[channel :: stride * width]
    return {"stride": stride, "values": [float(f"{value:.6g}") for value in points]}
