"""Runs as the page shows them: those in the history, and those that this decider holds.

The decider's thread changes the latter meanwhile and takes no lock. So each collection is copied in
one operation, and a prefix is sliced: a view of it, such as numpy's, would make its next append
fail.
"""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from itertools import islice

from streamagent.bus import BusError
from streamagent.bus.connect import connect
from streamagent.bus.history import explanation
from streamagent.bus.history.questions import Row, Runs
from streamagent.config import Task
from streamagent.deciding.trail import estimates
from streamagent.errors import InputError
from streamagent.service.decider.setup import Activity
from streamagent.service.state import ServiceState
from streamagent.service.web.page.totals import WRONG_STOP, period_of

OPEN_RUNS = 12
LISTED, MOST_LISTED = 15, 1_000
KINDS = {
    "wrong": "wrong",
    "wrong_stops": WRONG_STOP,
    "unanswered": "answer IS NULL",
    "unlabelled": "label IS NULL",
}


def in_progress(activity: Activity, task: Task, channel: int) -> list[Row]:
    """The oldest runs without a decision."""
    undecided = (e for e in list(activity.episodes.values()) if e.decision is None)
    return [
        {
            "run_id": episode.run.run_id,
            "step": episode.run.length,
            "curve": explanation.curve(episode.run.prefix, episode.run.channels, channel),
            "glance": [None, *estimates(episode.trail, task.classes)][-1],
        }
        for episode in islice(undecided, OPEN_RUNS)
    ]


def listed(service: ServiceState, db: sqlite3.Connection, query: Mapping[str, str]) -> Row:
    """The latest runs of some kind in the period, or any run with `find` in its id."""
    find, asked = query.get("find", "").strip(), query.get("count", "")
    count = min(int(asked[:9]), MOST_LISTED) if asked.isdecimal() else LISTED
    period = period_of(None if find else query.get("period"))
    kind = KINDS.get(query.get("kind", ""), "1")
    found = Runs(db, service.settings.config.task.max_steps, period).rows(
        f"""SELECT * FROM decided WHERE {kind} AND instr(lower(run_id), lower(:find))
        ORDER BY at DESC, run_id DESC LIMIT :count + 1""",
        find=find,
        count=count,
    )
    if find and kind == "1":
        found[:0] = (
            {"run_id": run_id, "step": episode.run.length}
            for run_id, episode in list(service.activity.episodes.items())
            if episode.decision is None and find.lower() in run_id.lower()
        )
    return {"runs": found[:count], "more": len(found) > count, "most": MOST_LISTED}


def explain(service: ServiceState, db: sqlite3.Connection, query: Mapping[str, str]) -> Row | None:
    """None if there is no such run. Its measurements come from the bus, unless the decider holds
    them or the caller `has` those at this offset."""
    config, run_id = service.settings.config, query.get("id", "")
    row, episode = explanation.known(db, run_id), service.activity.episodes.get(run_id)
    if run_id in service.models.history.forgotten or not (episode or (row and row["at"])):
        return None
    run, events = row or {"run_id": run_id}, service.models.history.events
    if episode:
        values = episode.run.prefix[:]
        return run | {"course": explanation.course(config.task, values, episode, events)}
    if query.get("has") == str(run["offset"]):
        return run
    if not service.ready():
        return run | {"unread": "the service is waiting for the message bus"}
    try:
        with closing(connect(config, create=False)) as bus:
            return run | {"course": explanation.recorded(bus, config.task, run, events)}
    except (BusError, InputError) as error:
        return run | {"unread": str(error)}
