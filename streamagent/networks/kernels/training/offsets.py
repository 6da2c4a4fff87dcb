"""Keeps the network from trusting a baseline that the next plate or reader may not share.

Where a channel starts near one level and then moves far from it, some training runs get an offset.
That is skipped if it would cost whole-run accuracy, as when the class is the curve's height.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from streamagent.learning.batch import Batch
from streamagent.networks.kernels.training import readout
from streamagent.networks.kernels.training.encoder import fit_encoder
from streamagent.networks.kernels.training.scales import fit_scales

SHIFTED = 0.5  # of the runs; with fewer, an offset in simulated runs brought more wrong answers
BASELINE = 0.25  # a channel has one if its starts spread less than this share of all its values
REACH = 3  # times the starts' spread; the guard notices larger offsets
DRAWS = 4_096  # different offsets, of which a run's key picks one
TRIED = 500  # runs on which the harm is measured
HARM, SLACK = 1.05, 0.005  # how far offsets may raise the held-out squared error of whole runs


def spreads(batch: Batch, seed: int) -> Tensor:
    """For each channel, the standard deviation of the offsets."""
    starts, everywhere = _spread(batch.values[..., :1]), _spread(batch.values)
    found = torch.minimum(REACH * starts, BASELINE * everywhere) * (starts < BASELINE * everywhere)
    if not found.any():
        return found
    whole = batch.complete.nonzero()[:, 0].tolist()
    if not (tried := whole[:: -(-len(whole) // TRIED) or 1]):
        return 0 * found
    sample = batch.rows(tried)
    return found * (_error(shifted(sample, found), seed) <= HARM * _error(sample, seed) + SLACK)


def shifted(batch: Batch, spreads: Tensor) -> Batch:
    """A run's offsets depend on the run alone, so they are the same in every round."""
    if not spreads.any():
        return batch
    random = np.random.default_rng(0)
    draws = random.normal(size=(DRAWS, len(spreads))) * (random.random((DRAWS, 1)) < SHIFTED)
    own = draws[[example.key % DRAWS for example in batch.examples]]
    return replace(batch, values=batch.values + (spreads.new_tensor(own) * spreads)[..., None])


def _spread(values: Tensor) -> Tensor:
    return (values - values.nanmean((0, 2), True)).square().nanmean((0, 2)).sqrt().nan_to_num(0.0)


def _error(batch: Batch, seed: int) -> float:
    batch = replace(batch, points=batch.points[-1:], steps=batch.steps[:, -1:])
    signals = fit_scales(batch).signals(batch.values)
    _, scores = readout.fit(
        fit_encoder(signals, batch.lengths, seed), signals, batch, seed, lambda: None
    )
    errors = scores[:, 0].mean(1) - (one_hot(batch.labels, batch.classes) - 1 / batch.classes)
    return float(errors.square().sum(1).mean())
