"""A round of learning: batch (the paper's Algorithm 1) or online (Algorithm 2).

Either reads the memory's runs through the network's front, stores interactions, and updates its
head by Double DQN. Exploration happens here, on recorded runs, and never at an instrument.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from streamagent.config import Config
from streamagent.deciding.guard import Guard
from streamagent.deciding.limits import whole_runs_needed
from streamagent.deciding.model import Model
from streamagent.errors import InputError
from streamagent.learning import ddqn, thresholds
from streamagent.learning.batch import Batch
from streamagent.learning.device import choose_device
from streamagent.learning.memory import Memory
from streamagent.learning.policy import threshold_values
from streamagent.learning.reward import error_matrix
from streamagent.networks.trainable import Front, Progress, Reading, trainable
from streamagent.runs.example import Example, padded

RECENT = 1_500  # runs that an online round works on, besides the rare and the whole ones
OLDER = 1_000  # runs drawn from the rest of the memory, so that it is not forgotten
EPISODES_PER_RUN, MIN_EPISODES = 8, 4_000  # enough to visit most runs' points in a round
MATURE = 150  # labelled runs from which an online model heeds the whole delay cost
PATIENCE = 100  # labelled runs after which the first model no longer waits for every class

Census = Mapping[str | None, int]  # the lab's runs by class, labelled or not


def no_progress(_: float) -> None:
    pass


class Learner:
    def __init__(self, config: Config, start: Model | None = None) -> None:
        """It goes on from the weights of `start`, as far as they fit."""
        self.config, self.device = config, choose_device(config.learning.device)
        self.network = trainable(config.model.network)
        self.points = self.network.points(config)
        self.memory = Memory(config.learning.memory, len(config.task.classes), self.device)
        self.random = torch.Generator().manual_seed(config.learning.seed)
        self.latest, self.loss, self.updates = start, math.nan, 0
        self._resume()

    def _resume(self) -> None:
        """Starts from the latest model's weights, and fits all else afresh in the next round."""
        config = self.config
        errors = error_matrix(config.reward, config.task.classes)
        self.errors = torch.from_numpy(errors).float().to(self.device)
        self._last: tuple[float, int] | None = None  # a round's heed, and the runs seen by then
        self.front = self.network.Front(config, self.device)
        self.head = self.network.Head(config, self.errors)
        if self.latest and self.latest.kind == config.model.network:
            self.front.resume(self.latest.weights)
            self.head.resume(self.latest.weights)

    def unlearn(self) -> None:
        """Keeps the memory, and nothing that was learned from it."""
        self.latest = None
        self._resume()

    def reconfigure(self, config: Config) -> None:
        """Keeps the weights and the memory. A smaller memory shrinks with the next run."""
        old, self.config, self.memory.settings = self.config, config, config.learning.memory
        if (old.reward, old.learning.seed) != (config.reward, config.learning.seed):
            self._resume()

    def remember(self, example: Example) -> bool:
        """Whether the run is one that can be learned from."""
        usable = example.complete or example.values.shape[1] >= self.points[0]
        if usable := usable and not self.config.task.expected(example.facts):
            self.memory.remember(example, prioritized=self.config.learning.prioritized_storing)
        return usable

    def remember_all(self, examples: Sequence[Example]) -> list[Example]:
        """Makes room for every run and interaction, and returns the runs that it took."""
        actions = len(self.config.task.classes) + 1
        self.memory.make_room(len(examples), len(examples) * len(self.points) * actions)
        counts = Counter(example.label for example in examples if self.remember(example))
        if len(counts) < 2:
            raise InputError(f"learning needs runs of two classes or more, but has {dict(counts)}")
        return list(self.memory.runs.values())

    def ready(self) -> bool:
        """Whether the memory holds enough for a model."""
        runs, known = len(self.memory.runs), len(self.memory.classes())
        every = known == len(self.config.task.classes)
        return runs >= self.config.learning.min_runs and (every or (known > 1 and runs >= PATIENCE))

    def recent(self) -> list[Example]:
        """The runs of an online round, with twice the whole ones that the limits need."""
        policy, classes = self.config.policy, self.config.task.classes
        return self.memory.recent(RECENT, {c: 2 * whole_runs_needed(policy, c) for c in classes})

    def fit(self, examples: Sequence[Example], progress: Progress = no_progress) -> Model:
        """Algorithm 1: learns from every interaction that the runs allow."""
        runs = self.remember_all(examples)
        model = self._round(runs, [], None, 1, ddqn.every_interaction, progress)
        return replace(model, examples=tuple(runs))

    def learn(
        self, census: Census | None = None, progress: Progress = no_progress, *, last: bool = False
    ) -> Model:
        """Algorithm 2: plays episodes in the memory, and goes on from the last round's weights.

        A model that knows little sees no gain in waiting, stops runs early, and so hides the very
        steps that would teach its successors. So a young one heeds only part of the delay cost,
        unless it is the `last`.
        """
        recent = self.recent()
        ids = {run.run_id for run in recent}
        older = [
            run for run in self.memory.sample_runs(OLDER, self.random) if run.run_id not in ids
        ]
        heed = 1 if last else min(1, (self.memory.seen / MATURE) ** 2)
        return self._round(recent, older, census, heed, self._episodes, progress)

    def _episodes(self, environment: ddqn.Environment) -> Tensor:
        count = max(MIN_EPISODES, EPISODES_PER_RUN * len(environment.reach))
        return self.play(environment, count)

    def play(self, environment: ddqn.Environment, episodes: int) -> Tensor:
        q = self.head.q(environment)
        return ddqn.play(environment, q, episodes, self.config.learning, self.random)

    def _round(
        self,
        runs: Sequence[Example],
        older: Sequence[Example],
        census: Census | None,
        heed: float,
        interact: Callable[[ddqn.Environment], Tensor],
        progress: Progress,
    ) -> Model:
        try:
            guard = self.guard(runs)
            batch = self.batch(runs, guard, census)
            rest = self.batch(older, guard) if older else None
            reading = self.front.fit(batch, rest, self.random, progress)
            environment = self.head.environment(reading, heed)
            share = self._share_of_updates(len(runs), heed)
            loss = self.update(environment, reading.batch, interact(environment), progress, share)
            model = self.finish(self.front, guard, reading, environment)
            if not (
                math.isfinite(loss) and all(np.isfinite(w).all() for w in model.weights.values())
            ):
                raise FloatingPointError("learning gave a loss or weights that are not finite")
        except Exception:
            self._resume()  # from the last sound model
            raise
        self.latest, self.loss, self._last = model, loss, (heed, self.memory.seen)
        return model

    def _share_of_updates(self, runs: int, heed: float) -> float:
        """A round that goes on from the last has only the new runs to catch up with."""
        if self._last is None or self._last[0] != heed:
            return 1
        return min(1, max(self.network.FOLLOW_UP, (self.memory.seen - self._last[1]) / runs))

    def guard(self, runs: Sequence[Example]) -> Guard:
        task = self.config.task
        labels = np.array([task.classes.index(str(run.label)) for run in runs])
        complete = np.array([run.complete for run in runs])
        return Guard.fit(*padded(runs, task.max_steps), labels, complete, self.points)

    def batch(self, runs: Sequence[Example], guard: Guard, census: Census | None = None) -> Batch:
        return Batch.of(runs, self.config.task, self.points, self.device, guard.mend, census)

    def update(
        self,
        environment: ddqn.Environment,
        batch: Batch,
        interactions: Tensor,
        progress: Progress = no_progress,
        share: float = 1,
    ) -> float:
        """Stores interactions, and trains the head on samples from the memory. Returns the loss.

        It makes this `share` of `learning.updates`.
        """
        settings = self.config.learning
        self.memory.store(batch.examples, interactions, prioritized=settings.prioritized_storing)
        shape = math.ceil(share * settings.updates), settings.batch_size
        self.updates += shape[0]
        mu = settings.mu if settings.prioritized_sampling else None
        drawn, weights = self.memory.sample(batch.examples, batch.labels, shape, mu, self.random)
        weighted = drawn, weights * batch.weights[drawn[..., 0]]
        return self.head.update(environment, batch, weighted, self.config, self.random, progress)

    @torch.no_grad()
    def finish(
        self, front: Front, guard: Guard, reading: Reading, environment: ddqn.Environment
    ) -> Model:
        """The model, with its evidence on the runs of `reading`."""
        config, batch = self.config, reading.batch
        beliefs, q = self.head.held_out(environment, reading)
        tensors = front.tensors() | self.head.tensors()
        if config.reward.objective == "throughput":
            seed = config.learning.seed
            tensors["thresholds"] = thresholds.fit(batch, beliefs, self.errors, config.reward, seed)
            q = threshold_values(beliefs.exp(), self.errors, tensors["thresholds"])
        model = Model(
            config.task,
            config.reward,
            self.points,
            config.model.network,
            {name: tensor.cpu().numpy().copy() for name, tensor in tensors.items()},
            guard,
            len(self.memory.runs),
            config.input.interval_seconds,
            config.policy,
        )
        wells = Counter(run.plate for run in self.memory.runs.values())
        tables = beliefs.exp().cpu().numpy(), q.cpu().numpy()
        return replace(model, evidence=model.tabulate(batch.examples, *tables, wells))
