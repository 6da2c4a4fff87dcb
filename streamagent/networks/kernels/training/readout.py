"""Fits the read-outs of each decision point.

A run that has ended is judged by the last point's read-outs, which saw every training run to its
end. Fitting also gives each training run scores from read-outs that did not see it; only those are
fit for learning when to wait.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from streamagent.learning.batch import Batch
from streamagent.networks.kernels.encoder import FAMILIES, FEATURES, Encoder
from streamagent.networks.kernels.signals import segments
from streamagent.networks.kernels.training import ridge
from streamagent.networks.kernels.training.views import fit_views, folded, reference_sketches
from streamagent.networks.kernels.views import VIEWS, Views, on_grid

GAUSSIAN_PENALTY = 0.01  # one serves every point, since the views' distances are scaled alike
# A run that was cut off still teaches the read-outs, as it last stood, up to this many times its
# length. Without it, those just past the usual stop would have only the hard runs to learn from.
# On splits of the training files it lowered the cost, after a replay, by 4%.
CARRY = 1.4
REFERENCES = 256  # runs that others are compared with; more gave no lower held-out error
# Read-outs are for small data, and their time grows with the cube of the runs. Beyond `SMALL` the
# summary networks take over: on later training plates, read-outs of a sample then did as well.
SMALL, SAMPLE = 1_000, 250
AT_ONCE = 250  # runs that are scored together, which bounds the memory
# The best linear penalties change slowly, and choosing them is dear. So they are chosen on errors
# that decay by this much a point, and with many runs only at every few points.
ERROR_DECAY = 0.7
RUNS_PER_SKIP, MOST_SKIPPED = 100, 7


class Parts(NamedTuple):
    """A point's read-outs before blending. There is one for each family, then for each view."""

    views: Views[Tensor]
    weights: list[Tensor]
    intercepts: Tensor  # families x classes

    def scores(self, features: Tensor, segments: Tensor) -> Tensor:
        """Runs x parts x classes."""
        inputs = self.views.inputs(features, segments)
        similarity = self.views.similarity(on_grid(folded(self.views.fold, inputs)))
        seen = *inputs[:, :FEATURES].split(FAMILIES, 1), *similarity.unbind(1)
        scores = torch.stack(
            [own @ weights for own, weights in zip(seen, self.weights, strict=True)], 1
        )
        scores[:, : len(FAMILIES)] += self.intercepts
        return scores

    def blended(self, shares: Tensor, bias: Tensor) -> dict[str, Tensor]:
        """The tensors of one `Readout`, as a model stores them."""
        weights = torch.cat([own * share for own, share in zip(self.weights, shares, strict=True)])
        return vars(self.views) | {
            "references": reference_sketches(self.views),
            "weights": weights.T,
            "bias": bias + shares[: len(FAMILIES)] @ self.intercepts,
        }


def sample(batch: Batch) -> list[int]:
    """The runs to fit on: whole units, so that each other run is as good as held out."""
    if len(batch.labels) <= SMALL:
        return list(range(len(batch.labels)))
    order = _in_turns(one_hot(2 * batch.labels + batch.complete).float()).tolist()
    units, labels = batch.units.tolist(), batch.labels.tolist()
    holds: dict[int, Counter[int]] = defaultdict(Counter)
    for unit, label in zip(units, labels, strict=True):
        holds[unit][label] += 1
    chosen, size = set(), 0
    homes: Counter[int] = Counter()  # a class needs two, as each is held out in turn
    for run in order:
        if units[run] not in chosen and (size < SAMPLE or homes[labels[run]] < 2):
            chosen.add(units[run])
            size += holds[units[run]].total()
            homes.update(holds[units[run]].keys())
    return [run for run, unit in enumerate(units) if unit in chosen]


def fit(
    encoder: Encoder[Tensor], signals: Tensor, batch: Batch, seed: int, tick: Callable[[], None]
) -> tuple[list[Parts], Tensor]:
    """The parts of each decision point, and held-out scores: runs x points x parts x classes."""
    edges = (0, *batch.points)
    every = segments(signals, torch.tensor(edges, device=signals.device))
    targets = one_hot(batch.labels, batch.classes).float()
    state, groups = encoder.start(signals), batch.units
    scores = signals.new_zeros(*batch.steps.shape, len(FAMILIES) + VIEWS, batch.classes)
    fitted, errors = [], signals.new_zeros(len(FAMILIES), len(ridge.PENALTIES))
    period = 1 + min(MOST_SKIPPED, (len(state) - 1) // RUNS_PER_SKIP)
    for p in range(len(batch.points)):
        encoder.advance(state, signals, batch.lengths, edges[p], edges[p + 1])
        near = batch.lengths * CARRY >= batch.points[p]
        rows = (near | batch.complete).nonzero()[:, 0]  # an ended run stays as it ended
        if not len(rows):
            rows = torch.arange(len(state), device=rows.device)
        retune = p == 0 or (len(batch.points) - 1 - p) % period == 0
        seen_here = state[rows], every[: p + 1, ..., rows], targets[rows], groups[rows]
        parts, scores[rows, p] = _fit_point(*seen_here, errors.mul_(ERROR_DECAY), retune, seed)
        fitted.append(parts)
        tick()
    return fitted, scores


def score(
    fitted: list[Parts],
    encoder: Encoder[Tensor],
    signals: Tensor,
    lengths: Tensor,
    points: tuple[int, ...],
) -> Tensor:
    """Runs x points x parts x classes, of runs that `fit` did not see."""
    if len(lengths) > AT_ONCE:
        pieces = zip(signals.split(AT_ONCE, -1), lengths.split(AT_ONCE), strict=True)
        return torch.cat([score(fitted, encoder, s.contiguous(), n, points) for s, n in pieces])
    edges, state, scores = (0, *points), encoder.start(signals), []
    every = segments(signals, torch.tensor(edges, device=signals.device))
    for p, parts in enumerate(fitted):
        encoder.advance(state, signals, lengths, edges[p], edges[p + 1])
        scores.append(parts.scores(state, every[: p + 1]))
    return torch.stack(scores, 1)


def _fit_point(
    features: Tensor,
    segments: Tensor,
    targets: Tensor,
    groups: Tensor,
    errors: Tensor,
    retune: bool,
    seed: int,
) -> tuple[Parts, Tensor]:
    """`errors` is families x penalties. To `retune` is to add this point's to them."""
    folds, chosen = ridge.Folds(groups), _in_turns(targets)[:REFERENCES]
    views, inputs, similarity = fit_views(features, segments, chosen, seed)
    targets = targets - 1 / targets.shape[1]
    families = inputs[:, :FEATURES].split(FAMILIES, 1)
    fits = (
        _fit_linear(family, targets, folds, own, retune)
        for family, own in zip(families, errors, strict=True)
    )
    weights, intercepts, scores = map(list, zip(*fits, strict=True))
    for view in similarity.unbind(1):
        own, held_out = ridge.fit_through(chosen, view, targets, folds, GAUSSIAN_PENALTY)
        weights.append(own)
        scores.append(held_out)
    return Parts(views, weights, torch.stack(intercepts)), torch.stack(scores, 1)


def _fit_linear(
    inputs: Tensor, targets: Tensor, folds: ridge.Folds, errors: Tensor, retune: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Weights, intercept and held-out scores."""
    gram = ridge.gram_of(inputs).div_(inputs.shape[1]).add_(1)  # the 1 is the intercept's feature
    if retune:
        errors += ridge.errors_by_penalty(gram, targets, folds)
    dual, held_out = ridge.fit(gram, targets, folds, ridge.PENALTIES[errors.argmin()])
    return (dual.T @ inputs).T / inputs.shape[1], dual.sum(0), held_out


def _in_turns(kinds: Tensor) -> Tensor:
    """An order whose every start is spread evenly through each kind, with more than their share of
    the rare ones. `kinds` is runs x kinds, with a 1 in each row."""
    place = (kinds.cumsum(0) * kinds).sum(1) * 0.618034 % 1  # the golden ratio leaves no gaps
    return (place * kinds.sum(0).sqrt()[kinds.argmax(1)]).argsort(stable=True)
