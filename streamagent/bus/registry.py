"""Model versions on the bus. What exists and what is live follows from the events topic alone."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field

from streamagent.bus import Bus, DeniedError
from streamagent.errors import InputError
from streamagent.formats import records
from streamagent.formats.records import Event, Paused, Published, pack, unpack_event
from streamagent.formats.topics import Outgoing, Record, Topic

INITIAL = 0  # the version of `model.initial`, which is a file and is not stored
PART_BYTES = 512 << 10
KEPT_CANDIDATES = 10
IDS_IN_EVENT = 500  # of the longest kind, they still fit in a message of 1 MB


def event_message(event: Event) -> Outgoing:
    return Outgoing(Topic.EVENTS, None, pack(event), 0)


def forgetting_messages(run_ids: Iterable[str], now: float) -> Iterator[Outgoing]:
    ids = sorted(run_ids)
    for start in range(0, len(ids), IDS_IN_EVENT):
        yield event_message(records.Forgotten(now, ids[start : start + IDS_IN_EVENT]))


@dataclass
class History:
    """The events so far, and where they have led."""

    events: list[Event] = field(default_factory=list)
    versions: dict[int, Published] = field(default_factory=dict)  # those still stored
    latest: int = INITIAL
    promotions: list[int] = field(default_factory=list)  # the last is live; a rollback removes it
    served: dict[int, None] = field(default_factory=dict)  # every version that was live, in order
    held: bool = False  # after a person's rollback, only a person changes the live version
    recovering: bool = False  # from drift
    pause: Paused = field(default_factory=lambda: Paused(0, None))  # the latest
    learner: str = ""
    has_initial: bool = False  # the process that started or reloaded last has `model.initial`
    forgotten: dict[str, float] = field(default_factory=dict)  # run ids, with when; it only grows
    identities: dict[str, str] = field(default_factory=dict)  # of topics, as last noted

    @property
    def live(self) -> int | None:
        return self.promotions[-1] if self.promotions else None

    @property
    def before(self) -> int | None:
        """The version that a rollback goes to."""
        if self.live in (None, INITIAL):
            return None
        return [INITIAL, *self.promotions][-2]

    def apply(self, event: Event) -> None:
        match event:
            case Published():
                self.versions[event.version], self.latest = event, event.version
                for version in event.removed:
                    self.versions.pop(version, None)
            case records.Promoted() | records.RolledBack():
                if self.held and not event.by_person:
                    return  # the learner wrote this before it had read of the rollback
                rollback = isinstance(event, records.RolledBack)
                self.held = rollback and event.by_person
                kept = self.promotions
                if rollback:  # it withdraws every version after its own
                    kept = kept[: kept.index(event.version) if event.version in kept else -1]
                self.promotions = [*(v for v in kept if v != event.version), event.version]
                self.served.pop(event.version, None)
                self.served[event.version] = None
            case records.Released():
                self.held = False
            case records.Drift():
                self.recovering = event.recovering
            case Paused():
                self.pause = event
            case records.Configured():
                self.has_initial = event.initial_sha256 is not None
            case records.LearnerStarted():
                self.learner = event.name
            case records.Forgotten():
                for run_id in event.run_ids:
                    self.forgotten.setdefault(run_id, event.at)
            case records.TopicsNoted():
                self.identities = event.identities
                self.held &= self.live not in event.lost
                self.promotions = [v for v in self.promotions if v not in event.lost]
                for version in event.lost:
                    self.versions.pop(version, None)
                    self.served.pop(version, None)
        self.events.append(event)


class Registry:
    def __init__(self, bus: Bus) -> None:
        self.bus, self.history = bus, History()
        self._events = bus.reader(Topic.EVENTS)
        try:
            self.refresh()
        except BaseException:
            self.close()
            raise

    def refresh(self) -> None:
        """Reads every event so far."""
        self._apply(self._events.drain())

    def poll(self, timeout: float) -> None:
        self._apply(self._events.poll(timeout))

    def _apply(self, records: Iterable[Record]) -> None:
        for record in records:
            if event := unpack_event(record.value or b""):
                self.history.apply(event)

    def publication(self, data: bytes, about: Published, keep: int) -> list[Outgoing]:
        """What stores a model file, and removes all but the last `keep` live versions."""
        history = self.history
        parts = [data[at : at + PART_BYTES] for at in range(0, len(data), PART_BYTES)]
        messages = [_part(about.version, i, part) for i, part in enumerate(parts)]
        kept = {*list(history.served)[-keep:], *list(history.versions)[-KEPT_CANDIDATES:]}
        about.removed = [v for v in history.versions if v not in kept and v != history.before]
        for version in about.removed:
            messages += [_part(version, i, None) for i in range(history.versions[version].parts)]
        about.offset, about.parts = self.bus.ends(Topic.MODELS)[0], len(parts)
        about.sha256 = hashlib.sha256(data).hexdigest()
        return [*messages, event_message(about)]

    def fetch(self, version: int) -> bytes:
        """A version's model file."""
        if version == INITIAL:
            raise InputError("model version 0 is a file: give its path in model.initial")
        if (published := self.history.versions.get(version)) is None:
            raise InputError(f"model version {version} does not exist, or is no longer kept")
        keys = [_part(version, i, None).key for i in range(published.parts)]
        found: dict[bytes | None, bytes] = {}
        with closing(self.bus.reader(Topic.MODELS, {0: published.offset})) as reader:
            for record in reader.drain():
                if record.key in keys and record.value is not None:
                    found[record.key] = record.value
                    if len(found) == len(keys):
                        break
        data = b"".join(found.get(key, b"") for key in keys)
        if hashlib.sha256(data).hexdigest() != published.sha256:
            raise InputError(f"model version {version} is damaged")
        return data

    def has(self, version: int) -> bool:
        """Whether a version's file is whole."""
        try:
            return bool(self.fetch(version))
        except DeniedError:
            raise
        except InputError:
            return False

    def close(self) -> None:
        self._events.close()


def forgotten_runs(bus: Bus) -> dict[str, float]:
    """The ids that every reader must pass over, with when each was forgotten. A reader that goes
    on keeps a `Registry`, and looks at its `history.forgotten`."""
    with closing(Registry(bus)) as registry:
        return registry.history.forgotten


def _part(version: int, index: int, value: bytes | None) -> Outgoing:
    return Outgoing(Topic.MODELS, f"{version}/{index}".encode(), value, 0)
