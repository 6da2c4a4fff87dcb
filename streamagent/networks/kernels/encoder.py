"""The fixed causal encoder: random convolution kernels, pooled as a run goes on.

`advance` is the only way from signals to features, in training and in serving. It moves a state
over a segment of steps and reads nothing after that segment. When serving, the convolutions are
in double precision and each run is pooled by itself, so a run's features do not depend on which
runs share its batch. tests/networks/plain.py computes the same features with plain loops.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Generic

import numpy as np
from numpy.typing import NDArray

from streamagent.learning.arrays import Array, empty, largest, library, smallest, take

# These sizes are the shapes of stored models. The time to decide grows with their product.
FORMS_READ = 3  # levels, their changes and their sums
PADDINGS = 2  # before its start, a signal is zeros or its first value
DILATIONS = 6
BANKS = PADDINGS * FORMS_READ * DILATIONS  # the kernels of a bank read the same taps, and compete
BANK_KERNELS = 8
KERNELS = BANKS * BANK_KERNELS
THRESHOLDS = 3

TIE = 1e-3  # a margin in comparisons, so that rounding settles no tie
STRIDE = 16  # steps convolved at once, which bounds the memory that a long segment takes
# Runs x steps pooled at once: few enough for a CPU's cache, and enough to outweigh a call's cost
ARRAY_CELLS, TENSOR_CELLS, GPU_CELLS = 256, 400, 40_000


class Statistic:
    """Places in a run's state, which holds each of these for every kernel's output."""

    LARGEST, SMALLEST = slice(0, 1), slice(1, 2)
    MEANS = slice(2, 8)  # of `Term.FOR_MEANS`, over the whole run
    RECENT_MEANS = slice(8, 12)  # of `Term.FOR_RECENT_MEANS`, weighted by the cube of the step
    LATEST = 12
    COUNT = 13


class Term:
    """What is averaged of a kernel's output. The order lets each kind of mean take one slice."""

    WINNING = 0  # the output where it is its bank's highest, and otherwise 0
    DISTANCE = 1  # from the first threshold
    LOSING = 2  # whether it is its bank's lowest
    ABOVE = slice(3, 6)  # whether it is above each threshold
    OUTPUT = 6
    DISTANCE_AGAIN = 7
    COUNT = 8
    FOR_MEANS, FOR_RECENT_MEANS = slice(0, 6), slice(4, 8)


# In their order, the statistics make three families that each get a read-out: sizes, shares of
# the steps, and the recent past.
FAMILIES = (4 * KERNELS, 4 * KERNELS, 5 * KERNELS)
FEATURES = Statistic.COUNT * KERNELS


@dataclass(frozen=True)
class Encoder(Generic[Array]):
    """A tap names a row of the signals, when steps, forms and channels are one axis."""

    taps: Array  # (banks x taps); as at step 0
    first: Array  # (banks x taps); the row that stands for all before the start
    weights: Array  # banks x kernels x taps
    thresholds: Array  # thresholds x kernels

    def start(self, signals: Array) -> Array:
        """Runs x features, before the first step."""
        state = empty(self.thresholds, signals.shape[3], Statistic.COUNT, KERNELS)
        state[:] = self.convolve(signals, 0, 1)
        return state.reshape(-1, FEATURES)

    def advance(self, state: Array, signals: Array, lengths: Array, start: int, end: int) -> None:
        """Moves the features from `start` steps on to `end`, in place. An ended run's stay put."""
        xp, some_end = library(state), min(lengths.tolist()) < end
        state = state.reshape(-1, Statistic.COUNT, KERNELS)
        for at in range(start, end, STRIDE):
            to = min(at + STRIDE, end)
            size = _cells(state) // (to - at)
            weights = xp.asarray(_mean_weights(at, to), device=state.device)
            for first in range(0, len(state), size):
                runs = slice(first, first + size)
                outputs, own = self.convolve(signals[..., runs], at, to), weights[-1]
                if some_end:
                    lived = (lengths[runs] - at).clip(0, to - at)
                    _hold_after_end(outputs, state[runs, Statistic.LATEST], lived)
                    own = weights[lived]
                self._pool(state[runs], outputs, own)

    def convolve(self, signals: Array, start: int, end: int) -> Array:
        """Runs x steps x kernels. The kernels' axis is the kernels of a bank x banks."""
        xp, (_, forms, channels, runs) = library(signals), signals.shape
        width = forms * channels  # the rows of one step
        steps = xp.arange((start + 1) * width, (end + 1) * width, width, device=signals.device)
        taps = take(signals.reshape(-1, runs), xp.maximum(self.taps + steps[:, None], self.first))
        products = self.weights @ taps.reshape(len(steps), BANKS, -1, runs)
        outputs = empty(self.thresholds, runs, len(steps), BANK_KERNELS, BANKS)
        outputs.swapaxes(0, 1)[:] = products.swapaxes(1, 3)
        return outputs.reshape(runs, -1, KERNELS)

    def _pool(self, state: Array, outputs: Array, weights: Array) -> None:
        """Each mean is a weighted sum of its old value and its terms at the new steps."""
        xp, (runs, steps, _) = library(state), outputs.shape
        highest, lowest = state[:, Statistic.LARGEST], state[:, Statistic.SMALLEST]
        xp.maximum(highest, largest(outputs, 1), out=highest)
        xp.minimum(lowest, smallest(outputs, 1), out=lowest)
        state[:, Statistic.LATEST] = outputs[:, -1]

        # The new steps' terms lie between the old means and the old recent means.
        table = empty(state, runs, 1 + steps + 1, Term.COUNT, KERNELS)
        self._write_terms(table[:, 1:-1], outputs)
        for_means, for_recent = table[:, :-1, Term.FOR_MEANS], table[:, 1:, Term.FOR_RECENT_MEANS]
        means, recent = state[:, Statistic.MEANS], state[:, Statistic.RECENT_MEANS]
        for_means[:, 0], for_recent[:, -1] = means, recent
        means[:] = _weighted(for_means, weights[..., :1, :])
        recent[:] = _weighted(for_recent, weights[..., 1:, :])

    def _write_terms(self, terms: Array, outputs: Array) -> None:
        """`terms` is runs x steps x terms x kernels."""
        xp, banks = library(outputs), outputs.reshape(len(outputs), -1, BANK_KERNELS, BANKS)
        by_bank = terms.reshape(*terms.shape[:3], BANK_KERNELS, BANKS)
        winning = xp.greater(banks, largest(banks, 2) - TIE, out=by_bank[:, :, Term.WINNING])
        winning *= banks
        xp.less(banks, smallest(banks, 2) + TIE, out=by_bank[:, :, Term.LOSING])
        xp.greater(outputs[:, :, None], self.thresholds, out=terms[:, :, Term.ABOVE])
        distance = abs(outputs - self.thresholds[0])
        terms[:, :, Term.DISTANCE] = terms[:, :, Term.DISTANCE_AGAIN] = distance
        terms[:, :, Term.OUTPUT] = outputs


def _cells(state: Array) -> int:
    if isinstance(state, np.ndarray):
        return ARRAY_CELLS
    return TENSOR_CELLS if state.is_cpu else GPU_CELLS


def _hold_after_end(outputs: Array, before: Array, lived: Array) -> None:
    """Repeats each run's last output once the steps that it has `lived` through are over."""
    for step in range(outputs.shape[1]):
        outputs[lived <= step, step] = before[lived <= step]
        before = outputs[:, step]


def _weighted(rows: Array, weights: Array) -> Array:
    """Runs x terms x kernels, from runs x rows x terms x kernels. Each run has its own product."""
    return (weights @ rows.reshape(*rows.shape[:2], -1)).reshape(len(rows), -1, KERNELS)


@lru_cache(1_024)
def _mean_weights(start: int, end: int) -> NDArray[np.float32]:
    """For each number of the steps that a run lives through, 2 x (steps + 1) weights.

    Those of a mean have the old value first, and those of a recent mean have it last.
    """
    steps = np.arange(start + 1.0, end + 1)
    live = np.tri(len(steps) + 1, len(steps), -1)
    cubes_before = (start * (start + 1) / 2) ** 2
    equal = np.insert(live, 0, start, 1)
    recent = np.insert(live * steps**3, len(steps), cubes_before, 1)
    weights = np.stack([equal, recent], 1)
    return np.array(weights / weights.sum(2, keepdims=True).clip(1), np.float32)
