"""The command that sends runs to the bus."""

import io
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from threading import Event
from typing import Annotated, cast

import typer

from streamagent.bus.connect import connect
from streamagent.bus.feed import Router, interleave, read_lines, with_prefix
from streamagent.bus.sending import Sender
from streamagent.cli.common import ConfigFile, Overrides, progress_bar, stop_on_signals
from streamagent.config import Config
from streamagent.errors import InputError
from streamagent.formats.codec import label_message
from streamagent.formats.config_file import load_config
from streamagent.formats.topics import Outgoing, Topic

SENT_AT_ONCE = 5_000
LOOK_SECONDS = 0.25


def feed(
    data: Annotated[
        list[Path],
        typer.Argument(
            metavar="DATA...|-",
            help="Recorded runs or labels (files, folders or patterns), or - for JSON lines.",
        ),
    ],
    labels: Annotated[bool, typer.Option(help="Send a file's labels after its runs.")] = True,
    rate: Annotated[
        float | None, typer.Option(min=0.001, help="Send a file at this many messages a second.")
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Keep sending the rows that are added to the file.")
    ] = False,
    prefix: Annotated[
        str | None,
        typer.Option(help="Start each run id with this. A well's starts with its file's name."),
    ] = None,
    key: Annotated[str | None, typer.Option(help="The Kafka key of the JSON lines.")] = None,
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Send runs or labels to the service, as an instrument or a lab system would."""
    config = load_config(file, overrides)
    if piped := data == [Path("-")]:
        if prefix:
            raise InputError("--prefix is for a file, not for JSON lines")
        route = Router(config.input, key.encode() if key else None)
        batches = read_lines(cast(io.BufferedIOBase, sys.stdin.buffer), route)
    elif key or (follow and (rate or len(data) > 1)):
        raise InputError(
            "--key is for JSON lines" if key else "--follow takes one file, and no --rate"
        )
    elif follow:
        batches = _new_rows(data[0], _as_trained(config), prefix, labels)
    else:
        batches = _paced(*_file_messages(data, _as_trained(config), prefix, labels), rate)
    with closing(connect(config)) as bus, closing(Sender(bus)) as sender:
        for batch in batches:
            sender.send(batch, guard_labels=not piped)
        sender.listen(patient=sender.sent.total() > 0)
    sent = sender.sent
    print(f"Sent {sent[Topic.MEASUREMENTS]} measurements and {sent[Topic.LABELS]} labels")
    if sender.rejected:
        said = f"the service rejected {sender.rejected:,} of them (see `decisions --rejected`)"
        if sender.withheld:
            raise InputError(
                f"{said}, so {sender.withheld:,} labels were not sent. A new plate needs its own"
                " file name or --prefix; late labels go in a file of their own"
            )
        print(f"warning: {said}", file=sys.stderr)


def _as_trained(config: Config) -> Config:
    """Files are read with the model's channels and interval, since steps carry no times."""
    if not (config.model.initial and config.model.initial.is_file()):
        return config
    from streamagent.formats.model_file import load_model

    model = load_model(config.model.initial)
    interval = config.input.interval_seconds or model.interval
    task = config.task.filled_from(replace(model.task, classes=()))
    return replace(config, task=task, input=replace(config.input, interval_seconds=interval))


def _new_rows(
    data: Path, config: Config, prefix: str | None, labels: bool
) -> Iterator[list[Outgoing]]:
    from streamagent.bus.follow import Follower

    follower, stop = Follower(data, config, prefix, labels=labels), Event()
    stop_on_signals(stop)
    while not stop.is_set():
        messages, news = follower.look(time.monotonic()), False
        while batch := list(islice(messages, SENT_AT_ONCE)):
            yield batch
            news = True
        if news:
            follower.save()
        time.sleep(LOOK_SECONDS)


def _file_messages(
    data: list[Path], config: Config, prefix: str | None, labels: bool
) -> tuple[Iterator[Outgoing], int]:
    """And about how many there are."""
    from streamagent.bus.late_labels import late_labels
    from streamagent.recordings import OnlyLabelsError, read_recording

    try:
        recording = read_recording(data, config, by_file=True if prefix is None else None)
    except OnlyLabelsError as found:
        alone = late_labels(found.files, config, prefix)
        return map(label_message, alone if labels else []), len(alone)
    if recording.interval and not config.input.interval_seconds:
        print(
            f"warning: steps are {recording.interval:g} s apart in this file; set"
            " input.interval_seconds, so that every plate gets the same steps",
            file=sys.stderr,
        )
    examples = with_prefix(recording.examples, prefix or "")
    messages = interleave(examples, recording.task.channels, labels=labels)
    return messages, sum(example.values.shape[1] for example in examples)


def _paced(
    messages: Iterator[Outgoing], total: int, rate: float | None
) -> Iterator[list[Outgoing]]:
    size = min(SENT_AT_ONCE, max(1, int(rate / 20))) if rate else SENT_AT_ONCE
    next_batch = time.monotonic()
    with progress_bar("Sending", total) as advance:
        while batch := list(islice(messages, size)):
            time.sleep(max(0, next_batch - time.monotonic()))
            yield batch
            advance(len(batch))
            next_batch += len(batch) / rate if rate else 0
