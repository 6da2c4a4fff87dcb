"""What time and mistakes cost."""

from dataclasses import dataclass, field
from typing import Literal

from streamagent.config.base import Section, setting
from streamagent.errors import InputError


@dataclass(frozen=True)
class Reward(Section):
    """What time and mistakes cost."""

    delay_cost: float = setting(
        0.25, "The price of waiting for a whole run, where a wrong answer costs 1.", ge=0, le=1e6
    )
    error_costs: dict[str, dict[str, float]] = field(
        default_factory=dict,
        metadata={
            "description": "Prices for kinds of error. Name the true class, then the decided class,"
            " then the cost. Any other error costs 1."
        },
    )
    objective: Literal["cost", "throughput"] = setting(
        "cost",
        "The aim: the least cost per run, or the most reward per step of instrument time.",
    )
    delay: Literal["linear", "shaping", "discount"] = setting(
        "linear",
        "How waiting is charged: evenly, by a price that rises with each step, or by shrinking"
        " the answer's reward. See [rewards](papers.md#rewards).",
    )
    kappa: float = setting(
        1.1,
        "With `shaping`, how many times dearer each wait is than the one before.",
        ge=1.0001,
        le=10,
    )
    gamma: float = setting(
        0.99, "With `discount`, the share of the reward that is left after one wait.", gt=0, le=1
    )
    right_answer: float | None = setting(
        None,
        "The reward for a right answer. By default 1 with discounting or throughput, otherwise 0.",
        ge=0,
        le=1e6,
    )
    changeover: float = setting(
        10.0, "With `throughput`, the time between one run and the next, in steps.", ge=0, le=1e9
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
