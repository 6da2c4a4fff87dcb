"""Trains the end-to-end networks so that each run has one that never saw its label.

A network that is judged on its own training runs believes itself, and stops too soon. So each
member of the committee leaves out one fold, for good, and what the members make of those runs
sets the probabilities' sharpness and the patience, and is what the gate judges.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count

import torch
from torch import Tensor
from torch.nn.functional import nll_loss, pad

from streamagent.config import Config
from streamagent.learning import ddqn
from streamagent.learning.batch import Batch
from streamagent.learning.descent import AdamW
from streamagent.networks import Weights
from streamagent.networks.cnn.network import Cnn, Committee, Scaling, dilations
from streamagent.networks.trainable import Progress, Reading, take_over

FOLLOW_UP = 1.0  # the whole network learns by Double DQN, so no round can be brief
RUNS_PER_UPDATE = 24  # an update's time goes with its runs, since each needs a whole pass
DECAY = 0.3  # of the weights, against learning the training runs by heart
SHARPNESSES = torch.logspace(-0.5, 1.3, 19).tolist()  # held-out runs choose among them
# Slopes x offsets x (a, b), for `Committee.patience`. A steep one is a threshold on the risk.
PATIENCES = torch.tensor(
    [[(-max(b, 0.25) * i / 50, b) for i in range(-15, 31)] for b in (0, 0.25, 0.5, 1, 3)]
)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """First weights, noise and dropout come from torch's own generators."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        (torch if device.type == "cuda" else torch.default_generator).manual_seed(seed)
        yield


def points(config: Config) -> tuple[int, ...]:
    return tuple(range(1, config.task.max_steps + 1))


class Front:
    """Only scales the measurements: this network is all head."""

    def __init__(self, config: Config, device: torch.device) -> None:
        """There is nothing to carry from round to round."""

    def fit(
        self, batch: Batch, older: Batch | None, random: torch.Generator, progress: Progress
    ) -> Reading:
        self.scaling = Scaling.fit(batch.values)
        return self.read(batch)

    def read(self, batch: Batch) -> Reading:
        return Reading(batch, self.scaling.inputs(batch.values))

    def tensors(self) -> dict[str, Tensor]:
        return self.scaling._asdict()

    def resume(self, weights: Weights) -> None:
        """The scaling is fitted afresh."""


class Head:
    def __init__(self, config: Config, errors: Tensor) -> None:
        task, model, self.reward = config.task, config.model, config.reward
        shape = len(task.channels), model.width, dilations(model.layers, task.max_steps)
        with seeded(config.learning.seed, errors.device):
            self.committee = Committee(errors.cpu(), *shape, model.members).to(errors.device)

    def environment(self, reading: Reading, heed: float) -> ddqn.Environment:
        """It heeds the whole delay cost, since `held_out` sets its patience."""
        batch, inputs, _ = reading
        answering = self.committee.errors[batch.labels, None].expand(-1, len(batch.points), -1)
        return ddqn.Environment.of(batch, inputs, answering, self.reward)

    @torch.no_grad()
    def q(self, environment: ddqn.Environment) -> Tensor:
        q: Tensor = self.committee(environment.observations)
        return q

    def _kept_from(self, batch: Batch) -> Tensor:
        """The member that never learns from each run. A lone one, as in a study, has them all."""
        members = len(self.committee.members)
        return batch.units % members if members > 1 else torch.full_like(batch.units, -1)

    def update(
        self,
        environment: ddqn.Environment,
        batch: Batch,
        drawn: tuple[Tensor, Tensor],
        config: Config,
        random: torch.Generator,
        progress: Progress,
    ) -> float:
        """Double DQN for each member, on the drawn interactions that it may see."""
        settings, committee, losses = config.learning, self.committee, []
        environment = replace(environment, rewards=environment.rewards / committee.unit)
        order = _by_run(drawn[0][..., 0], len(batch.labels), random)
        interactions, weights = (part.flatten(0, 1)[order] for part in drawn)
        kept_from = self._kept_from(batch)[interactions[:, 0]]
        periods = len(committee.members) * math.ceil(settings.updates / settings.target_period)
        tick = partial(progress, 1 / periods)
        for fold, member in enumerate(committee):
            own = kept_from != fold
            if not (updates := min(settings.updates, int(own.sum()))):
                continue
            batches, shares = (part[own].tensor_split(updates) for part in (interactions, weights))
            forward = partial(_forward, member, environment, batch, config.model.supervision)
            with seeded(int(torch.randint(2**31, (), generator=random)), weights.device):
                losses.append(
                    ddqn.learn(member, forward, environment, batches, shares, settings, tick, DECAY)
                )
        return sum(losses) / len(losses)

    @torch.no_grad()
    def held_out(self, environment: ddqn.Environment, reading: Reading) -> tuple[Tensor, Tensor]:
        """Sets the sharpness and the patience by them, too. A lone member takes unseen runs."""
        committee, labels = self.committee, reading.batch.labels
        outputs, kept_from = torch.zeros_like(environment.rewards), self._kept_from(reading.batch)
        for fold, member in enumerate(committee):
            if (own := kept_from.clamp_min(0) == fold).any():
                outputs[own] = member(environment.observations[own])
        run, point = (environment.points() <= environment.reach[:, None]).nonzero().unbind(1)

        def likelihood(sharpness: float) -> float:
            committee.sharpness.fill_(sharpness)
            beliefs = committee.log_probabilities(committee.q(outputs[run, point]))
            return float(beliefs.gather(1, labels[run, None]).mean())

        # What answering at each point with each class would earn, with the waits before it
        discounts = pad(environment.discounts[:, :-1], (1, 0), value=1.0).cumprod(1)
        rewards = environment.rewards * discounts[..., None]
        totals = rewards[..., :-1] + pad(rewards[:, :-1, -1], (1, 0)).cumsum(1)[..., None]
        runs = torch.arange(len(totals), device=totals.device)

        def earned(patience: Tensor) -> Tensor:
            committee.patience.copy_(patience)
            answers, points = environment.answers(committee.q(outputs))
            return totals[runs, points, answers].mean()

        committee.sharpness.fill_(max(SHARPNESSES, key=likelihood))
        table = torch.stack([earned(one) for one in PATIENCES.flatten(0, 1)])
        smoothed = (
            table.view(PATIENCES.shape[:2]).unfold(1, 3, 1).mean(2)
        )  # against a lucky setting
        committee.patience.copy_(PATIENCES[:, 1:-1].flatten(0, 1)[int(smoothed.argmax())])
        if len(committee.members) == 1:
            committee.patience.zero_()  # a study's policy is as it was trained
        q = committee.q(outputs)
        return committee.log_probabilities(q), q

    def classifiers(
        self, train: Reading, point: int, config: Config
    ) -> Iterator[Callable[[Reading], Tensor]]:
        """The first member without its wait, trained by cross-entropy at one step."""
        member, settings, batch = next(iter(self.committee)), config.learning, train.batch
        optimiser = AdamW(member.parameters(), DECAY)

        def beliefs(reading: Reading, rows: Tensor | slice = slice(None)) -> Tensor:
            every = member.read(reading.seen[rows, :, : point + 1])[1]
            last = reading.batch.reach[rows].clamp_max(point)
            return every.take_along_dim(last[:, None, None], 1)[:, 0]

        for turn in count():
            member.train()
            with seeded((settings.seed + turn) % 2**32, batch.labels.device):
                for update in range(settings.updates):
                    rate = settings.learning_rate * (1 - update / settings.updates)
                    rows = torch.randperm(len(train.seen))[:RUNS_PER_UPDATE]
                    optimiser.step(nll_loss(beliefs(train, rows), batch.labels[rows]), rate)
            member.eval()
            yield beliefs

    def tensors(self) -> dict[str, Tensor]:
        return {f"head.{name}": tensor for name, tensor in self.committee.state_dict().items()}

    def resume(self, weights: Weights) -> None:
        take_over(dict(self.committee.named_parameters("head")), weights)


def _forward(
    member: Cnn,
    environment: ddqn.Environment,
    batch: Batch,
    supervision: float,
    run: Tensor,
    point: Tensor,
) -> tuple[Tensor, Tensor | float]:
    """A drawn run's label is known at all its steps, which teaches features far sooner."""
    runs, place = run.unique(return_inverse=True)
    q, beliefs = member.read(environment.observations[runs])
    if not supervision:
        return q[place, point], 0.0
    seen = (environment.points() <= environment.reach[runs, None]) * batch.weights[runs, None]
    right = beliefs.take_along_dim(batch.labels[runs, None, None], 2)[..., 0]
    return q[place, point], -supervision * (right * seen).sum() / seen.sum()


def _by_run(run: Tensor, runs: int, random: torch.Generator) -> Tensor:
    """An order for updates x batch draws, in which an update needs a pass over few runs."""
    sweep = torch.arange(len(run), device=run.device)[:, None] // max(1, runs // RUNS_PER_UPDATE)
    turns = torch.rand(int(sweep.max()) + 1, runs, generator=random).argsort(1).to(run.device)
    return (sweep * runs + turns[sweep, run]).flatten().argsort(stable=True)
