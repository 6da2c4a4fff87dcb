"""Trains the end-to-end networks so that each run has one that never saw its label.

A network that is judged on its own training runs believes itself, and stops too soon. So each
member of the committee leaves out one fold, for good, and what the members make of those runs
sets the probabilities' sharpness and the patience, and is what the gate judges.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import Tensor

from streamagent.config import Config, Learning
from streamagent.core import ddqn
from streamagent.core.cnn import Committee, dilations
from streamagent.core.runs import SEEDED, Example

RUNS_PER_UPDATE = 24
SHARPNESSES = torch.logspace(-0.5, 1.3, 19).tolist()
PATIENCES = torch.linspace(-0.1, 0.3, 41).tolist()


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """First weights, noise and dropout come from torch's own generators."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield


def new(config: Config, errors: Tensor) -> Committee:
    task, model = config.task, config.model
    spacing = dilations(model.layers, task.max_steps)
    with seeded(config.learning.seed, errors.device):
        return Committee(errors, len(task.channels), model.width, spacing, model.members)


def folds(examples: Iterable[Example], members: int) -> Tensor:
    """The member that each run is kept from. It depends on a name alone, so it lasts over rounds.

    A lone network, as in a study, learns from every run.
    """
    names = ((example.group or example.run_id.lstrip(SEEDED)).encode() for example in examples)
    return torch.tensor([zlib.crc32(name) % members if members > 1 else -1 for name in names])


def learn(
    committee: Committee,
    environment: ddqn.Environment,
    drawn: Tensor,
    weights: Tensor,
    kept_from: Tensor,
    settings: Learning,
    random: torch.Generator,
    tick: Callable[[], None],
) -> float:
    """Double DQN for each member, on the drawn interactions that it may see."""
    environment = replace(environment, rewards=environment.rewards / committee.unit)
    order = _by_run(drawn[..., 0], len(kept_from), random)
    drawn, weights, losses = drawn.flatten(0, 1)[order], weights.flatten()[order], []
    for fold, member in enumerate(committee.members):
        own = kept_from[drawn[:, 0]] != fold
        if updates := min(settings.updates, int(own.sum())):
            batches, shares = (part[own].tensor_split(updates) for part in (drawn, weights))
            with seeded(int(torch.randint(2**31, (), generator=random)), drawn.device):
                losses.append(ddqn.learn(member, environment, batches, shares, settings, tick))
    return sum(losses) / len(losses)


def _by_run(run: Tensor, runs: int, random: torch.Generator) -> Tensor:
    """An order for updates x batch draws, in which an update needs a pass over few runs."""
    sweep = torch.arange(len(run), device=run.device)[:, None] // max(1, runs // RUNS_PER_UPDATE)
    turns = torch.rand(int(sweep.max()) + 1, runs, generator=random).argsort(1).to(run.device)
    return (sweep * runs + turns[sweep, run]).flatten().argsort(stable=True)


@torch.no_grad()
def calibrate(
    committee: Committee, environment: ddqn.Environment, labels: Tensor, kept_from: Tensor
) -> Tensor:
    """Sets the sharpness and the patience. Returns the held-out Q-values."""
    outputs = torch.zeros_like(environment.rewards)
    for fold, member in enumerate(committee.members):
        if (own := kept_from == fold).any():
            outputs[own] = member(environment.observations[own])
    run, point = (environment.points() <= environment.reach[:, None]).nonzero().unbind(1)

    def likelihood(sharpness: float) -> float:
        committee.sharpness.fill_(sharpness)
        beliefs = committee.log_probabilities(committee.q(outputs[run, point]))
        return float(beliefs.gather(1, labels[run, None]).mean())

    def earned(patience: float) -> float:
        committee.patience.fill_(patience)
        q = committee.q(outputs)
        return float(ddqn.returns(environment, q, q, 1.0)[:, 0].gather(1, _first(q)).mean())

    def _first(q: Tensor) -> Tensor:
        return environment.greedy(q)[:, :1]

    committee.sharpness.fill_(max(SHARPNESSES, key=likelihood))
    committee.patience.fill_(max(PATIENCES, key=earned))
    return committee.q(outputs)
