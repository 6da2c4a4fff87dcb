"""What the decider takes from the rest of the service, and what it shows to it."""

from dataclasses import dataclass, field
from typing import NamedTuple

from streamagent.config import Config
from streamagent.deciding.episode import Episode
from streamagent.deciding.model import Model
from streamagent.deciding.plate import Plate


class Setup(NamedTuple):
    """Replaced as a whole, so a micro-batch never sees half a change."""

    config: Config
    model: Model | None = None
    recovering: bool = False  # from drift, which calls for more control runs
    paused: bool = False  # early answers, since the limit on early loss is broken


@dataclass
class Activity:
    """The decider's work in hand, for the page. Only the decider's thread changes it."""

    episodes: dict[str, Episode] = field(default_factory=dict)  # open, and recently decided
    plates: dict[str, Plate] = field(default_factory=dict)
