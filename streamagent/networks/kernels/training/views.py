"""Standardises the three views by the training runs, and sketches the reference runs."""

from dataclasses import replace

import torch
from torch import Tensor

from streamagent.networks.kernels.encoder import FEATURES
from streamagent.networks.kernels.signals import SEGMENT_STATISTICS
from streamagent.networks.kernels.views import (
    GRID,
    RECENT,
    SKETCH,
    VIEWS,
    Views,
    lay_out,
    on_grid,
    places,
)

FADE = 0.8  # a segment's weight beside the next one's, so that the third view is of the present
CURVE_GAIN = 1e-3  # the curve is compared as it is, and made so small that it is never clipped


def fit_views(
    features: Tensor, segments: Tensor, chosen: Tensor, seed: int
) -> tuple[Views[Tensor], Tensor, Tensor]:
    """With the runs' `inputs` and `similarity`. The `chosen` ones become the references."""
    raw, (curve, recent) = lay_out(features, segments), places(segments)
    mean, fade = raw.mean(0), raw.new_ones(raw.shape[1])
    gain = 1 / (raw.sub_(mean).square_().mean(0).sqrt() + 1e-4)
    gain[curve] = CURVE_GAIN
    ages = torch.arange(min(RECENT, len(segments)), device=raw.device).flip(0)
    fade[recent] = (FADE**ages).repeat_interleave(SEGMENT_STATISTICS * segments.shape[2])
    signs = torch.randint(2, gain.shape, generator=torch.Generator().manual_seed(seed)) * 2 - 1
    blocks = torch.arange(0, len(mean), SKETCH, device=raw.device)
    view = (blocks >= curve.start).long() + (blocks >= recent.start)
    fold = (view == torch.arange(VIEWS, device=raw.device)[:, None]).float()
    views = Views(mean, gain * signs.to(gain), fade[FEATURES:], fold, raw.new_empty(0))

    inputs = views.inputs(features, segments)
    unscaled = folded(fold, inputs)
    spread = unscaled.var(0, correction=0).sum(1, True)
    zoom = (2 * spread + 1e-14).rsqrt() * GRID  # the mean squared distance becomes 1
    views, sketch = replace(views, fold=fold * zoom), on_grid(unscaled * zoom)
    views = views.with_references(sketch[chosen, :, :SKETCH].permute(1, 2, 0))
    return views, inputs, views.similarity(sketch)


def folded(fold: Tensor, inputs: Tensor) -> Tensor:
    """The product of `Views.sketch`, in the shape that is quick in torch."""
    return fold @ inputs.reshape(len(inputs), -1, SKETCH)


def reference_sketches(views: Views[Tensor]) -> Tensor:
    """Undoes `with_references`. Half precision holds the sketches exactly."""
    return (views.references[:, :SKETCH] * (GRID**2 / 2)).half()
