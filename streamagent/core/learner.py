"""Batch learning (the paper's Algorithm 1) and online learning (Algorithm 2).

A round of either fits the read-outs to the memory's runs, turns those runs into an environment
seen through held-out probabilities, stores interactions, and updates the head by Double DQN.
Exploration happens here, on recorded runs, and never at an instrument.
"""

import copy
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from streamagent.config import Config
from streamagent.core import ddqn, guard, readout
from streamagent.core.batch import Batch, decision_points
from streamagent.core.encoder import Encoder
from streamagent.core.guarantee import Calibration
from streamagent.core.head import Head
from streamagent.core.memory import Memory
from streamagent.core.model import Model, Network, timing
from streamagent.core.reward import error_matrix, step_cost
from streamagent.core.runs import SEEDED, Example
from streamagent.errors import InputError

REALISED = 0.25  # the share of a class action's reward from the label; the rest is expected
EPISODES_PER_RUN = 8
MIN_EPISODES = 4_000
PATIENCE = 100  # labelled runs after which the first model no longer waits for every class

Progress = Callable[[float], None]  # takes the share of a round that has just been done


def no_progress(_: float) -> None:
    pass


def choose_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"learning.device is {name}, but torch finds no such GPU")
    return device


class Learner:
    def __init__(self, config: Config) -> None:
        self.config = config
        task, seed = config.task, config.learning.seed
        self.device = choose_device(config.learning.device)
        self.points = decision_points(task.max_steps, config.model.decision_points)
        self.memory = Memory(config.learning.memory, len(task.classes), self.device)
        self.calibration = Calibration(config.policy.guarantees)
        errors = torch.from_numpy(error_matrix(config.reward, task.classes)).float()
        self.head = Head(errors, seed).to(self.device)
        self.random = torch.Generator().manual_seed(seed)
        self.fresh = 0  # changes to the memory since the last round
        self.loss = math.nan

    def remember(self, example: Example) -> None:
        if self.calibration.reserve(example):
            self.memory.forget(example.run_id)
        elif example.complete or example.values.shape[1] >= self.points[0]:
            self.memory.remember(example)
        else:
            return
        self.fresh += 1

    def forget(self, run_id: str) -> None:
        self.memory.forget(run_id)
        self.calibration.forget(run_id)

    def seed(self, examples: Sequence[Example]) -> None:
        """Takes the runs that a model has already learned from."""
        for example in examples:
            if example.label in self.config.task.classes:
                self.remember(replace(example, run_id=SEEDED + example.run_id))
        self.fresh = 0

    def examples(self) -> tuple[Example, ...]:
        return (*self.memory.runs.values(), *self.calibration.runs())

    def ready(self) -> bool:
        """Whether the memory holds enough for a model."""
        runs = self.memory.runs.values()
        if len(runs) < self.config.learning.min_runs:
            return False
        known = len({example.label for example in runs})
        return known == len(self.config.task.classes) or (known > 1 and len(runs) >= PATIENCE)

    def due(self) -> bool:
        """Whether enough has changed to be worth a round."""
        return self.fresh >= min(max(4, len(self.memory.runs) // 8), 100) and self.ready()

    def fit(self, examples: Sequence[Example], progress: Progress = no_progress) -> Model:
        """Algorithm 1: learns from every interaction that the runs allow."""
        counts = Counter(example.label for example in examples)
        if len(counts) < 2:
            raise InputError(f"learning needs runs of two classes or more, but has {dict(counts)}")
        actions = len(self.config.task.classes) + 1
        self.memory.make_room(len(examples), len(examples) * len(self.points) * actions)
        for example in examples:
            self.remember(example)
        model = self._round(ddqn.every_interaction, progress)
        return replace(model, examples=tuple(examples))

    def learn(self, progress: Progress = no_progress) -> Model:
        """Algorithm 2: plays episodes in the memory, and goes on from the last round's weights."""
        return self._round(self.episodes, progress)

    @torch.no_grad()
    def episodes(self, environment: ddqn.Environment) -> Tensor:
        q = self.head(environment.observations)
        count = max(MIN_EPISODES, EPISODES_PER_RUN * len(q))
        return ddqn.play(environment, q, count, self.config.learning.epsilon, self.random)

    def _round(self, interact: Callable[[ddqn.Environment], Tensor], progress: Progress) -> Model:
        task, settings = self.config.task, self.config.learning
        self.fresh = 0
        batch = Batch.of(list(self.memory.runs.values()), task, self.points, self.device)
        encoder = Encoder.fit(batch.values, batch.lengths, settings.seed)
        signs = readout.draw_signs(len(task.channels), len(self.points), settings.seed)
        signs = signs.to(self.device)
        readouts, held_out = readout.fit(
            encoder, signs, batch, lambda: progress(0.8 / len(self.points))
        )

        environment = self.environment(batch, held_out)
        head, loss = self.update(environment, batch.labels, interact(environment), progress)

        tensors = Network(encoder, signs, readouts, head).tensors()
        tensors["guard"] = guard.fit(batch.values, batch.lengths, self.points)
        if not (math.isfinite(loss) and all(t.isfinite().all() for t in tensors.values())):
            raise FloatingPointError("learning gave a loss or weights that are not finite")
        self.head, self.loss = head, loss
        answers, steps = _greedy_answers(head, environment, batch)
        keys = [example.key for example in self.memory.runs.values()]
        model = Model(
            task,
            self.config.reward,
            self.points,
            tensors,
            held_out=dict(
                zip(keys, zip(answers.tolist(), steps.tolist(), strict=True), strict=True)
            ),
            error=float(head.errors[batch.labels, answers].mean()),
        )
        return replace(model, margins=self.calibration.margins(model))

    def update(
        self,
        environment: ddqn.Environment,
        labels: Tensor,
        interactions: Tensor,
        progress: Progress = no_progress,
    ) -> tuple[Head, float]:
        """Stores interactions, and trains a copy of the head on samples from the memory."""
        settings = self.config.learning
        self.memory.store(interactions)
        shape = settings.updates, settings.batch_size
        drawn, weights = self.memory.sample(labels, shape, settings.mu, self.random)
        head, share = copy.deepcopy(self.head), 0.2 * settings.target_period / settings.updates
        loss = ddqn.learn(head, environment, drawn, weights, settings, lambda: progress(share))
        return head, loss

    def environment(self, batch: Batch, log_probabilities: Tensor) -> ddqn.Environment:
        """The decision process on a batch, as seen through its held-out probabilities."""
        reward, errors = self.config.reward, self.head.errors
        time, delay = (t.to(log_probabilities) for t in timing(reward, self.points))
        answering = torch.lerp(
            log_probabilities.exp() @ errors, errors[batch.labels, None], REALISED
        )
        waiting = batch.steps.diff(append=batch.steps[:, -1:]) * step_cost(reward, self.points[-1])
        return ddqn.Environment(
            self.head.observe(log_probabilities, time, delay),
            -torch.cat([answering, waiting[..., None]], 2),
            batch.reach,
            batch.complete,
        )


@torch.no_grad()
def _greedy_answers(
    head: Head, environment: ddqn.Environment, batch: Batch
) -> tuple[Tensor, Tensor]:
    """Each run's class and step. One that was cut off is answered by then."""
    q = head(environment.observations)
    stops = (q.argmax(2) != environment.wait) | (environment.points() >= batch.reach[:, None])
    point = stops.long().argmax(1, keepdim=True)
    return q[..., :-1].argmax(2).gather(1, point)[:, 0], batch.steps.gather(1, point)[:, 0]
