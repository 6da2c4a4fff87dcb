"""Turns recorded runs and JSON lines into messages, as an instrument would send them."""

import io
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from streamagent.core.runs import Example
from streamagent.errors import InputError
from streamagent.io import codec
from streamagent.io.bus import Outgoing, Topic
from streamagent.messages import Label, Measurement

PLATE = 96  # runs in progress at once
LONGEST_LINE = 1_000_000


def measurement_at(example: Example, step: int, channels: Sequence[str]) -> Outgoing:
    # Through the shortest text, so that a stored 0.31 is sent as 0.31 and not 0.3100000023841858.
    values = [float(str(value)) for value in example.values[:, step - 1]]
    last = example.complete and step == example.values.shape[1]
    measurement = Measurement(example.run_id, step, values, last, example.group)
    return codec.measurement_message(measurement, channels)


def interleave(
    examples: Sequence[Example], channels: Sequence[str], *, labels: bool
) -> Iterator[Outgoing]:
    """A plate of runs step by step, then its labels, then the next plate."""
    for start in range(0, len(examples), PLATE):
        plate = examples[start : start + PLATE]
        for step in range(1, max(example.values.shape[1] for example in plate) + 1):
            running = (example for example in plate if step <= example.values.shape[1])
            yield from (measurement_at(example, step, channels) for example in running)
        for example in plate:
            if labels and example.label is not None:
                yield codec.label_message(Label(example.run_id, example.label))


def read_lines(source: io.BufferedIOBase) -> Iterator[list[Outgoing]]:
    """Yields the messages of whatever whole lines have arrived, without waiting for more."""
    rest = b""
    while chunk := source.read1(1 << 16):
        *lines, rest = (rest + chunk).split(b"\n")
        if max(map(len, [*lines, rest])) > LONGEST_LINE:
            raise InputError(f"a line is longer than {LONGEST_LINE:,} bytes")
        yield list(_route(lines))
    yield list(_route([rest]))


def _route(lines: Iterable[bytes]) -> Iterator[Outgoing]:
    """What cannot be understood is sent as a measurement, for the service to reject."""
    for line in filter(None, (line.removeprefix(b"\xef\xbb\xbf").strip() for line in lines)):
        try:
            parsed = msgspec.json.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            parsed = None
        if isinstance(parsed, list) and parsed:
            yield from (_message(item, msgspec.json.encode(item)) for item in parsed)
        else:
            yield _message(parsed, line)


def _message(parsed: object, data: bytes) -> Outgoing:
    fields = parsed if isinstance(parsed, dict) else {}
    topic = Topic.LABELS if "label" in fields and "values" not in fields else Topic.MEASUREMENTS
    return Outgoing(topic, str(fields.get("run_id", "")).encode(), data)
