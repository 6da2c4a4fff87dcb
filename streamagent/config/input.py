"""How instruments' own messages and files are read."""

from dataclasses import dataclass

from streamagent.config.base import Section


@dataclass(frozen=True)
class Input(Section):
    """How messages and files that are not in the native form are read."""
