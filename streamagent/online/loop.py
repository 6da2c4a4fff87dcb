"""The online loop: decided runs and their labels in; candidates, alarms and pauses out.

It has no clock and no I/O. The service, `replay` and the Python API all drive this one.

After a drift alarm there is a recovery, in which a second learner has only the runs since the
change. If its model is clearly better on those, the older runs mislead and are dropped. So a
false alarm, or a change that only adds to what is known, loses nothing.
"""

from collections import Counter, OrderedDict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from streamagent.config import Config
from streamagent.deciding.limits import runs_needed
from streamagent.deciding.model import Model
from streamagent.deciding.rules import rules_for
from streamagent.networks.trainable import Progress
from streamagent.online import gate
from streamagent.online.drift import DriftDetector
from streamagent.online.learner import Learner, no_progress
from streamagent.online.mixups import mixed_up
from streamagent.online.monitor import LossMonitor
from streamagent.online.outcome import Outcome
from streamagent.runs.example import SEEDED, Example, digest

CENSUS = 3_000  # the latest runs, labelled or not, that say how common each class is
FEWEST_NEW, MOST_NEW = 4, 64  # labels between rounds: an eighth of the memory, within these
OPEN_UNITS = 4  # plates or groups whose labels may come mixed together
RECOVERY_RUNS, RECOVERY_UNITS = 400, 5  # labels after an alarm; a recovery needs both


@dataclass
class Recovery:
    start: int  # where the change began, as `Memory.place` counts
    runs: int = 0  # since the alarm
    units: int = 0
    learner: Learner | None = None


@dataclass
class Loop:
    config: Config
    live: Model | None = None  # what decides; the loop's owner keeps this up to date
    monitor: LossMonitor = field(default_factory=LossMonitor)
    fresh: int = 0  # changes to the memory since the last round
    alarms: int = 0
    recovery: Recovery | None = None

    def __post_init__(self) -> None:
        self.learner = Learner(self.config, self.live)
        self._since = self.live.since if self.live else None
        self._erased = self.live.erased if self.live else frozenset()
        self._census: OrderedDict[str, str | None] = OrderedDict()
        self._detector = DriftDetector()
        self._units: dict[str, list[Outcome]] = {}

    @property
    def paused(self) -> bool:
        return self.monitor.paused_for is not None and self.config.policy.max_early_loss is not None

    def reconfigure(self, config: Config) -> None:
        self.config = config
        self.learner.reconfigure(config)
        if self.recovery:
            self.recovery.learner = None
        self.take_stock()

    def seed(self, examples: Iterable[Example]) -> None:
        """Takes the runs that a model came with."""
        for example in examples:
            if example.label in self.config.task.classes:
                run_id = SEEDED + example.name
                self.learner.remember(replace(example, run_id=run_id))
                self._count(run_id, example.label)

    def take_stock(self) -> None:
        """After a restart or a reload: how far the memory and the settings are ahead of `live`."""
        runs, live = list(self.learner.memory.runs.values()), self.live
        if live:
            self._drop(runs[: live.outdated([run.key for run in runs])])
        recent = [run.key for run in self.learner.recent()]
        known = set()
        if live and live.evidence and not gate.outdated(self.config, live, self._erased):
            known = set(live.evidence.keys.tolist())
        self.fresh = sum(key not in known for key in recent)

    def add(self, outcomes: Iterable[Outcome]) -> None:
        """Give a run again when it gets its label, a correction or a longer tail, or loses it."""
        for outcome in outcomes:
            run, decision, memory = outcome.run, outcome.decision, self.learner.memory
            if outcome.reused or self.config.task.expected(run.facts):
                self.forget(run.run_id)
                continue
            self.monitor.add(outcome)
            self._count(run.run_id, run.label or outcome.whole or decision.label)
            first = run.run_id not in memory.runs
            if run.label is None and not first:
                self._drop_from_memory(run.run_id)
                self.fresh += 1
            elif run.label and self.config.learning.enabled and self.learner.remember(run):
                self.fresh += 1
                if first and decision.model_version is not None:
                    self._units.setdefault(run.unit or "", []).append(outcome)
                    self._close_units(OPEN_UNITS if run.unit else 0)
        self._review_limit()

    def forget(self, run_id: str) -> None:
        self._census.pop(run_id, None)
        self._drop_from_memory(run_id)

    def erase(self, run_ids: Collection[str]) -> None:
        """Makes sure that no later model has a trace of these runs. It is safe to repeat.

        Weights are carried from round to round, so they have to start again.
        """
        for run_id in run_ids:
            self.forget(run_id)
            self.forget(SEEDED + run_id)
        if new := {digest(run_id.encode()) for run_id in run_ids} - self._erased:
            self._erased |= new
            self.learner.unlearn()
            if self.recovery:
                self.recovery.learner = None
            self.fresh = len(self.learner.memory.runs)

    def _drop_from_memory(self, run_id: str) -> None:
        self.learner.memory.forget(run_id)
        if self.recovery and self.recovery.learner:
            self.recovery.learner.memory.forget(run_id)

    def _count(self, run_id: str, label: str | None) -> None:
        """An unlabelled run counts by its answer, or labels for one class alone would make that
        class look like the only one."""
        self._census[run_id] = label
        if len(self._census) > CENSUS:
            self._census.popitem(last=False)

    def _review_limit(self) -> None:
        """It is broken when early answers are overturned by a whole limit more than expected."""
        if self.live and (limit := self.config.policy.max_early_loss) is not None:
            expected = rules_for(self.config.policy, self.live, self.config.task.classes).overturned
            allowed = dict(zip(self.live.task.classes, (expected + limit).tolist(), strict=True))
            self.monitor.review(allowed, runs_needed(limit))

    def _close_units(self, keep: int) -> None:
        while len(self._units) > keep:
            unit = self._units.pop(next(iter(self._units)))
            if recovery := self.recovery:
                recovery.runs, recovery.units = recovery.runs + len(unit), recovery.units + 1
                if recovery.runs >= RECOVERY_RUNS and recovery.units >= RECOVERY_UNITS:
                    self.recovery = None
            elif first := self._detector.update(unit):
                self.alarms += 1
                self._detector, self.recovery = (
                    DriftDetector(),
                    Recovery(self.learner.memory.place(first)),
                )

    def due(self) -> bool:
        """Whether enough has changed to be worth a round."""
        enough = min(max(FEWEST_NEW, len(self.learner.memory.runs) // 8), MOST_NEW)
        return self.fresh >= enough and self.learner.ready()

    def round(self, progress: Progress = no_progress, *, last: bool = False) -> gate.Verdict:
        """Learns a candidate, and judges it against `live`."""
        self._close_units(0)
        self.fresh, learner, census = 0, self.learner, Counter(self._census.values())
        candidate, note = learner.learn(census, progress, last=last), ""
        if candidate.evidence and (mixed := mixed_up(learner.recent(), candidate.evidence)):
            self._drop(mixed)
            candidate = learner.learn(census, progress, last=last)
            note = f"; {len(mixed):,} runs from {mixed[0].run_id} on are left out as mixed up"
        if self._since is not None:  # the run that it named may have left the memory
            self._since = next(iter(learner.memory.runs.values())).key
        candidate, live = replace(candidate, since=self._since, erased=self._erased), self.live
        if verdict := self._start_afresh(candidate, progress):
            return verdict
        if live and live.runs > candidate.runs >= self.config.learning.memory.runs:
            live = replace(live, runs=candidate.runs)  # no model could learn from more
        verdict = gate.judge(self.config, candidate, live, learner.recent())
        return replace(verdict, reason=verdict.reason + note)

    def advance(self, *, last: bool = False) -> gate.Verdict:
        """A round whose candidate goes live if it passes, where no bus keeps the versions."""
        verdict = self.round(last=last)
        if verdict.passed:
            self.live = replace(verdict.model, version=self.live.version + 1 if self.live else 1)
        return verdict

    def _start_afresh(self, candidate: Model, progress: Progress) -> gate.Verdict | None:
        """The second learner's model, if it is clearly better than the first one's."""
        recovery, runs = self.recovery, list(self.learner.memory.runs.values())
        if recovery is None or self.live is None:
            return None
        since = [run for run in runs if self.learner.memory.place(run.run_id) >= recovery.start]
        if not 0 < len(since) < len(runs):
            return None
        learner = recovery.learner = recovery.learner or Learner(self.config)
        for run in since:
            learner.remember(run)
        if not learner.ready() or learner.memory.classes() != self.learner.memory.classes():
            return None
        # Control runs show it the tails, so it need not wait longer than is worth it.
        model = learner.learn(None, progress, last=True)
        model = replace(model, since=since[0].key, erased=self._erased)
        since = learner.recent()
        found = [
            gate.Comparison.of(self.config, since, model, rival) for rival in (candidate, self.live)
        ]
        if not all(one.makes_sense() and one.cheaper() and not one.harmed() for one in found):
            return None
        self._drop([run for run in runs if run.run_id not in learner.memory.runs])
        self.learner, self._since, recovery.start = learner, model.since, 0
        reason = "it has only the runs since the drift, and is clearly better on them"
        costs = float(found[1].ours.costs.mean()), float(found[1].theirs.costs.mean())
        return gate.Verdict(model, True, reason, *costs)

    def _drop(self, runs: Sequence[Example]) -> None:
        for run in runs:
            self.forget(run.run_id)
