"""Keeps a history level with the bus: the service's file, or a command's copy of it."""

import sqlite3
import time
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import chain

from filelock import FileLock, Timeout

from streamagent.bus import Bus, BusError, Reader
from streamagent.bus.history import index
from streamagent.bus.history.intake import BATCH, Intake
from streamagent.bus.registry import forgotten_runs
from streamagent.bus.sqlite import is_damage, open_database, scrub
from streamagent.config import Config
from streamagent.errors import InputError
from streamagent.formats.topics import DAY, Record, Topic

POLL_SECONDS = 0.5
EXPIRY_SECONDS = 600


@contextmanager
def history_now(bus: Bus, config: Config) -> Iterator[sqlite3.Connection]:
    """All that is on the bus. It is quick if the service has left its history in `state_dir`."""
    try:
        with closing(index.copy_of(config)) as db:
            with ExitStack() as stack:
                intake = Intake(db, bus, config)
                intake.forget(forgotten_runs(bus))
                for topic, reader in intake.readers(stack).items():
                    deque(intake.take(topic, reader.drain()), 0)
            yield db
    except sqlite3.DatabaseError as error:
        if not is_damage(error):
            raise
        raise BusError(f"{index.path_of(config)} is damaged; it is a copy, so delete it") from None


def keepers_lock(config: Config) -> FileLock:
    """Of the processes that share a `state_dir`, the one that holds this writes the history."""
    return FileLock(f"{index.path_of(config)}.keeper.lock", timeout=0)


def discard(config: Config) -> None:
    """Removes the file, unless a running service keeps it, and so deletes forgotten runs itself."""
    if index.path_of(config).exists():
        with suppress(Timeout), keepers_lock(config):
            index.remove(config)


def keep(
    bus: Bus, config: Config, forgotten: Callable[[], Collection[str]]
) -> Generator[float, None, None]:
    """Works for as long as it is iterated, and yields how long it could rest after each piece.
    The caller holds `keepers_lock`."""
    with closing(_open(config)) as db, ExitStack() as stack:
        intake, retention = Intake(db, bus, config), config.stream.retention_days * DAY
        for rest in chain([0.0], _follow(intake, intake.readers(stack), retention)):
            if intake.forget(forgotten()):
                scrub(db)
            yield rest


def _follow(intake: Intake, readers: dict[Topic, Reader], retention: float) -> Iterator[float]:
    for topic, reader in readers.items():
        yield from (0 for _ in intake.take(topic, _so_far(reader)))
    intake.mark_level()
    next_expiry = 0.0
    while True:
        if time.monotonic() >= next_expiry:
            next_expiry = time.monotonic() + min(EXPIRY_SECONDS, retention / 10)
            intake.expire(time.time() - retention)
        rest = POLL_SECONDS
        for topic, reader in readers.items():
            records = reader.poll(0)
            rest = 0 if len(records) >= BATCH else rest
            yield from (0 for _ in intake.take(topic, records))
        yield rest


def _so_far(reader: Reader) -> Iterator[Record]:
    """As `drain`, which would hold one poll's records while it reads the next: up to 32 MB."""
    while len(records := deque(reader.poll(0))) >= BATCH:
        yield from (records.popleft() for _ in range(len(records)))
    yield from records
    yield from reader.drain()


def _open(config: Config) -> sqlite3.Connection:
    try:
        db = open_database(index.path_of(config), index.SCHEMA, index.FORMAT)
    except InputError:  # it has another format
        index.remove(config)
        db = open_database(index.path_of(config), index.SCHEMA, index.FORMAT)
    db.execute("PRAGMA synchronous = NORMAL")  # what a power cut takes is read again
    return db
