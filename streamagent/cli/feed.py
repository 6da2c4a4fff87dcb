"""The command that sends runs to the bus."""

import io
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Annotated, cast

import typer

from streamagent.cli.common import ConfigFile, Overrides, progress_bar
from streamagent.config import Config
from streamagent.io.bus import Outgoing, Topic
from streamagent.io.config_file import load_config
from streamagent.io.connect import connect
from streamagent.io.feed import interleave, read_lines

SENT_AT_ONCE = 5_000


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
