"""Turns X, in any of its forms, and what is said about its runs into examples."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from sklearn.utils import column_or_1d  # type: ignore[import-untyped]

from streamagent.config import Config, Task
from streamagent.errors import InputError
from streamagent.formats.python_values import (
    AXES,
    as_arrays,
    as_facts,
    as_name,
    as_values,
    check_axes,
)
from streamagent.runs.example import Example

Runs = Any  # an array, a list of arrays, dicts or frames, or one long frame
PerRun = Iterable[Any] | None  # in the runs' order, by run id, or for each row of a long frame
ABOUT = {"label": "labels", "group": "groups", "plate": "plates"}


@dataclass(frozen=True)
class Data:
    examples: list[Example]
    channels: tuple[str, ...]
    interval: float | None = None
    labels: list[Any] = field(default_factory=list)  # each run's, as the caller gave it
    facts: tuple[str, ...] = ()


def read(
    X: Runs,
    config: Config,
    y: PerRun = None,
    groups: PerRun = None,
    plates: PerRun = None,
    facts: PerRun = None,
) -> Data:
    """An argument wins over what X itself says. The examples' labels are left to the caller."""
    given = {"label": y, "group": groups, "plate": plates}
    given = {key: _listed(key, values) for key, values in given.items() if values is not None}
    X = X.collect() if hasattr(X, "collect") else X  # a lazy frame
    runs = [] if _is_frame(X) else _as_list(X)
    runs = _plain_frames(runs, config.task) or runs
    if not runs or _is_frame(runs[0]):
        data, given = _from_frames(runs or X, config, given)
    else:
        data = (_from_dicts if isinstance(runs[0], Mapping) else _from_arrays)(runs, config.task)
        data = _cut(data, config.task, alike=getattr(X, "ndim", 1) > 1)
    ids, task = [example.run_id for example in data.examples], config.task
    about = {key: _for_each(ABOUT[key], values, ids) for key, values in given.items()}
    labels, examples = about.pop("label", data.labels), data.examples
    known = None if facts is None else _for_each("facts", _listed("facts", facts), ids)
    if known and not all(own is None or isinstance(own, Mapping) for own in known):
        raise InputError("facts must be a frame, or have a dict for each run")
    named = tuple(dict.fromkeys(name for own in known or () for name in own or ()))
    task = replace(task, facts=task.facts or named)
    for i, example in enumerate(examples if about or known else ()):
        changes: dict[str, Any] = {key: as_name(values[i]) for key, values in about.items()}
        if known:
            changes["facts"] = example.facts | as_facts(known[i] or {}, task)
        examples[i] = replace(example, **changes)
    return replace(data, examples=examples, labels=labels, facts=task.facts)


def _is_frame(value: object) -> bool:
    """A pandas frame whose columns are only numbered is an array."""
    return any(isinstance(name, str) for name in getattr(value, "columns", ()))


def _plain_frames(runs: list[Any], task: Task) -> list[Any] | None:
    """As arrays, if they hold the task's channels and nothing else. That spares the reader."""
    arrays = []
    for run in runs:
        if tuple(getattr(run, "columns", [None])) != task.channels:
            return None
        indexed = hasattr(run, "index") and any(run.index.names)
        if indexed or (values := run.to_numpy()).dtype.kind != "f" or np.isinf(values).any():
            return None
        arrays.append(values.T)
    return arrays


def _as_list(X: Any) -> list[Any]:
    if hasattr(X, "toarray"):
        raise InputError("sparse X is not supported: pass X.toarray()")
    X = np.asarray(X) if hasattr(X, "__array__") else X
    if isinstance(X, str | Mapping) or not np.iterable(X):
        raise InputError(f"{AXES}, or a list of runs, but is a {type(X).__name__}")
    if not (runs := list(X)):
        raise InputError("X has no runs")
    return runs


def _listed(key: str, values: Any) -> Any:
    """What may go by run id stays as it is."""
    if hasattr(values, "columns") and key == "facts":
        return values.to_dicts() if hasattr(values, "to_dicts") else values.to_dict("records")
    if getattr(values, "ndim", 1) != 1 or hasattr(values, "columns"):
        if np.shape(values)[1:] != (1,):
            raise InputError(f"each run has one {key}, but they are shaped {np.shape(values)}")
        return list(column_or_1d(np.asarray(values), warn=True))
    if hasattr(values, "keys"):
        return values
    return list(values if np.iterable(values) else np.asarray(values).ravel())


def _for_each(what: str, values: Any, ids: Sequence[str]) -> list[Any]:
    if isinstance(values, Mapping):
        by_id = {as_name(key): value for key, value in values.items()}
        if not by_id.keys() & set(ids):
            raise InputError(f"the {what} name none of the runs, which are {ids[:3]} and so on")
        return [by_id.get(run_id) for run_id in ids]
    if len(values) != len(ids):
        raise InputError(f"X has {len(ids)} runs on its first axis, but {len(values)} {what}")
    return _in_order(values)


def _in_order(values: Any) -> list[Any]:
    """A pandas series goes by position, and its array keeps its type."""
    return list(getattr(values, "array", values))


def _cut(data: Data, task: Task, *, alike: bool) -> Data:
    """One of a list of runs may be longer than any learned. One array has its axes wrong."""
    limit = task.max_steps
    if not (long := [e for e in data.examples if 0 < limit < e.values.shape[1]]):
        return data
    if alike:
        raise InputError(
            f"{AXES}. It has {long[0].values.shape[1]} steps, but task.max_steps is {limit}"
        )
    note = f"{len(long):,} runs are read up to step {limit:,} only (task.max_steps)"
    warnings.warn(note, stacklevel=2)
    return replace(data, examples=[replace(e, values=e.values[:, :limit]) for e in data.examples])


def _from_arrays(X: Sequence[Any], task: Task) -> Data:
    runs = as_arrays(X, task)
    channels = task.channels or tuple(f"ch{i + 1}" for i in range(len(runs[0])))
    return Data([Example(str(i), run) for i, run in enumerate(runs)], channels)


def _from_dicts(X: Sequence[Any], task: Task) -> Data:
    """Each channel has a series. Entries with one value may be facts, the group or the plate."""
    channels = task.channels or tuple(name for name in X[0] if np.ndim(X[0][name]))
    runs = []
    for i, run in enumerate(X):
        series = [as_values(run[name]) for name in channels if name in run]
        shapes = {values.shape for values in series}
        if len(series) < len(channels) or len(shapes) != 1 or series[0].ndim != 1:
            raise InputError(
                f"run {i} must have a series of steps for each of the channels {list(channels)},"
                f" all of one length, but has {list(run)[:20]} with the shapes {sorted(shapes)}"
            )
        runs.append(series)
    channels = tuple(map(str, channels))
    arrays = as_arrays(runs, replace(task, channels=channels))
    examples = [
        Example(
            str(i),
            values,
            group=as_name(run.get("group")),
            plate=as_name(run.get("plate")),
            facts=as_facts(run, task),
        )
        for i, (run, values) in enumerate(zip(X, arrays, strict=True))
    ]
    return Data(examples, channels)


def _from_frames(X: Any, config: Config, given: dict[str, Any]) -> tuple[Data, dict[str, Any]]:
    """Also returns what is left of `given`, once that which goes by row has become a column."""
    from streamagent.api import frames  # arrays need not wait for polars

    if several := isinstance(X, list):
        whole, table, config = frames.stacked(X, config)
    else:
        whole, table = X, frames.as_table(X)
    layout, notes = config.input.file, list[str]()
    if config.task.channels[:1] == ("ch1",) and "ch1" not in table.columns and not layout.values:
        raise InputError(
            "the model's channels have no names that columns could match: fit it on frames or"
            " with task.channels, or call the columns ch1, ch2 and so on"
        )
    by_row = {
        key: _in_order(values)
        for key, values in given.items()
        if not (several or isinstance(values, Mapping)) and len(values) == len(table)
    }
    if "label" not in given and (name := frames.column_name(table, "label", layout)):
        by_row["label"] = (whole if name in whole.columns else table)[name].to_list()
    export = frames.read_frame(frames.with_columns(table, by_row, layout), config, notes)
    for note in dict.fromkeys(notes):
        warnings.warn(note, stacklevel=2)
    examples, rest = export.examples, {k: v for k, v in given.items() if k not in by_row}
    steps = max(example.values.shape[1] for example in examples)
    check_axes(len(export.channels), steps, config.task, "give a frame a row for each step")
    rest = rest if several else {key: _by_index(values) for key, values in rest.items()}
    kinds = {as_name(label): label for label in set(by_row.get("label", ()))}
    labels = [kinds.get(example.label, example.label) for example in examples] if kinds else []
    return Data(examples, export.channels, export.interval, labels), rest


def _by_index(values: Any) -> Any:
    """`groupby` sorts a pandas series, so an index of ids has to say which run is which."""
    index = getattr(values, "index", None)
    if not (any(getattr(index, "names", ())) or getattr(index, "inferred_type", "") == "string"):
        return values
    keys = index.to_frame().itertuples(index=False)  # type: ignore[union-attr]
    return {
        "/".join(str(as_name(part)) for part in key): one
        for key, one in zip(keys, values, strict=True)
    }
