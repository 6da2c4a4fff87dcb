"""The costs of the decision process. A reward is a cost, negated."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamagent.config import Reward


def error_cost(reward: Reward, true: str, decided: str | None) -> float:
    """Giving no label costs as much as the worst wrong one."""
    costs = reward.error_costs.get(true, {})
    if decided is None:
        return max([1.0, *costs.values()])
    return costs.get(decided, float(true != decided))


def error_matrix(reward: Reward, classes: Sequence[str]) -> NDArray[np.float64]:
    """True class x decided class."""
    return np.array(
        [[error_cost(reward, true, decided) for decided in classes] for true in classes]
    )


def step_cost(reward: Reward, max_steps: int) -> float:
    return reward.delay_cost / max_steps


def run_cost(reward: Reward, max_steps: int, true: str, decided: str | None, step: int) -> float:
    return error_cost(reward, true, decided) + step * step_cost(reward, max_steps)
