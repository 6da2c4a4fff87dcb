"""Ridge regression in closed form, with exact scores for held-out groups of runs."""

import torch
from torch import Tensor

PENALTIES = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)


class Folds:
    """Leave-one-group-out. Groups of one size are solved together."""

    def __init__(self, groups: Tensor) -> None:
        _, group, sizes = groups.unique(return_inverse=True, return_counts=True)
        order = group.argsort(stable=True)
        size = sizes[group[order]]
        self.blocks = [order[size == n].view(-1, n) for n in sizes.unique().tolist()]

    def residuals(self, root: Tensor, dual: Tensor) -> Tensor:
        """Held-out errors, where `root @ root.T` is the inverse of the penalised kernel matrix."""
        residuals = torch.empty_like(dual)
        for block in self.blocks:
            rows = root[block]
            if block.shape[1] == 1:
                residuals[block] = dual[block] / rows.square().sum(2, keepdim=True)
            else:
                residuals[block] = torch.linalg.solve(rows @ rows.mT, dual[block])
        return residuals


def fit(kernel: Tensor, targets: Tensor, folds: Folds, penalty: float) -> tuple[Tensor, Tensor]:
    """Dual weights and held-out scores."""
    identity = torch.eye(len(kernel), device=kernel.device)
    lower = torch.linalg.cholesky(kernel + penalty * identity)
    root = torch.linalg.solve_triangular(lower, identity, upper=False).T
    dual = root @ (root.T @ targets)
    return dual, targets - folds.residuals(root, dual)


def best_penalty(kernel: Tensor, targets: Tensor, folds: Folds) -> float:
    """The one whose held-out error is least."""
    spectrum, basis = torch.linalg.eigh(kernel)
    errors = []
    for penalty in PENALTIES:
        root = basis * (spectrum.clamp_min(0) + penalty).rsqrt()
        errors.append(folds.residuals(root, root @ (root.T @ targets)).square().sum())
    return PENALTIES[int(torch.stack(errors).argmin())]
