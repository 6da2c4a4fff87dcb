"""Which of the labels that came for a run counts. Every reader of the labels topic asks this."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from streamagent.messages import WITHDRAWN, Label


class Arrival(NamedTuple):
    """A label or a withdrawal, with where and when it reached the bus."""

    label: Label
    timestamp: int
    partition: int


def label_that_counts(arrivals: Iterable[Arrival], classes: Collection[str]) -> Label | None:
    """The latest of one run's labels that is of a known class, unless a withdrawal came after it.

    Give each partition's arrivals in their order: there the later one wins, whatever its sender's
    clock said. Without `classes`, every class is known. A correction need not repeat the group,
    but a withdrawal takes that back too.
    """
    clocks: dict[int, int] = {}
    timed = []
    for label, timestamp, partition in arrivals:
        clocks[partition] = max(timestamp, clocks.get(partition, 0))
        timed.append((clocks[partition], label))
    found, group = None, None
    for _, label in sorted(timed, key=lambda item: item[0]):
        if label.label == WITHDRAWN:
            found, group = None, None
            continue
        group = label.group or group
        if label.label in classes or not classes:
            found = label._replace(group=group)
    return found
