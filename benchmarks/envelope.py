"""The envelope problem of Poczos et al.: CE-DGA against the exact optimum.

A sorter reads a zip code in up to ten stages. The first reading is right with a chance drawn
uniformly from 0 to 1, which the sorter knows, and each stage adds 0.1 to it. The poster gives no
stage count, times or reward; here stage k takes 0.05 x k, an envelope takes 2 to feed, and a right
code earns 1.
"""

import numpy as np
import torch
from rich.progress import track

from streamagent.core.throughput import Cases, ascend, search

STAGES = 10
TIMES = 2 + 0.05 * torch.arange(1, STAGES + 1).cumsum(0)
SHARPNESS = 40  # log-odds of stopping for a unit of chance


def uniform(random, *shape):
    return torch.from_numpy(random.random(shape, np.float32))


def chances(first):
    return (first[:, None] + 0.1 * torch.arange(STAGES)).clamp_max(1)


def envelopes(count, random):
    """Learning sees only whether each reading was right."""
    right = chances(uniform(random, count))
    rewards = (uniform(random, count, 1) < right).float()
    return Cases(SHARPNESS * right, rewards, TIMES.expand(count, -1), torch.eye(STAGES))


def population(count=20_000):
    """All envelopes, by the midpoint rule, with their expected rewards."""
    right = chances((torch.arange(count) + 0.5) / count)
    return Cases(SHARPNESS * right, right, TIMES.expand(count, -1), torch.eye(STAGES))


def optimum(cases):
    """Over all policies, by Dinkelbach's iteration. A first chance settles an envelope's future."""
    rate = 0.0
    while True:
        stage = (cases.rewards - rate * cases.times).argmax(1, keepdim=True)
        better = float(cases.rewards.gather(1, stage).sum() / cases.times.gather(1, stage).sum())
        if better <= rate:
            return rate
        rate = better


def main():
    exact, coarse = population(), population(1_000)
    best = optimum(exact)
    print(f"exact optimum            {best:.4f}")
    print(f"best fixed stage         {(exact.rewards.mean(0) / TIMES).max():.4f}")
    random = np.random.default_rng(0)
    cases, starts = envelopes(2_000, random), SHARPNESS * uniform(random, 50, STAGES)
    climbed = [ascend(cases, theta, random, 30) for theta in track(starts, "DGA", transient=True)]
    learned = []
    for seed in track(range(10), "CE-DGA", transient=True):
        random = np.random.default_rng(seed)
        learned.append(search(envelopes(2_000, random), random))
    for name, policies in ("random", starts), ("after DGA", climbed), ("CE-DGA", learned):
        rates = torch.stack([(exact if policies is learned else coarse).rate(p) for p in policies])
        print(
            f"{name:10} {len(rates):3} policies  mean {rates.mean():.4f}, worst {rates.min():.4f}"
            f" ({rates.min() / best:.1%} of the optimum), best {rates.max():.4f}"
        )


if __name__ == "__main__":
    main()
