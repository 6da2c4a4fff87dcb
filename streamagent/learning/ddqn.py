"""Double DQN over recorded runs. The last action is waiting; every other one ends the episode."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from streamagent.config import Learning, Reward
from streamagent.learning.batch import Batch
from streamagent.learning.descent import AdamW
from streamagent.learning.policy import choices, first_stop
from streamagent.learning.reward import waiting

# From runs and points to the Q-values there, and any loss of the network's own
Forward = Callable[[Tensor, Tensor], tuple[Tensor, Tensor | float]]


@dataclass(frozen=True)
class Environment:
    """Labelled runs as a decision process."""

    observations: Tensor  # runs x points x ...
    rewards: Tensor  # runs x points x actions
    reach: Tensor  # runs; the last point at which the run is seen
    complete: Tensor  # runs; whether it ends there, rather than being cut off
    discounts: Tensor  # runs x points; what a wait there multiplies later rewards by

    @classmethod
    def of(
        cls, batch: Batch, observations: Tensor, answering: Tensor, reward: Reward, heed: float = 1
    ) -> "Environment":
        """`answering` is each answer's cost: runs x points x classes. `heed` scales the delay's."""
        following = torch.cat([batch.steps[:, 1:], batch.steps[:, -1:]], 1)
        delays, discounts = waiting(reward, batch.points[-1], batch.steps, following)
        rewards = -torch.cat([answering, heed * delays[..., None]], 2)
        return cls(observations, rewards, batch.reach, batch.complete, discounts)

    @property
    def wait(self) -> int:
        return self.rewards.shape[2] - 1

    def points(self) -> Tensor:
        return torch.arange(self.rewards.shape[1], device=self.reach.device)

    def greedy(self, q: Tensor) -> Tensor:
        """Runs x points: the best action. A run that has ended cannot wait."""
        ended = (self.points() >= self.reach[:, None]) & self.complete[:, None]
        return torch.where(ended, q[..., :-1].argmax(2), q.argmax(2))

    def answers(self, q: Tensor) -> tuple[Tensor, Tensor]:
        """Each run's class and point under the greedy policy. One cut off is answered by then."""
        answers, eager = choices(q)
        point = first_stop(eager, self.reach)
        return answers.gather(1, point[:, None])[:, 0], point


def returns(environment: Environment, online: Tensor, target: Tensor, trace: float) -> Tensor:
    """The target for each run, point and action, given both networks' Q-values.

    The online network chooses the next action and the target network values it. With `trace`
    above 0 that value is mixed with what the action went on to earn. Where a run was cut off,
    nothing is known of waiting longer, so the target network's estimate stands.
    """
    following = environment.greedy(online)[..., None]
    estimates = target.gather(2, following)[..., 0]
    table = environment.rewards.clone()
    table[:, -1, -1] = target[:, -1, -1]
    for p in reversed(range(table.shape[1] - 1)):
        earned = table[:, p + 1].gather(1, following[:, p + 1])[:, 0]
        later = torch.lerp(estimates[:, p + 1], earned, trace)
        value = table[:, p, -1] + environment.discounts[:, p] * later
        table[:, p, -1] = torch.where(p < environment.reach, value, target[:, p, -1])
    return table


def learn(
    network: nn.Module,
    forward: Forward,
    environment: Environment,
    interactions: Sequence[Tensor],
    weights: Sequence[Tensor],
    settings: Learning,
    tick: Callable[[], None],
    decay: float = 0.0,
) -> float:
    """Makes one update per mini-batch, and returns the closing loss.

    `interactions` is updates x batch x (run, point, action); `weights` is updates x batch.
    The runs are fixed, so the target network is kept as its table of Q-values.
    """
    optimiser = AdamW(network.parameters(), decay)
    losses, target = [], None
    for start in range(0, len(interactions), settings.target_period):
        with torch.no_grad():
            online = network.eval()(environment.observations)
        table = returns(environment, online, online if target is None else target, settings.trace)
        target = online
        network.train()
        rate = settings.learning_rate * (1 - start / len(interactions))
        period = slice(start, start + settings.target_period)
        for batch, weight in zip(interactions[period], weights[period], strict=True):
            run, point, action = batch.unbind(1)
            values, own_loss = forward(run, point)
            q = values.gather(1, action[:, None])[:, 0]
            loss = (weight * (q - table[run, point, action]).square()).mean()
            optimiser.step(loss + own_loss, rate)
            losses.append(loss.detach())
        tick()
    network.eval()
    return float(torch.stack(losses[-settings.target_period :]).mean())


def every_interaction(environment: Environment) -> Tensor:
    """Algorithm 1's memory: interactions x (run, point, action)."""
    points, reach = environment.points(), environment.reach[:, None]
    possible = (points <= reach)[..., None].repeat(1, 1, environment.wait + 1)
    possible[..., -1] = points < reach
    return possible.nonzero()


def play(
    environment: Environment, q: Tensor, episodes: int, settings: Learning, random: torch.Generator
) -> Tensor:
    """Algorithm 2's episodes: epsilon-greedy, each in a random run, from its start or any point."""
    points, wait = environment.points(), environment.wait
    choice, begin = torch.rand(2, episodes, generator=random).to(q.device)
    explore, pick = torch.rand(2, episodes, len(points), generator=random).to(q.device)
    run = (choice * len(q)).long()
    reach = environment.reach[run, None]
    actions = environment.greedy(q)[run]
    actions = torch.where(explore < settings.epsilon, (pick * (wait + 1)).long(), actions)

    started = points >= (begin[:, None] * (reach + 1)).long() * settings.random_starts
    answers = started & (actions != wait)
    running = started & (answers.cumsum(1) == answers.long())  # no answer before this point
    episode, point = (running & (points < reach + (actions != wait))).nonzero().unbind(1)
    return torch.stack([run[episode], point, actions[episode, point]], 1)
