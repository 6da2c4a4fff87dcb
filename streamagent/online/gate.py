"""Says whether a candidate should replace the live model, and why.

Both answer the same recent runs, by predictions from parts that did not learn from them. Runs of
one plate or group go wrong together, so each such unit counts as one piece of evidence.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr

from streamagent.config import Config
from streamagent.deciding.evidence import Evidence, Index
from streamagent.deciding.model import Model
from streamagent.deciding.rules import rules_for
from streamagent.learning.reward import answer_reward, error_cost, run_cost, throughput
from streamagent.runs.example import Example

CLEARLY = 0.01  # the chance that a difference is luck, by Student's t-test over the units


@dataclass(frozen=True)
class Verdict:
    model: Model
    passed: bool
    reason: str
    cost: float | None = None  # on the runs that it was judged on
    live_cost: float | None = None


class Results(NamedTuple):
    """One model's, per run, with no rule holding an answer back."""

    costs: NDArray[np.float64]  # their mean is what the objective minimises
    errors: NDArray[np.float64]  # of the answer at the last point that the run reached


class Comparison(NamedTuple):
    runs: Sequence[Example]
    ours: Results
    theirs: Results

    @classmethod
    def of(
        cls, config: Config, runs: Sequence[Example], ours: Model, theirs: Model
    ) -> "Comparison":
        return cls(runs, results(config, ours, runs), results(config, theirs, runs))

    def units(self) -> Index:
        return np.unique([run.unit or run.run_id for run in self.runs], return_inverse=True)[1]

    def cheaper(self) -> bool:
        return clearly_positive(self.theirs.costs - self.ours.costs, self.units())

    def dearer(self) -> bool:
        return clearly_positive(self.ours.costs - self.theirs.costs, self.units())

    def makes_sense(self) -> bool:
        """Whether the candidate clearly makes a quarter fewer mistakes than a fixed answer would.

        On labels that make no sense, the model that gives up first is the cheapest.
        """
        labels = np.array([run.label for run in self.runs])
        guessing = min((labels != name for name in np.unique(labels)), key=np.sum)
        return clearly_positive(0.75 * guessing - (self.ours.errors > 0), self.units())

    def harmed(self) -> str | None:
        """A class that the candidate clearly gets wrong more often, unless others gain more."""
        labels, units = np.array([run.label for run in self.runs]), self.units()
        extra = self.ours.errors - self.theirs.errors
        by_class = {str(name): labels == name for name in np.unique(labels)}
        if sum(extra[own].mean() for own in by_class.values()) <= 0:
            return None
        worse = (name for name, own in by_class.items() if clearly_positive(extra[own], units[own]))
        return next(worse, None)


def judge(config: Config, candidate: Model, live: Model | None, runs: Sequence[Example]) -> Verdict:
    """`runs` are those of the candidate's evidence."""
    if live is None:
        return Verdict(candidate, True, "it is the first model")
    found = Comparison.of(config, runs, candidate, live)
    costs = float(found.ours.costs.mean()), float(found.theirs.costs.mean())
    unmet = sorted(set(live.task.classes) - {str(run.label) for run in runs})
    if 2 * candidate.runs < live.runs and (unmet or not (found.cheaper() and found.makes_sense())):
        why = f"has met no run of {unmet[0]}" if unmet else "is not clearly better"
        reason = f"it has learned from {candidate.runs:,} runs against {live.runs:,}, and {why}"
        return Verdict(candidate, False, reason, *costs)
    if change := outdated(config, live, candidate.erased):
        return Verdict(candidate, True, f"the live model {change}", *costs)
    ours, theirs = (rules_for(config.policy, m, config.task.classes) for m in (candidate, live))
    if lost := sorted(ours.unmeasured.keys() - theirs.unmeasured.keys()):
        reason = f"it has too few whole runs of {lost[0][0]} for policy.max_errors"
        return Verdict(candidate, False, reason, *costs)
    if name := found.harmed():
        return Verdict(candidate, False, f"it clearly gets more runs of {name} wrong", *costs)
    if found.dearer():
        return Verdict(candidate, False, "it clearly costs more", *costs)
    return Verdict(candidate, True, "it is not clearly worse", *costs)


def outdated(config: Config, live: Model, erased: frozenset[int]) -> str | None:
    """What is asked for now that the model was not made for."""
    if erased - live.erased:
        return "may have learned from runs that have been forgotten"
    if live.reward != config.reward:
        return "was trained for other costs"
    if (live.task.classes, live.task.facts) != (config.task.classes, config.task.facts):
        return "was trained for other classes or facts"
    return "has no evidence for the limit on early loss" if live.evidence is None else None


def results(config: Config, model: Model, runs: Sequence[Example]) -> Results:
    """A run that was cut off is answered at the last point that it reached."""
    outcomes: dict[int, tuple[str, int, str]] = {}
    if (own := model.evidence) is not None:
        lengths = {run.key: run.values.shape[1] for run in runs}
        same = [
            lengths.get(key) == n for key, n in zip(own.keys.tolist(), own.lengths, strict=True)
        ]
        outcomes = _outcomes(model, own[np.array(same)])
    if unseen := [run for run in runs if run.key not in outcomes]:
        outcomes |= _outcomes(model, model.judge(unseen))
    early = [(str(run.label), *outcomes[run.key][:2]) for run in runs]
    errors = [error_cost(config.reward, str(run.label), outcomes[run.key][2]) for run in runs]
    return Results(_costs(config, early), np.array(errors))


def _outcomes(model: Model, runs: Evidence) -> dict[int, tuple[str, int, str]]:
    """By key: the answer, its step, and the answer at the last point."""
    classes, points = np.array(model.task.classes), runs.stops()
    steps = np.minimum(np.array(model.points)[points], runs.lengths)
    answers, last = (classes[runs.answers_at(at)].tolist() for at in (points, runs.reach))
    return dict(
        zip(runs.keys.tolist(), zip(answers, steps.tolist(), last, strict=True), strict=True)
    )


def _costs(config: Config, outcomes: Sequence[tuple[str, str, int]]) -> NDArray[np.float64]:
    """Throughput is a ratio of means, so a run stands for the ratio plus its first-order effect
    on it. The mean is then the reward in the time of one full run, negated.
    """
    reward, max_steps = config.reward, config.task.max_steps
    if reward.objective == "cost":
        return np.array([run_cost(reward, max_steps, *outcome) for outcome in outcomes])
    rewards = np.array([answer_reward(reward, true, label) for true, label, _ in outcomes])
    times = np.array([step + reward.changeover for *_, step in outcomes], np.float64)
    rate = throughput(reward, outcomes)
    effects: NDArray[np.float64] = (rewards - rate * times) / times.mean()
    return -(rate + effects) * (max_steps + reward.changeover)


def clearly_positive(differences: NDArray[np.float64], units: Index) -> bool:
    """Whether their mean is above 0, by a standard error that respects the units."""
    _, unit, sizes = np.unique(units, return_inverse=True, return_counts=True)
    if len(sizes) < 2 or (mean := differences.mean()) <= 0:
        return False
    spread = np.square(np.bincount(unit, differences - mean)).sum() * len(sizes) / (len(sizes) - 1)
    return bool(stdtr(len(sizes) - 1, -differences.sum() / (spread**0.5 + 1e-12)) < CLEARLY)
