"""Scores decisions against labels, with river's running metrics."""

from collections import Counter
from itertools import dropwhile

from river import metrics, stats

from streamagent.config import Reward
from streamagent.learning.reward import run_cost
from streamagent.messages import Decision, Summary

NO_LABEL = ""  # stands for an empty label in the confusion matrix


class Score:
    """Over the latest `window` runs, or all of them. Scoring a run again corrects its entry."""

    def __init__(self, reward: Reward, max_steps: int, window: int | None = None) -> None:
        self.reward, self.max_steps, self.window = reward, max_steps, window
        self._entries: dict[str, tuple[Decision, str]] = {}
        self._accuracy = metrics.Accuracy()
        self._earliness, self._cost, self._early_errors = (stats.Mean() for _ in range(3))

    def __contains__(self, run_id: str) -> bool:
        return run_id in self._entries

    def add(self, decision: Decision, label: str) -> None:
        if decision.run_id in self:
            self._count("revert", *self._entries[decision.run_id])
        self._entries[decision.run_id] = decision, label
        self._count("update", decision, label)
        if self.window is not None and len(self._entries) > self.window:
            self._count("revert", *self._entries.pop(next(iter(self._entries))))

    def discard(self, run_id: str) -> None:
        if entry := self._entries.pop(run_id, None):
            self._count("revert", *entry)

    def reprice(self, reward: Reward) -> None:
        for entry in self._entries.values():
            self._count("revert", *entry)
        self.reward = reward
        for entry in self._entries.values():
            self._count("update", *entry)

    def _count(self, how: str, decision: Decision, label: str) -> None:
        cost = run_cost(self.reward, self.max_steps, label, decision.label, decision.step)
        getattr(self._accuracy, how)(label, decision.label or NO_LABEL)
        getattr(self._earliness, how)(decision.step / self.max_steps)
        getattr(self._cost, how)(cost)
        getattr(self._early_errors, how)(decision.early and decision.label != label)

    def summary(self) -> Summary | None:
        if not self._entries:
            return None
        confusion = {
            str(true): {str(decided): round(count) for decided, count in row.items() if count}
            for true, row in self._accuracy.cm.data.items()
        }
        accuracy, earliness = self._accuracy.get(), self._earliness.get()
        cost, early_errors = max(0, self._cost.get()), max(0, self._early_errors.get())
        return Summary(len(self._entries), accuracy, earliness, cost, early_errors, confusion)


class Coverage:
    """Notices when labels come for some answers and not for others, which falsifies the scores."""

    FEWEST = 20  # runs with one answer, before their share of labels says anything
    LOPSIDED = 3  # times fewer labels than another answer gets

    def __init__(self, window: int) -> None:
        self.window = window
        self._runs: dict[str, tuple[str, bool]] = {}

    def add(self, decision: Decision, label: str | None) -> None:
        if decision.label:
            self._runs[decision.run_id] = decision.label, label is not None
            if len(self._runs) > self.window:
                del self._runs[next(iter(self._runs))]

    def neglected(self) -> list[str]:
        """The answers whose runs get far fewer labels. Runs after the latest labelled one may
        still get theirs.
        """
        runs = list(dropwhile(lambda run: not run[1], reversed(self._runs.values())))
        given, labelled = Counter(a for a, _ in runs), Counter(a for a, known in runs if known)
        shares = {name: labelled[name] / n for name, n in given.items() if n >= self.FEWEST}
        return sorted(
            name for name in shares if self.LOPSIDED * shares[name] < max(shares.values())
        )
