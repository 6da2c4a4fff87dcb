"""The public JSON messages: measurements and labels in; decisions and rejections out."""

import base64
import hashlib
import math
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Generic, TypeVar

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.structs import astuple

from streamagent.config import Task
from streamagent.errors import InputError
from streamagent.formats.topics import Outgoing, Record, Topic
from streamagent.messages import (
    MAX_ID_LENGTH,
    MAX_MAGNITUDE,
    WITHDRAWN,
    Correction,
    Decision,
    Label,
    Measurement,
    PlateDecision,
)

MAX_MESSAGE_BYTES = 1 << 20
MAX_ARRAY_LENGTH = 10_000
KEPT_BYTES = 512 << 10  # of a rejected message, so that its rejection fits Kafka's 1 MB
SHOWN_BYTES = 16 << 10

Name = Annotated[str, Meta(min_length=1, max_length=MAX_ID_LENGTH)]
Text = Annotated[str, Meta(max_length=MAX_ID_LENGTH)]  # empty is as good as absent
Whole = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
Number = Annotated[float, Meta(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
Array = Annotated[list[Raw], Meta(max_length=MAX_ARRAY_LENGTH)]
Fact = Text | Number | bool | None
UNREADABLE = msgspec.DecodeError, ValueError, TypeError, ArithmeticError, RecursionError
T = TypeVar("T")


class Decoder(Generic[T]):
    """Turns a message into its items. It never raises: a bad item comes back as its error."""

    def __init__(self, shape: Any, convert: Callable[[Any], T]) -> None:
        self._message = msgspec.json.Decoder(shape | Array).decode
        self._item = msgspec.json.Decoder(shape).decode
        self._convert = convert

    def __call__(
        self, data: bytes | None, key: bytes | None = None
    ) -> Sequence[tuple[bytes, T | InputError]]:
        """Each item's own bytes, and what they mean."""
        if not data:
            return [(b"", InputError("the message is empty"))]
        if len(data) > MAX_MESSAGE_BYTES:
            return [(data, InputError(f"the message is over {MAX_MESSAGE_BYTES:,} bytes"))]
        found = self._attempt(self._message, data)
        if type(found) is list:
            return [(item, self._attempt(self._item, item)) for item in map(bytes, found)]
        return [(data, found)]

    def _attempt(self, decode: Callable[[bytes], Any], data: bytes) -> Any:
        try:
            found = decode(data)
            return found if type(found) is list else self._convert(found)
        except UNREADABLE as error:
            return explained(error)


def explained(error: Exception) -> InputError:
    """Why a message could not be read, for its sender."""
    if isinstance(error, RecursionError):
        return InputError("the JSON is nested too deeply")
    garbled = isinstance(error, msgspec.DecodeError | UnicodeDecodeError)
    if garbled and not isinstance(error, msgspec.ValidationError):
        return InputError(f"not JSON: {error}")
    return InputError(str(error))


def measurement_decoder(task: Task) -> Decoder[Measurement]:
    by_name = msgspec.defstruct(
        "Values",
        [(f"c{i}", Number | None, None) for i in range(len(task.channels))],
        rename={f"c{i}": name for i, name in enumerate(task.channels)},
        forbid_unknown_fields=True,
        gc=False,
    )
    known = msgspec.defstruct(
        "Facts",
        [(f"f{i}", Fact, None) for i in range(len(task.facts))],
        rename={f"f{i}": name for i, name in enumerate(task.facts)},
    )
    fields: list[Any] = [
        ("run_id", Name | Whole),
        ("step", int),
        ("values", list[Number | None] | by_name),
        ("last", bool, False),
        ("group", Name | None, None),
        ("plate", Text | Whole | None, None),
        ("facts", known | None if task.facts else Raw, None),
    ]

    def convert(message: Any) -> Measurement:
        step, values = message.step, message.values
        if type(values) is list:
            task.check_width(len(values))
        else:
            values = astuple(values)
        if None in values:
            values = [math.nan if value is None else value for value in values]
        last = task.ends_at(step) or message.last
        plate, facts = None if message.plate in (None, "") else str(message.plate), None
        if task.facts and message.facts:
            given = zip(task.facts, astuple(message.facts), strict=True)
            facts = {
                k: str(v).lower() if type(v) is bool else v for k, v in given if v not in (None, "")
            }
        return Measurement(
            str(message.run_id), step, values, last, message.group, None, None, plate, facts
        )

    return Decoder(msgspec.defstruct("Measurement", fields, gc=False), convert)


class _Label(Struct):
    run_id: Name | Whole
    label: Name | Whole | None = None
    group: Name | None = None
    withdraw: bool | None = None


def label_decoder() -> Decoder[Label]:
    def convert(message: _Label) -> Label:
        if message.withdraw:
            return Label(str(message.run_id), WITHDRAWN)
        if message.label is None:
            raise InputError('`label` is missing or null; to take one back, send "withdraw": true')
        return Label(str(message.run_id), str(message.label), message.group)

    return Decoder(_Label, convert)


def measurement_message(measurement: Measurement, channels: Sequence[str]) -> Outgoing:
    run_id, step, values, last, group, _, _, plate, facts = measurement
    body = {"run_id": run_id, "step": step, "values": dict(zip(channels, values, strict=True))}
    optional = {"last": last, "group": group, "plate": plate, "facts": facts}
    body |= {name: value for name, value in optional.items() if value}
    key = (plate or run_id).encode()  # a plate's wells must meet in one decider
    return Outgoing(Topic.MEASUREMENTS, key, msgspec.json.encode(body))  # NaN is null


def label_message(label: Label) -> Outgoing:
    body = {key: value for key, value in label._asdict().items() if value is not None}
    if label.label == WITHDRAWN:
        body = {"run_id": label.run_id, "withdraw": True}
    return Outgoing(Topic.LABELS, label.run_id.encode(), msgspec.json.encode(body))


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def decision_id(name: str, measured: float) -> str:
    """`measured` is when the deciding measurement was sent, which tells runs with one id apart."""
    return hashlib.blake2b(f"{name} {measured:.3f}".encode(), digest_size=16).hexdigest()


def decision_message(decision: Decision, config_hash: str, measured: float, now: float) -> Outgoing:
    body = {
        "decision_id": decision_id(decision.run_id, measured),
        **msgspec.to_builtins(decision),
        "config_hash": config_hash,
        "decided_at": timestamp(now),
        "age_seconds": round(max(0.0, now - measured), 3),
    }
    return Outgoing(Topic.DECISIONS, decision.run_id.encode(), msgspec.json.encode(body))


def plate_message(decision: PlateDecision, config_hash: str, now: float) -> Outgoing:
    body = msgspec.to_builtins(decision) | {
        "config_hash": config_hash,
        "decided_at": timestamp(now),
    }
    return Outgoing(Topic.PLATES, decision.plate.encode(), msgspec.json.encode(body))


def correction_message(correction: Correction, decision_id: str | None, now: float) -> Outgoing:
    body = msgspec.to_builtins(correction) | {
        "decision_id": decision_id,
        "corrected_at": timestamp(now),
    }
    return Outgoing(Topic.CORRECTIONS, correction.run_id.encode(), msgspec.json.encode(body))


def rejection_message(topic: str, record: Record, original: bytes, cause: InputError) -> Outgoing:
    body = {
        "cause": str(cause)[:1_000],
        "topic": topic,
        "partition": record.partition,
        "offset": record.offset,
        "key": None if record.key is None else record.key[:1_000].decode(errors="replace"),
        "original": original[:SHOWN_BYTES].decode(errors="replace"),
        "original_base64": base64.b64encode(original[:KEPT_BYTES]).decode(),
        "original_bytes": len(original),
    }
    return Outgoing(Topic.REJECTED, None, msgspec.json.encode(body))
