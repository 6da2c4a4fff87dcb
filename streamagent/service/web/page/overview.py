"""Everything on the page but the list of runs and their explanations. It never asks the bus."""

import sqlite3
import time
from collections.abc import Mapping
from itertools import islice

from streamagent.bus.history.questions import Runs
from streamagent.bus.period import Period
from streamagent.config import Role
from streamagent.deciding.rules import rules_for, still_needed
from streamagent.formats.records import Event, Forgotten, LearnerStarted, Promoted, Published
from streamagent.service.state import ServiceState, total
from streamagent.service.web.page import runs
from streamagent.service.web.page.plates import plates
from streamagent.service.web.page.totals import Totals
from streamagent.service.web.page.trouble import rejected, trouble

VERSIONS = 5
EVENTS = 4


def overview(
    totals: Totals, service: ServiceState, db: sqlite3.Connection, query: Mapping[str, str]
) -> dict[str, object]:
    (config, model, recovering, paused), history = service.setup(), service.models.history
    lacking, short = still_needed(config, model)
    unmeasured = rules_for(config.policy, model, config.task.classes).unmeasured if model else {}
    notable = filter(_notable, reversed(history.events))
    level, changes = db.execute("SELECT level, changes FROM about").fetchone()
    return {
        "now": time.time(),
        "started": service.started,
        "name": config.topics.prefix,
        "ready": service.ready(),
        "healthy": service.healthy(),
        "task": config.task,
        "step_seconds": config.input.interval_seconds,
        "shadow": config.policy.mode == "shadow",
        "learning": config.learning.enabled,
        "min_runs": config.learning.min_runs,
        "reload_error": service.settings.error,
        "model_version": model.version if model else None,
        "wanted_version": history.live,
        "model_failures": total(service.models.metrics.failures),
        "recovering": recovering,
        "limit": config.policy.max_early_loss,
        "lacking": lacking,
        "unmeasured": [[*error, runs] for error, runs in unmeasured.items()],
        "paused_for": history.pause.broken if paused else None,
        "held": history.held,
        "guarantees": [
            {"name": name, "promise": promise, "needed": promise.runs_needed, "short": short[name]}
            for name, promise in config.policy.guarantees.items()
        ],
        "versions": [
            {"published": version, "served": version.version in history.served}
            for version in list(history.versions.values())[: -VERSIONS - 1 : -1]
        ],
        "events": [_brief(event) for event in islice(notable, EVENTS)],
        "decider": None if service.role is Role.LEARNER else _decider(service, query),
        "learner": None if service.role is Role.DECIDER else service.learner.status,
        "superseded": service.learner.superseded,
        "retention_days": config.stream.retention_days,
        "history": {"level": level, "changes": changes, "error": service.historian.error},
        "totals": totals.of(db, config, query.get("period")),
        "trouble": trouble(Runs(db, config.task.max_steps, Period()), service.activity.episodes),
        "rejected": rejected(db),
        "bad_files": total(service.bench_metrics.bad_files),
    }


def _decider(service: ServiceState, query: Mapping[str, str]) -> dict[str, object]:
    activity, task = service.activity, service.settings.config.task
    channel = task.channels.index(name) if (name := query.get("channel")) in task.channels else 0
    return {
        "plates": plates(activity, task),
        "lag": service.lag(),
        "open": total(service.decider_metrics.open_runs),
        "in_progress": runs.in_progress(activity, task, channel),
    }


def _brief(event: Event) -> object:
    if isinstance(event, Forgotten):
        return {"type": "Forgotten", "at": event.at, "runs": len(event.run_ids)}
    return event


def _notable(event: Event) -> bool:
    """The table of versions already tells of the learner's routine."""
    if isinstance(event, Promoted):
        return event.by_person
    return not isinstance(event, Published | LearnerStarted)
