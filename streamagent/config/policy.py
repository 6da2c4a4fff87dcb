"""What the service does with the network's answers."""

from dataclasses import dataclass

from streamagent.config.base import Section, setting


@dataclass(frozen=True)
class Policy(Section):
    """What the service does with the network's answers."""

    control_fraction: float = setting(
        0.1, "The share of runs told to finish anyway, so that their tails are seen.", ge=0, le=1
    )
