"""What the learner's process tells the one that serves HTTP."""

import math
import secrets
from dataclasses import dataclass, field

from streamagent.messages import Summary


@dataclass
class LearnerStatus:
    """A restarted process goes on from the last one's, so it cannot displace a newer learner."""

    name: str = field(default_factory=lambda: secrets.token_hex(8))
    announced: bool = False  # its name is on the bus
    device: str = ""
    connected: bool = False
    labels: int = 0
    rejected_labels: int = 0
    waiting_labels: int = 0
    expired_labels: int = 0
    split_runs: int = 0
    last_label: float = 0.0
    live: Summary | None = None  # over recent runs, each scored before it is learned from
    control: Summary | None = None  # the same, for control runs alone
    unlabelled_answers: list[str] = field(default_factory=list)  # whose runs seldom get a label
    memory_runs: int = 0
    memory_labels: list[tuple[str | None, int]] | None = None  # counted until there is a model
    memory_fill: dict[str, int] = field(default_factory=lambda: {"wait": 0, "class": 0})
    updates: int = 0
    loss: float = math.nan
    rounds: int = 0
    failed_rounds: int = 0
    last_round: float = 0.0
    round_seconds: float = 0.0
