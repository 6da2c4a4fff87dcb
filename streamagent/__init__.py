"""Early classification of measurement streams, with a Double-DQN stop-or-wait policy."""

from typing import TYPE_CHECKING, Any

from streamagent.errors import InputError
from streamagent.messages import Correction, Decision, PlateDecision

if TYPE_CHECKING:
    from streamagent.api import EarlyClassifier, cost_scorer

__all__ = [
    "Correction",
    "Decision",
    "EarlyClassifier",
    "InputError",
    "PlateDecision",
    "cost_scorer",
]


def __getattr__(name: str) -> Any:
    """Puts off importing scikit-learn, which the command line should not wait for."""
    if name not in __all__:
        raise AttributeError(name)
    import random

    state = random.getstate()  # rich draws from it when it is imported
    from streamagent import api

    random.setstate(state)
    return getattr(api, name)
