"""The Q-networks. Each kind is a folder, named as in `model.network`, with two parts:

- `network` has a `Network`, which decides, and loads torch only if it needs it;
- `training` has `points`, a `Front` and a `Head`, as `networks.trainable` describes them.
"""

from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from streamagent.config import Reward, Task
from streamagent.messages import Facts

Weights = Mapping[str, NDArray[Any]]  # all that was learned, by name
State = NDArray[np.float32]  # runs x ...; what a network carries from one point to the next


class Prefixes(NamedTuple):
    """Some runs, up to a decision point."""

    values: NDArray[np.float32]  # runs x channels x the point's steps; NaN after a run's end
    lengths: NDArray[np.int64]
    facts: Sequence[Facts]


class Network(Protocol):
    BEHIND_STATE: ClassVar[tuple[str, ...]]  # how the names of the weights that make a state begin

    def __init__(self, weights: Weights, task: Task, reward: Reward, points: tuple[int, ...]): ...

    def look(
        self, point: int, runs: Prefixes, state: State | None
    ) -> tuple[NDArray[np.float64], NDArray[np.float64], State]:
        """Log-probabilities, Q-values and the new state. No run's result depends on the others.

        `state` is from the look at the point before, and is used up. Without it the prefix is
        read afresh.
        """


def network_class(kind: str) -> type[Network]:
    found: type[Network] = import_module(f"{__name__}.{kind}.network").Network
    return found
