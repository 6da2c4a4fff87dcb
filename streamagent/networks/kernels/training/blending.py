"""Blends the parts' scores into probabilities, with shares that vary smoothly over time."""

import math

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from streamagent.learning import splines
from streamagent.learning.arrays import Numbers
from streamagent.learning.batch import Batch
from streamagent.networks.kernels.readout import LOG_ODDS_PER_SCORE

ITERATIONS = 30
PRIOR = 0.1  # pulls the shares towards their start, by the weight of a tenth of a run


def blend(scores: Tensor, shares: Tensor, bias: Tensor) -> Tensor:
    """Log-probabilities from scores shaped ... x parts x classes."""
    return ((scores * shares[..., None]).sum(-2) + bias).log_softmax(-1)


def fit(scores: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """Shares and bias per point, from held-out scores: runs x points x parts x classes."""
    runs, points, parts, classes = scores.shape
    spline = splines.basis(torch.linspace(0, 1, points)).to(scores.device)
    widths = parts, 1, classes  # of the shares, the scale and the bias at each knot
    # As in Platt's scaling, soft targets keep a small set without errors from seeming certain.
    doubt, counts = 1 / (runs + 2), batch.judged() * batch.weights[:, None]
    targets = torch.nn.functional.one_hot(batch.labels, classes) * (1 - doubt) + doubt / classes
    # Points x classes x runs, and points x parts x (classes x runs), which one product blends
    targets = (targets[:, None] * (counts / counts.sum())[..., None]).permute(1, 2, 0).contiguous()
    table = scores.permute(1, 2, 3, 0).flatten(2).contiguous()

    def curves(knots: Tensor) -> tuple[Tensor, Tensor]:
        shares, scale, bias = (spline @ knots.view(splines.KNOTS, -1)).split(widths, 1)
        return shares.softmax(1) * (scale + math.log(LOG_ODDS_PER_SCORE)).exp(), bias

    pull = scores.new_tensor([0.5] * parts + [1] * (1 + classes)).repeat(splines.KNOTS)
    pull *= PRIOR / splines.KNOTS / runs

    def loss(numbers: Numbers) -> tuple[float, Numbers]:
        knots = scores.new_tensor(numbers, requires_grad=True)
        weights, offsets = curves(knots)
        logits = (weights[:, None] @ table).view(points, classes, runs) + offsets[..., None]
        value = pull @ knots.square() - (logits.log_softmax(1) * targets).sum()
        return value.item(), torch.autograd.grad(value, knots)[0].double().cpu().numpy()

    options = {"maxiter": ITERATIONS, "maxcor": ITERATIONS, "gtol": 1e-7}
    best = minimize(loss, np.zeros(len(pull)), method="L-BFGS-B", jac=True, options=options)
    return curves(scores.new_tensor(best.x))
