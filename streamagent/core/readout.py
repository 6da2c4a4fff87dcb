"""Class probabilities at each decision point.

A linear read-out on each family of the encoder's features is blended with three Gaussian-kernel
read-outs, which compare a run with reference runs: by those features, by its curve so far, and by
its recent course. A run that has ended is judged by the last point's read-outs, which saw every
training run to its end.

Fitting also gives each training run probabilities from read-outs that did not see it; only those
are fit for learning when to wait.

What enters a large matrix product is first rounded to a grid, on which single precision is exact.
So the order of summing, which changes with the size of a batch, changes nothing.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from streamagent.core import calibration, ridge
from streamagent.core.batch import Batch
from streamagent.core.encoder import FAMILIES, FEATURES, Encoder, differences
from streamagent.core.replicates import with_replicates

VIEWS = 3
SKETCH = 72  # numbers that stand for a run in each view
RECENT = 10  # segments between decision points that make up the recent course
FADE = 0.8  # a segment's weight beside the next one's
KERNEL_PENALTY = 0.01
SHARD = 1_000  # runs in one ridge problem, so that time grows with the runs and not their cube
RETUNE = 4  # decision points between choices of the linear penalties, which change slowly
CLIP = 4.0
FEATURE_GRID, WEIGHT_GRID, SKETCH_GRID = 16, 127, 128  # steps in a unit


class Readout(NamedTuple):
    """The read-outs of one decision point."""

    mean: Tensor  # features + recent course
    gain: Tensor  # features + recent course
    linear: Tensor  # classes x features, on the grid
    size: Tensor  # families x 1 x classes; what a unit of `linear` stands for
    intercept: Tensor  # families x 1 x classes
    origin: Tensor  # views x 1 x sketch
    zoom: Tensor  # views x 1 x 1
    references: Tensor  # views x references x sketch, on the grid
    norms: Tensor  # views x 1 x references; their squared lengths
    dual: Tensor  # views x references x classes
    weights: Tensor  # read-outs
    bias: Tensor  # classes

    def for_serving(self) -> "Readout":
        """From tensors in double precision."""
        wide = ("mean", "gain", "linear", "references", "norms")
        return self._replace(**{name: getattr(self, name).float() for name in wide})

    def log_probabilities(self, features: Tensor, course: Tensor, signs: Tensor) -> Tensor:
        standard = _standardise(_inputs(features, course), self.mean, self.gain)
        sketch = _on_grid((_sketch(standard, course, signs) - self.origin) * self.zoom)
        families = standard[:, :FEATURES].split(FAMILIES, 1)
        parts = zip(families, self.linear.split(FAMILIES, 1), strict=True)
        linear = torch.stack([own @ weights.T for own, weights in parts]) * self.size
        likeness = _gaussian(sketch, self.references, self.norms).to(self.dual.dtype)
        scores = torch.cat([linear + self.intercept, likeness @ self.dual])
        return calibration.blend(scores.transpose(0, 1), self.weights, self.bias)


def course(levels: Tensor, points: tuple[int, ...]) -> Tensor:
    """Runs x segments x 3 x channels: the mean, its change and the roughness up to each point."""
    edges = torch.tensor((0, *points), device=levels.device)
    totals = pad(torch.stack([levels, differences(levels).abs()], 1).cumsum(3), (1, 0))
    mean, roughness = (totals[..., edges].diff() / edges.diff()).unbind(1)
    return torch.stack([mean, differences(mean), roughness], 1).permute(0, 3, 1, 2)


def draw_signs(channels: int, points: int, seed: int) -> Tensor:
    """Random signs for the sketches, enough for the widest view."""
    count = max(FEATURES, channels * max(points, 3 * RECENT))
    return torch.randint(2, (count,), generator=torch.Generator().manual_seed(seed)) * 2.0 - 1


def fit(
    encoder: Encoder, signs: Tensor, batch: Batch, tick: Callable[[], None]
) -> tuple[list[Readout], Tensor]:
    """A read-out per decision point, and held-out log-probabilities: runs x points x classes."""
    levels = encoder.levels(batch.values)
    courses = course(levels, batch.points)
    targets = one_hot(batch.labels, batch.classes).float()
    whole = encoder.advance(None, levels, batch.lengths, 0, int(batch.lengths.max()))
    groups = with_replicates(batch.groups, batch.labels, whole)
    seen = batch.seen()
    scores = levels.new_zeros(*seen.shape, len(FAMILIES) + VIEWS, batch.classes)
    readouts: list[Readout] = []
    state, penalties = None, list[float]()
    for p, (start, end) in enumerate(zip((0, *batch.points), batch.points, strict=False)):
        state = encoder.advance(state, levels, batch.lengths, start, end)
        rows = (seen[:, p] | batch.complete).nonzero()[:, 0]  # an ended run stays as it ended
        if not len(rows):
            rows = torch.arange(len(levels), device=rows.device)
        if p % RETUNE == (len(batch.points) - 1) % RETUNE:
            penalties = []
        readout, scores[rows, p] = _fit_point(
            state[rows], courses[rows, : p + 1], signs, targets[rows], groups[rows], penalties
        )
        readouts.append(readout)
        tick()
    ended = (
        batch.lengths[:, None] < torch.tensor(batch.points, device=seen.device)
    ) & batch.complete[:, None]
    judged = seen & ~ended
    judged[:, -1] |= batch.complete
    weights, bias = calibration.fit(scores, batch.labels, judged)
    readouts = [r._replace(weights=weights[p], bias=bias[p]) for p, r in enumerate(readouts)]
    held_out = calibration.blend(scores, weights, bias)
    return readouts, torch.where(ended[..., None], held_out[:, -1:], held_out)


def _fit_point(
    features: Tensor,
    course: Tensor,
    signs: Tensor,
    targets: Tensor,
    groups: Tensor,
    penalties: list[float],
) -> tuple[Readout, Tensor]:
    """Fills `penalties`, if it is empty, with the best one for each family."""
    inputs = _inputs(features, course)
    mean = inputs.mean(0)
    gain = 1 / ((inputs - mean).square_().mean(0).sqrt() + 1e-4)
    standard = _standardise(inputs, mean, gain)
    sketch = _sketch(standard, course, signs)
    origin = sketch.mean(1, keepdim=True)
    spread = (sketch - origin).square().sum(2, keepdim=True).mean(1, keepdim=True)
    zoom = (2 * spread + 1e-8).rsqrt()  # the mean squared distance between runs becomes 1
    sketch = _on_grid((sketch - origin) * zoom)

    shards = _shards(targets, groups)
    targets = targets - 1 / targets.shape[1]
    first, folds = shards[0], ridge.Folds(groups[shards[0]])
    families = standard[:, :FEATURES].split(FAMILIES, 1)
    if not penalties:
        penalties += [
            ridge.best_penalty(_linear(f[first]), targets[first], folds) for f in families
        ]
    fits = (
        _fit_linear(f, targets, groups, shards, p) for f, p in zip(families, penalties, strict=True)
    )
    linear, intercepts, scores = map(list, zip(*fits, strict=True))
    references = sketch[:, first]
    norms, duals = references.square().sum(2)[:, None], []
    for kernel in _gaussian(sketch, references, norms):
        dual, held_out = ridge.fit(kernel[first], targets[first], folds, KERNEL_PENALTY)
        duals.append(dual)
        scores.append((kernel @ dual).index_copy(0, first, held_out))
    size = torch.stack([weights.abs().amax(0, keepdim=True) for weights in linear]) / WEIGHT_GRID
    grid = torch.cat([w / unit.clamp_min(1e-30) for w, unit in zip(linear, size, strict=True)])
    unset = mean.new_empty(0)
    own = grid.T.round().half(), size, torch.stack(intercepts)[:, None]
    views = origin, zoom, references.half(), norms, torch.stack(duals)
    return Readout(mean, gain, *own, *views, unset, unset), torch.stack(scores, 1)


def _fit_linear(
    inputs: Tensor, targets: Tensor, groups: Tensor, shards: list[Tensor], penalty: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The mean of one ridge per shard: weights, intercept and held-out scores."""
    parts = []
    for shard in shards:
        own = inputs[shard]
        dual, held_out = ridge.fit(
            _linear(own), targets[shard], ridge.Folds(groups[shard]), penalty
        )
        parts.append((own.T @ dual / own.shape[1], dual.sum(0), held_out))
    weights, intercept = (torch.stack([part[i] for part in parts]).mean(0) for i in (0, 1))
    scores = inputs @ weights + intercept
    for shard, (own_weights, own_intercept, held_out) in zip(shards, parts, strict=True):
        scores[shard] += (held_out - inputs[shard] @ own_weights - own_intercept) / len(parts)
    return weights, intercept, scores


def _shards(targets: Tensor, groups: Tensor) -> list[Tensor]:
    """Deals whole groups out by class, so that each shard has its share of every class."""
    _, group = groups.unique(return_inverse=True)
    counts = targets.new_zeros(len(groups), targets.shape[1]).index_add(0, group, targets)
    turn = counts[: int(group.max()) + 1].argmax(1).argsort(stable=True).argsort()[group]
    number = -(-len(groups) // SHARD)
    shards = [(turn % number == i).nonzero()[:, 0] for i in range(number)]
    return [shard for shard in shards if len(shard)]


def _inputs(features: Tensor, course: Tensor) -> Tensor:
    return torch.cat([features, course[:, -RECENT:].flatten(1).float()], 1)


def _standardise(inputs: Tensor, mean: Tensor, gain: Tensor) -> Tensor:
    limit = CLIP * FEATURE_GRID
    scaled = inputs.sub_(mean).mul_(gain * FEATURE_GRID)
    return scaled.clamp_(-limit, limit).round_().mul_(1 / FEATURE_GRID)


def _sketch(standard: Tensor, course: Tensor, signs: Tensor) -> Tensor:
    """Views x runs x sketch. Summing with random signs keeps distances about as they are."""
    recent = standard[:, FEATURES:].unflatten(1, (min(RECENT, course.shape[1]), -1))
    ages = torch.arange(recent.shape[1] - 1, -1, -1, device=recent.device, dtype=course.dtype)
    sketches = []
    for view in standard[:, :FEATURES], course[:, :, 0], recent * FADE ** ages[:, None]:
        signed = view.flatten(1) * signs[: view[0].numel()]
        if short := -signed.shape[1] % SKETCH:
            signed = pad(signed, (0, short))
        sketches.append(signed.view(len(view), -1, SKETCH).sum(1))
    return torch.stack(sketches)


def _on_grid(sketch: Tensor) -> Tensor:
    return sketch.clamp_(-CLIP, CLIP).mul_(SKETCH_GRID).round_().float().mul_(1 / SKETCH_GRID)


def _linear(inputs: Tensor) -> Tensor:
    """Runs x runs. The constant is the intercept's feature."""
    return inputs @ inputs.T / inputs.shape[1] + 1


def _gaussian(sketch: Tensor, references: Tensor, norms: Tensor) -> Tensor:
    """Views x runs x references."""
    exponents = torch.bmm(2 * sketch, references.mT).sub_(norms)
    return exponents.sub_(sketch.square().sum(2, keepdim=True)).clamp_(-60, 0).exp_()
