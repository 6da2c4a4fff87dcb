"""A plate in progress: which wells it has, and how far all of them have come.

Its wells go from one decision point to the next together, since the plate may stop at any of
them. So the order in which their measurements come changes no decision.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streamagent.config import Config, Task
from streamagent.deciding.episode import Episode
from streamagent.messages import PlateDecision, Reason

MOST_ABSENT = 0.1  # the share of its wells that a plate may be stopped without
GONE = 3  # steps that a well must have missed for that
STORED = "control", "expected", "cleared", "decision", "seen", "absent"


@dataclass(slots=True, eq=False)
class Plate:
    name: str
    partition: int = 0
    control: bool = False  # it is measured to its end, whatever its wells look like
    expected: int = 0  # its wells, once there is reason to think that all have begun
    cleared: int = 0  # the latest step at which it went on
    decision: PlateDecision | None = None
    seen: float = 0.0  # when the latest measurement came
    wells: dict[str, Episode] = field(default_factory=dict)
    absent: set[str] = field(default_factory=set)  # wells that the others no longer wait for
    stalled: tuple[object, float] = None, 0.0  # how far what it waits for has come, and since when

    def save(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in STORED}

    @classmethod
    def restore(cls, name: str, partition: int, saved: Mapping[str, Any]) -> "Plate":
        return cls(name, partition, **{key: saved[key] for key in STORED})

    @property
    def assembled(self) -> bool:
        return 0 < self.expected <= len(self.wells)

    def heard(self, well: Episode, before: int, *, ordered: bool) -> None:
        """Takes note that a well has grown from `before` steps. `ordered` says that messages come
        as they were sent.

        An instrument reads every well once before it reads any twice. So when a well gets its
        second reading while most others have only one, all have begun.
        """
        if self.decision is not None:
            return
        self.absent.discard(well.run.run_id)
        if ordered and not self.assembled and before <= 1 < well.run.length:
            waiting = sum(other.run.length <= 1 for other in self.wells.values())
            if 2 * waiting >= len(self.wells):
                self.expected = max(self.expected, len(self.wells))

    def present(self) -> list[Episode]:
        """Nothing waits for a stray well, which is never looked at."""
        here = (well for name, well in self.wells.items() if name not in self.absent)
        return [well for well in here if well.decision or not well.stray]

    def awaited(self) -> list[Episode]:
        """The undecided wells that have not been looked at since the plate last went on."""
        return [w for w in self.present() if w.decision is None and w.looked <= self.cleared]

    def may_stop(self, task: Task) -> bool:
        """It needs samples. A few may be gone, but not one that may just have lost a message."""
        if any(well.stray for well in self.wells.values()):
            return False  # its other part may still need the instrument
        samples, longest = self.samples(task), max(w.run.length for w in self.wells.values())
        absent = [w.run for w in samples if w.run.run_id in self.absent and w.decision is None]
        silent = [w for w in samples if w.decision and w.decision.reason is Reason.TIMEOUT]
        gone = all(longest - run.length >= GONE and not run.ahead for run in absent)
        return gone and len(absent) + len(silent) <= MOST_ABSENT * len(samples) and bool(samples)

    def behind(self, *, together: bool) -> list[Episode]:
        """The wells that keep the plate from its next decision point or, where wells do not go
        `together`, from its end.
        """
        if together:
            awaited = self.awaited()
            longest = max((well.run.length for well in self.wells.values()), default=0)
            return [well for well in awaited if longest >= well.due]
        unfinished = [well for well in self.present() if not well.run.complete]
        return unfinished if 2 * len(unfinished) < len(self.wells) else []

    def give_up(self, now: float, patience: float, *, together: bool) -> None:
        """Stops waiting for wells once none has come any nearer for `patience` seconds."""
        behind = self.behind(together=together) if self.assembled else []
        waiting_for = [well.run.length for well in behind] if self.assembled else [len(self.wells)]
        if waiting_for != self.stalled[0]:
            self.stalled = waiting_for, now
        elif waiting_for and now - self.stalled[1] >= patience:
            self.absent.update(well.run.run_id for well in behind)
            self.expected = len(self.wells)

    def answered(self, task: Task) -> tuple[int, bool] | None:
        """Once all wells that are present have their decisions: the step at which the plate is
        free, and whether that is before its end. None if it must still go on.
        """
        decided = [(well.run, well.decision) for well in self.present() if well.decision]
        step = max((decision.step for _, decision in decided), default=0)
        ended = step == task.max_steps or any(
            d.step == step and d.reason in (Reason.FINISHED, Reason.INDETERMINATE)
            for _, d in decided
        )
        going = any(d.early and not (run.complete and run.length <= step) for run, d in decided)
        if going and not ended and self.may_stop(task):
            return step, True
        if decided and (ended or all(well.decision for well in self.wells.values())):
            return step, False
        return None

    def free(self, config: Config, version: int | None, step: int, *, early: bool) -> None:
        shadow = config.policy.mode == "shadow"
        ended = any(w.run.complete and w.run.length == step for w in self.wells.values())
        self.decision = PlateDecision(
            self.name,
            step,
            early and not (self.control or shadow),
            self.control,
            shadow,
            len(self.wells),
            Reason.CONFIDENT if early else Reason.FINISHED if ended else Reason.TIMEOUT,
            version,
            self.failed_controls(config.task),
            self.joint_calls(config.task),
        )

    def samples(self, task: Task) -> list[Episode]:
        return [well for well in self.wells.values() if not task.expected(well.run.facts)]

    def failed_controls(self, task: Task) -> dict[str, str | None]:
        """By run id, the answer of each control well that was expected to get another."""
        answers = (
            (well.run, well.decision.label if well.decision else None)
            for well in self.wells.values()
        )
        return {
            run.run_id: answer
            for run, answer in answers
            if any(wanted not in (None, answer) for wanted in task.expected(run.facts))
        }

    def joint_calls(self, task: Task) -> dict[str, str | None]:
        """For each group of replicates, the class with the highest mean probability."""
        groups: dict[str, list[list[float]]] = defaultdict(list)
        for well in self.samples(task):
            if group := well.run.group:
                beliefs = well.decision.probabilities if well.decision else {}
                groups[group] += [[beliefs.get(name, 0) for name in task.classes]] * bool(beliefs)
        return {
            group: task.classes[np.sum(rows, 0).argmax()] if rows else None
            for group, rows in sorted(groups.items())
        }
