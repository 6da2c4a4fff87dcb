"""What the learner needs of a network: a front that reads runs, and a head that values actions."""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import NamedTuple, Protocol, cast

import torch
from torch import Tensor

from streamagent.config import Config
from streamagent.learning.batch import Batch
from streamagent.learning.ddqn import Environment
from streamagent.networks import Weights

Progress = Callable[[float], None]  # takes the share of a round that has just been done


class Reading(NamedTuple):
    """Runs, and what the front made of them."""

    batch: Batch
    seen: Tensor  # runs x ...
    lessons: Tensor | None = None  # what the head learns from, where that is not `seen`


class Front(Protocol):
    """The part that Double DQN does not train."""

    def __init__(self, config: Config, device: torch.device) -> None: ...

    def fit(
        self, batch: Batch, older: Batch | None, random: torch.Generator, progress: Progress
    ) -> Reading:
        """Learns from the recent runs and some older ones, and reads the recent ones as it would
        if it had not seen their labels. It may join their `units`."""

    def read(self, batch: Batch) -> Reading:
        """Runs that it has not learned from."""

    def tensors(self) -> dict[str, Tensor]: ...

    def resume(self, weights: Weights) -> None:
        """Takes over whatever fits it of an earlier model."""


class Head(Protocol):
    """The part that Double DQN trains."""

    def __init__(self, config: Config, errors: Tensor) -> None:
        """`errors` is the cost of each true class x decided class, on the device."""

    def environment(self, reading: Reading, heed: float) -> Environment:
        """`heed` is the share of the delay cost that counts."""

    def q(self, environment: Environment) -> Tensor:
        """Runs x points x actions."""

    def update(
        self,
        environment: Environment,
        batch: Batch,
        drawn: tuple[Tensor, Tensor],
        config: Config,
        random: torch.Generator,
        progress: Progress,
    ) -> float:
        """Learns from the interactions and weights that the memory drew. Returns the loss."""

    def held_out(self, environment: Environment, reading: Reading) -> tuple[Tensor, Tensor]:
        """Log-probabilities and Q-values of the training runs, made without their own labels."""

    def classifiers(
        self, train: Reading, point: int, config: Config
    ) -> Iterator[Callable[[Reading], Tensor]]:
        """For `study`: ever better trained ways to get log-probabilities at one point."""

    def tensors(self) -> dict[str, Tensor]: ...

    def resume(self, weights: Weights) -> None: ...


class Trainable(Protocol):
    """A network's `training` module."""

    Front: type[Front]
    Head: type[Head]
    FOLLOW_UP: float  # the least share of `learning.updates` in a round that follows another

    def points(self, config: Config) -> tuple[int, ...]: ...


def trainable(kind: str) -> Trainable:
    return cast(Trainable, import_module(f"streamagent.networks.{kind}.training"))


def take_over(parameters: dict[str, Tensor], weights: Weights) -> bool:
    """Copies the weights of the same names, if all of them are there and have the same shapes."""
    if any(
        name not in weights or weights[name].shape != own.shape for name, own in parameters.items()
    ):
        return False
    with torch.no_grad():
        for name, own in parameters.items():
            own.copy_(torch.tensor(weights[name]))
    return True
