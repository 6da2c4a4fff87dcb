"""What the network made of a run at each decision point, packed as float32 rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

HEADER = 6  # classes, step, model version, hold, value of answering, value of waiting


class Hold(IntEnum):
    """What kept the policy from an early answer that it wanted to give."""

    NOTHING = 0
    GUARD = 1
    MIN_STEP = 2
    NEVER_EARLY = 3
    GUARANTEE = 4
    EARLY_LOSS = 5
    NO_EVIDENCE = 6
    PAUSED = 7
    GAPS = 8
    CONTROL_WELL = 9
    MAX_ERRORS = 10


@dataclass(frozen=True)
class Estimate:
    step: int
    model_version: int
    probabilities: dict[str, float]
    value_of_answering: float
    value_of_waiting: float
    held_by: str | None


def pack_estimates(
    steps: NDArray[np.int64],
    version: int,
    holds: NDArray[np.int64],
    probabilities: NDArray[np.float64],
    q: NDArray[np.float64],
) -> list[bytes]:
    """A row for each run of a batch."""
    rows = np.empty((len(q), HEADER + probabilities.shape[1]), np.float32)
    rows[:, 0], rows[:, 1], rows[:, 2], rows[:, 3] = probabilities.shape[1], steps, version, holds
    rows[:, 4], rows[:, 5], rows[:, HEADER:] = q[:, :-1].max(1), q[:, -1], probabilities
    data, size = rows.tobytes(), rows.strides[0]
    return [data[at : at + size] for at in range(0, len(data), size)]


def _rows(trail: bytes) -> Iterator[NDArray[np.float32]]:
    numbers, at = np.frombuffer(trail, np.float32), 0
    while at < len(numbers):
        yield (row := numbers[at : at + HEADER + int(numbers[at])])
        at += len(row)


def estimates(trail: bytes, classes: Sequence[str]) -> Iterator[Estimate]:
    """Classes are only ever added at the end, so an older row has the first of `classes`."""
    for row in _rows(trail):
        _, step, version, hold, answering, waiting, *rest = (round(n, 6) for n in row.tolist())
        held_by = Hold(int(hold)).name.lower() if hold else None
        probabilities = dict(zip(classes, rest, strict=False))
        yield Estimate(int(step), int(version), probabilities, answering, waiting, held_by)


def before(trail: bytes, step: int) -> bytes:
    return b"".join(row.tobytes() for row in _rows(trail) if row[1] < step)


def latest_probabilities(
    trails: Sequence[bytes], classes: int, step: int, version: int
) -> NDArray[np.float64] | None:
    """Runs x classes. None unless each last row is this model version's, at this step."""
    size = 4 * (HEADER + classes)
    last = b"".join([trail[-size:].rjust(size, b"\0") for trail in trails])
    rows = np.frombuffer(last, np.float32).reshape(len(trails), HEADER + classes)
    return (
        rows[:, HEADER:].astype(float) if (rows[:, :3] == (classes, step, version)).all() else None
    )
