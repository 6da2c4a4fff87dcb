"""Bounds on mistakes: `policy.max_early_loss`, `policy.max_errors` and `policy.guarantees`.

Each forbids another class's answer while the protected class is at least as likely as some
threshold. A run's *margin* is the least probability of its own class at any point where the
policy wanted to answer it wrongly, so it is lost only if its margin lies below the threshold.
The threshold is therefore one of the smallest margins, and they differ in which one.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from streamagent.config.policy import Guarantee, Policy
from streamagent.deciding.evidence import Evidence, Mask

NEVER = 2.0  # the margin of a run that the policy never wants to answer wrongly
WINDOW = 1_000  # a class's latest runs that count
RECENT = 100  # and those that count once more by themselves, so that a change soon shows
LEEWAY = 1.5  # times the limit for those: of 100 runs, two more are still chance

Margins = NDArray[np.float64]


def margins(evidence: Evidence, wrong: Mask, *, at_the_end: bool = False) -> Margins:
    """Over every decision point, so that they hold whatever other rule makes a run wait."""
    ends = np.arange(wrong.shape[1]) == evidence.reach[:, None]
    wanted = evidence.eager | (ends & evidence.complete[:, None] & at_the_end)
    own = evidence.probabilities[np.arange(len(evidence)), :, evidence.labels]
    own = own * (1 - 1e-6)  # the table's single precision must not round a margin up
    return np.array(np.where(wanted & wrong, own, NEVER).min(1), float)


def runs_needed(limit: float) -> int:
    return math.ceil(1 / limit - 1e-9) - 1


def whole_runs_needed(policy: Policy, name: str) -> int:
    """Of one class, for all the bounds that protect it."""
    shares = [policy.max_early_loss or 1, *policy.max_errors.get(name, {}).values()]
    guarantee = policy.guarantees.get(name)
    return max(runs_needed(min(shares)), guarantee.runs_needed if guarantee else 0)


def loss_threshold(limit: float, margins: Margins, fair: Mask) -> float:
    """Conformal risk control: on average, at most `limit` of new runs lie below it.

    It rests on the `fair` runs. Those that were cut off after their answer can only lower it,
    which they soon do when the class begins to be missed.
    """

    def smallest(sample: Margins, share: float) -> float:
        rank = min(max(1, int(share * (len(sample) + 1) + 1e-9)), len(sample))
        return float(np.sort(sample)[rank - 1]) if rank else 0.0

    needed = runs_needed(limit)
    settled = smallest(margins[fair][-max(WINDOW, 2 * needed) :], limit)
    return min(settled, smallest(margins[-max(RECENT, needed) :], LEEWAY * limit))


def guarantee_threshold(guarantee: Guarantee, margins: Sequence[float]) -> float:
    """The highest that an exact binomial test accepts, in the manner of Learn-then-Test.

    It is 0, which withholds every such answer, until there is enough evidence.
    """
    runs, rate = len(margins), guarantee.max_miss_rate
    found, p_value = 0.0, 0.0
    for misses, margin in enumerate(sorted(margins)):
        ways = math.lgamma(runs + 1) - math.lgamma(misses + 1) - math.lgamma(runs - misses + 1)
        p_value += math.exp(ways + misses * math.log(rate) + (runs - misses) * math.log1p(-rate))
        if p_value > 1 - guarantee.confidence:
            break
        found = margin
    return found
