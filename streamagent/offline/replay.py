"""Online learning over recorded runs, as the service would meet them, without a bus."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from streamagent.config import Config
from streamagent.core.agent import decide_all
from streamagent.core.learner import Learner
from streamagent.core.model import Model
from streamagent.core.runs import Example
from streamagent.errors import InputError
from streamagent.messages import Decision

AHEAD = 32  # runs decided in one batch; a new model decides the rest of them again


class Outcome(NamedTuple):
    decision: Decision
    label: str


def shuffled(examples: Sequence[Example], seed: int) -> list[Example]:
    return [examples[i] for i in np.random.default_rng(seed).permutation(len(examples))]


class Replay:
    """Starts cold. A stopped run's tail stays unseen, and its label comes `delay` runs late."""

    def __init__(self, config: Config, delay: int) -> None:
        self.config, self.delay = config, delay
        self.learner = Learner(config)
        self.model: Model | None = None
        self._unlabelled: deque[Example] = deque()

    def play(self, examples: Iterable[Example]) -> Iterator[Outcome]:
        coming, batch = iter(examples), deque[Example]()
        while batch := batch or deque(islice(coming, AHEAD)):
            model = self.model
            for decision in decide_all(self.config, model, list(batch)):
                seen = batch.popleft()
                if decision.stop:
                    seen = replace(seen, values=seen.values[:, : decision.step], complete=False)
                self._unlabelled.append(seen)
                if len(self._unlabelled) > self.delay:
                    self.learner.remember(self._unlabelled.popleft())
                if self.learner.due():
                    self._learn()
                yield Outcome(decision, str(seen.label))
                if self.model is not model:
                    break

    def finish(self) -> Model:
        """Takes the labels that were still on their way. Returns the model, with its memory."""
        while self._unlabelled:
            self.learner.remember(self._unlabelled.popleft())
        if self.learner.fresh and self.learner.ready():
            self._learn()
        if self.model is None:
            raise InputError(
                f"no model was learned: the first needs {self.config.learning.min_runs} labelled"
                " runs (learning.min_runs), with each class among them"
            )
        return replace(self.model, examples=tuple(self.learner.memory.runs.values()))

    def _learn(self) -> None:
        version = self.model.version + 1 if self.model else 1
        self.model = replace(self.learner.learn(), version=version)
