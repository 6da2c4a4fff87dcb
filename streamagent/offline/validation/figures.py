"""How some decisions did beside the whole-run answers, with intervals."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamagent.config import Reward
from streamagent.learning.reward import run_cost
from streamagent.messages import Reason
from streamagent.offline.validation.cases import Case
from streamagent.offline.validation.intervals import Estimate, above_zero, share, time_share

CONFIDENCE_EDGES = 0, 0.6, 0.8, 0.9, 0.99, 1


@dataclass(frozen=True)
class Mistake:
    """Runs of one class that got another answer, as a share of that class."""

    decided: str | None
    runs: int
    share: Estimate
    whole_run_share: Estimate | None


@dataclass(frozen=True)
class ClassFigures:
    runs: int
    recall: Estimate
    precision: Estimate | None  # None where the class was never decided
    whole_run_recall: Estimate | None  # None, as below, where no whole-run answer is known
    early_loss: Estimate | None
    sooner: Estimate
    errors: list[Mistake]
    unseen_error: Estimate  # the share of any kind of error that no run made

    def error(self, decided: str) -> Estimate:
        return next((e.share for e in self.errors if e.decided == decided), self.unseen_error)


@dataclass(frozen=True)
class Band:
    """The answers that were given with about one probability."""

    start: float
    end: float
    runs: int
    stated: float
    right: Estimate


@dataclass(frozen=True)
class Figures:
    runs: int
    units: int
    whole_runs: int  # whose whole-run answer is known
    held_back: int  # could have no early answer, for want of evidence or in a pause
    accuracy: Estimate
    whole_run_accuracy: Estimate | None
    indeterminate: Estimate | None  # the share that `policy.max_errors` left open, if any
    sooner: Estimate  # the share of a run's time that its answer did not wait for
    freed: Estimate  # the share of the instrument's time
    steps: float  # of the mean whole run
    hours_sooner: Estimate | None  # a run; None where the length of a step is unknown
    hours_freed: Estimate | None  # each time that the instrument is loaded
    cost: float | None  # of the runs whose whole-run answer is known
    whole_run_cost: float | None
    clearly_cheaper: bool  # than waiting for the whole run
    classes: dict[str, ClassFigures]
    calibration: list[Band]


class _Table:
    def __init__(self, cases: Sequence[Case]) -> None:
        numbers: dict[str, int] = {}
        self.units = np.array([numbers.setdefault(case.unit, len(numbers)) for case in cases])
        self.labels = np.array([case.label for case in cases])
        self.answers = np.array([case.decision.label or "" for case in cases])
        self.wholes = np.array([case.whole or "" for case in cases])
        self.known = np.array([case.whole is not None for case in cases])
        self.lengths = np.array([case.length for case in cases])
        steps = np.array([case.decision.step for case in cases])
        self.saved = np.maximum(0, self.lengths - steps)

    def share(self, hits: NDArray[Any], among: NDArray[np.bool_]) -> Estimate | None:
        return share(hits[among], self.units[among]) if among.any() else None

    def of_class(self, name: str) -> ClassFigures:
        own, given, whole = self.labels == name, self.answers == name, self.wholes == name
        known, units, answers = own & self.known, self.units[own], self.answers[own]
        errors = [
            Mistake(
                other or None,
                int((answers == other).sum()),
                share(answers == other, units),
                self.share(self.wholes == other, known),
            )
            for other in sorted({*answers.tolist(), *self.wholes[known].tolist()} - {name})
        ]
        return ClassFigures(
            len(units),
            share(given[own], units),
            self.share(own, given),
            self.share(whole, known),
            self.share(whole & ~given, known),
            time_share(self.saved[own], self.lengths[own], units),
            errors,
            share(np.zeros(len(units), bool), units),
        )


def figures(
    cases: Sequence[Case], reward: Reward, max_steps: int, interval: float | None
) -> Figures:
    table = _Table(cases)
    right, steps = table.answers == table.labels, float(table.lengths.mean())
    sooner = time_share(table.saved, table.lengths, table.units)
    freed = time_share(table.lengths - [case.needed for case in cases], table.lengths, table.units)
    hours = steps * interval / 3600 if interval else None
    left_open = np.array([case.decision.reason is Reason.INDETERMINATE for case in cases])
    known = [case for case in cases if case.whole is not None]
    price = cache(partial(run_cost, reward, max_steps))
    early = np.array([price(case.label, case.decision.label, case.decision.step) for case in known])
    whole = np.array([price(case.label, case.whole or None, case.length) for case in known])
    return Figures(
        len(cases),
        int(table.units.max()) + 1,
        len(known),
        sum(case.decision.paused for case in cases),
        share(right, table.units),
        table.share(table.wholes == table.labels, table.known),
        share(left_open, table.units) if left_open.any() else None,
        sooner,
        freed,
        steps,
        sooner.times(hours) if hours else None,
        freed.times(hours) if hours else None,
        float(early.mean()) if known else None,
        float(whole.mean()) if known else None,
        bool(known) and above_zero(whole - early, table.units[table.known]),
        {name: table.of_class(name) for name in np.unique(table.labels).tolist()},
        _calibration(cases, table),
    )


def _calibration(cases: Sequence[Case], table: _Table) -> list[Band]:
    stated = np.array([c.decision.probabilities.get(c.decision.label or "", 0) for c in cases])
    band, bands = np.digitize(stated, CONFIDENCE_EDGES[1:-1]), []
    for i in range(len(CONFIDENCE_EDGES) - 1):
        here = (band == i) & (table.answers != "")
        if right := table.share(table.answers == table.labels, here):
            start, end = CONFIDENCE_EDGES[i : i + 2]
            bands.append(Band(start, end, int(here.sum()), float(stated[here].mean()), right))
    return bands
