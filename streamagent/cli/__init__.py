"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import sys
from typing import Annotated

import typer

from streamagent.bus import BusError
from streamagent.cli import (
    check,
    convert,
    demo,
    evidence,
    feed,
    importing,
    models,
    offline,
    records,
    run,
    stream,
    study,
)
from streamagent.errors import InputError
from streamagent.logs import configure_logs

app = typer.Typer(
    help="Classifies lab runs as early as is worth it, and learns from late labels."
    " To begin, try `streamagent demo`, or follow docs/tutorial.md.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    demo.demo,
    check.check,
    convert.convert,
    evidence.validate,
    offline.train,
    offline.evaluate,
    offline.predict,
    offline.replay,
    study.study,
    run.run,
    feed.feed,
    stream.decisions,
    evidence.report,
    stream.backup,
    records.forget,
    records.withdraw,
    records.carry_over,
    records.accept_loss,
):
    app.command()(command)
models.app.command("import")(importing.import_model)
app.add_typer(models.app, name="models")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"streamagent {version('streamagent')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    configure_logs()
    try:
        app(prog_name="streamagent")
    except (InputError, BusError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
