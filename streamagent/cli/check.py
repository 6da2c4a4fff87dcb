"""The command that validates before anything runs."""

import json
from typing import Annotated

import typer

from streamagent.cli.common import ConfigFile, Overrides
from streamagent.errors import InputError
from streamagent.io import config_file


def check(
    schema: Annotated[bool, typer.Option("--schema", help="Print the JSON Schema.")] = False,
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Validate the configuration."""
    if schema:
        print(json.dumps(config_file.schema(), indent=2))
        return
    config = config_file.load_config(file, overrides)
    if config.model.initial and not config.model.initial.is_file():
        raise InputError(f"model.initial: there is no file {config.model.initial}")
    if all(vars(config.task).values()):
        config.with_whole_task()
    print(f"{file} is valid" if file else "the settings are valid (no file was given with -c)")
