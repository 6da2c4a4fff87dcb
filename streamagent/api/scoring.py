"""The cost of decisions, as a scorer for scikit-learn's searches and cross-validation."""

from dataclasses import dataclass
from statistics import fmean
from typing import Any

from sklearn.pipeline import Pipeline  # type: ignore[import-untyped]
from sklearn.utils.metadata_routing import MetadataRequest  # type: ignore[import-untyped]

from streamagent.api.data import PerRun, Runs
from streamagent.api.parameters import as_written
from streamagent.config import Reward
from streamagent.formats.config_file import config_from
from streamagent.learning.reward import run_cost


@dataclass(frozen=True)
class CostScorer:
    reward: Reward

    def __call__(
        self, estimator: Any, X: Runs, y: PerRun = None, plates: PerRun = None, facts: PerRun = None
    ) -> float:
        while isinstance(estimator := getattr(estimator, "best_estimator_", estimator), Pipeline):
            X, estimator = estimator[:-1].transform(X) if len(estimator) > 1 else X, estimator[-1]
        steps = estimator.config.task.max_steps
        return -fmean(
            run_cost(self.reward, steps, true, decision.label, decision.step)
            for true, decision in filter(None, estimator._scored(X, y, plates, facts))
        )

    def get_metadata_routing(self) -> Any:
        request = MetadataRequest(owner="cost_scorer")
        for name in ("plates", "facts"):
            request.score.add_request(param=name, alias=True)
        return request


def cost_scorer(**reward: Any) -> CostScorer:
    """Gives the mean cost of a run, negated, since scikit-learn takes more for better.

    The arguments are the keys of `reward`. The classifier's own play no part, or else a search
    would always choose the candidate that charges itself least.
    """
    return CostScorer(config_from({"reward": as_written(reward)}).reward)
