"""What goes into the core and what comes out of it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

MAX_ID_LENGTH = 256
MAX_MAGNITUDE = 1e30  # of a measured value; float32 ends at 3e38
ABSENT = math.inf  # stands for a channel that a message leaves out; no value is this large
WITHDRAWN = ""  # in place of a label; no class or label that is read is empty

Facts = dict[str, str | float]  # what is known of a run before it starts, by `task.facts`


class Placing(NamedTuple):
    """How an instrument's own readings become steps."""

    interval: float  # seconds
    max_steps: int
    merge: bool  # a channel that is ABSENT comes in another message
    unchanged: bool  # or keeps its value


class Measurement(NamedTuple):
    """One step of a run. `values` is in channel order, with NaN for a missing value.

    With `placing`, it may have a `time` and step 0, and values that are ABSENT.
    """

    run_id: str
    step: int
    values: Sequence[float]
    last: bool = False
    group: str | None = None
    time: float | None = None
    placing: Placing | None = None
    plate: str | None = None
    facts: Facts | None = None


class Label(NamedTuple):
    """A run's true class, or the withdrawal of the labels that it has had so far."""

    run_id: str
    label: str  # or WITHDRAWN
    group: str | None = None


class Reason(StrEnum):
    """Why a decision came when it did."""

    CONFIDENT = "confident"  # answering was worth more than waiting
    FINISHED = "finished"  # the run ended, and gets its best class
    PLATE = "plate"  # its plate can be taken out, so it gets its best class now
    INCOMPLETE = "incomplete"  # it ended far sooner than the runs that were learned from
    INDETERMINATE = "indeterminate"  # it ended, and `policy.max_errors` allows no class
    NO_MODEL = "no_model"  # the run ended before there was a model
    TIMEOUT = "timeout"  # the run went silent
    OUT_OF_RANGE = "out_of_range"  # its values are far from any that were learned
    FLAT = "flat"  # a sensor is stuck
    MOSTLY_MISSING = "mostly_missing"
    ID_REUSED = "id_reused"  # a second run began under this id before the first had a decision


@dataclass(frozen=True, slots=True)
class Decision:
    """The one answer that a run gets."""

    run_id: str
    label: str | None
    probabilities: dict[str, float]
    step: int
    stop: bool
    control: bool
    reason: Reason
    model_version: int | None
    shadow: bool = False
    paused: bool = False  # no run could have an early answer, for want of evidence or in a pause
    plate: str | None = None
    facts: Facts = field(default_factory=dict)

    @property
    def early(self) -> bool:
        """Whether it came before the run's end."""
        return self.reason in (Reason.CONFIDENT, Reason.PLATE)

    @property
    def unbiased(self) -> bool:
        """Whether the run was bound to finish, whatever it looked like."""
        return self.control or self.shadow or self.paused or self.reason is Reason.NO_MODEL


@dataclass(frozen=True, slots=True)
class PlateDecision:
    """The one message that says when a plate can be taken out."""

    plate: str
    step: int
    stop: bool
    control: bool
    shadow: bool
    runs: int
    reason: Reason  # confident, finished or timeout
    model_version: int | None
    failed_controls: dict[str, str | None]  # by run id, the answer that was not the expected one
    groups: dict[str, str | None]  # the joint call of each group of replicates


@dataclass(frozen=True, slots=True)
class Correction:
    """A run was measured to its end, and that overturns its early answer."""

    run_id: str
    early_label: str
    label: str
    probabilities: dict[str, float]
    step: int
    model_version: int
    plate: str | None


@dataclass(frozen=True)
class Summary:
    """How some decisions did."""

    runs: int
    accuracy: float
    earliness: float  # the mean share of `max_steps` that an answer waited for
    cost: float
    early_errors: float  # the share of runs that got a wrong early answer
    confusion: dict[str, dict[str, int]]  # true class, then decided class
