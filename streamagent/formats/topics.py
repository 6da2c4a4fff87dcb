"""The topics, what each keeps, and the records that go through them."""

from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from streamagent.config import Config

Offsets = dict[int, int]  # partition -> the offset of the next record
DAY = 86_400
NEW_TASK = (
    "a changed task needs a new topics.prefix, and `streamagent carry-over` brings the runs and"
    " labels along (docs/records.md, Changing the task)"
)


class Topic(StrEnum):
    MEASUREMENTS = "measurements"
    LABELS = "labels"
    DECISIONS = "decisions"
    PLATES = "plates"
    CORRECTIONS = "corrections"
    REJECTED = "rejected"
    STATE = "state"  # the deciders' changelog, partition for partition with the measurements
    STARTS = "starts"  # the partition on which each run began
    RUNS = "runs"  # each decided run with its measurements, for the learner
    MEMORY = "memory"  # the labelled runs that the learner remembers, however old
    MODELS = "models"  # model files, in parts
    EVENTS = "events"  # which versions exist, and which is live


@dataclass(frozen=True)
class Keeping:
    """What a topic keeps."""

    compacted: bool  # only each key's latest record; a record without a value removes the key
    seconds: float | None  # None is for ever


def keeping(topic: Topic, config: Config) -> Keeping:
    retention = config.stream.retention_days * DAY
    match topic:
        case Topic.MEASUREMENTS:
            return Keeping(False, min(7 * DAY, retention))
        case Topic.RUNS:
            return Keeping(True, retention)
        case Topic.STATE | Topic.MEMORY | Topic.MODELS:
            return Keeping(True, None)
        case Topic.EVENTS:
            return Keeping(False, None)
        case _:
            return Keeping(False, retention)


class Record(NamedTuple):
    partition: int
    offset: int
    timestamp: int  # milliseconds since 1970
    key: bytes | None
    value: bytes | None


class Outgoing(NamedTuple):
    topic: Topic
    key: bytes | None
    value: bytes | None
    partition: int | None = None
