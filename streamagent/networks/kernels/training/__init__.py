"""Trains the default network: read-outs in closed form, and the rest by gradient steps."""

from streamagent.config import Config
from streamagent.learning.batch import decision_points
from streamagent.networks.kernels.training.front import Front
from streamagent.networks.kernels.training.head import Head

__all__ = ["FOLLOW_UP", "Front", "Head", "points"]

FOLLOW_UP = 0.2  # the head sees calibrated probabilities, so one more plate changes little for it


def points(config: Config) -> tuple[int, ...]:
    return decision_points(config.task.max_steps, config.model.decision_points)
