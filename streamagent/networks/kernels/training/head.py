"""The part of the default network that Double DQN trains."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from streamagent.config import Config
from streamagent.learning import ddqn
from streamagent.learning.batch import Batch
from streamagent.networks import Weights
from streamagent.networks.kernels.head import CUE_GAINS, Layers, Observer
from streamagent.networks.kernels.network import timing
from streamagent.networks.trainable import Progress, Reading, take_over

HIDDEN = 32  # units in a layer; few, since it learns only two smooth functions of a few cues
AT_ONCE = 256  # runs whose hidden layers fit in a CPU's cache


class Values(nn.Module):
    """The head's `Layers` as parameters. Its outputs start in the middle of their ranges."""

    def __init__(self, errors: Tensor, seed: int = 0) -> None:
        """`errors` is the cost of each true class x decided class."""
        super().__init__()
        self.errors = nn.Buffer(errors)
        self.heed = nn.Buffer(torch.tensor(1.0))  # the share of the delay cost that it heeds
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)  # the CPU's alone
            output = nn.Linear(HIDDEN, 2)
            layers = nn.Linear(len(CUE_GAINS), HIDDEN), nn.Linear(HIDDEN, HIDDEN), output
        for parameter in output.parameters():
            nn.init.zeros_(parameter)
        own = (parameter.detach().t() for layer in layers for parameter in layer.parameters())
        by_class = torch.zeros(len(errors), HIDDEN)
        self.layers = nn.ParameterList(part.contiguous() for part in (by_class, *own))

    def forward(self, observations: Tensor) -> Tensor:
        layers: Layers[Tensor] = Layers(*self.layers)
        if torch.is_grad_enabled() or not observations.is_cpu:
            return layers.q(observations, self.errors)
        return torch.cat([layers.q(some, self.errors) for some in observations.split(AT_ONCE)])


class Head:
    """From class probabilities and the time to Q-values."""

    def __init__(self, config: Config, errors: Tensor) -> None:
        self.reward = config.reward
        self.values = Values(errors.cpu(), config.learning.seed).to(errors.device)

    def environment(self, reading: Reading, heed: float) -> ddqn.Environment:
        batch, beliefs = reading.batch, reading.seen if reading.lessons is None else reading.lessons
        self.values.heed.fill_(heed)
        time, delay = (torch.from_numpy(t).to(beliefs) for t in timing(self.reward, batch.points))
        answering = batch.answering(beliefs, self.values.errors)
        observations = Observer(self.values.errors).observe(beliefs, time, delay * self.values.heed)
        return ddqn.Environment.of(batch, observations, answering, self.reward, heed)

    @torch.no_grad()
    def q(self, environment: ddqn.Environment) -> Tensor:
        q: Tensor = self.values(environment.observations)
        return q

    def update(
        self,
        environment: ddqn.Environment,
        batch: Batch,
        drawn: tuple[Tensor, Tensor],
        config: Config,
        random: torch.Generator,
        progress: Progress,
    ) -> float:
        if self.reward.objective == "throughput":
            return 0.0  # thresholds on the risk take the place of this head
        settings = config.learning

        def forward(run: Tensor, point: Tensor) -> tuple[Tensor, float]:
            return self.values(environment.observations[run, point]), 0.0

        def tick() -> None:
            progress(0.2 / math.ceil(settings.updates / settings.target_period))

        interactions, weights = (part.unbind() for part in drawn)
        return ddqn.learn(self.values, forward, environment, interactions, weights, settings, tick)

    def held_out(self, environment: ddqn.Environment, reading: Reading) -> tuple[Tensor, Tensor]:
        if reading.lessons is not None:
            environment = self.environment(reading._replace(lessons=None), float(self.values.heed))
        return reading.seen, self.q(environment)

    def classifiers(
        self, train: Reading, point: int, config: Config
    ) -> Iterator[Callable[[Reading], Tensor]]:
        yield lambda reading: reading.batch.at(point, reading.seen)

    def tensors(self) -> dict[str, Tensor]:
        return {f"head.{name}": tensor for name, tensor in self.values.state_dict().items()}

    def resume(self, weights: Weights) -> None:
        take_over(dict(self.values.named_parameters("head")), weights)
