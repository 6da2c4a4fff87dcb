"""Assembles a run from measurements that may be repeated, reordered or absent.

A run's prefix only ever grows, and a reading in it never changes. One that was missing may still
come, until the run has its decision.
"""

import math
from array import array
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamagent.errors import InputError
from streamagent.messages import ABSENT, Decision, Facts, Measurement, Placing
from streamagent.runs.example import Example, Values
from streamagent.runs.placing import Placer, overlay

STORED = "group", "plate", "facts", "placer", "final", "conflict", "reused"
NEXT_READING = 2.5  # intervals within which a run that goes on past its end sends again


@dataclass(slots=True, eq=False)
class Run:
    """A run in progress."""

    run_id: str
    channels: int
    group: str | None = None
    plate: str | None = None
    facts: Facts = field(default_factory=dict)
    prefix: "array[float]" = field(default_factory=lambda: array("f"))  # step after step
    length: int = 0  # steps in the prefix
    ahead: dict[int, "array[float]"] = field(default_factory=dict)  # steps beyond a gap
    placer: Placer | None = None  # if its messages are an instrument's own
    final: int = 0  # the last step, once it is known
    conflict: int = 0  # the step at which a message contradicted the run
    reused: bool = False  # another run has begun under this id

    @classmethod
    def of(cls, example: Example) -> "Run":
        """A recorded run, all at once."""
        channels, steps = example.values.shape
        prefix = array("f", example.values.T.tobytes())
        final = steps if example.complete else 0
        about = example.group, example.plate, example.facts
        return cls(example.run_id, channels, *about, prefix=prefix, length=steps, final=final)

    def save(self) -> dict[str, Any]:
        """All but its id and its prefix."""
        ahead = {step: row.tobytes() for step, row in self.ahead.items()}
        return {name: getattr(self, name) for name in STORED} | {"ahead": ahead}

    @classmethod
    def restore(cls, run_id: str, channels: int, prefix: bytes, saved: Mapping[str, Any]) -> "Run":
        run = cls(run_id, channels, prefix=array("f", prefix), **{k: saved[k] for k in STORED})
        run.length = len(run.prefix) // channels
        run.ahead = {step: array("f", row) for step, row in saved["ahead"].items()}
        return run

    @property
    def complete(self) -> bool:
        return self.length == self.final > 0

    def values(self) -> Values:
        return np.array(self.prefix, dtype=np.float32).reshape(-1, self.channels).T

    def add(self, measurement: Measurement, window: int, decision: Decision | None = None) -> int:
        """Takes a measurement. After `window` later steps, an absent one counts as missing.

        Returns its step if it filled in a reading that the prefix lacked, and otherwise 0.
        """
        _, step, values, last, group, time, placing, plate, facts = measurement
        if self.reused:
            raise InputError(self._reuse())
        if plate and self.plate not in (None, plate):
            raise self._conflict(step or 1, f"the run began on the plate {self.plate!r}")
        if placing:
            held = [math.nan] * self.channels
            self.placer = self.placer or Placer(placing.merge, placing.unchanged, held)
            if time is not None:
                stopped = decision is not None and decision.stop
                step = self._step_at(self.placer, time, placing, window if stopped else math.inf)
                last = last or step == placing.max_steps
        if self.final and step > self.final:
            raise self._conflict(step, f"step {step} lies past the run's end at {self.final}")
        if last:
            near = {other: row for other, row in self.ahead.items() if other <= step + window}
            if step < (latest := max(near, default=self.length)):
                raise self._conflict(
                    step, f"step {step} is marked last, but step {latest} has come"
                )
            self.ahead = near  # the others were strays
        filled = False
        if self.placer:
            filled = self._place(self.placer, step, array("f", values), time, decision is None)
        elif step == self.length + 1:
            self.prefix.extend(values)
            self.length = step
        elif step <= self.length or step in self.ahead:
            filled = self._repeat(step, array("f", values), decision is None)
        else:
            self.ahead[step] = array("f", values)
        if last:
            self.final = step
        if group is not None:
            self.group = group
        if plate:
            self.plate = plate
        if facts and decision is None:
            self.facts = facts | self.facts
        revised = step if filled and step <= self.length else 0
        if self.ahead:
            self._join()
            while self.ahead and self._overdue(window):
                self.skip_gap()
        return revised

    def _step_at(self, placer: Placer, time: float, placing: Placing, longest_gap: float) -> int:
        """Readings that start again after the run's end or its stop belong to another run."""
        gap = (time - placer.clock) / placing.interval if self.length else 0
        try:
            step = placer.step(time, placing)
        except InputError as error:
            if gap > NEXT_READING:
                raise self._conflict(self.length + round(gap), str(error)) from None
            placer.clock = max(placer.clock, time)
            raise
        if gap > longest_gap + 1 and not placer.unchanged:
            raise self._conflict(step, "the reading comes long after the run was told to stop")
        return step

    def gap(self) -> int:
        """How many steps are absent before the next one that has come."""
        return min(self.ahead) - self.length - 1

    def skip_gap(self) -> None:
        """Stops waiting for the absent steps or, if there are none, for a step's other channels."""
        if gap := self.gap():
            filler = self.placer.held if self.placer else [math.nan] * self.channels
            self.prefix.extend(array("f", filler) * gap)
            self.length += gap
        else:
            self._advance()
        self._join()

    def _overdue(self, window: int) -> bool:
        if self.placer is None:
            return len(self.ahead) > window
        # Where only changes are sent, a long gap is a quiet spell and no sign of a stray step.
        quiet = self.placer.unchanged and self.gap() > window
        return quiet or len(self.ahead) > max(window, self.placer.merge)

    def _join(self) -> None:
        merge = self.placer is not None and self.placer.merge
        while (row := self.ahead.get(self.length + 1)) and not (merge and ABSENT in row):
            self._advance()

    def _advance(self) -> None:
        self.length += 1
        row = self.ahead.pop(self.length)
        self.prefix.extend(self.placer.close(self.length, row) if self.placer else row)

    def _row(self, step: int) -> "array[float]":
        return (
            self.ahead.get(step) or self.prefix[(step - 1) * self.channels : step * self.channels]
        )

    def _repeat(self, step: int, row: "array[float]", undecided: bool) -> bool:
        """Returns whether it filled in a reading."""
        pairs = [(old, new) for old, new in zip(self._row(step), row, strict=True) if new == new]
        if any(old == old and old != new for old, new in pairs):
            raise self._conflict(step, f"step {step} came before, with other values")
        if all(old == new for old, new in pairs):
            return False
        if not undecided:
            raise InputError(f"step {step} came too late: the run was decided without it")
        self._fill(step, row)
        return True

    def _fill(self, step: int, row: "array[float]") -> None:
        pairs = zip(self._row(step), row, strict=True)
        row = array(
            "f", (old if math.isfinite(old) or new == ABSENT else new for old, new in pairs)
        )
        if step in self.ahead:
            self.ahead[step] = row
        else:
            self.prefix[(step - 1) * self.channels : step * self.channels] = row

    def _place(
        self, placer: Placer, step: int, row: "array[float]", time: float | None, undecided: bool
    ) -> bool:
        """A reading that is given again changes nothing, however far the run has come since.

        Returns whether it filled in a reading.
        """
        onward = time is not None and time >= placer.clock
        is_open = step > self.length and (placer.merge or step not in self.ahead)
        first = self._row(step) or row
        if is_open:
            first = array("f", overlay(first, row))
        pairs = zip(first, row, strict=True)
        others = [old for old, new in pairs if new != old and math.isfinite(new)]
        lacked = not any(map(math.isfinite, others))
        filled = bool(others) and lacked and undecided and not (placer.unchanged or placer.crowded)
        if others and not (filled or placer.crowded):
            if (step > 1 and not onward) if placer.unchanged else lacked:
                raise InputError(
                    f"step {step} is already settled without this value"
                    " (input.measurements.merge, stream.gap_seconds)"
                )
            if not onward:
                raise self._conflict(step, f"step {step} came before, with other values")
            placer.crowded = True
        if is_open:
            self.ahead[step] = first
        if filled:
            self._fill(step, row)
        if onward and time is not None:
            placer.advance(time, step, row, self.length)
        return filled

    def _conflict(self, step: int, cause: str) -> InputError:
        """One contradiction is a bad message; a second step's, or step 1's, is another run."""
        self.reused, self.conflict = step == 1 or self.conflict not in (0, step), step
        return InputError(f"{cause}; {self._reuse()}" if self.reused else cause)

    def _reuse(self) -> str:
        return f"the run id {self.run_id!r} belongs to an earlier run: give each run its own id"
