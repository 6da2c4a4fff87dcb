"""The default Q-network: a fixed encoder, a read-out per decision point, and a small head."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from streamagent.config import Reward
from streamagent.core import readout
from streamagent.core.batch import Batch
from streamagent.core.encoder import Encoder
from streamagent.core.head import Head
from streamagent.core.readout import Readout, course
from streamagent.core.reward import waiting


class Readouts(NamedTuple):
    """All that comes before the head: from measurements to class probabilities."""

    encoder: Encoder
    signs: Tensor
    readouts: list[Readout]

    @classmethod
    def fit(cls, batch: Batch, seed: int, tick: Callable[[], None]) -> tuple["Readouts", Tensor]:
        """With the runs' held-out log-probabilities: runs x points x classes."""
        encoder = Encoder.fit(batch.values, batch.lengths, seed)
        signs = readout.draw_signs(batch.values.shape[1], len(batch.points), seed)
        signs = signs.to(batch.values.device)
        readouts, held_out = readout.fit(encoder, signs, batch, tick)
        return cls(encoder, signs, readouts), held_out

    def look(
        self,
        points: tuple[int, ...],
        point: int,
        values: Tensor,
        lengths: Tensor,
        state: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        """Log-probabilities and the state at a point, from the state at the one before."""
        levels, edges = self.encoder.levels(values), (0, *points)
        for p in range(0 if state is None else point, point):
            state = self.encoder.advance(state, levels, lengths, edges[p], edges[p + 1])
        state = self.encoder.advance(state, levels, lengths, edges[point], edges[point + 1])
        so_far = course(levels, points[: point + 1])
        beliefs = self.readouts[point].log_probabilities(state, so_far, self.signs)
        if (ended := lengths < points[point]).any():
            whole = course(pad(levels[ended], (0, points[-1] - points[point]), "replicate"), points)
            beliefs[ended] = self.readouts[-1].log_probabilities(state[ended], whole, self.signs)
        return beliefs, state

    def tensors(self) -> dict[str, Tensor]:
        parts = {"encoder": self.encoder._asdict()}
        parts |= {f"readout.{p}": one._asdict() for p, one in enumerate(self.readouts)}
        named = {f"{part}.{k}": v for part, tensors in parts.items() for k, v in tensors.items()}
        return named | {"signs": self.signs}

    @classmethod
    def of(cls, tensors: dict[str, Tensor], points: int) -> "Readouts":
        """For serving, from tensors in double precision."""
        encoder = Encoder(*(tensors[f"encoder.{name}"] for name in Encoder._fields))
        readouts = [
            Readout(*(tensors[f"readout.{p}.{name}"] for name in Readout._fields)).for_serving()
            for p in range(points)
        ]
        encoder = encoder._replace(thresholds=encoder.thresholds.float())
        return cls(encoder, tensors["signs"].float(), readouts)


def timing(reward: Reward, points: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """For each decision point, the share of the time gone and the cost of the next wait."""
    steps = torch.tensor(points, dtype=torch.float64)
    delay, _ = waiting(reward, points[-1], steps, torch.cat([steps[1:], steps[-1:]]))
    return steps / points[-1], delay


class Network:
    """For serving, from tensors in double precision."""

    def __init__(self, tensors: dict[str, Tensor], reward: Reward, points: tuple[int, ...]):
        self.points, self.readouts = points, Readouts.of(tensors, len(points))
        self.time, self.delay = timing(reward, points)
        self.head = Head(tensors["head.errors"]).double()
        self.head.load_state_dict({k: tensors[f"head.{k}"] for k in self.head.state_dict()})

    def look(
        self, point: int, values: Tensor, lengths: Tensor, state: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Log-probabilities, Q-values and the state."""
        beliefs, state = self.readouts.look(self.points, point, values, lengths, state)
        q = self.head(self.head.observe(beliefs, self.time[point], self.delay[point]))
        return beliefs, q, state
