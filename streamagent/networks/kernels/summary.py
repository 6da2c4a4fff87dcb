"""Small networks on a summary of the curve so far and on the run's facts.

Unlike the read-outs, these are one for all decision points, and learn by gradient steps. They are
a committee, whose members each leave out a share of the plates.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Generic

import numpy as np
from numpy.typing import NDArray

from streamagent.learning.arrays import Array, Numbers, relu
from streamagent.messages import Facts

MOST_CHANNELS = 32  # that are summarised, which bounds the first layer; the read-outs see them all
LAGS = 1 / 24, 1 / 12, 1 / 6, 1 / 3  # over which a change is measured, as shares of a whole run
NEAR_ZERO = 0.02  # of a channel's spread; keeps ratios to a baseline of 0 finite


def summarise(levels: Numbers, max_steps: int) -> Numbers:
    """Runs x features, from steps x channels x runs in units of each channel's spread."""
    levels = levels[:, :: -(-levels.shape[1] // MOST_CHANNELS)]
    steps, runs = len(levels), levels.shape[2]
    levels = levels.reshape(steps, -1)
    linear = _means_and_changes(steps, max_steps) @ levels
    latest, baseline, mean = linear[:3]
    highest, lowest = levels.max(0), levels.min(0)
    rises = _changes(levels)
    bends, fastest = np.abs(_changes(rises)), rises.max(0)
    steepest = (rises > fastest - NEAR_ZERO**2).argmax(0) / max_steps
    size, span = np.abs(baseline) + NEAR_ZERO, highest - lowest + NEAR_ZERO**2
    others = (
        *(highest, highest - baseline, lowest - baseline, highest - latest),
        *((latest - baseline) / size, (highest - baseline) / size),
        *((mean - lowest) / span, (latest - lowest) / span),
        *(fastest, rises.min(0), steepest, steps / max_steps - steepest),
        *(_mean(np.abs(rises)), _mean(bends), _mean(bends[-_short(max_steps) :])),
    )
    return np.concatenate([linear, others]).reshape(-1, runs).T


def _changes(rows: Numbers) -> Numbers:
    """From each step to the next, with 0 at the first. For one run, `np.diff` is far slower."""
    changes = np.empty_like(rows)
    changes[0] = 0
    np.subtract(rows[1:], rows[:-1], changes[1:])
    return changes


def _mean(rows: Numbers) -> Numbers:
    """For one run, `np.mean` spends most of its time on its arguments."""
    total: Numbers = np.add.reduce(rows)
    return total / len(rows)


def _short(max_steps: int) -> int:
    """The steps that make a baseline, or the recent past."""
    return max(2, max_steps // 12)


@lru_cache(256)
def _means_and_changes(steps: int, max_steps: int) -> NDArray[np.float64]:
    """Features x steps: the weights of those features that are linear in the levels."""

    def mean(start: int, end: int) -> NDArray[np.float64]:
        """Over these steps, both included, as far as the prefix has them."""
        start, end = (min(max(step, 1), steps) for step in (start, end))
        return np.pad(np.full(end - start + 1, 1 / (end - start + 1)), (start - 1, steps - end))

    def at(step: int) -> NDArray[np.float64]:
        return mean(step, step)

    short, lags = (
        _short(max_steps),
        [max(n, round(lag * max_steps)) for n, lag in enumerate(LAGS, 2)],
    )
    # Many instruments' first reading is off, so the baseline starts at the second.
    latest, baseline, whole = at(steps), mean(2, short + 1), mean(1, steps)
    earlier = [at(round(steps * share)) for share in (0.25, 0.5, 0.75)]
    return np.array(
        [
            *(latest, baseline, whole, at(1), mean(steps - short, steps)),
            *(level - baseline for level in (latest, whole, *earlier)),
            *(latest - at(steps - lag) for lag in (1, *lags)),
            *(mean(steps - n, steps) - mean(steps - 2 * n - 1, steps - n - 1) for n in lags[:2]),
        ]
    )


@lru_cache(2**14)  # a run's facts are looked up at each of its decision points
def word(name: str, value: str) -> int:
    return int.from_bytes(hashlib.blake2b(f"{name}\0{value}".encode(), digest_size=7).digest())


@dataclass(frozen=True)
class Inputs:
    """From features and facts to the members' inputs."""

    centre: Numbers  # features
    scale: Numbers  # features
    spread: Numbers  # features; after `asinh`, which tames rare, large values
    words: Numbers  # each text that a fact has had, as a `word`
    ranges: Numbers  # facts x (lowest, highest) of the numbers that it has had

    @cached_property
    def _places(self) -> dict[int, int]:
        return {word: place for place, word in enumerate(self.words.tolist())}

    def curve(self, features: Numbers, time: float) -> Numbers:
        """Runs x inputs. `time` is the share of a whole run that has gone by."""
        inputs = np.empty((len(features), len(self.centre) + 2), features.dtype)
        x = ((features - self.centre) / self.scale).astype(np.float32)
        tamed = np.copysign(np.log(np.abs(x) + np.sqrt(x * x + 1)), x)  # a quicker `arcsinh`
        inputs[:, :-2] = tamed / self.spread
        inputs[:, -2:] = 4 * time - 2, 4 * time**0.5 - 2.5  # each with about unit spread
        return inputs

    def facts(self, names: Sequence[str], facts: Sequence[Facts]) -> tuple[Numbers, Numbers]:
        """Runs x facts x 2: rows of the members' embedding, and how much of each to take.

        A text takes its own row. A number lies between two, which stand for its lowest and its
        highest. A value that is missing, or unlike any seen, takes nothing.
        """
        rows = np.zeros((len(facts), len(names), 2), np.int64)
        shares = np.zeros(rows.shape, np.float32)
        for i, (name, (low, high)) in enumerate(zip(names, self.ranges.tolist(), strict=True)):
            for run, value in enumerate(own.get(name) for own in facts):
                if isinstance(value, str):
                    if (row := self._places.get(word(name, value))) is not None:
                        rows[run, i, 0], shares[run, i, 0] = 2 * len(names) + row, 1
                elif value is not None and low <= value <= high:
                    above = (value - low) / ((high - low) or 1)
                    rows[run, i], shares[run, i] = (2 * i, 2 * i + 1), (1 - above, above)
        return rows, shares


@dataclass(frozen=True)
class Members(Generic[Array]):
    """Each starts with an axis for the members."""

    embedding: Array  # rows x width
    w1: Array  # inputs x width
    b1: Array
    w2: Array  # width x width
    b2: Array
    w3: Array  # width x classes
    b3: Array

    def logits(self, inputs: Array, facts: Array | None) -> Array:
        """Members x runs x classes. `facts` is members x runs x width, already `faded`."""
        hidden = inputs @ self.w1
        hidden += self.b1
        if facts is not None:
            hidden += facts
        hidden = relu(hidden)
        added = hidden @ self.w2
        added += self.b2
        hidden = hidden + relu(added)
        found: Array = hidden @ self.w3 + self.b3
        return found


def faded(embedded: Array, time: Array | float) -> Array:
    """Facts count for less as the curve speaks, and the whole-run answer is the curve's alone."""
    return embedded * (1 - time)
