"""A recorded run."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count

import numpy as np
from numpy.typing import NDArray

from streamagent.messages import Facts

SEEDED = "\0"  # starts the id of a run that came with a model, so that a new run may reuse it
MOST_IN_UNIT = 0.8  # of a class: without such a unit, a model would hardly know the class
Values = NDArray[np.float32]  # channels x steps, with NaN for a missing value


@dataclass(frozen=True)
class Example:
    """A recorded run. One that is not `complete` was cut off, and its tail is unknown."""

    run_id: str
    values: Values
    label: str | None = None
    complete: bool = True
    group: str | None = None  # runs of one group, such as replicates, are of one sample
    unbiased: bool = True  # it was bound to finish, whatever it looked like
    plate: str | None = None  # runs of one plate start and stop together
    facts: Facts = field(default_factory=dict)

    @property
    def name(self) -> str:
        """The id that its lab gave it."""
        return self.run_id.lstrip(SEEDED)

    @property
    def unit(self) -> str | None:
        """The runs of a plate, or else of a group, share their quirks and are evidence together."""
        return self.plate or self.group

    @cached_property
    def key(self) -> int:
        """Names the run however long its tail, and apart from others that had the same id."""
        return digest(self.name.encode() + self.values[:, :1].tobytes())


def digest(name: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(name, digest_size=6).digest())


def by_plate(examples: Sequence[Example], loose: int) -> list[list[Example]]:
    """The plates, in the order in which they begin. Runs without one come `loose` at a time."""
    plates: dict[str | int, list[Example]] = defaultdict(list)
    alone = count()
    for example in examples:
        plates[example.plate or next(alone) // loose].append(example)
    return list(plates.values())


def usable_units(examples: Sequence[Example]) -> list[str | None]:
    """What each run is held out with: its plate or else its group, unless holding that out would
    leave next to nothing of the run's class."""
    classes = Counter(example.label for example in examples)
    cells = Counter((unit, e.label) for e in examples for unit in {e.plate, e.group} if unit)

    def usable(unit: str | None, label: str | None) -> str | None:
        return unit if unit and cells[unit, label] <= MOST_IN_UNIT * classes[label] else None

    return [usable(e.plate, e.label) or usable(e.group, e.label) for e in examples]


def padded(
    examples: Sequence[Example], steps: int
) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Runs x channels x steps, with NaN after a run's end; and the runs' lengths."""
    values = np.full((len(examples), len(examples[0].values), steps), np.nan, np.float32)
    for row, example in zip(values, examples, strict=True):
        row[:, : example.values.shape[1]] = example.values
    return values, np.array([example.values.shape[1] for example in examples])


def reach(
    points: Sequence[int], lengths: NDArray[np.int64], complete: NDArray[np.bool_]
) -> NDArray[np.int64]:
    """The index of the last decision point at which each run is seen.

    A run that ends between two points is judged at the later one; one cut off there is not.
    """
    return np.where(
        complete, np.searchsorted(points, lengths), np.searchsorted(points, lengths, "right") - 1
    )
