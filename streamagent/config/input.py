"""How instruments' own messages and files are read."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from streamagent.config.base import Section, setting
from streamagent.errors import InputError

TimeUnit = Literal["ns", "us", "ms", "s", "min", "h", "d"]
Names = str | tuple[str, ...]


def listed(names: Names) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else names


@dataclass(frozen=True)
class MessageMapping(Section):
    """Where a JSON message holds a measurement. Paths are JMESPath."""

    each: str | None = setting(None, "The path of an array whose items are the measurements.")
    run_id: Names = setting(
        (), "One path, or several whose values are joined with `/`. `$key` is the Kafka key."
    )
    step: str | None = setting(None, "The path of the step.")
    time: str | None = setting(None, "The path of the time, in place of `step`.")
    time_unit: TimeUnit = setting("s", "The unit of a time that is a plain number.")
    values: dict[str, str] = field(
        default_factory=dict, metadata={"description": "Each channel's path."}
    )
    channel: str | None = setting(None, "The path of the channel's name, in place of `values`.")
    value: str | None = setting(None, "The path of that channel's value.")
    last: str | None = setting(None, "A path that is true on a run's last measurement.")
    group: str | None = setting(None, "The path of the name that replicates share.")
    plate: str | None = setting(None, "The path of the plate's name.")
    facts: dict[str, str] = field(
        default_factory=dict, metadata={"description": "The path of each of `task.facts`."}
    )
    elapsed: bool = setting(
        False, "Set it if a time named `timestamp` counts from the run's start, not from 1970."
    )
    merge: bool = setting(
        False, "Set it if a step's channels come in several messages. `channel` implies it."
    )
    unchanged: bool = setting(
        False, "Set it if a channel that a message leaves out keeps its last value."
    )

    def __post_init__(self) -> None:
        if not self.run_id:
            raise InputError("needs run_id")
        if bool(self.step) == bool(self.time):
            raise InputError("needs either step or time")
        if not (bool(self.channel) == bool(self.value) != bool(self.values)):
            raise InputError("needs either values, or channel and value")


@dataclass(frozen=True)
class LabelMapping(Section):
    """Where a JSON message holds a label. Paths are JMESPath."""

    each: str | None = setting(None, "The path of an array whose items are the labels.")
    run_id: Names = setting(
        "run_id", "One path, or several whose values are joined with `/`. `$key` is the Kafka key."
    )
    label: str = setting("label", "The path of the class.")
    group: str | None = setting(None, "The path of the name that replicates share.")


@dataclass(frozen=True)
class FileLayout(Section):
    """Which column of a recorded-runs file holds what. Case, spaces and `_` do not matter."""

    run_id: Names = setting(
        "run_id",
        "The column of run ids, or several to join with `/`. A column of wells also serves.",
        min_length=1,
    )
    step: str | None = setting(None, "The column of steps; by default `step`.")
    time: str | None = setting(None, "The column of times; by default `time`, if there is no step.")
    time_unit: TimeUnit | None = setting(
        None, "The unit of times that are plain numbers; by default the header's, or seconds."
    )
    label: str | None = setting(None, "The column of classes; by default `label`.")
    group: str | None = setting(None, "The column that replicates share; by default `group`.")
    plate: str | None = setting(None, "The column of plates; by default `plate`.")
    values: dict[str, str] = field(
        default_factory=dict, metadata={"description": "A channel's column, if named otherwise."}
    )
    channel: str | None = setting(None, "The column that names each row's channel.")
    value: str | None = setting(None, "The column of that channel's values.")
    wells: str = setting(
        r"([A-Z]|A[A-F])\d\d?|(well ?)?\d{1,4}",
        "Without a run id column, each column whose name matches this pattern is a run.",
    )
    labels: Path | None = setting(None, "A file of labels: a table, or a plate map.")
    decimal: Literal["point", "comma"] | None = setting(
        None, "The decimal mark, if a number such as 1,234 leaves it open."
    )
    dates: Literal["day_first", "month_first"] | None = setting(
        None, "The order in a date such as 01/02/2027."
    )
    encoding: str | None = setting(
        None, "The encoding of text files; by default UTF-8, UTF-16 or Windows-1252."
    )
    sheet: str | None = setting(None, "The sheet or `[section]`, if several hold runs.")
    only: dict[str, str | int] = field(
        default_factory=dict,
        metadata={"description": "Keeps a long table's rows that have these values, by column."},
    )

    def __post_init__(self) -> None:
        if self.step and self.time:
            raise InputError("takes step or time, not both")
        if bool(self.channel) != bool(self.value):
            raise InputError("takes channel and value together")
        try:
            re.compile(self.wells)
            "".encode(self.encoding or "utf-8")
        except re.error as error:
            raise InputError(f"wells is not a regular expression: {error}") from None
        except (LookupError, UnicodeError):
            raise InputError(f"there is no encoding {self.encoding!r}") from None


@dataclass(frozen=True)
class Input(Section):
    """How messages and files that are not in the native form are read."""

    interval_seconds: float | None = setting(
        None, "The time from one step to the next. By default a file's own times give it.", ge=1e-6
    )
    measurements: MessageMapping | None = setting(
        None, "Set it to read an instrument's own messages."
    )
    labels: LabelMapping | None = setting(None, "Set it to read a lab system's own messages.")
    file: FileLayout = FileLayout()
    folder: Path | None = setting(None, "A folder of exports and label files to watch.")
    finished_after_seconds: float | None = setting(
        None,
        "A watched file that is unchanged for this long is finished."
        " See [the rules](bench.md#when-a-file-is-finished).",
        gt=0,
    )

    def __post_init__(self) -> None:
        if self.measurements and self.measurements.time and not self.interval_seconds:
            raise InputError("measurements.time needs interval_seconds")
