"""What the internal topics hold. Each record is MessagePack, after a byte with its format version.

The models topic has parts of model files, which carry their own.
"""

import zlib
from contextlib import suppress
from typing import Any, TypeVar, get_args

import msgspec
import numpy as np
from msgspec import Struct

from streamagent.config import Task
from streamagent.errors import InputError
from streamagent.messages import Decision, Facts, PlateDecision
from streamagent.online.outcome import Outcome
from streamagent.runs.example import Example
from streamagent.runs.placing import Placer

FORMAT = 2  # it added only fields that have defaults, so records of format 1 read as they are
REUSED_KEY = b"\xff"  # ends a key; no id can, since it is not UTF-8
PLATE = "plate"  # starts a plate's key in the changelog, where a run's has the number of a block
T = TypeVar("T")


class Block(Struct, tag=True):
    """Changelog: some steps of a run. The run's newest block holds its current status."""

    shape: int
    values: bytes  # float32, step after step
    ahead: dict[int, bytes]
    final: int
    conflict: int
    reused: bool
    looked: int
    group: str | None
    decision: Decision | None
    seen: float
    trail: bytes
    config_hash: str
    recorded: int
    placer: Placer | None = None
    plate: str | None = None
    facts: Facts = {}
    decision_id: str | None = None
    early: str | None = None
    whole: str | None = None


class PlateStatus(Struct, tag=True):
    """Changelog: a plate, without its wells."""

    control: bool
    expected: int
    cleared: int
    decision: PlateDecision | None
    seen: float
    absent: set[str]


class Retired(Struct, tag=True):
    """Changelog: all that is left of a decided run, so that it is never decided again."""

    at: float
    start: bytes  # its first few steps, which tell a repeat of it from another run
    times: tuple[float, float] | None  # of its first and last reading, if they had times
    reused: bool = False


class Started(Struct, tag=True):
    """Starts: a decider has met the run on this partition of the measurements."""

    partition: int


class Position(Struct, tag=True):
    """Changelog: how far the input's partition has been read."""

    offset: int


class RunRecord(Struct):
    """Runs topic: a decision, and the measurements so far."""

    shape: int
    decision: Decision
    values: bytes  # float32, step after step
    complete: bool
    reused: bool  # a label for this id may be meant for another run
    group: str | None
    trail: bytes  # see `deciding.trail`
    config_hash: str
    early: str | None = None  # see `deciding.episode`
    whole: str | None = None

    def outcome(self, task: Task, label: str | None = None, group: str | None = None) -> Outcome:
        values = np.frombuffer(self.values, np.float32).reshape(-1, len(task.channels)).T
        decision = self.decision
        about = group or self.group, decision.unbiased, decision.plate, decision.facts
        run = Example(decision.run_id, values, label, self.complete, *about)
        return Outcome(run, decision, self.early, self.whole, self.reused)


class Reused(Struct):
    """Runs topic, under a run's id and `REUSED_KEY`: another run has since come under that id."""


class Published(Struct, tag=True):
    """Events: a model file has been written to the models topic."""

    at: float
    version: int
    runs: int  # that it learned from
    passed: bool  # the gate
    cost: float | None  # on the runs that the gate used
    live_cost: float | None
    calibration_runs: dict[str, int] = {}  # by class with a guarantee; format 1 only
    offset: int = 0  # its parts lie at or after this offset
    parts: int = 0
    sha256: str = ""
    removed: list[int] = []  # older versions that were deleted to make room
    reason: str = ""  # why it passed or failed


class Promoted(Struct, tag=True):
    """Events: this version is now live."""

    at: float
    version: int
    by_person: bool


class RolledBack(Struct, tag=True):
    """Events: the live version is withdrawn, and this one is live again."""

    at: float
    version: int
    by_person: bool


class Released(Struct, tag=True):
    """Events: a rollback no longer holds the live version."""

    at: float


class Drift(Struct, tag=True):
    """Events: drift was found, or the recovery from it is over."""

    at: float
    recovering: bool


class Paused(Struct, tag=True):
    """Events: early answers pause, since this class's limit is broken. None ends the pause."""

    at: float
    broken: str | None


class Configured(Struct, tag=True):
    """Events: a process started or reloaded. After an error the settings are the old ones."""

    at: float
    config_hash: str
    settings: dict[str, Any]
    error: str
    initial_sha256: str | None  # of the file in `model.initial`


class LearnerStarted(Struct, tag=True):
    """Events: any learner that started before this one must stand down."""

    at: float
    name: str


class Forgotten(Struct, tag=True):
    """Events: whatever any topic holds under these ids, now or later, must be passed over."""

    at: float
    run_ids: list[str]


class CarriedOver(Struct, tag=True):
    """Events: these topics began with the runs of an earlier task, which has its own."""

    at: float
    prefix: str


class TopicsNoted(Struct, tag=True):
    """Events: the Kafka topics that are relied on from now, so that one made anew is noticed."""

    at: float
    identities: dict[str, str]  # by `Topic`
    lost: list[int]  # model versions that went with an earlier topic


Event = (
    Published
    | Promoted
    | RolledBack
    | Released
    | Drift
    | Paused
    | Configured
    | LearnerStarted
    | Forgotten
    | CarriedOver
    | TopicsNoted
)
EVENT_TYPES = {kind.__name__ for kind in get_args(Event)}


def run_in_state(key: bytes | None) -> str | None:
    """The run that a key of the changelog belongs to."""
    part, _, name = (key or b"").decode(errors="replace").partition(":")
    return name if part.isdigit() else None


def shape_of(task: Task) -> int:
    """Tells whether stored values mean what the task says."""
    return zlib.crc32(msgspec.json.encode([task.channels, task.max_steps]))


def pack(record: Struct) -> bytes:
    return bytes([FORMAT]) + msgspec.msgpack.encode(record)


def unpack(data: bytes, kind: type[T] | Any) -> T:
    if not (data and 1 <= data[0] <= FORMAT):
        raise InputError(
            f"a stored record has format {list(data[:1])}; this release reads up to {FORMAT}"
        )
    try:
        return msgspec.msgpack.decode(data[1:], type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InputError(f"a stored record is damaged: {error}") from None


class _Tagged(Struct):
    type: str


def unpack_event(data: bytes) -> Event | None:
    """None for a type of event that a later release has added."""
    with suppress(msgspec.DecodeError, UnicodeDecodeError):  # `unpack` names the damage
        if msgspec.msgpack.decode(data[1:], type=_Tagged).type not in EVENT_TYPES:
            return None
    event: Event = unpack(data, Event)
    return event
