"""The command that validates before anything runs."""

import io
import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from streamagent.cli.common import ConfigFile, Overrides
from streamagent.config import Config
from streamagent.errors import InputError
from streamagent.formats import config_file, mapping

MESSAGES = (".json", ".jsonl", ".ndjson")
SHOWN = 5


def check(
    data: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[DATA]...",
            help="Recorded runs (files, folders or patterns), or sample messages (.json, or -).",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    key: Annotated[str | None, typer.Option(help="The sample messages' Kafka key.")] = None,
    schema: Annotated[
        bool, typer.Option("--schema", help="Print the settings' JSON Schema.")
    ] = False,
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Check the settings, and show how exports or sample messages are read."""
    if schema:
        print(json.dumps(config_file.schema(), indent=2))
        return
    config = config_file.load_config(file, overrides)
    if path := config.model.initial:
        from streamagent.formats.model_file import load_model

        if not path.is_file():
            raise InputError(f"model.initial: there is no file {path}")
        model = load_model(path)
        config = config.for_task(model.task, model.interval)
    if not config.task.lacking():
        config.with_whole_task()
    if config.task.channels:
        mapping.measurement_decoder(config.task, config.input)
    if isinstance(sys.stdout, io.TextIOWrapper):  # the terminal may lack a letter of a name
        sys.stdout.reconfigure(errors="backslashreplace")
    if not data:
        from streamagent.bus.installation import check_kafka

        said = f"{file} is valid" if file else "the settings are valid (no file was given with -c)"
        notes = check_kafka(config)
        lines = [*(f"warning: {note}" for note in notes), said]
        print(json.dumps({"valid": True, "warnings": notes}) if as_json else "\n".join(lines))
    elif all(path == Path("-") or path.suffix.lower() in MESSAGES for path in data):
        _show_messages(data, key, config, as_json)
    else:
        _show_files(data, config, as_json)


def _show_files(data: list[Path], config: Config, as_json: bool) -> None:
    from streamagent.offline.describe import describe, doubts, summary
    from streamagent.recordings import read_quietly

    recording, notes = read_quietly(data, config)
    notes += doubts(recording.examples, recording.task)
    found = recording.examples, recording.task, recording.interval
    if as_json:
        print(json.dumps(summary(*found) | {"warnings": notes}, indent=2))
    else:
        print(*describe(*found), *(f"warning: {note}" for note in notes), sep="\n")


def _show_messages(data: list[Path], key: str | None, config: Config, as_json: bool) -> None:
    from streamagent.offline.describe import describe, summary
    from streamagent.offline.samples import read_samples

    try:
        texts = [sys.stdin.buffer.read() if p == Path("-") else p.read_bytes() for p in data]
    except OSError as error:
        raise InputError(f"cannot read {error.filename}: {error.strerror}") from None
    found = read_samples(texts, key.encode() if key else None, config)
    runs = found.examples, found.task, config.input.interval_seconds
    if as_json:
        more = {"labels": len(found.labels), "rejections": found.rejections}
        print(json.dumps(summary(*runs) | more, indent=2))
    else:
        for line in describe(*runs) if found.examples else ():
            print(line)
        for label in found.labels[:SHOWN]:
            print(f"label     {label.run_id}: {label.label}")
    if found.rejections:
        causes = "\n  ".join(found.rejections[:SHOWN])
        raise InputError(f"{len(found.rejections):,} would be rejected:\n  {causes}")
    if not (found.examples or found.labels):
        raise InputError(f"{data[0]} holds no measurement and no label")
