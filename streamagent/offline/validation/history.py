"""The figures of the service's own decisions in some period."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

from streamagent.bus import Bus, past
from streamagent.bus.history.keeping import history_now
from streamagent.bus.history.questions import Runs
from streamagent.bus.period import Period
from streamagent.config import Config
from streamagent.formats.codec import timestamp
from streamagent.messages import Decision, PlateDecision, Reason
from streamagent.offline.validation.cases import Case
from streamagent.offline.validation.document import Document
from streamagent.offline.validation.figures import Figures, figures
from streamagent.offline.validation.verdict import Verdict, verdict

MOST = 0.9  # of the decisions; the rest can move the accuracy by ten points at most
CASES = """
SELECT run_id, answer, probability, step, control, reason, version, shadow, paused,
    coalesce(plate, label_group, run_group, char(0) || run_id), label, whole, length, needed
FROM decided WHERE scored ORDER BY at, run_id
"""


def period_report(bus: Bus, config: Config, period: Period) -> Document:
    config = past.as_served(bus, config)
    with history_now(bus, config) as db:
        runs = Runs(db, config.task.max_steps, period)
        decided, *times = runs.ask("SELECT count(*), min(at), max(at) FROM decided").fetchone()
        cases = list(_cases(runs))
    by_version = defaultdict(list)
    for case in cases:
        by_version[case.decision.model_version].append(case)

    def scores(some: Sequence[Case]) -> Figures:
        interval = config.input.interval_seconds
        return figures(_fairly(some), config.reward, config.task.max_steps, interval)

    first, last = map(timestamp, times) if decided else (None, None)
    span = f" from {first[:10]} to {last[:10]} (UTC)" if first and last else " in this period"
    method = [
        f"The service made {decided:,} decisions{span}. The figures rest on the"
        f" {len(cases):,} that a model made for a sample whose label has come. The record is kept"
        f" for {config.stream.retention_days:g} days, and the settings are the service's latest."
    ]
    found, said = None, Verdict("Not proven", "No decision of this period can be scored.", [])
    if cases:
        found = scores(cases)
        doubt = (
            f"Only {len(cases):,} of {decided:,} decisions could be scored. If labels come"
            " more often for some answers than for others, the figures mislead."
        )
        few = len(cases) < MOST * decided
        said = verdict(found, config.policy, [doubt] * few)
        method.append(
            f"A stopped run has no whole-run answer, so the whole-run figures, early losses and"
            f" costs rest on {found.whole_runs:,} runs that were bound to finish. A stopped run is"
            " taken to be as long as the median whole run."
        )
    if shadow := sum(case.decision.shadow for case in cases):
        method.append(f"{shadow:,} were in shadow mode, and count the time that they would free.")
    audited = config.audited()
    return Document(
        f"Decisions of {config.topics.prefix}{span}",
        said,
        found,
        cases,
        method,
        {"decisions": decided, "first": first, "last": last},
        {key: audited[key] for key in ("task", "reward", "policy", "learning")},
        versions={v: scores(by_version[v]) for v in sorted(by_version, key=lambda v: v or 0)},
    )


def _cases(runs: Runs) -> Iterator[Case]:
    """The history knows how long each run was needed, so each is given a plate that ends then."""

    @cache
    def end(step: int) -> PlateDecision:
        return PlateDecision("", step, True, False, False, 1, Reason.CONFIDENT, None, {}, {})

    for row in runs.ask(CASES):
        run_id, answer, stated, step, control, reason, version, shadow, paused, unit = row[:10]
        label, whole, length, needed = row[10:]
        about = step, False, control, Reason(reason), version, shadow, paused, unit
        decision = Decision(run_id, answer, {} if stated is None else {answer: stated}, *about)
        yield Case(decision, label, unit, whole, length, end(needed))


def _fairly(cases: Sequence[Case]) -> Sequence[Case]:
    """Where runs could be stopped, those that ended are the hard ones. Control runs are drawn by
    chance, so then only their whole-run answers stand for all.
    """
    if all(case.decision.unbiased for case in cases):
        return cases
    return [case if case.decision.control else case._replace(whole=None) for case in cases]
