"""Q-values from class probabilities and the time. Actions are the classes, then waiting.

A class is worth minus its expected cost, under probabilities whose sharpness is learned. Waiting
is worth minus the delay to the next point, less a learned share of the present risk; so a run that
is certain never waits. The head also sees which class leads, since one that looks as sure as
another may yet be overturned more often. tests/networks/plain.py has it for one run at a time.
"""

from dataclasses import dataclass
from typing import Generic

from streamagent.learning.arrays import (
    Array,
    constant,
    empty,
    library,
    log_softmax,
    silu,
    smallest,
    top_two,
)


class Place:
    """In an observation. The cues come first."""

    TOP_TWO = slice(0, 2)  # probabilities
    RISK = slice(2, 3)  # the expected cost of the best answer
    LOG_RISK = slice(3, 4)
    TIME, ROOT_TIME = 4, 5
    CUES = slice(0, 6)
    DELAY = 6
    LOG_PROBABILITIES = slice(7, None)


# Stored heads were trained with these, which bring each cue's usual range to about -2 to 2.
CUE_GAINS, CUE_OFFSETS = (4, 4, 4, 0.5, 4, 4), (-3, -1, -1, 1.5, -2, -2)
CLASS_GAIN = 2  # does the same for the probabilities
RISK_FLOOR = 1e-3  # keeps the logarithm of a certain run's risk finite
MOST_RISK_LEFT = 1.1  # after a wait, of the present risk; above 1, since waiting can also mislead


@dataclass(frozen=True)
class Layers(Generic[Array]):
    """In the order of a model file's `head.layers`."""

    by_class: Array  # classes x hidden
    w1: Array  # cues x hidden
    b1: Array
    w2: Array  # hidden x hidden
    b2: Array
    w3: Array  # hidden x (sharpness, risk left)
    b3: Array

    def q(self, observations: Array, errors: Array) -> Array:
        """`errors` is the cost of each true class x decided class."""
        xp, cues = library(observations), observations[..., Place.CUES]
        beliefs = observations[..., Place.LOG_PROBABILITIES]
        hidden = cues @ self.w1
        hidden += CLASS_GAIN * xp.exp(beliefs) @ self.by_class
        hidden += self.b1
        hidden = silu(hidden) @ self.w2
        hidden += self.b2
        outputs = xp.tanh(silu(hidden) @ self.w3 + self.b3) / 2  # within ±1/2
        sharpness = 1 + outputs[..., :1]
        risk_left = MOST_RISK_LEFT / 2 + MOST_RISK_LEFT * outputs[..., 1:]
        risks = xp.exp(log_softmax(beliefs * sharpness)) @ errors
        waiting = observations[..., Place.DELAY, None] + constant(smallest(risks)) * risk_left
        return -xp.concatenate([risks, waiting], -1)


class Observer(Generic[Array]):
    """Makes what the head sees."""

    def __init__(self, errors: Array) -> None:
        # In this unit, the cues do not depend on the scale of the costs.
        self.errors: Array = errors / (2 * errors.mean() + 1e-9)
        self.scaling: Array = library(errors).asarray(
            [CUE_GAINS, CUE_OFFSETS], dtype=errors.dtype, device=errors.device
        )

    def observe(self, log_probabilities: Array, time: Array | float, delay: Array | float) -> Array:
        """`time` is the share of `max_steps` gone, and `delay` the cost of the next wait."""
        xp, (*shape, classes) = library(log_probabilities), log_probabilities.shape
        probabilities = xp.exp(log_probabilities)
        risk = smallest(probabilities @ self.errors)
        seen = empty(self.errors, *shape, Place.LOG_PROBABILITIES.start + classes)
        seen[..., Place.TOP_TWO] = top_two(probabilities)
        seen[..., Place.RISK], seen[..., Place.LOG_RISK] = risk, xp.log(risk + RISK_FLOOR)
        seen[..., Place.TIME], seen[..., Place.ROOT_TIME] = time, time**0.5
        seen[..., Place.CUES] = seen[..., Place.CUES] * self.scaling[0] + self.scaling[1]
        seen[..., Place.DELAY], seen[..., Place.LOG_PROBABILITIES] = delay, log_probabilities
        return seen
