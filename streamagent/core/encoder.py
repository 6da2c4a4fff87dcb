"""The fixed causal encoder: random convolution kernels, pooled as a run goes on.

`advance` is the only way from measurements to features, in training and in serving. It moves a
state over a segment of steps and reads nothing after that segment.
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
#   shares: above each threshold, and where its bank's lowest
#   recent: above thresholds 1 and 2, distance from threshold 0, output; and the latest output
FAMILIES = (4 * KERNELS, 4 * KERNELS, 5 * KERNELS)
FEATURES = sum(FAMILIES)
STATISTICS = FEATURES // KERNELS
STRIDE = 16  # steps convolved at once
CHUNK = 64  # runs convolved at once on a CPU, so that the work stays in its cache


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
        if len(levels) > CHUNK and levels.is_cpu:
            chunks = (slice(i, i + CHUNK) for i in range(0, len(levels), CHUNK))
            return torch.cat(
                [
                    self.advance(
                        None if state is None else state[c], levels[c], lengths[c], start, end
                    )
                    for c in chunks
                ]
            )
        signals = self._signals(levels[..., :end])
        if state is None:
            first = self._convolve(signals, 0, 1)
            state = first.expand(-1, STATISTICS, -1)
        state = state.to(levels.dtype).reshape(-1, STATISTICS, KERNELS)
        for at in range(start, end, STRIDE):
            outputs = self._convolve(signals, at, min(at + STRIDE, end))
            state = self._pool(state, outputs, lengths, at)
        return state.flatten(1).float()

    def _signals(self, levels: Tensor) -> Tensor:
        """(Signals x channels) x (1 + steps) x runs. Step 0 stands for all before the start."""
        forms = (torch.stack(_forms(levels), 1) * self.gains).flatten(1, 2).permute(1, 2, 0)
        signals = torch.cat([forms[:, :1], forms], 1).repeat(2, 1, 1)
        signals[: len(forms), 0] = 0
        return signals

    def _convolve(self, signals: Tensor, start: int, end: int) -> Tensor:
        """Runs x steps x kernels."""
        _, width, runs = signals.shape
        steps = torch.arange(start + 1, end + 1, device=signals.device)
        index = (steps - self.lags[..., None]).clamp_min(0) + self.rows[..., None] * width
        taps = signals.view(-1, runs).index_select(0, index.flatten())
        outputs = torch.bmm(self.weights, taps.view(BANKS, -1, (end - start) * runs))
        return (
            outputs.view(BANKS, BANK_KERNELS, -1, runs).permute(3, 2, 1, 0).contiguous().flatten(2)
        )

    def _pool(self, state: Tensor, outputs: Tensor, lengths: Tensor, start: int) -> Tensor:
        runs, count, _ = outputs.shape
        steps = torch.arange(start + 1, start + count + 1, device=state.device, dtype=state.dtype)
        alive = steps <= lengths[:, None]
        so_far = lengths.clamp_max(start + count)
        final = (so_far - start - 1).clamp_min(0)[:, None, None].expand(-1, 1, KERNELS)
        latest = torch.where(alive[:, :1, None], outputs.gather(1, final), state[:, -1:])
        outputs = torch.where(alive[..., None], outputs, latest)
        largest = torch.maximum(state[:, :1], outputs.amax(1, keepdim=True))
        smallest = torch.minimum(state[:, 1:2], outputs.amin(1, keepdim=True))

        above = (outputs[:, :, None] > self.thresholds).to(outputs.dtype)
        banks = outputs.view(runs, count, BANK_KERNELS, BANKS)
        highest = (banks * (banks > banks.amax(2, keepdim=True) - TIE)).view(runs, count, 1, -1)
        lowest = (banks < banks.amin(2, keepdim=True) + TIE).view(runs, count, 1, -1)
        distance = (outputs - self.thresholds[0]).abs_()[:, :, None]
        whole = torch.cat([distance, highest, above, lowest], 2)
        recent = torch.cat([above[:, :, 1:], distance, outputs[:, :, None]], 2)
        n = so_far.to(state.dtype)[:, None]
        cubes = (n * (n + 1) / 2) ** 2
        means = _mean(state[:, 2:8], whole, alive / n)
        recent_means = _mean(state[:, 8:12], recent, alive * steps**3 / cubes)
        return torch.cat([largest, smallest, means, recent_means, latest], 1)


def _mean(before: Tensor, terms: Tensor, shares: Tensor) -> Tensor:
    """A running mean, after terms (runs x steps x ...) that have these shares of the new whole."""
    kept = before.flatten(1)[:, None] * (1 - shares.sum(1))[:, None, None]
    return kept.baddbmm_(shares[:, None], terms.flatten(2)).view_as(before)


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
