"""A trained Q-network, with the task and the costs that it was trained for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamagent.config import Reward, Task
from streamagent.core import guard
from streamagent.core.encoder import Encoder
from streamagent.core.head import Head
from streamagent.core.readout import Readout, course
from streamagent.core.reward import step_cost
from streamagent.core.runs import Example

State = NDArray[np.float32]  # what the network carries from one decision point to the next


class Look(NamedTuple):
    """What the network makes of some runs at one decision point."""

    probabilities: NDArray[np.float64]  # runs x classes
    q: NDArray[np.float64]  # runs x (classes, then waiting)
    states: State  # runs x ...
    doubts: NDArray[np.int64]  # runs; see `guard.Doubt`


class Network(NamedTuple):
    encoder: Encoder
    signs: Tensor
    readouts: list[Readout]
    head: Head

    def tensors(self) -> dict[str, Tensor]:
        parts = {"encoder": self.encoder._asdict(), "head": self.head.state_dict()}
        parts |= {f"readout.{p}": readout._asdict() for p, readout in enumerate(self.readouts)}
        named = {f"{part}.{k}": v for part, tensors in parts.items() for k, v in tensors.items()}
        named["signs"] = self.signs
        return {k: v.cpu().clone(memory_format=torch.contiguous_format) for k, v in named.items()}

    @classmethod
    def for_serving(cls, tensors: dict[str, Tensor], points: int) -> "Network":
        """In double precision, so that how runs are batched cannot tip a decision."""
        exact = {k: v.double() if v.is_floating_point() else v for k, v in tensors.items()}
        head = Head(exact["head.errors"]).double()
        head.load_state_dict({name: exact[f"head.{name}"] for name in head.state_dict()})
        return cls(
            Encoder(*(exact[f"encoder.{name}"] for name in Encoder._fields)),
            exact["signs"],
            [Readout(*(exact[f"readout.{p}.{n}"] for n in Readout._fields)) for p in range(points)],
            head,
        )


def timing(reward: Reward, points: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """For each decision point, the share of the time gone and the cost of the next wait."""
    steps = torch.tensor(points, dtype=torch.float64)
    return steps / points[-1], steps.diff(append=steps[-1:]) * step_cost(reward, points[-1])


@dataclass(frozen=True, eq=False)
class Model:
    task: Task
    reward: Reward
    points: tuple[int, ...]
    tensors: dict[str, Tensor] = field(repr=False)
    version: int = 0  # the learner numbers its models from 1
    examples: Sequence[Example] = field(default=(), repr=False)  # to go on learning from
    # The class and step that each training run gets without its own label, by `Example.key`
    held_out: Mapping[int, tuple[int, int]] = field(default_factory=dict, repr=False)
    error: float = 0.0  # the mean cost of those answers, without the delay
    margins: Mapping[str, Sequence[float]] = field(default_factory=dict, repr=False)  # `guarantee`

    @cached_property
    def network(self) -> Network:
        return Network.for_serving(self.tensors, len(self.points))

    @cached_property
    def _timing(self) -> tuple[Tensor, Tensor]:
        return timing(self.reward, self.points)

    @cached_property
    def _bounds(self) -> NDArray[np.float64]:
        return self.tensors["guard"].double().numpy()

    @torch.inference_mode()
    def look(
        self, point: int, values: NDArray[np.float32], lengths: Sequence[int], states: State | None
    ) -> Look:
        """Judges runs at `points[point]`. `values` is runs x channels x that many steps.

        `states` is from the look at the point before; without it the prefix is read afresh.
        """
        encoder, signs, readouts, head = self.network
        levels = encoder.levels(torch.from_numpy(values))
        ends, edges = torch.tensor(lengths), (0, *self.points)
        first = 0 if states is None else point
        features = None if states is None else torch.from_numpy(states)
        for p in range(first, point):
            features = encoder.advance(features, levels, ends, edges[p], edges[p + 1])
        features = encoder.advance(features, levels, ends, edges[point], edges[point + 1])
        so_far = course(levels, self.points[: point + 1])
        log_probabilities = readouts[point].log_probabilities(features, so_far, signs)
        time, delay = self._timing
        q = head(head.observe(log_probabilities, time[point], delay[point]))
        doubts = guard.doubts(self._bounds, point, values, ends.numpy())
        return Look(log_probabilities.exp().numpy(), q.numpy(), features.numpy(), doubts)
