"""The Python API and training, beside aeon's MiniRocket with a ridge classifier."""

import argparse
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import polars as pl
import torch
from aeon.classification.convolution_based import MiniRocketClassifier
from threadpoolctl import threadpool_limits

from streamagent import EarlyClassifier
from streamagent.config import Config
from streamagent.offline.simulate import simulated_runs
from streamagent.recordings import read_recording

POINTS = 20


def seconds(call: Callable[[], object]) -> float:
    """Of the processor's time, in all threads."""
    start = time.process_time()
    call()
    return time.process_time() - start


def forms(classifier: EarlyClassifier, X: np.ndarray) -> None:
    """What each form of X adds to `predict`, on one run, a plate and many plates."""
    channels, steps = list(classifier.config.task.channels), X.shape[2]
    print(f"{'predict, ms':12}{'array':>10}   and times as long from other forms")
    for count, turns in (1, 30), (96, 9), (50_000, 1):
        runs = X[np.arange(count) % len(X)]
        long = {"run_id": np.arange(count).repeat(steps), "step": np.tile(range(steps), count)}
        long |= {name: runs[:, i].ravel() for i, name in enumerate(channels)}
        given = {
            "array": runs,
            "a frame each": [pd.DataFrame(run.T, columns=channels) for run in runs],
            "long pandas": pd.DataFrame(long),
            "long polars": pl.DataFrame(long),
        }
        calls = [partial(classifier.predict, form) for form in given.values()]
        times = np.median([list(map(seconds, calls)) for _ in range(turns)], axis=0)
        ratios = (f"{name} {t / times[0]:.2f}" for name, t in zip(given, times, strict=True))
        print(f"{count:12,}{1e3 * times[0]:10.1f}   {', '.join(list(ratios)[1:])}", flush=True)


def compare(what: str, ours: Callable[[], float], theirs: Callable[[], float], turns: int) -> None:
    """They take turns, so that a slow spell of the machine meets both. Medians, in ms."""
    own, peer = 1e3 * np.median([(ours(), theirs()) for _ in range(turns)], axis=0)
    print(f"{what:34}{own:12.2f}{peer:13.2f}{own / peer:8.3f}", flush=True)


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--data", type=Path, help="Runs of one length; by default simulated ones.")
    options.add_argument("--forms", action="store_true", help="Time arrays and frames instead.")
    arguments = options.parse_args()
    path = arguments.data
    runs = read_recording(path, Config()).examples if path else [*islice(simulated_runs(), 772)]
    X, y = np.array([run.values for run in runs]), np.array([run.label for run in runs])
    steps, batch = X.shape[2], X[np.arange(1_000) % len(X)]
    numba.set_num_threads(1)  # or aeon sets torch's threads back, which it shares
    torch.set_num_threads(1)
    threadpool_limits(1)
    if arguments.forms:
        forms(EarlyClassifier().fit(X, y), X)
        return

    ours, peers = EarlyClassifier(policy={"min_step": steps}), {}
    ours.fit(X[:: len(X) // 20], y[:: len(X) // 20])  # both sides load and compile first
    MiniRocketClassifier().fit(X[:: len(X) // 20], y[:: len(X) // 20])

    def fit_peers() -> None:
        for k in range(1, POINTS + 1):
            step = max(9, round(steps * k / POINTS))  # the shortest prefix that it takes
            peers[step] = MiniRocketClassifier().fit(X[..., :step], y)

    print(f"{'ms on one core':34}{'streamagent':>12}{'MiniRocket':>13}{'ratio':>8}")
    compare("training", lambda: seconds(lambda: ours.fit(X, y)), lambda: seconds(fit_peers), 3)

    # Means over the decision points. Our side includes taking the measurements between them.
    points, names = len(ours.model.points), iter(map(str, range(10**6)))

    def one_run() -> None:
        name = next(names)
        for row in X[0].T:
            ours.observe_one(name, row)

    def theirs(runs: np.ndarray) -> float:
        calls = (partial(peer.predict, runs[..., :step]) for step, peer in peers.items())
        return float(np.mean([seconds(call) for call in calls]))

    compare(
        "one run, at a decision point",
        lambda: seconds(one_run) / points,
        partial(theirs, X[:1]),
        50,
    )
    together = partial(seconds, partial(ours.decide, batch))
    compare(
        "1,000 runs, at a decision point", lambda: together() / points, partial(theirs, batch), 3
    )


if __name__ == "__main__":
    main()
