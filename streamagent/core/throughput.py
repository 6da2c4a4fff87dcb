"""Learns when to stop for the most reward per unit of time, E[r] / E[T], after Poczos et al.

A case goes through stages, and stops at stage k with probability sigmoid(evidence - threshold k).
The thresholds are `basis @ theta`: an identity basis gives each stage a parameter of its own.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

FIRST_SAMPLE = 512
POPULATION, ELITE = 64, 6
SMOOTHING = 0.7  # how far a generation moves the search's distribution towards its elite


@dataclass(frozen=True)
class Cases:
    evidence: Tensor  # cases x stages; infinite where a case must stop
    rewards: Tensor  # cases x stages; for stopping there
    times: Tensor  # cases x stages; all the time spent by then, above 0
    basis: Tensor  # stages x parameters

    def policy(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        """Cases x stages: the chance of stopping once there, and that of ending there."""
        stop = (self.evidence - self.basis @ theta).sigmoid()
        stop = pad(stop[:, :-1], (0, 1), value=1.0)
        return stop, stop * pad((1 - stop[:, :-1]).cumprod(1), (1, 0), value=1.0)

    def rate(self, theta: Tensor) -> Tensor:
        """E[r] / E[T] over these cases."""
        _, ending = self.policy(theta)
        return (ending * self.rewards).sum() / (ending * self.times).sum()


class Episodes(NamedTuple):
    rewards: Tensor
    times: Tensor
    scores: Tensor  # episodes x parameters; the gradient of the log-probability of its choices

    def terms(self) -> Tensor:
        """Their mean is the likelihood-ratio estimate of the gradient of E[r] / E[T]."""
        reward, time = self.rewards.mean(), self.times.mean()
        return (self.rewards / time - reward * self.times / time**2)[:, None] * self.scores


class Sampler:
    """Plays one policy on cases drawn at random."""

    def __init__(self, cases: Cases, theta: Tensor, random: torch.Generator) -> None:
        stop, ending = cases.policy(theta)
        scores = (stop[..., None] * cases.basis).cumsum(1) - cases.basis
        self.outcomes = cases.rewards.flatten(), cases.times.flatten(), scores.flatten(0, 1)
        self.chances, self.random = ending.flatten().double().cumsum(0), random

    def play(self, count: int) -> Episodes:
        places = torch.rand(count, generator=self.random, dtype=torch.float64).to(self.chances)
        drawn = torch.searchsorted(self.chances, places * self.chances[-1])
        return Episodes(*(outcome[drawn] for outcome in self.outcomes))


def error_bound(terms: Tensor, delta: float) -> float:
    """c(delta, n): Bernstein's bound on the estimate's error, with the sample's own constants."""
    deviations, share = (terms - terms.mean(0)).norm(dim=1), math.log(4 / delta) / len(terms)
    return float((2 * deviations.square().mean() * share).sqrt() + deviations.max() * share / 3)


def trusted_gradient(sampler: Sampler, delta: float, most: int) -> Tensor | None:
    """Doubles the sample until the estimate points uphill with probability 1 - delta.

    None if `most` episodes cannot tell, as near an optimum.
    """
    episodes, looks = sampler.play(FIRST_SAMPLE), 1
    while True:
        terms = episodes.terms()
        gradient = terms.mean(0)
        # Each look spends part of delta, and the parts add up to no more than the whole.
        if gradient.norm() > 3 * error_bound(terms, delta / (looks * (looks + 1))):
            return gradient
        if 2 * len(terms) > most:
            return None
        more = sampler.play(len(terms))
        episodes, looks = Episodes(*map(torch.cat, zip(episodes, more, strict=True))), looks + 1


def ascend(
    cases: Cases,
    theta: Tensor,
    random: torch.Generator,
    steps: int = 3,
    stride: float = 1.0,
    delta: float = 0.05,
    most: int = 2**14,
) -> Tensor:
    """Direct gradient ascent (DGA). A step uses only the direction, which is what is trusted."""
    for _ in range(steps):
        gradient = trusted_gradient(Sampler(cases, theta, random), delta, most)
        if gradient is None:
            break
        theta = theta + stride * gradient / gradient.norm()
    return theta


def search(cases: Cases, random: torch.Generator, generations: int = 12) -> Tensor:
    """CE-DGA: a cross-entropy search, whose elite climb by DGA before they set the next draw."""
    finite = cases.evidence[cases.evidence.isfinite()]
    ones = torch.ones_like(cases.basis[0])
    if len(finite) < 2:
        return ones  # no case has a choice
    mean, spread = finite.mean() * ones, (1.5 * finite.std() + 3) * ones
    best = mean
    for _ in range(generations):
        drawn = mean + spread * torch.randn(POPULATION, len(ones), generator=random).to(ones)
        ranked = sorted([best, *drawn], key=lambda theta: -float(cases.rate(theta)))
        elite = torch.stack([ascend(cases, theta, random) for theta in ranked[:ELITE]])
        mean, spread = mean.lerp(elite.mean(0), SMOOTHING), spread.lerp(elite.std(0), SMOOTHING / 2)
        best = max([ranked[0], mean, *elite], key=lambda theta: float(cases.rate(theta)))
    return best
