"""Simulated runs that fall or rise, and settings that learn them quickly."""

import numpy as np

QUICK = {"updates": 20}


def slopes(seed, count=60):
    y = np.arange(count) % 2
    noise = np.random.default_rng(seed).normal(size=(count, 1, 12))
    return (y[:, None, None] - 0.5) * np.arange(12) + noise, y
