"""Picks out the recorded runs that can be learned from or scored."""

import warnings
from collections.abc import Sequence

from streamagent.config import Task
from streamagent.errors import InputError
from streamagent.runs.example import Example, usable_units


def labelled(examples: Sequence[Example], task: Task) -> list[Example]:
    """The runs that have a label. Each label must be one of the task's classes."""
    found = [example for example in examples if example.label is not None]
    if not found:
        raise InputError("no run has a label")
    if len(found) < len(examples):
        warnings.warn(
            f"runs without a label are left out: {len(examples) - len(found)}", stacklevel=3
        )
    for example in found:
        if example.label not in task.classes:
            raise InputError(
                f"run {example.run_id} has the label {example.label!r}, which is not in"
                f" task.classes {list(task.classes)}"
            )
    return found


def for_learning(examples: Sequence[Example], task: Task) -> list[Example]:
    """The labelled runs, with a warning if a class cannot be told from its plate."""
    found = labelled(examples, task)
    pairs = zip(found, usable_units(found), strict=True)
    if classes := sorted({str(run.label) for run, group in pairs if run.unit != group}):
        warnings.warn(
            f"nearly all runs of {classes} are on one plate or in one group each, which"
            " cannot be held out: the model may take its quirks for the class",
            stacklevel=3,
        )
    return found
