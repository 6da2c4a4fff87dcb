"""What the service's decider and learner do, in one object and without a bus."""

import warnings
from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import cloudpickle

from streamagent.config import Config
from streamagent.deciding.agent import Agent, News
from streamagent.deciding.episode import Episode
from streamagent.deciding.model import Model
from streamagent.deciding.recorded import Followed, follow
from streamagent.errors import InputError
from streamagent.formats.python_values import Reading, as_facts, as_name, as_row
from streamagent.messages import Decision, Measurement
from streamagent.online.outcome import Outcome
from streamagent.runs.example import Example, digest

if TYPE_CHECKING:
    from streamagent.online.loop import Loop


class Live:
    def __init__(self, config: Config, model: Model | None) -> None:
        self.config, self.agent = config, Agent(config, model)
        self._loop: Loop | None = None
        self._decided: deque[Episode] = deque()  # the oldest first
        self._labels: dict[str, str] = {}  # of decided runs
        self._waiting: OrderedDict[str, str] = OrderedDict()  # labels of all others

    def __getstate__(self) -> bytes:
        """The loop holds modules and lambdas, which pickle alone refuses."""
        return bytes(cloudpickle.dumps(vars(self)))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

    def loop(self) -> "Loop":
        """Made on demand, since it loads torch, which deciding whole runs does not need."""
        if self._loop is None:
            from streamagent.online.loop import Loop

            model = self.agent.model
            self._loop = Loop(self.config, model)
            self._loop.seed(model.examples if model and self.config.learning.enabled else ())
        return self._loop

    def to_save(self, model: Model) -> Model:
        """With the runs that have been learned from since it was made."""
        if self._loop and self.config.learning.enabled:
            return replace(model, examples=tuple(self._loop.learner.memory.runs.values()))
        return model

    def follow(self, examples: Sequence[Example], *, review: bool = False) -> Iterable[Followed]:
        """Whole runs, plate by plate. It changes nothing."""
        loop, model = self._loop, self.agent.model
        recovering, paused = (bool(loop.recovery), loop.paused) if loop else (False, False)
        return follow(
            self.config, model, examples, recovering=recovering, paused=paused, review=review
        )

    def decide_all(self, examples: Sequence[Example]) -> list[Decision]:
        found = {id(one.run): one.decision for one in self.follow(examples)}
        return [found[id(example)] for example in examples]

    def observe(
        self,
        run_id: str,
        values: Reading,
        step: int | None,
        last: bool,
        plate: str | None,
        group: object,
        facts: Mapping[str, object] | None,
    ) -> Episode:
        self.loop()  # now, so that no decision waits for it
        task, episode = self.config.task, self.agent.episodes.get(run_id)
        if step is None:
            step = episode.run.length + 1 if episode else 1
        row, known = as_row(values, task), as_facts(facts, task) if facts else None
        last = task.ends_at(step) or last
        try:
            return self.agent.observe(
                Measurement(run_id, step, row, last, as_name(group), plate=plate, facts=known)
            )
        except InputError:
            if not (episode and episode.run.reused):
                raise
            self.loop().forget(run_id)
            if episode.decision is not None:  # otherwise its decision will tell of the reuse
                raise
            return episode

    def decide(self) -> News:
        news = self.agent.decide()
        self._decided += news.decided
        for episode in news.decided:
            if (run_id := episode.run.run_id) in self._waiting:
                self._labels[run_id] = self._waiting.pop(run_id)
        if news.decided or news.reviewed:
            stopped = [well for plate in news.plates for well in plate.wells.values()]
            self._learn(
                Outcome.of(episode, self._labels.get(episode.run.run_id))
                for episode in (*news.decided, *news.reviewed, *stopped)
                if episode.decision
            )
        while len(self._decided) > self.config.stream.max_open_runs:
            self.agent.remove(oldest := self._decided.popleft())
            self._labels.pop(oldest.run.run_id, None)
            if (plate := self.agent.plate_of(oldest)) and not plate.wells:
                del self.agent.plates[plate.name]
        return news

    def label(self, run_id: str, label: str) -> None:
        if (episode := self.agent.episodes.get(run_id)) and episode.decision:
            self._labels[run_id] = label
            self._learn([Outcome.of(episode, label)])
            return
        self._waiting[run_id] = label
        if len(self._waiting) > self.config.stream.max_waiting_labels:
            self._waiting.popitem(last=False)
            warnings.warn(
                "the oldest labels are dropped, as more than stream.max_waiting_labels are waiting"
                " for their runs",
                stacklevel=3,
            )

    def learn_whole(self, run: Example) -> None:
        """Takes a labelled run that was measured to its end. Its id is made here."""
        seen = self.loop().learner.memory.seen
        run = replace(run, run_id=f"{seen}-{digest(run.values.tobytes()):x}")
        (one,) = self.follow([replace(run, plate=None)], review=True)
        decision = replace(one.decision, stop=False, control=True)
        self._learn([Outcome(run, decision, one.episode.early, one.episode.whole)])

    def _learn(self, outcomes: Iterable[Outcome]) -> None:
        loop = self.loop()
        before = loop.live, loop.recovery, loop.paused
        loop.add(outcomes)
        if loop.due():
            loop.advance()
        if before != (loop.live, loop.recovery, loop.paused):
            recovering = bool(loop.recovery)
            self.agent.use(self.config, loop.live, recovering=recovering, paused=loop.paused)
