"""Gradient steps. torch's optimiser classes load its compiler, which takes seconds."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adamw import adamw


class AdamW:
    def __init__(self, parameters: Iterable[Tensor], decay: float) -> None:
        self.parameters, self.decay = [own for own in parameters if own.numel()], decay
        self.means = [torch.zeros_like(own) for own in self.parameters]
        self.squares = [torch.zeros_like(own) for own in self.parameters]
        self.steps = [own.new_zeros(()) for own in self.parameters]

    def step(self, loss: Tensor, rate: float) -> None:
        gradients = torch.autograd.grad(loss, self.parameters, materialize_grads=True)
        adamw(
            self.parameters,
            [gradient.contiguous() for gradient in gradients],
            self.means,
            self.squares,
            [],
            self.steps,
            fused=True,
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=rate,
            weight_decay=self.decay,
            eps=1e-8,
            maximize=False,
        )
