"""Turns recorded runs and JSON lines into messages, as an instrument would send them."""

import codecs
import io
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec

from streamagent.config import Input
from streamagent.errors import InputError
from streamagent.formats import codec, mapping
from streamagent.formats.topics import Outgoing, Topic
from streamagent.messages import MAX_ID_LENGTH, Label, Measurement
from streamagent.runs.example import Example, by_plate

PLATE = 96  # runs without a plate that are in progress at once
LONGEST_LINE = 1_000_000
SHARED_KEY = b"feed"  # of mapped messages, which may each hold many runs


def measurement_at(example: Example, step: int, channels: Sequence[str]) -> Outgoing:
    # Through the shortest text, so that a stored 0.31 is sent as 0.31 and not 0.3100000023841858.
    values = [float(str(value)) for value in example.values[:, step - 1]]
    last = example.complete and step == example.values.shape[1]
    measurement = Measurement(
        example.run_id,
        step,
        values,
        last,
        example.group,
        plate=example.plate,
        facts=example.facts if step == 1 else None,
    )
    return codec.measurement_message(measurement, channels)


def with_prefix(examples: Sequence[Example], prefix: str) -> list[Example]:
    if any(len(prefix + example.run_id) > MAX_ID_LENGTH for example in examples):
        raise InputError(f"with --prefix, a run id has over {MAX_ID_LENGTH} characters")
    return [
        replace(e, run_id=prefix + e.run_id, plate=e.plate and prefix + e.plate) for e in examples
    ]


def interleave(
    examples: Sequence[Example], channels: Sequence[str], *, labels: bool
) -> Iterator[Outgoing]:
    """A plate of runs step by step, then its labels, then the next plate."""
    for plate in by_plate(examples, PLATE):
        for step in range(1, max(example.values.shape[1] for example in plate) + 1):
            running = (example for example in plate if step <= example.values.shape[1])
            yield from (measurement_at(example, step, channels) for example in running)
        for example in plate:
            if labels and example.label:
                yield codec.label_message(Label(example.run_id, example.label))


class Router:
    """Gives a line of JSON its topic and key.

    What cannot be understood is sent as a measurement, for the service to reject.
    """

    def __init__(self, settings: Input, key: bytes | None = None) -> None:
        self.settings, self.key = settings, key
        self.labels = mapping.label_decoder(settings)
        self.values: list[mapping.Find] = []
        if given := settings.measurements:
            paths = mapping.compile_paths(given)
            self.values = [paths[path] for path in (given.value, *given.values.values()) if path]

    def __call__(self, line: bytes) -> Iterator[Outgoing]:
        if not (line := line.removeprefix(codecs.BOM_UTF8).strip()):
            return
        try:
            parsed = msgspec.json.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            parsed = None
        if isinstance(parsed, list) and parsed:
            yield from (self._message(item, msgspec.json.encode(item)) for item in parsed)
        else:
            yield self._message(parsed, line)

    def _message(self, parsed: object, data: bytes) -> Outgoing:
        fields = parsed if isinstance(parsed, dict) else {}
        is_label = "label" in fields or "withdraw" in fields
        if self.settings.labels:
            is_label |= any(isinstance(item, Label) for _, item in self.labels(data, self.key))
        if is_label:
            with suppress(ValueError, TypeError):
                is_label = "values" not in fields and all(f(parsed) is None for f in self.values)
        name = (not is_label and fields.get("plate")) or fields.get("run_id", "")
        own = SHARED_KEY if self.settings.measurements else str(name).encode()
        return Outgoing(Topic.LABELS if is_label else Topic.MEASUREMENTS, self.key or own, data)


def read_lines(source: io.BufferedIOBase, route: Router) -> Iterator[list[Outgoing]]:
    """Yields the messages of whatever whole lines have arrived, without waiting for more."""
    rest = b""
    while chunk := source.read1(1 << 16):
        *lines, rest = (rest + chunk).split(b"\n")
        if max(map(len, [*lines, rest])) > LONGEST_LINE:
            raise InputError(f"a line is longer than {LONGEST_LINE:,} bytes")
        yield [message for line in lines for message in route(line)]
    yield list(route(rest))
