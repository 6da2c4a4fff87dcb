"""Model versions on the bus. What exists and what is live follows from the events topic alone."""

import hashlib
import time
from collections.abc import Iterable
from contextlib import closing

from streamagent.errors import InputError
from streamagent.io.bus import Bus, Outgoing, Record, Topic
from streamagent.io.formats import Event, LearnerStarted, Promoted, Published, pack, unpack

PART_BYTES = 512 << 10
KEPT_VERSIONS = 20


def event_message(event: Event) -> Outgoing:
    return Outgoing(Topic.EVENTS, None, pack(event), 0)


class Registry:
    def __init__(self, bus: Bus) -> None:
        self.bus = bus
        self.versions: dict[int, Published] = {}
        self.promotions: list[int] = []  # the last is live
        self.learner = ""
        self._events = bus.reader(Topic.EVENTS)
        try:
            self.refresh()
        except BaseException:
            self.close()
            raise

    @property
    def live(self) -> int | None:
        return self.promotions[-1] if self.promotions else None

    def refresh(self) -> None:
        """Reads every event so far."""
        self._apply(self._events.drain())

    def poll(self, timeout: float) -> None:
        self._apply(self._events.poll(timeout))

    def _apply(self, records: Iterable[Record]) -> None:
        for record in records:
            event: Event = unpack(record.value or b"", Event)
            match event:
                case Published():
                    self.versions[event.version] = event
                case Promoted():
                    self.promotions.append(event.version)
                case LearnerStarted():
                    self.learner = event.name

    def next_version(self) -> int:
        return max(self.versions, default=0) + 1

    def publication(self, data: bytes, runs: int) -> list[Outgoing]:
        """What stores a model file as the next version, and removes an old one."""
        version = self.next_version()
        parts = [data[at : at + PART_BYTES] for at in range(0, len(data), PART_BYTES)]
        messages = [Outgoing(Topic.MODELS, _key(version, i), p, 0) for i, p in enumerate(parts)]
        if old := self.versions.get(version - KEPT_VERSIONS):
            messages += [
                Outgoing(Topic.MODELS, _key(old.version, i), None, 0) for i in range(old.parts)
            ]
        offset, digest = self.bus.ends(Topic.MODELS)[0], hashlib.sha256(data).hexdigest()
        published = Published(time.time(), version, offset, len(parts), digest, runs)
        return [*messages, event_message(published)]

    def fetch(self, version: int) -> bytes:
        """A version's model file."""
        if (published := self.versions.get(version)) is None:
            raise InputError(f"there is no model version {version}")
        keys = [_key(version, i) for i in range(published.parts)]
        found: dict[bytes | None, bytes] = {}
        with closing(self.bus.reader(Topic.MODELS, {0: published.offset})) as reader:
            for record in reader.drain():
                if record.key in keys and record.value is not None:
                    found[record.key] = record.value
                    if len(found) == len(keys):
                        break
        data = b"".join(found.get(key, b"") for key in keys)
        if hashlib.sha256(data).hexdigest() != published.sha256:
            raise InputError(f"model version {version} is damaged, or no longer kept")
        return data

    def close(self) -> None:
        self._events.close()


def _key(version: int, part: int) -> bytes:
    return f"{version}/{part}".encode()
