"""Reads the rejected topic, and finds the run that each message was about."""

from contextlib import suppress
from typing import NamedTuple

import msgspec

from streamagent.config import Config
from streamagent.errors import InputError
from streamagent.formats import codec, mapping
from streamagent.formats.topics import Topic


class Rejection(NamedTuple):
    kind: str  # "measurement" or "label"
    run_id: str  # empty if nothing names one
    cause: str


class _Published(msgspec.Struct):
    cause: str
    topic: str
    key: str | None
    original: str


class _Named(msgspec.Struct):
    run_id: codec.Name | codec.Whole


class Rejections:
    def __init__(self, config: Config) -> None:
        self.labels = config.topics.name(Topic.LABELS)
        self.decode_label = mapping.label_decoder(config.input)
        self.decode_measurement = mapping.measurement_decoder(config.task, config.input)

    def read(self, message: bytes) -> Rejection:
        found = msgspec.json.decode(message, type=_Published)
        kind = "label" if found.topic == self.labels else "measurement"
        return Rejection(kind, self._run_id(found), found.cause)

    def _run_id(self, found: _Published) -> str:
        """Of a message that cannot be read, it is the key: by custom its run, or its plate."""
        decode = self.decode_label if found.topic == self.labels else self.decode_measurement
        for _, item in decode(found.original.encode(), found.key.encode() if found.key else None):
            if not isinstance(item, InputError):
                return item.run_id
        with suppress(*codec.UNREADABLE):
            return str(msgspec.json.decode(found.original, type=_Named).run_id)
        return found.key or ""
