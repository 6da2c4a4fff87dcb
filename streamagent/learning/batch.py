"""Labelled runs as padded tensors, lined up with the decision points."""

import math
import zlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from streamagent.config import Task
from streamagent.runs.example import Example, padded, reach, usable_units
from streamagent.runs.traits import Floats

# The share of an answer's reward that comes from the label. The rest is what the probabilities
# expect, which varies far less; cross-validation on the public sets preferred this to 0 and 1.
REALISED = 0.25


def decision_points(max_steps: int, count: int) -> tuple[int, ...]:
    """Up to `count` steps, closer together early. The last is `max_steps`."""
    if count >= max_steps:
        return tuple(range(1, max_steps + 1))
    return tuple(sorted({math.ceil(max_steps * (k / count) ** 1.5) for k in range(1, count + 1)}))


@dataclass(frozen=True)
class Batch:
    """Each run has reached the first decision point, or is complete."""

    examples: Sequence[Example]
    points: tuple[int, ...]
    classes: int
    values: Tensor  # runs x channels x steps; NaN where missing, and after a run's end
    lengths: Tensor  # runs
    labels: Tensor  # runs
    units: Tensor  # runs; names what is held out together, the same in every round
    complete: Tensor  # runs
    reach: Tensor  # runs; the index of the last decision point at which the run is seen
    steps: Tensor  # runs x points; a run that ends between two points is judged at its end
    weights: Tensor  # runs; they give each class the share that it has in the lab

    @classmethod
    def of(
        cls,
        examples: Sequence[Example],
        task: Task,
        points: tuple[int, ...],
        device: torch.device,
        mend: Callable[[Floats], Floats] = lambda values: values,
        census: Mapping[str | None, int] | None = None,
    ) -> "Batch":
        """`census` counts the lab's runs by class, where `examples` are no fair sample of them."""
        values, lengths = padded(examples, task.max_steps)
        complete = np.array([example.complete for example in examples])
        labels = [task.classes.index(str(example.label)) for example in examples]
        pairs = zip(usable_units(examples), examples, strict=True)
        units = [zlib.crc32((unit or e.name).encode()) for unit, e in pairs]
        here = Counter(example.label for example in examples)
        shares = {name: max(1, (census or here).get(name, 0)) / here[name] for name in here}
        weights = np.array([shares[example.label] for example in examples], np.float32)
        steps, last = np.minimum(points, lengths[:, None]), reach(points, lengths, complete)
        columns = (
            mend(values),
            lengths,
            labels,
            units,
            complete,
            last,
            steps,
            weights / weights.mean(),
        )
        tensors = (torch.as_tensor(column, device=device) for column in columns)
        return cls(examples, points, len(task.classes), *tensors)

    def rows(self, rows: list[int]) -> "Batch":
        columns = {
            name: value[rows] for name, value in vars(self).items() if isinstance(value, Tensor)
        }
        return Batch([self.examples[i] for i in rows], self.points, self.classes, **columns)

    def seen(self) -> Tensor:
        """Runs x points: whether the run is seen at the point."""
        return torch.arange(len(self.points), device=self.reach.device) <= self.reach[:, None]

    def ended(self) -> Tensor:
        """Runs x points: whether the run has ended before the point."""
        points = torch.tensor(self.points, device=self.lengths.device)
        return (self.lengths[:, None] < points) & self.complete[:, None]

    def judged(self) -> Tensor:
        """Runs x points: where a run's probabilities count. An ended run's are the last point's."""
        judged = self.seen() & ~self.ended()
        judged[:, -1] |= self.complete
        return judged

    def at(self, point: int, table: Tensor) -> Tensor:
        """Each run's row of runs x points x ..., at this point or the last that it reaches."""
        return table.take_along_dim(self.reach.clamp_max(point)[:, None, None], 1)[:, 0]

    def answering(self, log_probabilities: Tensor, errors: Tensor) -> Tensor:
        """Runs x points x classes: the cost of each answer."""
        return torch.lerp(log_probabilities.exp() @ errors, errors[self.labels, None], REALISED)
