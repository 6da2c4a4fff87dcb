"""What time and mistakes cost."""

from dataclasses import dataclass, field
from typing import Literal

from streamagent.config.base import Section, setting
from streamagent.errors import InputError


@dataclass(frozen=True)
class Reward(Section):
    """What time and mistakes cost."""

    delay_cost: float = setting(
        0.25, "The price of waiting for a whole run, in wrong answers.", ge=0, le=1e6
    )
    error_costs: dict[str, dict[str, float]] = field(
        default_factory=dict,
        metadata={"description": "True class, then decided class, then cost. Others cost 1."},
    )
    objective: Literal["cost", "throughput"] = setting(
        "cost", "The least cost per run, or the most reward per step of instrument time."
    )
    delay: Literal["linear", "shaping", "discount"] = setting(
        "linear",
        "How waiting is charged: evenly; by delay_cost x kappa^t / (kappa^T - 1) at step t;"
        " or by multiplying the answer's reward by gamma at each step.",
    )
    kappa: float = setting(1.1, "Shaping: how much dearer each wait is.", ge=1.0001, le=10)
    gamma: float = setting(0.99, "Discounting: the factor for each step waited.", gt=0, le=1)
    right_answer: float | None = setting(
        None,
        "The reward for a right answer. By default 1 with discounting or throughput, otherwise 0.",
        ge=0,
        le=1e6,
    )
    changeover: float = setting(
        10.0, "Throughput: the time between one run and the next, in steps.", ge=0, le=1e9
    )

    @property
    def right(self) -> float:
        if self.right_answer is None:
            return float(self.delay == "discount" or self.objective == "throughput")
        return self.right_answer

    def __post_init__(self) -> None:
        if self.objective == "throughput" and self.delay != "linear":
            raise InputError(f"reward.delay is {self.delay}, but throughput has no delay cost")
        if self.objective == "throughput" and not self.right:
            raise InputError("reward.right_answer must be above 0 for throughput")
        for true, row in self.error_costs.items():
            for decided, cost in row.items():
                if not 0 <= cost <= 1e6:
                    raise InputError(f"reward.error_costs.{true}.{decided} must be from 0 to 1e6")
