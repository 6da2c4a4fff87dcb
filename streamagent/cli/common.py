"""Options and output that the commands share."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Annotated

import typer
from rich.console import Console
from rich.progress import Progress

from streamagent.messages import Summary

ConfigFile = Annotated[
    Path | None, typer.Option("-c", "--config", metavar="FILE", help="A YAML file of settings.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="One setting, as in policy.mode=shadow."),
]
Data = Annotated[
    list[Path],
    typer.Argument(metavar="DATA...", help="Recorded runs: files, a folder or a pattern."),
]
Output = Annotated[Path, typer.Option("-o", "--output", metavar="MODEL", help="The file to write.")]

CURVE_HEADER = "   runs  model  accuracy  time used   cost"


def curve_row(runs: int, version: int | None, recent: Summary) -> str:
    """A line of a learning curve."""
    model = "none" if version is None else version
    return (
        f"{runs:7}  {model:>5}  {recent.accuracy:8.0%}  {recent.earliness:9.0%}  {recent.cost:5.3f}"
    )


@contextmanager
def progress_bar(title: str, total: float) -> Iterator[Callable[[float], None]]:
    """On standard error, if that is a terminal. Yields the function that advances it."""
    console = Console(stderr=True)
    shown = console.is_terminal
    with Progress(
        console=console,
        transient=True,
        disable=not shown,
        redirect_stdout=Console().is_terminal,
    ) as bar:
        task = bar.add_task(title, total=total)
        yield lambda amount: bar.advance(task, amount)


def stop_on_signals(stop: Event) -> None:
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
