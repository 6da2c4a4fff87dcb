"""What a run's readings are like, and the range that sound runs keep to."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

TRIM = 0.05  # the share of a class's training runs, at either end, that may be faulty themselves
FAULTY = 20.0  # spans beyond the rest of its class: an error code or a wrong unit, not biology

Floats = NDArray[np.float32]


class Traits(NamedTuple):
    """Of a prefix; each is runs x channels, and NaN where the channel has no reading."""

    lowest: Floats
    highest: Floats
    size: Floats  # the largest magnitude
    stuck: Floats  # how many of the latest readings repeat the one before
    missing: Floats  # the share of steps without a reading
    movement: Floats  # the range of the later half of the readings

    @classmethod
    def of(cls, values: Floats, lengths: NDArray[np.int64]) -> "Traits":
        """`values` is runs x channels x steps, with NaN after a run's end."""
        values = np.ascontiguousarray(values.transpose(2, 0, 1)[::-1])  # the latest step first
        lowest, highest = np.fmin.reduce(values), np.fmax.reduce(values)
        present = ~np.isnan(values)
        count = present.cumsum(0, np.int32)
        readings = count[-1]
        latest = np.fmax.reduce(np.where(count == 1, values, np.nan))
        stuck = np.where(present & (values != latest), count - 1, readings).min(0) - 1
        missing = 1 - readings / np.minimum(lengths, len(values))[:, None]
        later = np.where(count <= readings // 2 + 1, values, np.nan)
        movement = np.fmax.reduce(later) - np.fmin.reduce(later)
        size = np.fmax(-lowest, highest)
        return cls(
            lowest, highest, size, stuck.astype(np.float32), missing.astype(np.float32), movement
        )


def envelope(lowest: Floats, highest: Floats, labels: NDArray[np.int64]) -> Floats:
    """Low and high x channels: the extremes over all runs but the plainly faulty ones.

    A run is compared with its own class, since a rare class may look nothing like the others.
    """
    by_class = [_extremes(lowest[labels == c], highest[labels == c]) for c in np.unique(labels)]
    lows, highs = np.stack(by_class, 1)
    return np.stack([np.fmin.reduce(lows), np.fmax.reduce(highs)])


def _extremes(lowest: Floats, highest: Floats) -> Floats:
    runs = (~np.isnan(lowest)).sum(0)
    rank = np.where(runs < 10, 0, np.ceil(TRIM * runs)).astype(int)[None]  # too few to tell
    low = np.take_along_axis(np.sort(lowest, 0), rank, 0)
    high = -np.take_along_axis(np.sort(-highest, 0), rank, 0)
    slack = FAULTY * np.where(high > low, high - low, np.float32(1e30))
    low = np.fmin.reduce(np.where(lowest < low - slack, np.nan, lowest), 0)
    high = np.fmax.reduce(np.where(highest > high + slack, np.nan, highest), 0)
    return np.stack([low, high])
