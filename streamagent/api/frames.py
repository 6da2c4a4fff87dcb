"""Hands pandas and polars frames to the reader of long tables, so they mean what a file would."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from streamagent.config import Config
from streamagent.config.input import FileLayout, listed
from streamagent.errors import InputError
from streamagent.formats.python_values import as_name
from streamagent.recordings.channels import aligned
from streamagent.recordings.columns import is_header, read_table
from streamagent.recordings.export import Export
from streamagent.recordings.names import first_of, position_columns
from streamagent.recordings.plates import name_runs
from streamagent.recordings.sections import read_long
from streamagent.recordings.sheets import Sheet
from streamagent.recordings.table import Header

PATH = Path("X")  # what errors call the frame; their line 1 is its first row


def as_table(frame: Any) -> pl.DataFrame:
    """A named index counts as a column. `polars.from_pandas` would need pyarrow."""
    if isinstance(frame, pl.DataFrame):
        return frame
    if levels := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(levels)
    if not frame.columns.is_unique:
        raise InputError(f"X has several columns of one name: {list(frame.columns)[:20]}")
    return pl.DataFrame([_series(column).alias(str(name)) for name, column in frame.items()])


def _series(column: Any) -> pl.Series:
    if (values := column.to_numpy()).dtype.kind in "biuf":
        return pl.Series(values)
    if values.dtype.kind in "mM":
        return pl.Series(values.astype(f"{values.dtype.kind}8[us]"))
    codes, distinct = column.factorize()  # a missing value gets -1, which is the last
    return pl.Series([*map(as_name, distinct), None], dtype=pl.String).gather(codes)


def column_name(table: pl.DataFrame, key: str, layout: FileLayout) -> str | None:
    """Where `label`, `group` or `plate` is."""
    found = first_of(table.columns, [getattr(layout, key) or key])
    return None if found is None else table.columns[found]


def with_columns(
    table: pl.DataFrame, columns: Mapping[str, Sequence[object]], layout: FileLayout
) -> pl.DataFrame:
    """Sets each row's `label`, `group` or `plate`."""
    for key, values in columns.items():
        names = {value: as_name(value) for value in set(values)}
        name = column_name(table, key, layout) or getattr(layout, key) or key
        table = table.with_columns(pl.Series(name, [names.get(v) for v in values], pl.String))
    return table


def stacked(frames: Sequence[Any], config: Config) -> tuple[Any, pl.DataFrame, Config]:
    """A frame for each run as one frame, that as a long table, and how the table is read."""
    for i, frame in enumerate(frames):
        if type(frame) is not type(frames[0]) or set(frame.columns) != set(frames[0].columns):
            raise InputError(
                f"run {i} must be a frame like run 0, with the columns {list(frames[0].columns)}"
            )
        if not len(frame):
            raise InputError(f"run {i} has no rows")
    if isinstance(frames[0], pl.DataFrame):
        whole = pl.concat(frames, how="diagonal_relaxed")
    else:
        whole = sys.modules["pandas"].concat(frames)
    table, layout = as_table(whole), config.input.file
    ids = (first_of(table.columns, [name]) for name in ("run_id", *listed(layout.run_id)))
    table = table.drop({table.columns[column] for column in ids if column is not None})
    runs = np.repeat(np.arange(len(frames)), [len(frame) for frame in frames])
    table = table.with_columns(run_id=runs)
    if position_columns(table.columns, layout) == (None, None) and not layout.time:
        steps = pl.int_range(1, pl.len() + 1).over("run_id")
        table = table.with_columns(steps.alias(layout.step or "step"))
    return whole, table, _with_layout(config, run_id="run_id")


def read_frame(table: pl.DataFrame, config: Config, notes: list[str]) -> Export:
    layout = config.input.file
    if not is_header(table.columns, layout):
        raise InputError(
            f"one frame must have a row for each run and step, with the columns {layout.run_id}"
            f" (input.file.run_id) and step or time, but X has {table.columns[:20]}. Pass one run"
            " of steps x channels as [X], and runs x steps as X.to_numpy()"
        )
    if table.is_empty():
        raise InputError("X has no rows")
    _, step = position_columns(table.columns, layout)
    if step is not None and table.dtypes[step].is_numeric() and table[:, step].min() == 0:
        table = table.with_columns(pl.nth(step) + 1)  # Python counts from 0
    try:
        table = table.with_columns(
            pl.col(pl.Float32, pl.Float64).fill_nan(None),
            pl.col(pl.Boolean).cast(pl.Int8),
            pl.selectors.duration() + datetime(2000, 1, 1),  # a run counts from its first time
        )
        header = _as_text(table)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"each cell of X must hold one value: {error}") from None
    export = read_long([header.sheet], [header], _with_layout(config, decimal="point"), notes)
    gaps = any(column.has_nulls() for column in table)
    if gaps and not layout.only and (lost := _runs_in(table, config) - len(export.examples)) > 0:
        raise InputError(f"{lost} runs of X have no values at all: remove them")
    (export,) = aligned([export], notes)
    runs = name_runs([export], notes, by_file=False, growing=False)
    return replace(export, examples=[run.example for run in runs])


def _as_text(table: pl.DataFrame) -> Header:
    table.write_csv(text := BytesIO(), include_header=False)
    return Header(Sheet.of(PATH, text.getvalue()), table.columns, ",", 0)


def _runs_in(table: pl.DataFrame, config: Config) -> int:
    """The reader passes over a file's unused wells. Here that would shift the answers."""
    _, roles = read_table(_as_text(table.head(1)), config)
    plates = [c for key, c in roles.about.items() if key == "plate" and not table[:, c].has_nulls()]
    return table[:, list({*roles.run_id, *plates})].n_unique()


def _with_layout(config: Config, **changes: Any) -> Config:
    layout = replace(config.input.file, **changes)
    return replace(config, input=replace(config.input, file=layout))
