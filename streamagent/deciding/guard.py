"""Knows what the training runs were like, and tells when a run is unlike them.

There are two levels. A run that is somewhat unusual is not stopped while it stays so. One that is
far out when it ends gets no label. A channel that said nothing in training is not looked at.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from streamagent.messages import Reason
from streamagent.runs.gaps import interpolated
from streamagent.runs.traits import TRIM, Floats, Traits, envelope

# These are set so that sound test runs keep their labels: see benchmarks/guard.py.
UNUSUAL, STRAYED, FAR = 0.5, 2.0, 5.0  # in spans beyond the training runs' values
FAINT, VANISHED = 0.2, 0.03  # of the smallest size of a training run's values
CALMEST = 0.01  # of the training runs, in all; a run that moves less may be a stuck sensor
STILL = 0.1  # of the least movement of a training run; a run that moves less is that
SPARSE = 0.2  # a channel that lacks this share of its readings is not meant to have them all
SHORTER = 0.9  # a run may lack its last tenth, as when a protocol ends a few readings sooner
# An early answer may rest on this many filled-in readings, or this share of a long prefix,
FILLED, FILLED_SHARE = 3, 0.05
MOST_FILLED = 0.25  # but never on more than this share.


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


@dataclass(frozen=True, eq=False)
class Guard:
    """The most extreme of each of the `Traits` in training, as points x channels."""

    steps: NDArray[np.int64]  # of the points
    used: NDArray[np.bool_]  # channels; those that differed between training runs
    shortest: NDArray[np.int64]  # one number: the fewest steps that make a whole run
    low: Floats
    high: Floats
    size: Floats
    stuck: Floats
    missing: Floats
    movement: Floats
    calm: Floats  # the movement that only a share `CALMEST` of the runs fell short of

    @classmethod
    def fit(
        cls,
        values: Floats,
        lengths: NDArray[np.int64],
        labels: NDArray[np.int64],
        complete: NDArray[np.bool_],
        points: tuple[int, ...],
    ) -> "Guard":
        bounds = []
        for step in points:
            traits = Traits.of(values[..., :step], lengths)
            low, high = envelope(traits.lowest, traits.highest, labels)
            sound = ~((traits.lowest < low) | (traits.highest > high))
            stuck = np.where(sound, traits.stuck, 0).max(0)
            missing = np.quantile(traits.missing, 1 - TRIM, 0)
            size, movement = np.fmin.reduce(traits.size), np.fmin.reduce(traits.movement)
            calm = np.quantile(
                np.nan_to_num(traits.movement), CALMEST / values.shape[1], 0, method="lower"
            )
            bounds.append([low, high, size, stuck, missing, movement, calm])
        table = np.array(bounds, np.float32).swapaxes(0, 1)
        unbounded = np.array([-1e30, 1e30, 0, 0, 0, 0, 0], np.float32)[:, None, None]
        used = (np.fmax.reduce(values) > np.fmin.reduce(values)).any(1)
        shortest = np.array(shortest_whole(lengths[complete]))
        return cls(np.array(points), used, shortest, *np.where(np.isnan(table), unbounded, table))

    @cached_property
    def steady(self) -> NDArray[np.bool_]:
        """The channels that have a reading at every step, as a rule."""
        return np.where(self.used, self.missing[-1] < SPARSE, False)

    def mend(self, values: Floats) -> Floats:
        """What a network gets to see. `values` is runs x channels x steps."""
        if not self.used.all():
            values = np.where(self.used[:, None], values, np.float32("nan"))
        absent = np.isnan(values)
        if (
            absent.any()
            and (gaps := (absent[..., :-1] > absent[..., 1:]).any(2) & self.steady).any()
        ):
            values = values.copy()
            values[gaps] = interpolated(values[gaps])
        return values

    def unread(self, values: Floats) -> NDArray[np.bool_]:
        """The runs whose latest step lacks a reading. Later ones will change what `mend` gives."""
        edge = values[..., -1:] if values.shape[2] > 2 else values  # a first reading needs two more
        return np.array((np.isnan(edge).any(2) & self.steady).any(1), bool)

    def gaps(self, point: int, values: Floats) -> NDArray[np.bool_]:
        """The runs that lack too much, at a decision point, for an early answer."""
        steps, absent = values.shape[2], np.isnan(values)
        spare = min(max(FILLED, FILLED_SHARE * steps), MOST_FILLED * steps)
        lacking = (absent.sum(2) > self.missing[point] * steps + spare) & self.steady
        doubtful = lacking.any(1) | absent[..., -1].all(1) | self.paused(values)
        return np.where(self.unread(values), True, doubtful)

    def paused(self, values: Floats) -> NDArray[np.bool_]:
        """The runs that went on after two or more steps in a row without any reading.

        Those readings may have been lost, or the run or its clock may have stood still.
        """
        empty = np.array(np.isnan(values).all(1), bool)
        found = empty[:, :-2] & empty[:, 1:-1] & ~empty[:, 2:]
        return np.array(found.any(1) & self.steady.any(), bool)

    def cut_short(self, values: Floats) -> NDArray[np.bool_]:
        """Of runs that have ended, those whose readings end too soon to be a whole run's."""
        latest = np.where(np.isnan(values), 0, np.arange(1, values.shape[2] + 1)).max((1, 2))
        return np.where(latest > 0, latest < self.shortest, False)

    def doubts(self, point: int, values: Floats, lengths: NDArray[np.int64]) -> NDArray[np.int64]:
        """Each run's `Doubt` at a decision point."""
        traits = Traits.of(values, lengths)
        lows, highs = (side[: point + 1].astype(float) for side in (self.low, self.high))
        beyond = np.fmax(lows[-1] - traits.lowest, traits.highest - highs[-1])
        # A channel that starts alike in every run is measured by how far it goes later.
        whole = self.high[-1].astype(float) - self.low[-1]
        whole = np.where(whole > 0, whole, 0.1 * np.abs(highs[-1]))
        spans = np.where(highs > lows, highs - lows, 0.1 * whole)
        # The range widens as runs go on, so a run that was well outside it earlier stays unusual.
        at = np.searchsorted(self.steps, np.arange(1, values.shape[2] + 1))
        strayed = values < (lows - STRAYED * spans)[at].T
        strayed |= values > (highs + STRAYED * spans)[at].T
        size, movement, stuck = self.size[point], self.movement[point], self.stuck[point]
        extra = traits.missing - self.missing[point]
        unusual = (beyond > UNUSUAL * spans[-1]) | strayed.any(2) | (extra > 0.5)
        unusual |= (traits.size < FAINT * size) | (traits.movement < self.calm[point])
        unusual |= traits.stuck > 2 * stuck + 1
        far = (beyond > FAR * np.fmax(spans[-1], whole)) | (traits.size < VANISHED * size)
        quarter = np.minimum(lengths, values.shape[2])[:, None] / 4
        flat = traits.stuck > np.fmax(3 * stuck + 2, quarter)
        flat |= (traits.movement < STILL * movement) & ~far & (extra < 0.5)
        lost = (extra * self.used).sum(1) > self.used.sum() / 2
        found = np.zeros(len(values), np.int64)
        found[(unusual & self.used).any(1)] = Doubt.UNUSUAL
        found[(far & self.used).any(1)] = Doubt.OUT_OF_RANGE
        found[(flat & self.used).any(1)] = Doubt.FLAT
        found[lost | np.isnan(traits.size).all(1)] = Doubt.MOSTLY_MISSING
        return found


def shortest_whole(lengths: NDArray[np.int64]) -> int:
    """The fewest steps that count as a whole run, given the lengths of whole training runs.

    The more those vary, the further below them a sound run may end.
    """
    if not len(lengths):
        return 1
    short, usual = np.quantile(lengths, [TRIM, 0.5])
    return int(SHORTER * short * short / usual)
