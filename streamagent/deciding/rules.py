"""The rules that can turn an early answer into waiting. They never do the reverse.

Only `policy.max_errors` also bears on the answer at a run's end, which it may withhold.

A rule is one entry in `Rules.holds`, with a `Hold` that names it in the audit trail.
"""

from collections.abc import Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from streamagent.config import Config, Policy
from streamagent.deciding import limits, plate_rule
from streamagent.deciding.evidence import Evidence, Index, Mask
from streamagent.deciding.model import Model
from streamagent.deciding.trail import Hold

PLATE_SHARE = 0.3  # of the limit, kept for the answers that stopping a plate forces

_LATEST: "WeakKeyDictionary[Model, Rules]" = WeakKeyDictionary()


def rules_for(policy: Policy, model: Model, classes: Sequence[str]) -> "Rules":
    """The same object each time, since working out the thresholds takes milliseconds."""
    rules = _LATEST.get(model)
    if rules is None or (rules.policy, rules.classes) != (policy, classes):
        rules = _LATEST[model] = Rules(policy, model, classes)
    return rules


def still_needed(config: Config, model: Model | None) -> tuple[dict[str, int], dict[str, int]]:
    """By class, the runs that the limit on early loss still needs, and that a guarantee does."""
    policy = config.policy
    if model is not None:
        rules = rules_for(policy, model, config.task.classes)
        return rules.lacking, rules.short
    limit, short = policy.max_early_loss, {k: g.runs_needed for k, g in policy.guarantees.items()}
    return dict.fromkeys(config.task.classes, limits.runs_needed(limit)) if limit else {}, short


class Rules:
    def __init__(self, policy: Policy, model: Model, classes: Sequence[str]) -> None:
        """`classes` are the configured ones, which may be more than the model's."""
        self.policy, self.classes = policy, classes
        self.points, self.reward, self.evidence = (
            np.array(model.points),
            model.reward,
            model.evidence,
        )
        self.errors, known = model.errors, model.task.classes
        self.late = np.array([name in policy.never_early for name in known])
        self.lacking: dict[str, int] = {}  # by class, the runs that the limit still needs
        self.limits = np.full((2, len(known)), limits.NEVER)  # for runs alone, and for wells
        if policy.max_early_loss is not None:
            self._set_limits(policy.max_early_loss, known)
        # By true and decided class, the runs that `max_errors` still needs
        self.unmeasured: dict[tuple[str, str], int] = {}
        self.barred = np.full((len(known), len(known)), limits.NEVER)  # decided x true class
        for true, decided, share in policy.error_limits:
            if decided in known:
                self._bar(true, decided, share, known)
        self.short: dict[str, int] = {}  # by class, the runs that its guarantee still needs
        self.guaranteed = np.full(len(known), limits.NEVER)
        for name, wanted in policy.guarantees.items():
            margins = self._guarantee_margins(model, name)[
                -max(limits.WINDOW, 2 * wanted.runs_needed) :
            ]
            self.short[name] = max(0, wanted.runs_needed - len(margins))
            if name in known:
                self.guaranteed[known.index(name)] = limits.guarantee_threshold(wanted, margins)
        # Nothing can be promised about a class that the model has never heard of.
        self.unproven = any(name not in known for name in policy.guarantees)

    def _set_limits(self, limit: float, known: Sequence[str]) -> None:
        needed = limits.runs_needed(limit)
        self.lacking = dict.fromkeys(self.classes, needed)
        if self.evidence is None:
            return
        runs = self.evidence[self.evidence.apart]
        margins = limits.margins(runs, runs.losing())
        answered = runs.fair | runs.eager.any(1)
        for c, name in enumerate(known):
            own = (runs.labels == c) & answered
            self.lacking[name] = max(0, needed - int(runs.fair[own].sum()))
            for kind, share in enumerate((1, 1 - PLATE_SHARE * self.policy.stop_plates)):
                self.limits[kind, c] = limits.loss_threshold(
                    share * limit, margins[own], runs.fair[own]
                )
        self.lacking = {name: runs for name, runs in self.lacking.items() if runs}

    def _bar(self, true: str, decided: str, share: float, known: Sequence[str]) -> None:
        needed, answer = limits.runs_needed(share), known.index(decided)
        if self.evidence is not None and true in known:
            runs = self.evidence[self.evidence.apart & (self.evidence.labels == known.index(true))]
            whole = runs.fair & runs.complete
            if (needed := needed - int(whole.sum())) <= 0:
                margins = limits.margins(runs, runs.answers == answer, at_the_end=True)
                threshold = limits.loss_threshold(share, margins, whole)
                self.barred[answer, known.index(true)] = min(
                    threshold, self.barred[answer, known.index(true)]
                )
                return
        self.unmeasured[true, decided], self.barred[answer] = needed, 0

    def bars(self, probabilities: NDArray[np.floating], answers: Index) -> Mask:
        """Whether `max_errors` forbids each answer."""
        return np.array((probabilities >= self.barred[answers]).any(-1))

    def _guarantee_margins(self, model: Model, name: str) -> Sequence[float]:
        if (runs := self.evidence) is None or name not in model.task.classes:
            return model.margins.get(name, ())
        own = runs.labels == model.task.classes.index(name)
        runs = runs[own & runs.apart & runs.complete & runs.unbiased]
        return list(limits.margins(runs, runs.answers != runs.labels[:, None]).tolist())

    def holds(
        self, steps: Index | int, probabilities: NDArray[np.floating], answers: Index, wells: Mask
    ) -> Index:
        """The `Hold` that forbids each early answer; the last that applies is named.

        The arguments have any shape in common, and `probabilities` the classes after it.
        """
        others = answers[..., None] != np.arange(probabilities.shape[-1])
        rivals = np.where(others, probabilities, -1)
        holds = np.zeros(answers.shape, np.int64)
        for hold, applies in (
            (Hold.EARLY_LOSS, (rivals >= self.limits[wells.astype(int)]).any(-1)),
            (Hold.NO_EVIDENCE, bool(self.lacking)),
            (Hold.GUARANTEE, (rivals >= self.guaranteed).any(-1) | self.unproven),
            (Hold.MAX_ERRORS, self.bars(probabilities, answers)),
            (Hold.NEVER_EARLY, self.late[answers]),
            (Hold.MIN_STEP, steps < self.policy.min_step),
        ):
            holds = np.where(applies, hold.value, holds)
        return holds

    def may_force(self, steps: Index | int, answers: Index) -> Mask:
        """Whether stopping a plate may give a well this answer.

        The limit has its own share for that. A guarantee has none, so under one a plate waits
        for each well's own answer. It also does for an answer that `max_errors` bounds.
        """
        unbound = not (self.lacking or self.policy.guarantees)
        never = self.late | (self.barred < limits.NEVER).any(1)
        return np.where(never[answers], False, (steps >= self.policy.min_step) & unbound)

    def stops(self, runs: Evidence) -> Index:
        """The point at which each run would get its own answer."""
        wells = (runs.plates >= 0)[:, None]
        return runs.stops(
            self.holds(self.points, runs.probabilities, runs.answers.astype(int), wells) == 0
        )

    @cached_property
    def plate_threshold(self) -> float:
        """See `plate_rule`."""
        if (runs := self.evidence) is None or self.lacking:
            return -1.0
        runs = runs[runs.apart & runs.complete & (runs.plates >= 0)]
        forceable = self.may_force(self.points, runs.answers.astype(int))
        limit = self.policy.max_early_loss
        budget = None if limit is None else (PLATE_SHARE * limit, limits.runs_needed(limit))
        plates = plate_rule.Plates(runs, self.stops(runs), forceable, self.errors)
        return plate_rule.choose(plates, self.reward, self.points, budget)

    @cached_property
    def overturned(self) -> NDArray[np.float64]:
        """By whole-run answer, the share of runs that are expected to get another one early."""
        if (runs := self.evidence) is None:
            return np.zeros(len(self.late))
        runs = runs[runs.complete & runs.fair]
        whole = runs.whole_run_answers()
        changed = np.bincount(whole, runs.answers_at(self.stops(runs)) != whole, len(self.late))
        return np.array(
            changed / np.maximum(1, np.bincount(whole, minlength=len(self.late))), float
        )
