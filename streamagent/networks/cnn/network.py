"""The end-to-end Q-network: causal convolutions on the raw prefix, pooled as the run goes on.

One pass gives a run's Q-values at every step, and none of them reads a later step. Serving
carries the pooled features, and convolves only the steps that the newest output can see.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import dropout, pad, silu

from streamagent.config import Reward, Task
from streamagent.learning.arrays import Numbers, fill
from streamagent.networks import Prefixes, State, Weights

TAPS = 3  # dilations and depth give the reach, so each convolution can be small
WIDEST = 64  # dilation; serving convolves a few times as many steps for each new one
CLIP = 6.0  # after `asinh`, so only readings some 200 spreads out are cut
# These three keep a network from learning a few hundred training runs by heart.
NOISE = 0.02, 0.6, 0.6  # added to each of the three kinds of input
GAINS = 0.05  # how much each run's inputs are scaled up or down
DROPOUT = 0.1
DAMPING = 0.25  # slows the many weights into the outputs, whose jitter would tip decisions
CELLS = 2**15  # runs x steps read at once, which bounds the memory


class Scaling(NamedTuple):
    """Levels against the whole of training; levels and changes against that step's."""

    centre: Tensor  # (3 x channels) x steps
    scale: Tensor  # (3 x channels) x steps

    @classmethod
    def fit(cls, values: Tensor) -> "Scaling":
        centre, scale = _robust(values.transpose(0, 1).flatten(1).T)
        centre, scale = centre[:, None], torch.where(scale > 1e-30, scale, 1.0)[:, None]
        levels = fill(values - centre)
        centres, scales = _robust(torch.cat([levels, differences(levels)], 1))
        steps = values.shape[2]
        scales = scales.maximum(1e-3 * scale.repeat(2, 1))
        return cls(
            torch.cat([centre.expand(-1, steps), centres]),
            torch.cat([scale.expand(-1, steps), scales]),
        )

    def inputs(self, values: Tensor) -> Tensor:
        """Runs x inputs x steps, from prefixes. The last input is the time."""
        runs, channels, steps = values.shape
        centre, scale = self.centre[:, :steps], self.scale[:, :steps]
        levels = fill(values.to(centre) - centre[:channels])
        local = torch.cat([levels, differences(levels)], 1) - centre[channels:]
        signals = (torch.cat([levels, local], 1) / scale).asinh().clamp(-CLIP, CLIP)
        time = torch.arange(1, steps + 1).to(centre) / self.centre.shape[1]
        return torch.cat([signals, (2 * time.sqrt()).expand(runs, 1, -1)], 1)


def differences(levels: Tensor) -> Tensor:
    return torch.diff(levels, prepend=levels[..., :1])


def _robust(values: Tensor) -> tuple[Tensor, Tensor]:
    """A centre and a spread along the first axis, which a faulty run cannot move far."""
    centre = values.nanmedian(0).values.nan_to_num(0.0)
    apart = (values - centre).abs()
    spread = apart.masked_fill(apart == 0, torch.nan).nanmedian(0).values
    return centre, 1.5 * spread.nan_to_num(0.0)


def dilations(layers: int, max_steps: int) -> list[int]:
    widest = min(WIDEST, max(1.0, max_steps / 8))
    return [round(widest ** (layer / max(1, layers - 1))) for layer in range(layers)]


class Cnn(nn.Module):
    """A linear output per class, and one for waiting. The last hidden layer has a softmax over the
    classes among its units, so the outputs can start out as minus the expected costs.
    """

    def __init__(self, errors: Tensor, channels: int, width: int, spacing: Sequence[int]) -> None:
        super().__init__()
        self.history = (TAPS - 1) * sum(spacing)  # the earlier steps that an output can see
        self.convolutions = nn.ModuleList(
            nn.Conv1d(width if i else 3 * channels + 1, width, TAPS, dilation=dilation)
            for i, dilation in enumerate(spacing)
        )
        self.norm = nn.LayerNorm(3 * width)
        self.hidden = nn.Linear(3 * width + 1, 2 * width)
        self.beliefs = nn.Linear(2 * width, len(errors))
        self.output = nn.Linear(2 * width + 1 + len(errors), len(errors) + 1)
        self.noise = nn.Buffer(torch.tensor(NOISE).repeat_interleave(channels)[:, None])
        with torch.no_grad():
            self.output.weight.zero_()[:-1, -len(errors) :] = -errors.T
            self.output.bias.zero_()

    def forward(self, inputs: Tensor) -> Tensor:
        """Runs x steps x actions, from runs x inputs x steps."""
        parts = inputs.split(max(1, CELLS // inputs.shape[2]))
        return torch.cat([self.read(part)[0] for part in parts])

    def read(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The outputs at every step, and the logarithm of the softmax."""
        signals, time = inputs[:, :-1], inputs[:, -1:]
        if self.training:
            gains = 1 + GAINS * torch.randn_like(signals[..., :1])
            inputs = torch.cat([signals * gains + self.noise * torch.randn_like(signals), time], 1)
        latest = self._convolve(pad(inputs, (self.history, 0)))
        means = latest.cumsum(2) / torch.arange(1, latest.shape[2] + 1, device=latest.device)
        return self._decide(torch.cat([latest, latest.cummax(2).values, means], 1).mT, time.mT)

    def step(self, inputs: Tensor, pooled: Tensor | None) -> tuple[Tensor, Tensor]:
        """The outputs and pooled features at the last step, from those at the step before."""
        steps, window = inputs.shape[2], inputs[..., -self.history - 1 :]
        latest = self._convolve(pad(window, (self.history + 1 - window.shape[2], 0)))[..., 0]
        largest, mean = (latest, latest) if pooled is None else pooled.to(latest).chunk(2, 1)
        pooled = torch.cat([largest.maximum(latest), mean + (latest - mean) / steps], 1)
        return self._decide(torch.cat([latest, pooled], 1), inputs[:, -1:, -1])[0], pooled.float()

    def _convolve(self, signals: Tensor) -> Tensor:
        for i, convolution in enumerate(self.convolutions):
            outputs = silu(convolution(signals))
            signals = outputs + signals[..., -outputs.shape[2] :] if i else outputs
        return signals

    def _decide(self, features: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        features = dropout(self.norm(features), DROPOUT, self.training)
        hidden = silu(self.hidden(torch.cat([features, time], -1)))
        beliefs = self.beliefs(hidden).log_softmax(-1)
        shares = beliefs.exp()
        doubt = 1 - shares.detach().amax(-1, keepdim=True)
        return self.output(torch.cat([DAMPING * hidden, doubt, shares], -1)), beliefs


class Committee(nn.Module):
    """The mean of several networks. Their outputs are in units of the dearest error."""

    def __init__(
        self, errors: Tensor, channels: int, width: int, spacing: Sequence[int], members: int
    ) -> None:
        super().__init__()
        self.errors, self.spacing = nn.Buffer(errors), nn.Buffer(torch.tensor(spacing))
        self.sharpness = nn.Buffer(torch.tensor(6.0))  # from class values to log-probabilities
        self.patience = nn.Buffer(torch.zeros(2))  # a + b x risk is added to the value of waiting
        self.members = nn.ModuleList(
            Cnn(errors / self.unit, channels, width, spacing) for _ in range(members)
        )
        self.eval()

    def __iter__(self) -> Iterator[Cnn]:
        return (member for member in self.members if isinstance(member, Cnn))

    @property
    def unit(self) -> Tensor:
        return self.errors.max().clamp_min(1e-6)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.q(torch.stack([member(inputs) for member in self]).mean(0))

    def q(self, outputs: Tensor) -> Tensor:
        added = self.patience[0] - self.patience[1] * outputs[..., :-1].amax(-1, keepdim=True)
        return (outputs + pad(added, (len(self.errors), 0))) * self.unit

    def log_probabilities(self, q: Tensor) -> Tensor:
        """A class's value is minus its expected cost, which is linear in the probabilities."""
        inverse = torch.linalg.pinv(self.errors + self.unit)
        return torch.log_softmax(self.sharpness * (self.unit - q[..., :-1]) @ inverse, -1)


class Network:
    """For serving. In double precision, so that how runs are batched cannot tip a decision."""

    BEHIND_STATE = ("",)

    def __init__(self, weights: Weights, task: Task, reward: Reward, points: tuple[int, ...]):
        tensors = {name: torch.tensor(array) for name, array in weights.items()}
        self.scaling = Scaling(tensors["centre"].double(), tensors["scale"].double())
        width = len(tensors["head.members.0.convolutions.0.bias"])
        members = sum(name.endswith(".output.bias") for name in tensors)
        shape = len(task.channels), width, tensors["head.spacing"].tolist(), members
        with torch.random.fork_rng([]):  # its first weights are drawn, only to be replaced
            self.head = Committee(tensors["head.errors"], *shape).double()
        self.head.load_state_dict({k: tensors[f"head.{k}"] for k in self.head.state_dict()})

    @torch.inference_mode()
    def look(
        self, point: int, runs: Prefixes, before: State | None
    ) -> tuple[Numbers, Numbers, Numbers]:
        """Log-probabilities, Q-values and the state: runs x members x pooled features."""
        inputs = self.scaling.inputs(torch.from_numpy(runs.values))
        state = None if before is None else torch.from_numpy(before)
        for p in range(0 if state is None else point, point + 1):
            results = [
                member.step(inputs[..., : p + 1], None if state is None else state[:, m])
                for m, member in enumerate(self.head)
            ]
            outputs, state = (torch.stack(parts, 1) for parts in zip(*results, strict=True))
        assert state is not None
        q = self.head.q(outputs.mean(1))
        return self.head.log_probabilities(q).numpy(), q.numpy(), state.numpy()
