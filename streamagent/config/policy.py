"""What the service does with the network's answers."""

import math
from dataclasses import dataclass, field
from typing import Literal

from streamagent.config.base import Section, setting
from streamagent.errors import InputError


@dataclass(frozen=True)
class Guarantee(Section):
    """A bound on how often runs of one class are stopped early with another label."""

    max_miss_rate: float = setting(0.01, "The largest share of such runs.", ge=1e-4, lt=1)
    confidence: float = setting(0.95, "How sure the bound is.", ge=0.5, le=0.9999)

    @property
    def runs_needed(self) -> int:
        """The fewest runs that can prove it, when none of them is missed."""
        return math.ceil(math.log(1 - self.confidence) / math.log(1 - self.max_miss_rate))


@dataclass(frozen=True)
class Policy(Section):
    """What the service does with the network's answers."""

    mode: Literal["live", "shadow"] = setting(
        "live", "In shadow mode runs are decided as usual, but none is told to stop."
    )
    control_fraction: float = setting(
        0.1,
        "The share of runs or plates that are never stopped, so that whole ones are still seen.",
        ge=0,
        le=1,
    )
    max_early_loss: float | None = setting(
        0.05,
        "The largest share of any class that may get a wrong early answer where the whole run"
        " would have got the right one. `null` lifts the limit.",
        ge=1e-3,
        lt=1,
    )
    max_errors: dict[str, dict[str, float]] = field(
        default_factory=dict,
        metadata={
            "description": "Limits on kinds of error. Name the true class, then the decided class,"
            " then the largest share of the true class that may get that answer at any step."
        },
    )
    stop_plates: bool = setting(
        True, "When false, wells get early answers but no plate is stopped."
    )
    guard: bool = setting(
        True, "When true, a run that is unlike anything learned is never stopped."
    )
    min_step: int = setting(1, "No run gets an early answer before this step.", ge=1)
    never_early: tuple[str, ...] = setting((), "Classes that are only given at a run's end.")
    guarantees: dict[str, Guarantee] = field(
        default_factory=dict, metadata={"description": "NAME is that class."}
    )

    @property
    def error_limits(self) -> list[tuple[str, str, float]]:
        """`max_errors` as true class, decided class and share."""
        return [(true, *cell) for true, row in self.max_errors.items() for cell in row.items()]

    def __post_init__(self) -> None:
        for true, decided, share in self.error_limits:
            if true == decided:
                raise InputError(f"policy.max_errors.{true}.{decided} is no error")
            if not 1e-3 <= share < 1:
                raise InputError(
                    f"policy.max_errors.{true}.{decided} is {share:g}, but must be a share of at"
                    " least 0.001 and under 1: write 1.5% as 0.015"
                )
