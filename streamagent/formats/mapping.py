"""Reads an instrument's own JSON messages through the paths in the configuration."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import jmespath
import msgspec
import structlog
from jmespath.exceptions import JMESPathError

from streamagent.config import Input, Task
from streamagent.config.input import LabelMapping, MessageMapping, listed
from streamagent.errors import InputError
from streamagent.formats import codec, opcua, readings
from streamagent.messages import (
    ABSENT,
    MAX_ID_LENGTH,
    MAX_MAGNITUDE,
    WITHDRAWN,
    Facts,
    Label,
    Measurement,
    Placing,
)

KEY = "$key"
WORDS_LOGGED = 20
WHOLE = re.compile(r"-?\d{1,18}(\.0)?")

T = TypeVar("T")
Decode = Callable[[bytes | None, bytes | None], Sequence[tuple[bytes, T | InputError]]]
Find = Callable[[Any], Any]

log = structlog.get_logger()


def measurement_decoder(task: Task, settings: Input) -> Decode[Measurement]:
    """Takes a message and its key."""
    native = codec.measurement_decoder(task)
    if (mapping := settings.measurements) is None:
        return native
    return Mapper(mapping, _Measurements(task, mapping, settings.interval_seconds), native)


def label_decoder(settings: Input) -> Decode[Label]:
    native = codec.label_decoder()
    if (mapping := settings.labels) is None:
        return native

    def convert(item: "Item") -> Label:
        if isinstance(item.body, dict) and item.body.get("withdraw") is True:
            return Label(item.run_id(), WITHDRAWN)
        return Label(item.run_id(), item.name(mapping.label), item.optional(mapping.group))

    return Mapper(mapping, convert, native)


def compile_paths(mapping: MessageMapping | LabelMapping) -> dict[str, Find]:
    found: dict[str, Any] = {}
    for key, given in vars(mapping).items():
        if given and isinstance(given, str | tuple | dict) and key != "time_unit":
            for path in given.values() if isinstance(given, dict) else listed(given):
                try:
                    if (key, path) != ("run_id", KEY):
                        found[path] = _finder(path)
                except (JMESPathError, RecursionError):
                    raise InputError(
                        f"{key}: {path!r} is not a JMESPath; a name with other characters than"
                        ' letters, digits and _ needs double quotes, as in fields."od-600"'
                    ) from None
    return found


def _finder(path: str) -> Find:
    """Most paths are plain names, which are quicker to follow without the interpreter."""
    compiled = jmespath.compile(path)
    tree: Any = compiled.parsed
    parts = tree["children"] if tree["type"] == "subexpression" else [tree]
    if any(part["type"] != "field" for part in parts):
        return compiled.search
    names = [part["value"] for part in parts]

    def find(value: Any) -> Any:
        for name in names:
            if type(value) is dict and name in value:
                value = value[name]
            elif name not in opcua.WRAPPERS or type(value := opcua.unwrapped(value)) is dict:
                return None  # but a publisher may wrap its values less than the path expects
        return value

    return find


class Item:
    """One object of a message. Names and times that it lacks are sought in the whole message."""

    def __init__(self, mapper: "Mapper[Any]", body: Any, message: Any, key: bytes | None) -> None:
        self.mapping, self.paths = mapper.mapping, mapper.paths
        self.body, self.message, self.key = body, message, key

    def find(self, path: str) -> Any:
        found = self.paths[path](self.body)
        return self.paths[path](self.message) if found is None else found

    def need(self, path: str) -> str | float:
        if type(found := self.find(path)) in (str, int, float):
            return found  # type: ignore[no-any-return]
        raise InputError(
            f"{path} is absent" if found is None else f"{path} is not text or a number"
        )

    def name(self, path: str) -> str:
        if path == KEY and not self.key:
            raise InputError("the run id is the message's key, and it has none")
        found = self.key.decode() if path == KEY and self.key else self.need(path)
        if not 0 < len(name := str(found).strip()) <= MAX_ID_LENGTH:
            raise InputError(f"{path} must have 1 to {MAX_ID_LENGTH} characters")
        return name

    def run_id(self) -> str:
        if len(run_id := "/".join(map(self.name, listed(self.mapping.run_id)))) > MAX_ID_LENGTH:
            raise InputError(f"the run id has over {MAX_ID_LENGTH} characters")
        return run_id

    def optional(self, path: str | None) -> str | None:
        return self.name(path) if path and self.find(path) not in (None, "") else None


class Mapper(Generic[T]):
    """Never raises: a bad item comes back as its error. A native message is still understood."""

    def __init__(
        self,
        mapping: MessageMapping | LabelMapping,
        convert: Callable[[Item], T | None],
        native: Decode[T],
    ) -> None:
        self.mapping, self.paths = mapping, compile_paths(mapping)
        self._convert, self._native = convert, native

    def __call__(self, data: bytes | None, key: bytes | None) -> list[tuple[bytes, T | InputError]]:
        if not data or len(data) > codec.MAX_MESSAGE_BYTES:
            return list(self._native(data, key))  # which says so
        found: list[tuple[bytes, T | InputError]] = []
        try:
            whole = msgspec.json.decode(data)
            items = list(self.items(whole, key))
            if len(items) > codec.MAX_ARRAY_LENGTH:
                raise InputError(f"the message has over {codec.MAX_ARRAY_LENGTH:,} items")
            for item in items:
                original = data if item.body is whole else msgspec.json.encode(item.body)
                if (meaning := self._meaning(item, original)) is not None:
                    found.append((original, meaning))
        except codec.UNREADABLE as error:
            return [(data, codec.explained(error))]
        return found

    def items(self, whole: Any, key: bytes | None) -> Iterator[Item]:
        each = self.mapping.each
        for message in whole if isinstance(whole, list) else [whole]:
            inner = self.paths[each](message) if each else None
            bodies = inner if isinstance(inner, list) else [message if inner is None else inner]
            yield from (Item(self, body, message, key) for body in bodies)

    def _meaning(self, item: Item, original: bytes) -> T | InputError | None:
        problem = None
        try:
            if (meaning := self._convert(item)) is not None:
                return meaning
        except (ValueError, TypeError, ArithmeticError) as error:  # a path's functions raise these
            problem = InputError(str(error))
        for _, native in self._native(original, item.key)[:1]:
            if not isinstance(native, InputError):
                return native
        return problem


class _Measurements:
    def __init__(self, task: Task, mapping: MessageMapping, interval: float | None) -> None:
        if mapping.values and set(mapping.values) != set(task.channels):
            raise InputError(
                f"input.measurements.values has paths for {list(mapping.values)},"
                f" but the channels are {list(task.channels)}"
            )
        if unknown := [name for name in mapping.facts if name not in task.facts]:
            raise InputError(f"input.measurements.facts has {unknown}, which task.facts lacks")
        self.task, self.mapping = task, mapping
        self.dated = not mapping.elapsed and (mapping.time or "").lower().endswith("timestamp")
        self.index = {name: i for i, name in enumerate(task.channels)}
        merge = mapping.merge or bool(mapping.channel)
        self.placing = Placing(interval or 0.0, task.max_steps, merge, mapping.unchanged)
        self.words: set[str] = set()

    def __call__(self, item: Item) -> Measurement | None:
        mapping, values = self.mapping, self._values(item)
        if values.count(ABSENT) == len(values):
            if opcua.is_keep_alive(item.body):
                return None
            paths = [mapping.value] if mapping.value else list(mapping.values.values())
            raise InputError(f"there is no value at {paths[:5]}")
        step, time, last = 0, None, bool(mapping.last and item.find(mapping.last) is True)
        if mapping.time:
            time = self._time(item.need(mapping.time))
        elif mapping.step:
            if not WHOLE.fullmatch(text := str(item.need(mapping.step)).strip()):
                raise InputError(f"{mapping.step} is {text[:40]!r}, not a whole number")
            last |= self.task.ends_at(step := int(text.removesuffix(".0")))
        group, plate = item.optional(mapping.group), item.optional(mapping.plate)
        facts = self._facts(item) if mapping.facts else None
        return Measurement(
            item.run_id(), step, values, last, group, time, self.placing, plate, facts
        )

    def _time(self, given: str | float) -> float:
        """A device whose clock is not set sends the first moment that its format has."""
        time = readings.seconds(given, self.mapping.time_unit)
        if time <= 0 and (
            re.match(readings.ISO_DATE, text := str(given)) or (self.dated and ":" not in text)
        ):
            raise InputError(
                f"{self.mapping.time} is {given}, so the sender's clock was not set;"
                " for numbers that count from a run's start, set input.measurements.elapsed"
            )
        return time

    def _facts(self, item: Item) -> Facts:
        facts: Facts = {}
        for name, path in self.mapping.facts.items():
            if (found := item.find(path)) not in (None, ""):
                numeric = type(found) in (int, float)
                facts[name] = self._number(found, path) if numeric else item.name(path)
        return facts

    def _values(self, item: Item) -> list[float]:
        mapping, text = self.mapping, msgspec.json.encode(item.body)  # quicker than a walk
        body = opcua.without_bad(item.body) if opcua.STATUS.search(text) else item.body
        nulls = _with_nan_for_null(body) if b"null" in text else None

        def read(path: str) -> Any:
            found = opcua.unwrapped(item.paths[path](body))
            return opcua.unwrapped(item.paths[path](nulls)) if found is None and nulls else found

        values, paths = [ABSENT] * len(self.index), mapping.values
        if mapping.channel and mapping.value:
            given = read(mapping.value) is not None
            paths = {item.name(mapping.channel): mapping.value} if given else {}
        for name, path in paths.items():
            if name not in self.index:
                raise InputError(f"the channel {name!r} is not one of {list(self.index)}")
            if (found := read(path)) is not None:
                values[self.index[name]] = self._number(found, path)
        return values

    def _number(self, found: Any, path: str) -> float:
        if isinstance(found, str) and re.match(readings.NO_READING, word := found.strip()):
            if word not in self.words and len(self.words) < WORDS_LOGGED:
                self.words.add(word)
                log.warning(
                    "a value that is no number counts as missing", path=path, value=word[:40]
                )
            return math.nan
        try:
            number = float(found)
        except (ValueError, TypeError, OverflowError):
            raise InputError(f"{path} is {str(found)[:40]!r}, not a number") from None
        if abs(number) > MAX_MAGNITUDE:
            raise InputError(f"{path} is {number:g}, which is beyond {MAX_MAGNITUDE:g}")
        return number


def _with_nan_for_null(value: Any) -> Any:
    """A path gives None both for null and for what is not there, and only null means missing."""
    if isinstance(value, dict):
        return {key: _with_nan_for_null(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_with_nan_for_null(inner) for inner in value]
    return math.nan if value is None else value
