"""The commands that work on the bus."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from streamagent.bus import Bus, past
from streamagent.bus.audit import explain
from streamagent.bus.backup import back_up
from streamagent.bus.connect import connect
from streamagent.bus.listing import listing
from streamagent.bus.period import Period
from streamagent.bus.registry import Registry
from streamagent.cli.common import ConfigFile, Overrides
from streamagent.config import Config
from streamagent.errors import InputError
from streamagent.formats.config_file import load_config
from streamagent.formats.files import write_atomically
from streamagent.formats.topics import Topic

Since = Annotated[str | None, typer.Option(metavar="DATE", help="The first day, or a time.")]
Until = Annotated[str | None, typer.Option(metavar="DATE", help="The last day, or a time.")]


def decisions(
    follow: Annotated[bool, typer.Option("--follow", help="Keep printing new ones.")] = False,
    run_id: Annotated[
        str | None,
        typer.Option("--run", metavar="ID", help="Print one run's decision and its grounds."),
    ] = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="With --run: make the decision again, and compare.")
    ] = False,
    rejected: Annotated[
        bool, typer.Option("--rejected", help="Print rejected messages instead.")
    ] = False,
    plates: Annotated[bool, typer.Option("--plates", help="Print plate messages instead.")] = False,
    corrections: Annotated[
        bool, typer.Option("--corrections", help="Print corrections instead.")
    ] = False,
    since: Since = None,
    until: Until = None,
    labels: Annotated[
        bool, typer.Option("--labels", help="Add each run's latest label, as `true_label`.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option("-o", "--output", metavar="FILE.html", help="With --run: also write a page."),
    ] = None,
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Print the service's decisions, as JSON lines."""
    config, period = load_config(file, overrides), Period.of(since, until)
    if labels and (follow or rejected or plates):
        raise InputError("--labels does not go with --follow, --rejected or --plates")
    if run_id is not None and (since or until):
        raise InputError("--since and --until do not go with --run")
    if (verify or output) and run_id is None:
        raise InputError(f"{'--verify' if verify else '--output'} needs --run")
    if rejected + plates + corrections + (run_id is not None) > 1:
        raise InputError("give only one of --run, --rejected, --plates and --corrections")
    asked = {Topic.REJECTED: rejected, Topic.PLATES: plates, Topic.CORRECTIONS: corrections}
    topic = next(filter(asked.get, asked), Topic.DECISIONS)
    with closing(connect(config, create=False)) as bus:
        if run_id is None:
            for messages in listing(bus, config, topic, period, follow=follow):
                _show(_with_labels(bus, config, messages) if labels else messages)
            return
        with closing(bus.reader(topic)) as reader:
            while follow and not any(record.key == run_id.encode() for record in reader.poll(1)):
                pass
        explained = explain(bus, config, run_id)
        if verify:
            explained["verified"] = _verify(bus, config, explained)
        print(json.dumps(explained))
        if output:
            write_atomically(output, _page(bus, config, run_id, explained.get("verified")))
        if explained.get("verified") is False:
            raise typer.Exit(1)


def backup(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="A new or empty folder.")],
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Copy the service's record to a folder, even while it runs. This is not for Kafka."""
    back_up(load_config(file, overrides), folder)
    print(f"Saved {folder}. To restore it, start the service with a copy of it as state_dir.")


def _with_labels(bus: Bus, config: Config, messages: Iterable[bytes]) -> Iterator[bytes]:
    known = past.labels(bus, past.as_served(bus, config))
    for message in map(msgspec.json.decode, messages):
        label = known.get(message["run_id"])
        yield msgspec.json.encode(message | {"true_label": label.label if label else None})


def _show(messages: Iterable[bytes]) -> None:
    sys.stdout.buffer.writelines(message + b"\n" for message in messages)
    sys.stdout.buffer.flush()


def _page(bus: Bus, config: Config, run_id: str, verified: bool | None) -> bytes:
    from streamagent.bus.history import explanation
    from streamagent.bus.history.keeping import history_now
    from streamagent.service.web.page.saved import saved_page

    config = past.as_served(bus, config)
    with history_now(bus, config) as db, closing(Registry(bus)) as registry:
        if (run := explanation.known(db, run_id)) is None:
            raise InputError(f"the run {run_id!r} is older than stream.retention_days")
        course = explanation.recorded(bus, config.task, run, registry.history.events)
    return saved_page(config, run | {"course": course, "verified": verified})


def _verify(bus: Bus, config: Config, explained: dict[str, Any]) -> bool:
    from streamagent.bus.versions import load_version
    from streamagent.formats.model_file import sha256
    from streamagent.offline.recompute import verify

    if (version := explained["model_version"]) is None:
        raise InputError("no model took part in this decision")
    with closing(Registry(bus)) as registry:
        model = load_version(config, registry, version)
    path, used = config.model.initial, explained.get("model_sha256")
    if path and used and sha256(path) != used:
        raise InputError(
            f"{path} is not the model that made this decision, whose SHA-256 is {used}"
        )
    return verify(explained, model)
