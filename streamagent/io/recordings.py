"""Reads recorded runs: long CSV with `run_id,step,label`, then a column per channel."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from streamagent.config import Config, Task
from streamagent.config.task import MAX_STEPS
from streamagent.core.runs import Example
from streamagent.errors import InputError
from streamagent.messages import MAX_MAGNITUDE

KEYS = ("run_id", "step", "label", "group")


@dataclass(frozen=True)
class Recording:
    task: Task  # the configured task, with its gaps filled from the file
    examples: list[Example]  # in the file's order, with channels in the task's order


def read_recording(path: Path, config: Config) -> Recording:
    try:
        table = pl.read_csv(path, infer_schema=False, glob=False)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise InputError(f"cannot read {path}: {str(error).splitlines()[0]}") from None
    channels = config.task.channels or tuple(c for c in table.columns if c not in KEYS)
    if absent := [c for c in ("run_id", "step", *channels) if c not in table.columns]:
        raise InputError(f"{path} lacks the columns {absent}; it has {table.columns}")
    if table.is_empty() or not channels:
        raise InputError(f"{path} has no measurements")
    try:
        table = table.with_columns(
            pl.col("step").cast(pl.Int64),
            *(pl.col(c).cast(pl.Float32) for c in channels),
            *(pl.lit(None).alias(key) for key in KEYS if key not in table.columns),
        )
    except pl.exceptions.PolarsError as error:
        raise InputError(f"{path}: {str(error).splitlines()[0]}") from None
    examples = []
    for run in table.partition_by("run_id"):
        run_id, steps = run["run_id"][0], run["step"].to_numpy()
        rows = run.select(channels).to_numpy()
        if not (steps.min() >= 1 and steps.max() <= (config.task.max_steps or MAX_STEPS)):
            raise InputError(f"{path}: run {run_id} has steps outside 1 to task.max_steps")
        if (np.abs(rows) > MAX_MAGNITUDE).any() or len(set(steps)) < len(steps):
            raise InputError(f"{path}: run {run_id} has a huge value or a repeated step")
        values = np.full((len(channels), steps.max()), np.nan, np.float32)
        values[:, steps - 1] = rows.T
        examples.append(Example(run_id, values, run["label"][0], True, run["group"][0]))
    classes = tuple(sorted({e.label for e in examples if e.label is not None}))
    found = Task(channels, classes, max(e.values.shape[1] for e in examples))
    return Recording(config.task.filled_from(found), examples)
