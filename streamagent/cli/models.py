"""The commands for model versions. They act through the bus, so on a running service too."""

import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from streamagent.bus.audit import describe
from streamagent.bus.connect import connect
from streamagent.bus.registry import INITIAL, Registry, event_message
from streamagent.bus.versions import load_live, load_version
from streamagent.cli.common import ConfigFile, Output, Overrides
from streamagent.config import Config
from streamagent.deciding.model import Model
from streamagent.errors import InputError
from streamagent.formats.codec import timestamp
from streamagent.formats.config_file import config_for, load_config, read_settings
from streamagent.formats.model_file import save_model
from streamagent.formats.records import Event, Promoted, Released, RolledBack
from streamagent.offline.advice import advice

app = typer.Typer(
    help="List, promote, roll back, import and export model versions.", no_args_is_help=True
)


@contextmanager
def _registry(config: Config) -> Iterator[Registry]:
    with closing(connect(config, create=False)) as bus, closing(Registry(bus)) as registry:
        yield registry


def _record(registry: Registry, event: Event) -> None:
    with closing(registry.bus.writer()) as writer:
        writer.write([event_message(event)])


def _config_of(model: Model, file: Path | None, overrides: list[str] | None) -> Config:
    """As the service has it, with what the file leaves out taken from the model."""
    config = config_for(model.reward, model.policy, read_settings(file, overrides))
    return config.for_task(model.task, model.interval)


def _check_usable(registry: Registry, version: int) -> None:
    if version != INITIAL:
        registry.fetch(version)
    elif not registry.history.has_initial:
        raise InputError("version 0 is model.initial, and the service was started without one")


@app.command("list")
def list_versions(file: ConfigFile = None, overrides: Overrides = None) -> None:
    """List the stored versions, and why each did or did not go live."""
    config = load_config(file, overrides)
    with _registry(config) as registry:
        history, model = registry.history, load_live(config, registry, lambda _: None)
    print(f"version  published                  runs    cost  live cost  {'state':15}  why")
    if history.has_initial:
        print(f"{INITIAL:7}  {'model.initial':51}  {'was live' if history.live else 'live'}")
    for version, about in history.versions.items():
        state = "passed" if about.passed else "failed the gate"
        if version in history.served:
            state = "live" if version == history.live else "was live"
        cost, live = ("-" if c is None else f"{c:.3f}" for c in (about.cost, about.live_cost))
        print(
            f"{version:7}  {timestamp(about.at)}  {about.runs:5}  {cost:>6}  {live:>9}",
            f"{state:15}",
            about.reason,
            sep="  ",
        )
    for line in advice(_config_of(model, file, overrides), model) if model else ():
        print(line)
    if broken := history.pause.broken:
        print(f"Early answers are paused: too many that ended as {broken} had another class early.")
    if history.held:
        print("A rollback holds the live version, until `models promote` or `models release`.")


@app.command()
def promote(
    version: Annotated[
        int | None, typer.Argument(help="By default the newest that passed the gate.")
    ] = None,
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Make a version the one that decides. This also ends a rollback."""
    config = load_config(file, overrides)
    with _registry(config) as registry:
        if version is None:
            if not (passed := [v for v, p in registry.history.versions.items() if p.passed]):
                raise InputError("no stored version has passed the gate: name one")
            version = passed[-1]
        _check_usable(registry, version)
        _record(registry, Promoted(time.time(), version, by_person=True))
    print(f"Version {version} is live.")


@app.command()
def rollback(
    version: Annotated[int | None, typer.Argument(help="By default the one before.")] = None,
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Go back to an earlier version, and keep it until `promote` or `release`."""
    config = load_config(file, overrides)
    with _registry(config) as registry:
        if version is None:
            version = registry.history.before
            if version is None or (version == INITIAL and not registry.history.has_initial):
                raise InputError("there is no earlier live version to go back to")
        _check_usable(registry, version)
        _record(registry, RolledBack(time.time(), version, by_person=True))
    print(f"Version {version} is live, and stays until `models promote` or `models release`.")


@app.command()
def release(file: ConfigFile = None, overrides: Overrides = None) -> None:
    """End a rollback, so that new versions can go live again."""
    with _registry(load_config(file, overrides)) as registry:
        _record(registry, Released(time.time()))
    print("The gate may promote new versions.")


@app.command()
def export(
    output: Output,
    version: Annotated[int | None, typer.Argument(help="By default the live one.")] = None,
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Save a version as a model file."""
    config = load_config(file, overrides)
    with _registry(config) as registry:
        if version is None:
            if registry.history.live is None and not registry.history.has_initial:
                raise InputError("no model is live yet")
            version = registry.history.live or INITIAL
        model = load_version(config, registry, version)
    save_model(replace(model, policy=_config_of(model, file, overrides).policy), output)
    print(f"Saved version {version} as {output}")


@app.command()
def history(file: ConfigFile = None, overrides: Overrides = None) -> None:
    """Print every publication, promotion, rollback, reload and drift alarm, as JSON lines."""
    with _registry(load_config(file, overrides)) as registry:
        for event in registry.history.events:
            print(json.dumps(describe(event)))
