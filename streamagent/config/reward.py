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
    objective: Literal["cost"] = setting("cost", "What the policy optimises.")

    def __post_init__(self) -> None:
        for true, row in self.error_costs.items():
            for decided, cost in row.items():
                if not 0 <= cost <= 1e6:
                    raise InputError(f"reward.error_costs.{true}.{decided} must be from 0 to 1e6")
