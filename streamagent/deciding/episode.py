"""A run in progress, with how far the policy has come with it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from streamagent.messages import Decision
from streamagent.networks import State
from streamagent.runs.assembly import Run

STORED = "seen", "looked", "trail", "decision", "decision_id", "config_hash", "early", "whole"


@dataclass(slots=True, eq=False)
class Episode:
    run: Run
    partition: int = 0
    seen: float = 0.0  # when the latest measurement came
    looked: int = 0  # the latest step at which the policy chose to wait
    trail: bytes = b""  # see `deciding.trail`
    decision: Decision | None = None
    decision_id: str | None = None  # as published
    config_hash: str = ""  # of the configuration that decided it
    early: str | None = None  # its early answer, even one that a pause held back
    whole: str | None = None  # its whole-run answer once it has ended; empty if it can have none
    due: int = 0  # the length at which the policy looks next
    state: State | None = None  # the network's summary of the prefix up to `looked`
    silent: bool = False  # nothing has come for so long that nothing is expected
    stray: bool = False  # the run began elsewhere, so this part of it gets no label
    revised: int = 0  # the first step that has been filled in since it was saved

    def save(self) -> dict[str, Any]:
        """What cannot be worked out again, apart from the run."""
        return {name: getattr(self, name) for name in STORED}

    @classmethod
    def restore(cls, run: Run, partition: int, saved: Mapping[str, Any]) -> "Episode":
        return cls(run, partition, **{name: saved[name] for name in STORED})
