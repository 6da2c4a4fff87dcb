"""Bounds how often a class is stopped early with another label, in the manner of Learn-then-Test.

An early answer with another label is allowed only while the protected class's probability is
below a threshold. A calibration run's *margin* is the least such probability at which the policy
wanted to answer otherwise, so the run is missed only if its margin is below the threshold. The
threshold is the highest that an exact binomial test on those margins still accepts.
"""

import math
from collections.abc import Sequence

from streamagent.config.policy import Guarantee

NEVER_MISSED = 2.0  # the margin of a run that the policy never wants to give another label


def runs_needed(guarantee: Guarantee) -> int:
    """The fewest calibration runs that can prove it, when none of them is missed."""
    return math.ceil(math.log(1 - guarantee.confidence) / math.log(1 - guarantee.max_miss_rate))


def threshold(guarantee: Guarantee, margins: Sequence[float]) -> float:
    """0, which withholds every such answer, until there is enough evidence."""
    runs, rate = len(margins), guarantee.max_miss_rate
    found, p_value = 0.0, 0.0
    for misses, margin in enumerate(sorted(margins)):
        ways = math.lgamma(runs + 1) - math.lgamma(misses + 1) - math.lgamma(runs - misses + 1)
        p_value += math.exp(ways + misses * math.log(rate) + (runs - misses) * math.log1p(-rate))
        if p_value > 1 - guarantee.confidence:
            break
        found = margin
    return found
