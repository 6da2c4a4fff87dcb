"""Learning from one more plate, on one CPU core and on any GPU, beside refitting boosted trees."""

import time
from dataclasses import replace
from itertools import islice

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from benchmarks.trees import Trees
from streamagent.config import Config, Learning
from streamagent.offline.simulate import TASK, simulated_runs
from streamagent.online.learner import Learner
from streamagent.runs.example import Example

PLATE, ROUNDS = 96, 10  # enough rounds for one of them to fit the read-outs again
SIZES = 2_000, 50_000


def round_seconds(device: str, runs: list[Example], remembered: int) -> list[float]:
    """Of rounds that each have a plate's runs more. A model's tensors end on the CPU."""
    learner, coming = Learner(Config(task=TASK, learning=Learning(device=device))), iter(runs)
    times = []
    for count in remembered, *[PLATE] * ROUNDS:
        for run in islice(coming, count):
            learner.remember(run)
        started = time.perf_counter()
        learner.learn()
        times.append(time.perf_counter() - started)
    return times[1:]


def main() -> None:
    torch.set_num_threads(1)
    threadpool_limits(1)
    coming = enumerate(islice(simulated_runs(), max(SIZES) + PLATE * ROUNDS))
    runs = [replace(run, plate=str(i // PLATE)) for i, run in coming]
    started = time.perf_counter()
    Trees(TASK, runs[: min(SIZES)])
    refit = time.perf_counter() - started
    print(f"Boosted trees are fitted to {min(SIZES):,} runs in {refit:.1f} s")
    for device in ["cpu"] + ["cuda"] * torch.cuda.is_available():
        for size in SIZES:
            times = round_seconds(device, runs, size)
            print(
                f"{size:6,} runs on {device}: median {np.median(times):.2f} s,"
                f" most {max(times):.2f} s, mean {np.mean(times) / refit:.3f} of the trees' time"
            )


if __name__ == "__main__":
    main()
