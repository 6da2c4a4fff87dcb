"""Reads runs, readings, names and facts as the Python API is given them."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamagent.config import Task
from streamagent.errors import InputError
from streamagent.messages import MAX_MAGNITUDE, Facts
from streamagent.runs.example import Values

Reading = Mapping[str, float | None] | ArrayLike  # by channel name, or in the channels' order
TOO_LARGE = f"a value is beyond {MAX_MAGNITUDE:g}; use NaN or None for a missing one"
AXES = "X must be runs x channels x steps, or runs x steps for one channel"
SWAP = "for runs x steps x channels, pass X.transpose(0, 2, 1), or run.T for each run of a list"


def as_name(value: object) -> str | None:
    """The same text for 1 and 1.0, and None for whatever stands for a missing value."""
    if isinstance(value, float | np.floating):
        return None if np.isnan(value) else str(int(value) if value.is_integer() else value)
    return None if value is None or str(value) in ("", "<NA>") else str(value)  # pandas' own


def _floats(values: object) -> NDArray[np.float64]:
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"values must be numbers: {error}") from None


def as_values(values: object) -> Values:
    if getattr(getattr(values, "dtype", None), "kind", "") == "c":
        raise InputError("Complex data not supported")
    if (np.abs(array := _floats(values)) > MAX_MAGNITUDE).any():
        raise InputError(TOO_LARGE)
    return array.astype(np.float32)


def as_row(values: Any, task: Task) -> list[float]:
    """A row of a pandas frame goes by its names too, if it has any."""
    names = list(values.keys()) if hasattr(values, "keys") else None
    if names is not None and (isinstance(values, Mapping) or set(names) & set(task.channels)):
        if unknown := [name for name in names if name not in task.channels]:
            raise InputError(f"unknown channels {unknown}; the task has {list(task.channels)}")
        values = [values.get(name) for name in task.channels]
    row: list[float] = _floats(values).ravel().tolist()
    if any(abs(value) > MAX_MAGNITUDE for value in row):
        raise InputError(TOO_LARGE)
    task.check_width(len(row))
    return row


def as_arrays(X: Sequence[Any], task: Task) -> list[Values]:
    """Each run as channels x steps. Refuses axes that look swapped, since nothing names them."""
    runs = [as_values(run) for run in X]
    if any(run.ndim == 0 for run in runs):
        raise InputError(f"{AXES}, but is one series. Reshape your data: pass one run as [X]")
    runs = [np.atleast_2d(run) for run in runs]
    for i, run in enumerate(runs):
        if run.ndim != 2 or not run.size:
            raise InputError(f"{AXES}, with one step or more, but run {i} is shaped {run.shape}")
    width, steps = len(task.channels or runs[0]), max(run.shape[1] for run in runs)
    for i, run in enumerate(runs):
        if len(run) != width:
            wanted = f"the channels are {list(task.channels)}" if task.channels else None
            raise InputError(
                f"{AXES}. Run {i} has {len(run)} channels x {run.shape[1]} steps, but"
                f" {wanted or f'run 0 has {width} channels'}. Pass one run as [X]; {SWAP}"
            )
    check_axes(width, steps, task, f"mind the axes: {AXES}; {SWAP}")
    if steps == 1 < task.max_steps and np.ndim(X[0]) == 1:
        raise InputError(f"{AXES}, and would be {len(runs)} runs of one step: pass one as [X.T]")
    return runs


def check_axes(channels: int, steps: int, task: Task, advice: str) -> None:
    """More channels than steps is far more often a mistake than a spectrum."""
    if channels > steps and not task.channels:
        raise InputError(
            f"X would have {channels} channels of only {steps} steps. If that is so, name them in"
            f" task.channels. Otherwise, {advice}"
        )


def as_facts(given: Mapping[str, object], task: Task) -> Facts:
    known = ((name, given[name]) for name in task.facts if as_name(given.get(name)) is not None)
    return {name: float(value) if isinstance(value, Real) else str(value) for name, value in known}
