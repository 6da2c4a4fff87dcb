"""The fixed causal encoder: random convolution kernels, pooled as a run goes on.

`advance` is the only way from measurements to features, in training and in serving. It moves a
state over a segment of steps and reads nothing after that segment. When serving, the
convolutions are in double precision and the rest is elementwise, so a run's features do not depend
on which runs share its batch.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from streamagent.core.guard import Traits, envelope

TAPS = 9
DILATIONS = 6
SIGNALS = 6  # levels, differences and sums, each with zeros or its first value before the start
BANKS = SIGNALS * DILATIONS  # the kernels of a bank read the same taps
BANK_KERNELS = 8
BANK_CHANNELS = 12
KERNELS = BANKS * BANK_KERNELS
THRESHOLDS = 3
TIE = 1e-3  # a margin in comparisons, so that rounding settles no tie
# Statistics per kernel, in three families that each get a read-out. Means are over the whole run,
# or "recent" with weights that grow as the cube of the step.
#   sizes:  largest, smallest, mean distance from threshold 0, mean output where its bank's highest
#   shares: where its bank's lowest, and above each threshold
#   recent: above thresholds 1 and 2, output, distance from threshold 0; and the latest output
FAMILIES = (4 * KERNELS, 4 * KERNELS, 5 * KERNELS)
FEATURES = sum(FAMILIES)
STATISTICS = FEATURES // KERNELS
STRIDE = 16  # steps convolved at once
CHUNK = 64  # runs pooled at once on a CPU, so that the work stays in its cache


def fill(values: Tensor) -> Tensor:
    """Carries the last reading over missing ones; before the first there is 0."""
    steps = torch.arange(values.shape[-1], device=values.device)
    latest = torch.where(values.isnan(), 0, steps).cummax(-1).values
    return values.gather(-1, latest).nan_to_num(0.0)


def differences(levels: Tensor) -> Tensor:
    return torch.diff(levels, prepend=levels[..., :1])


class Encoder(NamedTuple):
    limits: Tensor  # low and high x channels x 1; a wild reading is cut back to these
    mean: Tensor  # channels x 1
    scale: Tensor  # channels x 1
    gains: Tensor  # 3 x channels x 1; brings levels, differences and sums to one size
    rows: Tensor  # banks x taps; the signal and channel that each tap reads
    lags: Tensor  # banks x taps
    weights: Tensor  # banks x kernels x taps
    thresholds: Tensor  # thresholds x kernels

    @classmethod
    def fit(cls, values: Tensor, lengths: Tensor, seed: int) -> "Encoder":
        """Draws kernels from `seed`, and takes scales and thresholds from training runs."""
        random = torch.Generator().manual_seed(seed)
        traits = Traits.of(values.cpu().numpy(), lengths.cpu().numpy())
        low, high = torch.from_numpy(envelope(traits.lowest, traits.highest)).nan_to_num(0.0)
        limits = torch.stack([2 * low - high, 2 * high - low])[..., None].to(values.device)
        values = values.clamp(*limits)
        mean = values.double().nanmean((0, 2)).nan_to_num(0.0)[:, None]
        scale = (values - mean).square().nanmean((0, 2)).sqrt()[:, None]
        scale = torch.where(scale > 1e-30, scale, 1.0)
        kernels = _draw_kernels(values.shape[1], float(lengths.float().mean()), random)
        rows, lags, weights = (tensor.to(values.device) for tensor in kernels)
        unset = values.new_empty(0)
        encoder = cls(limits, mean.float(), scale.float(), unset, rows, lags, weights, unset)

        levels = encoder.levels(values)
        sizes = torch.stack([form.square().mean((0, 2)).sqrt() for form in _forms(levels)])
        encoder = encoder._replace(gains=1 / sizes[..., None].clamp_min(1e-3))

        samples = []
        for _ in range(32):
            run = int(torch.randint(len(values), (), generator=random))
            step = int(torch.randint(int(lengths[run]), (), generator=random))
            samples.append(encoder._convolve(encoder._signals(levels[run, None]), step, step + 1))
        pick = torch.randint(len(samples), (THRESHOLDS, KERNELS), generator=random)
        drawn = torch.cat(samples)[:, 0].gather(0, pick.to(values.device))
        return encoder._replace(thresholds=drawn + TIE)

    def levels(self, values: Tensor) -> Tensor:
        """Standardised values, with nothing missing."""
        return fill((values.to(self.mean.dtype).clamp(*self.limits) - self.mean) / self.scale)

    def advance(
        self, state: Tensor | None, levels: Tensor, lengths: Tensor, start: int, end: int
    ) -> Tensor:
        """Runs x features after `end` steps, from those after `start`. An ended run's stay put."""
        size = CHUNK if levels.is_cpu else len(levels)
        after = lengths.new_empty(len(levels), STATISTICS, KERNELS, dtype=torch.float32)
        for first in range(0, len(levels), size):
            runs = slice(first, first + size)
            signals, pooled = self._signals(levels[runs, :, :end]), after[runs]
            before = self._convolve(signals, 0, 1)[0] if state is None else state[runs]
            pooled.copy_(before.view(len(pooled), -1, KERNELS))
            for at in range(start, end, STRIDE):
                outputs = self._convolve(signals, at, min(at + STRIDE, end))
                self._pool(pooled, outputs, lengths[runs], at)
        return after.flatten(1)

    def _signals(self, levels: Tensor) -> Tensor:
        """(Signals x channels) x (1 + steps) x runs. Step 0 stands for all before the start."""
        forms = (torch.stack(_forms(levels), 1) * self.gains).flatten(1, 2).permute(1, 2, 0)
        signals = torch.cat([forms[:, :1], forms], 1).repeat(2, 1, 1)
        signals[: len(forms), 0] = 0
        return signals

    def _convolve(self, signals: Tensor, start: int, end: int) -> Tensor:
        """Steps x runs x kernels."""
        _, width, runs = signals.shape
        steps = torch.arange(start + 1, end + 1, device=signals.device)
        index = (steps - self.lags[..., None]).clamp_min(0) + self.rows[..., None] * width
        taps = signals.view(-1, runs).index_select(0, index.flatten())
        outputs = torch.bmm(self.weights, taps.view(BANKS, -1, (end - start) * runs))
        outputs = outputs.float().view(BANKS, BANK_KERNELS, -1, runs)
        return outputs.permute(2, 3, 1, 0).contiguous().flatten(2)

    def _pool(self, state: Tensor, outputs: Tensor, lengths: Tensor, start: int) -> None:
        """Takes the outputs of the steps after `start` into the state, in place."""
        steps = torch.arange(start + 1, start + len(outputs) + 1, device=state.device)[:, None]
        alive = (steps <= lengths)[..., None, None]
        # Each step's share in a mean, when weights are equal and when they grow as its cube
        equal, cubic = (
            alive * w[..., None, None] for w in (1 / steps, 4 * steps / (steps + 1) ** 2)
        )
        largest, smallest, sizes, shares, recent, latest = state.split((1, 1, 2, 4, 4, 1), 1)
        terms = state.new_empty(len(state), 7, KERNELS)
        lowest, above, output, distance, highest = terms.split((1, THRESHOLDS, 1, 1, 1), 1)
        banks, highest, lowest = (
            t.view(-1, BANK_KERNELS, BANKS) for t in (output, highest, lowest)
        )
        for i, new in enumerate(outputs[:, :, None]):
            torch.where(alive[i], new, latest, out=output)
            latest.copy_(output)
            torch.maximum(largest, output, out=largest)
            torch.minimum(smallest, output, out=smallest)
            torch.gt(banks, banks.amax(1, keepdim=True) - TIE, out=highest).mul_(banks)
            torch.lt(banks, banks.amin(1, keepdim=True) + TIE, out=lowest)
            torch.gt(output, self.thresholds, out=above)
            torch.sub(output, self.thresholds[0], out=distance).abs_()
            sizes.lerp_(terms[:, 5:], equal[i])
            shares.lerp_(terms[:, :4], equal[i])
            recent.lerp_(terms[:, 2:6], cubic[i])


def _forms(levels: Tensor) -> list[Tensor]:
    return [levels, differences(levels), levels.cumsum(-1)]


def _draw_kernels(channels: int, steps: float, random: torch.Generator) -> list[Tensor]:
    """Zero-mean kernels, each over a few channels; the widest spans more than a typical run."""
    width = min(channels, BANK_CHANNELS)
    picked = torch.rand(BANKS, channels, generator=random).argsort(1)[:, :width]
    rows = picked + channels * (torch.arange(BANKS) // DILATIONS)[:, None]
    dilations = (max(1.0, steps / 5) ** torch.linspace(0, 1, DILATIONS)).round().long()
    lags = dilations.repeat(SIGNALS)[:, None] * torch.arange(TAPS)

    weights = torch.randn(BANKS, BANK_KERNELS, width, TAPS, generator=random)
    weights -= weights.mean(3, keepdim=True)
    used = 2 ** (
        torch.rand(BANKS, BANK_KERNELS, 1, generator=random) * math.log2(min(width, 9) + 1)
    )
    order = torch.rand(BANKS, BANK_KERNELS, width, generator=random).argsort(2)
    weights *= (order < used.floor())[..., None]
    weights = torch.nn.functional.normalize(weights.flatten(2), dim=2)
    return [rows.repeat_interleave(TAPS, 1), lags.repeat(1, width), weights]
