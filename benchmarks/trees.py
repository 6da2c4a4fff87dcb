"""What a data scientist would try first: boosted trees on simple features of the curve so far.

One model serves all decision points. When to stop is fitted by backward induction, on the
probabilities of three folds that keep plates and groups whole.
"""

import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import Ridge
from sklearn.model_selection import StratifiedGroupKFold

from streamagent.config import ModelSettings, Task
from streamagent.learning.batch import decision_points
from streamagent.runs.example import Example, padded, usable_units


def features(values: np.ndarray, step: int) -> np.ndarray:
    """Runs x (20 a channel), from runs x channels x steps. An ended run keeps its last value."""
    seen = values[..., :step]
    baseline = np.median(seen[..., min(1, step - 1) : 6], 2)
    size, latest, highest = np.abs(baseline) + 1e-6, seen[..., -1], seen.max(2)
    rises = np.diff(seen, prepend=seen[..., :1])
    earlier = {lag: seen[..., max(0, step - 1 - lag)] for lag in (1, 2, 4, 8, 16)}
    columns = [
        *(np.full_like(latest, step), baseline, latest, latest - baseline, latest / size),
        *(highest, highest / size, seen.mean(2), rises.max(2), rises.argmax(2)),
        *(rises[..., -6:].std(2), (seen > 1.5 * baseline[..., None]).sum(2)),
        *(latest - before for before in earlier.values()),
        *(latest / (np.abs(earlier[lag]) + 1e-6) for lag in (2, 4, 8)),
    ]
    return np.concatenate(columns, 1)


class Trees:
    def __init__(self, task: Task, runs: Sequence[Example], seed: int = 0) -> None:
        self.task = task
        self.points = np.array(decision_points(task.max_steps, ModelSettings.decision_points))
        table, self.steps = self._table(runs)
        self.labels = np.array([task.classes.index(str(run.label)) for run in runs])
        units = [unit or run.run_id for unit, run in zip(usable_units(runs), runs, strict=True)]
        self.held_out = np.zeros((*self.steps.shape, len(task.classes)))
        with warnings.catch_warnings(action="ignore"):
            for train, test in StratifiedGroupKFold(3).split(table, self.labels, units):
                fold = self._fit(table[train], self.labels[train], seed)
                self.held_out[test] = self._probabilities(fold, table[test])
        self.trees = self._fit(table, self.labels, seed)

    def _table(self, runs: Sequence[Example]) -> tuple[np.ndarray, np.ndarray]:
        values, lengths = padded(runs, self.task.max_steps)
        latest = np.maximum.accumulate(~np.isnan(values) * np.arange(values.shape[2]), 2)
        values = np.nan_to_num(np.take_along_axis(values, latest, 2))
        table = np.stack([features(values, step) for step in self.points], 1)
        return table, np.minimum(self.points, lengths[:, None])

    def _fit(
        self, table: np.ndarray, labels: np.ndarray, seed: int
    ) -> HistGradientBoostingClassifier:
        trees = HistGradientBoostingClassifier(
            max_iter=80, max_leaf_nodes=15, early_stopping=False, random_state=seed
        )
        return trees.fit(table.reshape(-1, table.shape[2]), labels.repeat(len(self.points)))

    def _probabilities(
        self, trees: HistGradientBoostingClassifier, table: np.ndarray
    ) -> np.ndarray:
        found = np.zeros((*table.shape[:2], len(self.task.classes)))
        flat = trees.predict_proba(table.reshape(-1, table.shape[2]))
        found[..., trees.classes_] = flat.reshape(*table.shape[:2], -1)
        return found

    def _stops(self, delay_cost: float) -> list[Ridge]:
        """For each point but the last, a regression of what waiting gains."""
        costs = (self.held_out.argmax(2) != self.labels[:, None]) + delay_cost * (
            self.steps / self.task.max_steps
        )
        later, rules = costs[:, -1], []
        for point in reversed(range(len(self.points) - 1)):
            cues = _cues(self.held_out[:, point])
            rules.insert(0, Ridge(1.0).fit(cues, costs[:, point] - later))
            later = np.where(rules[0].predict(cues) > 0, later, costs[:, point])
        return rules

    def decide(self, runs: Sequence[Example], delay_cost: float) -> tuple[np.ndarray, ...]:
        """Each run's answer, its step, and its whole-run answer."""
        table, steps = self._table(runs)
        found = self._probabilities(self.trees, table)
        gains = [rule.predict(_cues(found[:, p])) for p, rule in enumerate(self._stops(delay_cost))]
        point = (np.stack([*gains, np.zeros(len(runs))], 1) <= 0).argmax(1)
        answers, rows = np.array(self.task.classes)[found.argmax(2)], np.arange(len(runs))
        return answers[rows, point], steps[rows, point], answers[:, -1]


def _cues(probabilities: np.ndarray) -> np.ndarray:
    risk = 1 - probabilities.max(1, keepdims=True)
    return np.concatenate([probabilities, risk, np.sqrt(risk)], 1)
