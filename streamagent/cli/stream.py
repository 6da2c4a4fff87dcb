"""The commands that work on the bus."""

import sys
import time
from collections.abc import Iterable
from contextlib import closing
from threading import Event
from typing import Annotated

import msgspec
import typer

from streamagent.cli.common import ConfigFile, Overrides, stop_on_signals
from streamagent.config import Role
from streamagent.errors import InputError
from streamagent.io.bus import Record, Topic
from streamagent.io.config_file import load_config
from streamagent.io.connect import connect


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
