"""Time and peak memory of `train` and `predict`, as each size of the data grows tenfold."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

USUAL = {"runs": 700, "steps": 77, "channels": 5, "classes": 4}


def write(path: Path, runs: int, steps: int, channels: int, classes: int) -> None:
    """Simulated random walks, each class with a drift of its own."""
    random = np.random.default_rng(0)
    labels = random.integers(classes, size=runs)
    drifts = random.normal(0, 1 / steps**0.5, (classes, 1, channels))
    values = random.normal(drifts[labels], 1, (runs, steps, channels)).cumsum(1)
    keys = {
        "run_id": np.arange(runs).repeat(steps),
        "step": np.tile(np.arange(1, steps + 1), runs),
        "label": labels.repeat(steps),
    }
    columns = {f"c{i}": values[..., i].ravel() for i in range(channels)}
    pl.DataFrame(keys | columns).write_csv(path, float_precision=3)


def cost(*arguments: object) -> str:
    started = time.perf_counter()
    command = [sys.executable, "-m", "streamagent", *map(str, arguments)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return f"{time.perf_counter() - started:7.1f} s {usage.ru_maxrss / 1024:6.0f} MB"


def main() -> None:
    shapes = {"small": USUAL | {"runs": 70}, "usual": USUAL}
    shapes |= {f"10 x {key}": USUAL | {key: 10 * value} for key, value in USUAL.items()}
    print(f"--help {cost('--help')}\n{'':14}{'train':>19}{'predict':>19}")
    with tempfile.TemporaryDirectory() as folder:
        data, model = Path(folder, "runs.csv"), Path(folder, "model")
        for name, shape in shapes.items():
            write(data, **shape)
            print(
                f"{name:14}{cost('train', data, '-o', model)}{cost('predict', model, data)}",
                flush=True,
            )


if __name__ == "__main__":
    main()
