"""The part of the Q-network that Double DQN trains. Actions are the classes, then waiting."""

import torch
from torch import Tensor, nn

HIDDEN = 32
CUES = 6


class Head(nn.Module):
    """Q-values from class probabilities and the time.

    A class is worth minus its expected cost, under probabilities whose sharpness is learned.
    Waiting is worth minus the delay to the next point, less a learned share of the present risk;
    so a run that is certain never waits.
    """

    def __init__(self, errors: Tensor, seed: int = 0) -> None:
        """`errors` is the cost of each true class x decided class."""
        super().__init__()
        self.errors = nn.Buffer(errors)
        self.haste = nn.Buffer(torch.tensor(1.0))  # the share of the delay cost that it heeds
        with torch.random.fork_rng([]):
            torch.manual_seed(seed)
            output = nn.Linear(HIDDEN, 2)
            self.layers = nn.Sequential(
                nn.Linear(CUES, HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, HIDDEN), nn.SiLU(), output
            )
        for parameter in output.parameters():
            nn.init.zeros_(parameter)

    def observe(self, log_probabilities: Tensor, time: Tensor, delay: Tensor) -> Tensor:
        """`time` is the share of `max_steps` gone, and `delay` the cost of the next wait."""
        probabilities = log_probabilities.exp()
        risk = (probabilities @ self.errors).amin(-1) / self.errors.mean().clamp_min(1e-9) / 2
        first, second = probabilities.topk(2).values.unbind(-1)
        cues = [4 * first - 3, 4 * second - 1, 4 * risk - 1, (risk + 1e-3).log() / 2 + 1.5]
        cues += [4 * time - 2, 4 * time.sqrt() - 2, delay * self.haste]
        return torch.cat([torch.stack(torch.broadcast_tensors(*cues), -1), log_probabilities], -1)

    def forward(self, observations: Tensor) -> Tensor:
        sharpness, share = self.layers(observations[..., :CUES]).split(1, -1)
        delay, log_probabilities = observations[..., CUES, None], observations[..., CUES + 1 :]
        risks = (log_probabilities * (1 + sharpness.tanh() / 2)).softmax(-1) @ self.errors
        later = risks.amin(-1, keepdim=True).detach() * share.sigmoid() * 1.1
        return -torch.cat([risks, delay + later], -1)
