"""The figures of the service's own decisions in some period."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamagent.bus import Bus, past
from streamagent.bus.history.keeping import history_now
from streamagent.bus.history.questions import Runs
from streamagent.bus.period import Period
from streamagent.config import Config
from streamagent.formats.codec import timestamp
from streamagent.messages import Decision, Reason
from streamagent.offline.validation.cases import Case
from streamagent.offline.validation.document import Document
from streamagent.offline.validation.figures import Figures, Table, figures, numbered
from streamagent.offline.validation.verdict import Verdict, verdict

MOST = 0.9  # of the decisions; the rest can move the accuracy by ten points at most
COLUMNS = (  # those of `Table`, and then three more
    "coalesce(plate, label_group, run_group, number)",
    *("label", "coalesce(answer, '')", "coalesce(probability, 0)", "step", "paused"),
    *("whole IS NOT NULL", "coalesce(whole, '')", "length", "needed"),
    f"reason = '{Reason.INDETERMINATE}'",
    *("version", "control", "unbiased"),
)
WRONG = """
SELECT run_id, answer, step, control, reason, version, label, whole, length
FROM decided WHERE wrong ORDER BY at, run_id
"""


def period_report(bus: Bus, config: Config, period: Period) -> Document:
    config = past.as_served(bus, config)
    with history_now(bus, config) as db:
        runs = Runs(db, config.task.max_steps, period)
        decided, *times = runs.ask("SELECT count(*), min(at), max(at) FROM decided").fetchone()
        # As JSON, a column is read several times as fast as row by row.
        arrays = ", ".join(f"json_group_array({column})" for column in COLUMNS)
        query = f"SELECT total(shadow), {arrays} FROM decided WHERE scored"
        shadow, units, *columns = runs.ask(query).fetchone()
        wrong = runs.ask(WRONG).fetchall()
    *columns, versions, control, unbiased = (np.array(msgspec.json.decode(one)) for one in columns)
    table, scored = Table(numbered(msgspec.json.decode(units)), *columns), len(versions)

    def scores(chosen: NDArray[np.bool_]) -> Figures:
        """Where runs could be stopped, those that ended are the hard ones. Control runs are drawn
        by chance, so then only their whole-run answers stand for all."""
        fair = unbiased[chosen].all() | (control > 0)
        part = replace(table, known=(table.known > 0) & fair).part(chosen)
        return figures(part, config.reward, config.task.max_steps, config.input.interval_seconds)

    first, last = map(timestamp, times) if decided else (None, None)
    span = f" from {first[:10]} to {last[:10]} (UTC)" if first and last else " in this period"
    method = [
        f"The service made {decided:,} decisions{span}. The figures rest on the"
        f" {scored:,} that a model made for a sample whose label has come. The record is kept"
        f" for {config.stream.retention_days:g} days, and the settings are the service's latest."
    ]
    found, said = None, Verdict("Not proven", "No decision of this period can be scored.", [])
    if scored:
        found = scores(np.full(scored, True))
        doubt = (
            f"Only {scored:,} of {decided:,} decisions could be scored. If labels come"
            " more often for some answers than for others, the figures mislead."
        )
        few = scored < MOST * decided
        said = verdict(found, config.policy, [doubt] * few)
    if found and not unbiased.all():
        method.append(
            f"A stopped run has no whole-run answer, so the whole-run figures, early losses and"
            f" costs rest on {found.whole_runs:,} runs that were bound to finish. A stopped run is"
            " taken to be as long as the median whole run."
        )
    if shadow:
        method.append(
            f"{shadow:,.0f} were in shadow mode, and count the time that they would free."
        )
    audited = config.audited()
    return Document(
        f"Decisions of {config.topics.prefix}{span}",
        said,
        found,
        list(map(_case, wrong)),
        method,
        {"decisions": decided, "first": first, "last": last},
        {key: audited[key] for key in ("task", "reward", "policy", "learning")},
        versions={v: scores(versions == v) for v in np.unique(versions).tolist()},
    )


def _case(row: tuple[Any, ...]) -> Case:
    """As much of one as the list of wrong runs shows."""
    run_id, answer, step, control, reason, version, label, whole, length = row
    decision = Decision(run_id, answer, {}, step, False, control, Reason(reason), version)
    return Case(decision, label, "", whole, length, None)
