"""The commands that work on the bus."""

import io
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from threading import Event
from typing import Annotated, cast

import msgspec
import typer

from streamagent.cli.common import ConfigFile, Overrides, progress_bar, stop_on_signals
from streamagent.config import Config, Role
from streamagent.errors import InputError
from streamagent.io.bus import Outgoing, Record, Topic
from streamagent.io.config_file import load_config
from streamagent.io.connect import connect
from streamagent.io.feed import interleave, read_lines

SENT_AT_ONCE = 5_000


def run(
    role: Annotated[Role, typer.Option(help="Which part to run here.")] = Role.ALL,
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Run the service."""
    config, stop = load_config(file, overrides), Event()
    stop_on_signals(stop)

    from streamagent.service.supervisor import Service

    with Service(config, role, stop).running():
        while not stop.is_set():
            time.sleep(0.2)  # not stop.wait(), whose lock the signal handler needs


def feed(
    data: Annotated[
        Path, typer.Argument(metavar="DATA|-", help="Recorded runs, or - for JSON lines.")
    ],
    labels: Annotated[bool, typer.Option(help="Send a file's labels after its runs.")] = True,
    rate: Annotated[
        float | None, typer.Option(min=0.001, help="Messages a second from a file.")
    ] = None,
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Send runs to the bus, as an instrument would."""
    config = load_config(file, overrides)
    if data == Path("-"):
        batches = read_lines(cast(io.BufferedIOBase, sys.stdin.buffer))
    else:
        batches = _file_batches(data, config, labels, rate)
    sent = {Topic.MEASUREMENTS: 0, Topic.LABELS: 0}
    with closing(connect(config)) as bus, closing(bus.writer()) as writer:
        for batch in batches:
            writer.write(batch)
            for message in batch:
                sent[message.topic] += 1
    print(f"Sent {sent[Topic.MEASUREMENTS]} measurements and {sent[Topic.LABELS]} labels")


def _file_batches(
    data: Path, config: Config, labels: bool, rate: float | None
) -> Iterator[list[Outgoing]]:
    from streamagent.io.recordings import read_recording

    recording = read_recording(data, config)
    messages = interleave(recording.examples, recording.task.channels, labels=labels)
    size = min(SENT_AT_ONCE, max(1, int(rate / 20))) if rate else SENT_AT_ONCE
    next_batch = time.monotonic()
    with progress_bar("Sending", sum(e.values.shape[1] for e in recording.examples)) as advance:
        while batch := list(islice(messages, size)):
            time.sleep(max(0, next_batch - time.monotonic()))
            yield batch
            advance(len(batch))
            next_batch += len(batch) / rate if rate else 0


def decisions(
    follow: Annotated[bool, typer.Option("--follow", help="Wait for more.")] = False,
    run_id: Annotated[str | None, typer.Option("--run", metavar="ID", help="One run's.")] = None,
    rejected: Annotated[
        bool, typer.Option("--rejected", help="Print rejected messages instead.")
    ] = False,
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Print decisions as JSON lines."""

    def show(records: Iterable[Record]) -> int:
        lines = (
            record.value + b"\n"
            for record in records
            if record.value
            and (run_id is None or msgspec.json.decode(record.value).get("run_id") == run_id)
        )
        written = sum(map(sys.stdout.buffer.write, lines))
        sys.stdout.buffer.flush()
        return written

    topic = Topic.REJECTED if rejected else Topic.DECISIONS
    with (
        closing(connect(load_config(file, overrides))) as bus,
        closing(bus.reader(topic)) as reader,
    ):
        if not show(reader.drain()) and run_id is not None and not follow:
            raise InputError(f"there is no decision for the run {run_id!r}")
        while follow:
            show(reader.poll(1))
