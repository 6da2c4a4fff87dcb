"""Writes simulated plates as a plate reader would export them, each with its plate map."""

from collections.abc import Sequence
from itertools import groupby, islice
from pathlib import Path

from streamagent.errors import InputError
from streamagent.formats.files import write_atomically
from streamagent.offline.simulate import TASK, WELLS, simulated_plates
from streamagent.runs.example import Example

RUNS = 22 * len(WELLS)  # enough of the rarest class for early answers, and three plates to spare
CHANNELS = "od600", "fluorescence"
MINUTES = 10  # between two readings


def write_exports(folder: Path, runs: int, seed: int) -> int:
    """Returns the number of plates. Simulated files must never end up among real ones."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise InputError(f"{folder} is not empty: give simulated exports a folder of their own")
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    number = 0
    plates = groupby(islice(simulated_plates(seed), runs), lambda run: run.plate)
    for number, (_, plate) in enumerate(plates, 1):
        wells = list(plate)
        write_atomically(folder / f"sim-{number:02}.csv", _export(wells).encode())
        write_atomically(folder / f"sim-{number:02}.map.csv", _plate_map(wells).encode())
    return number


def _export(runs: Sequence[Example]) -> str:
    """A block for each channel, with a row for each time and a column for each well."""
    lines = []
    for channel in CHANNELS:
        row = TASK.channels.index(channel)
        lines += [channel, ",".join(["Time", *WELLS[: len(runs)]])]
        for step in range(TASK.max_steps):
            hours, minutes = divmod(step * MINUTES, 60)
            values = (f"{run.values[row, step]:.4g}" for run in runs)
            lines.append(",".join([f"{hours}:{minutes:02}:00", *values]))
        lines.append("")
    return "\n".join(lines)


def _plate_map(runs: Sequence[Example]) -> str:
    labels = {well: str(run.label) for well, run in zip(WELLS, runs, strict=False)}
    rows, columns = (sorted({well[part] for well in WELLS}) for part in (0, 1))
    grid = [[row, *(labels.get(row + column, "") for column in columns)] for row in rows]
    return "".join(",".join(line) + "\n" for line in [["label", *columns], *grid])
