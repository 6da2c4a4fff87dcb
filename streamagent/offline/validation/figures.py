"""How some decisions did beside the whole-run answers, with intervals."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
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


@dataclass(frozen=True)
class Table:
    """Cases as columns. An answer without a label is empty."""

    units: NDArray[np.int64]  # numbered
    labels: NDArray[np.str_]
    answers: NDArray[np.str_]
    stated: NDArray[np.float64]  # the answer's probability
    steps: NDArray[np.int64]
    paused: NDArray[np.bool_]
    known: NDArray[np.bool_]  # whether the whole-run answer is
    wholes: NDArray[np.str_]
    lengths: NDArray[np.int64]
    needed: NDArray[np.int64]
    left_open: NDArray[np.bool_]  # by `policy.max_errors`

    @classmethod
    def of(cls, cases: Sequence[Case]) -> "Table":
        return cls(
            numbered(case.unit for case in cases),
            np.array([case.label for case in cases]),
            np.array([case.decision.label or "" for case in cases]),
            np.array([c.decision.probabilities.get(c.decision.label or "", 0) for c in cases]),
            np.array([case.decision.step for case in cases]),
            np.array([case.decision.paused for case in cases]),
            np.array([case.whole is not None for case in cases]),
            np.array([case.whole or "" for case in cases]),
            np.array([case.length for case in cases]),
            np.array([case.needed for case in cases]),
            np.array([case.decision.reason is Reason.INDETERMINATE for case in cases]),
        )

    def part(self, chosen: NDArray[np.bool_]) -> "Table":
        units, *rest = (column[chosen] for column in vars(self).values())
        return Table(np.unique(units, return_inverse=True)[1], *rest)

    @property
    def saved(self) -> NDArray[np.int64]:
        return (self.lengths - self.steps).clip(0)

    def costs(
        self,
        price: Callable[[str, str | None, int], float],
        answers: NDArray[np.str_],
        steps: NDArray[np.int64],
    ) -> NDArray[np.float64]:
        """Of the runs whose whole-run answer is known. Each distinct outcome is priced once."""
        labels, answers, steps = self.labels[self.known], answers[self.known], steps[self.known]
        found = np.zeros(len(steps))
        for label in _distinct(labels):
            own = np.flatnonzero(labels == label)
            for answer in _distinct(given := answers[own]):
                same = own[given == answer]
                distinct, which = np.unique(steps[same], return_inverse=True)
                prices = [price(label, answer or None, step) for step in distinct.tolist()]
                found[same] = np.take(prices, which)
        return found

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
            for other in sorted(
                {*answers[~given[own]].tolist(), *self.wholes[known & ~whole].tolist()}
            )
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


def _distinct(names: NDArray[np.str_]) -> list[str]:
    """Sorted. For a few names among many runs this is far quicker than `np.unique`."""
    found = []
    while len(names):
        found.append(str(names[0]))
        names = names[names != names[0]]
    return sorted(found)


def numbered(units: Iterable[object]) -> NDArray[np.int64]:
    numbers: dict[object, int] = {}
    return np.array([numbers.setdefault(unit, len(numbers)) for unit in units])


def figures(
    cases: Sequence[Case] | Table, reward: Reward, max_steps: int, interval: float | None
) -> Figures:
    table = cases if isinstance(cases, Table) else Table.of(cases)
    right, steps = table.answers == table.labels, float(table.lengths.mean())
    sooner = time_share(table.saved, table.lengths, table.units)
    freed = time_share(table.lengths - table.needed, table.lengths, table.units)
    hours = steps * interval / 3600 if interval else None
    known, price = int(table.known.sum()), partial(run_cost, reward, max_steps)
    early = table.costs(price, table.answers, table.steps)
    whole = table.costs(price, table.wholes, table.lengths)
    return Figures(
        len(right),
        int(table.units.max()) + 1,
        known,
        int(table.paused.sum()),
        share(right, table.units),
        table.share(table.wholes == table.labels, table.known),
        share(table.left_open, table.units) if table.left_open.any() else None,
        sooner,
        freed,
        steps,
        sooner.times(hours) if hours else None,
        freed.times(hours) if hours else None,
        float(early.mean()) if known else None,
        float(whole.mean()) if known else None,
        bool(known) and above_zero(whole - early, table.units[table.known]),
        {name: table.of_class(name) for name in _distinct(table.labels)},
        _calibration(table),
    )


def _calibration(table: Table) -> list[Band]:
    stated, hits, answered = table.stated, table.answers == table.labels, table.answers != ""
    band, bands = np.digitize(stated, CONFIDENCE_EDGES[1:-1]), []
    for i in range(len(CONFIDENCE_EDGES) - 1):
        here = (band == i) & answered
        if right := table.share(hits, here):
            start, end = CONFIDENCE_EDGES[i : i + 2]
            bands.append(Band(start, end, int(here.sum()), float(stated[here].mean()), right))
    return bands
