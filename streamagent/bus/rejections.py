"""Reads the rejected topic, and finds the runs that each message was about."""

from typing import NamedTuple

import msgspec

from streamagent.config import Config
from streamagent.formats.cutting import Cutter
from streamagent.formats.topics import Topic


class Rejection(NamedTuple):
    kind: str  # "measurement" or "label"
    run_ids: set[str]  # of a message that names none, its key: by custom its run, or its plate
    cause: str


class _Published(msgspec.Struct):
    cause: str
    topic: str
    key: str | None
    original_base64: bytes


class _EveryRun(frozenset[str]):
    def __contains__(self, run_id: object) -> bool:
        return True


class Rejections:
    def __init__(self, config: Config) -> None:
        self.labels = config.topics.name(Topic.LABELS)
        self.cutters = {
            "measurement": Cutter(config.input.measurements, _EveryRun()),
            "label": Cutter(config.input.labels, _EveryRun()),
        }

    def read(self, message: bytes) -> Rejection:
        found = msgspec.json.decode(message, type=_Published)
        kind = "label" if found.topic == self.labels else "measurement"
        run_ids = self.cutters[kind].runs_in(found.original_base64, (found.key or "").encode())
        return Rejection(kind, run_ids, found.cause)
