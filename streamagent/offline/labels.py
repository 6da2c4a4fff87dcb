"""Picks out the recorded runs that can be learned from or scored."""

from collections.abc import Sequence

import structlog

from streamagent.config import Task
from streamagent.core.runs import Example
from streamagent.errors import InputError

log = structlog.get_logger()


def labelled(examples: Sequence[Example], task: Task) -> list[Example]:
    """The runs that have a label. Each label must be one of the task's classes."""
    found = [example for example in examples if example.label is not None]
    if not found:
        raise InputError("no run has a label")
    if len(found) < len(examples):
        log.warning("runs without a label are left out", count=len(examples) - len(found))
    for example in found:
        if example.label not in task.classes:
            raise InputError(
                f"run {example.run_id} has the label {example.label!r}, which is not in"
                f" task.classes {list(task.classes)}"
            )
    return found
