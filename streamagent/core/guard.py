"""Tells when a run is unlike anything learned.

There are two levels. A run that is somewhat unusual is not stopped while it stays so. One that is
far out when it ends gets no label.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from streamagent.messages import Reason

TRIM = 0.05  # the share of training runs, at either end, that may be faulty themselves
FAULTY = 20.0  # how many spans beyond the others a training run must lie to count as faulty
UNUSUAL, STRAYED, FAR = 0.5, 2.0, 5.0  # in spans beyond the training runs' values
FAINT, VANISHED = 0.2, 0.03  # of the smallest size of a training run's values


class Doubt(IntEnum):
    NONE = 0
    UNUSUAL = 1
    OUT_OF_RANGE = 2
    FLAT = 3
    MOSTLY_MISSING = 4

    @property
    def reason(self) -> Reason | None:
        """Why a run that ends with this doubt gets no label."""
        return Reason[self.name] if self > Doubt.UNUSUAL else None


class Traits(NamedTuple):
    """Of a prefix; each is runs x channels, and NaN where the channel has no reading."""

    lowest: NDArray[np.float32]
    highest: NDArray[np.float32]
    size: NDArray[np.float32]  # the largest magnitude
    stuck: NDArray[np.float32]  # how many of the latest readings repeat the one before
    missing: NDArray[np.float32]  # the share of steps without a reading

    @classmethod
    def of(cls, values: NDArray[np.float32], lengths: NDArray[np.int64]) -> "Traits":
        """`values` is runs x channels x steps, with NaN after a run's end."""
        values = np.ascontiguousarray(values)
        steps, absent = values.shape[2], np.isnan(values)
        lowest, highest = np.fmin.reduce(values, 2), np.fmax.reduce(values, 2)
        backwards, present = values[..., ::-1], ~absent[..., ::-1]
        latest = np.take_along_axis(backwards, present.argmax(2)[..., None], 2)
        changed = np.logical_or.accumulate(present & (backwards != latest), 2)
        stuck = (present & ~changed).sum(2, dtype=np.float32) - 1
        missing = 1 - present.sum(2) / np.minimum(lengths, steps)[:, None]
        return cls(lowest, highest, np.fmax(-lowest, highest), stuck, missing.astype(np.float32))


def envelope(lowest: NDArray[np.float32], highest: NDArray[np.float32]) -> NDArray[np.float32]:
    """Low and high x channels: the extremes over all runs but the plainly faulty ones."""
    rank = (np.ceil(TRIM * (~np.isnan(lowest)).sum(0)).astype(int) * (len(lowest) > 9))[None]
    rank = np.minimum(rank, len(lowest) - 1)
    low = np.take_along_axis(np.sort(lowest, 0), rank, 0)
    high = -np.take_along_axis(np.sort(-highest, 0), rank, 0)
    slack = FAULTY * np.where(high > low, high - low, np.float32(1e30))
    low = np.fmin.reduce(np.where(lowest < low - slack, np.nan, lowest), 0)
    high = np.fmax.reduce(np.where(highest > high + slack, np.nan, highest), 0)
    return np.stack([low, high])


def fit(values: Tensor, lengths: Tensor, points: tuple[int, ...]) -> Tensor:
    """Points x traits x channels: the most extreme of each trait in training, then the step."""
    data, ends, bounds = values.cpu().numpy(), lengths.cpu().numpy(), []
    for step in points:
        traits = Traits.of(data[..., :step], ends)
        low, high = envelope(traits.lowest, traits.highest)
        sound = ~((traits.lowest < low) | (traits.highest > high))
        stuck = np.where(sound, traits.stuck, 0).max(0)
        missing = np.quantile(traits.missing, 1 - TRIM, 0)
        bounds.append(
            [low, high, np.fmin.reduce(traits.size, 0), stuck, missing, np.full_like(stuck, step)]
        )
    table = np.array(bounds, np.float32)
    # A channel without a reading in training has no bounds.
    unbounded = np.array([-1e30, 1e30, 0, 0, 0, 0], np.float32)[:, None]
    return torch.from_numpy(np.where(np.isnan(table), unbounded, table))


def doubts(
    bounds: NDArray[np.float64], point: int, values: NDArray[np.float32], lengths: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Each run's `Doubt` at a decision point."""
    traits = Traits.of(values, lengths)
    low, high, size, stuck, missing, _ = bounds[point]
    beyond = np.fmax(low - traits.lowest, traits.highest - high)
    # A channel that starts alike in every run is measured by how far it goes later.
    lows, highs, steps = bounds[: point + 1, 0], bounds[: point + 1, 1], bounds[: point + 1, 5, 0]
    whole = bounds[-1, 1] - bounds[-1, 0]
    whole = np.where(whole > 0, whole, 0.1 * np.abs(high))
    spans = np.where(highs > lows, highs - lows, 0.1 * whole)
    span = spans[-1]
    # The range widens as runs go on, so a run that was well outside it earlier stays unusual.
    at = np.searchsorted(steps, np.arange(1, values.shape[2] + 1))
    strayed = (values < (lows - STRAYED * spans)[at].T) | (values > (highs + STRAYED * spans)[at].T)
    extra = traits.missing - missing
    unusual = (beyond > UNUSUAL * span) | (traits.size < FAINT * size) | (extra > 0.5)
    unusual |= (traits.stuck > 2 * stuck + 1) | strayed.any(2)
    far = (beyond > FAR * np.fmax(span, whole)) | (traits.size < VANISHED * size)
    flat = traits.stuck > np.fmax(3 * stuck + 2, np.minimum(lengths, values.shape[2])[:, None] / 4)
    empty = (extra.mean(1) > 0.5) | np.isnan(traits.size).all(1)
    found = np.zeros(len(values), np.int64)
    found[unusual.any(1)] = Doubt.UNUSUAL
    found[far.any(1)] = Doubt.OUT_OF_RANGE
    found[flat.any(1)] = Doubt.FLAT
    found[empty] = Doubt.MOSTLY_MISSING
    return found
