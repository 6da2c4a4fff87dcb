"""Reads decisions, plate messages and corrections from where their delivery had come."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import structlog

from streamagent.bus import Bus
from streamagent.bus.registry import Registry
from streamagent.config import Config
from streamagent.formats.files import write_atomically
from streamagent.formats.topics import Offsets, Record, Topic
from streamagent.service.bench.parts import load_progress, progress_folder

POLL_SECONDS = 0.25

log = structlog.get_logger()


class Result(NamedTuple):
    topic: Topic
    record: Record
    body: dict[str, Any]


class Progress(msgspec.Struct):
    format: Literal[1]
    offsets: dict[str, Offsets]  # by the topic's identity


def progress_file(config: Config, folder: Path | None = None) -> Path:
    """That of the webhook, or of a folder. So another folder starts with all that the bus has."""
    name = folder and f"folder-{hashlib.sha256(bytes(folder.resolve())).hexdigest()[:16]}"
    return progress_folder(config) / f"{name or 'webhook'}.json"


class Results:
    """`stack` closes its readers."""

    def __init__(self, bus: Bus, path: Path, stack: ExitStack) -> None:
        self.path, self.progress = path, load_progress(path, Progress(1, {}))
        self.registry = stack.enter_context(closing(Registry(bus)))
        self.forgotten = self.registry.history.forgotten
        self.done = {
            topic: self.progress.offsets.setdefault(bus.identity(topic), {})
            for topic in (Topic.DECISIONS, Topic.PLATES, Topic.CORRECTIONS)
        }
        self.readers = {
            topic: stack.enter_context(closing(bus.reader(topic, dict(done))))
            for topic, done in self.done.items()
        }
        for topic, reader in self.readers.items():
            if reader.skipped and self.done[topic]:
                log.error(f"retention removed {topic} before their delivery", lost=reader.skipped)
        if not path.exists():  # the file shows that this output is owed the results
            self.mark_done([])

    def rest(self) -> Iterator[Result]:
        """All that has yet to be delivered, in no order."""
        for topic, reader in self.readers.items():
            yield from (r for r in _decoded(topic, reader.drain()) if not self.is_forgotten(r))

    def poll(self) -> Iterator[Result]:
        """All but those of forgotten runs."""
        self.registry.poll(0)
        return (result for result in self._fetch() if not self.is_forgotten(result))

    def is_forgotten(self, result: Result) -> bool:
        return result.body.get("run_id") in self.forgotten

    def _fetch(self) -> Iterator[Result]:
        """A plate's message or a correction is never committed before its decisions. So it comes
        after them here if it is fetched first, and all decisions are then read to their end."""
        corrections = self.readers[Topic.CORRECTIONS].poll(0)
        plates = self.readers[Topic.PLATES].poll(0)
        decisions = self.readers[Topic.DECISIONS]
        yield from _decoded(
            Topic.DECISIONS, decisions.drain() if plates or corrections else decisions.poll(0)
        )
        yield from _decoded(Topic.PLATES, plates)
        yield from _decoded(Topic.CORRECTIONS, corrections)

    def mark_done(self, results: Sequence[Result]) -> None:
        for topic, record, _ in results:
            self.done[topic][record.partition] = record.offset + 1
        write_atomically(self.path, msgspec.json.encode(self.progress))


def _decoded(topic: Topic, records: Iterable[Record]) -> Iterator[Result]:
    for record in records:
        try:
            yield Result(topic, record, msgspec.json.decode(record.value or b"", type=dict))
        except msgspec.DecodeError as error:
            log.error(f"skipped a stray record in {topic}", cause=str(error), offset=record.offset)
