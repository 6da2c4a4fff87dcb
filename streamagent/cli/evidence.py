"""The commands that say how far early answers can be trusted."""

import gc
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streamagent.bus.connect import connect
from streamagent.bus.period import Period
from streamagent.cli.common import ConfigFile, Data, Overrides, progress_bar
from streamagent.cli.offline import AsJson, training_runs
from streamagent.cli.stream import Since, Until
from streamagent.formats.config_file import load_config
from streamagent.formats.files import write_atomically

if TYPE_CHECKING:
    from streamagent.offline.validation.document import Document


def validate(
    data: Data,
    as_json: AsJson = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write a report.")
    ] = None,
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Find out from labelled runs whether early answers are worth having."""
    config, runs, unlabelled = training_runs(data, load_config(file, overrides))

    from streamagent.offline.validation.trial import cross_validate

    with progress_bar("Validating", 1) as advance:
        document = cross_validate(config, ", ".join(map(str, data)), runs, unlabelled, advance)
    _show(document, as_json, report)


def report(
    since: Since = None,
    until: Until = None,
    as_json: AsJson = False,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="FILE.html", help="Also write a page.")
    ] = None,
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Score the service's own decisions against the labels that came for them."""
    from streamagent.offline.validation.history import period_report

    config, period = load_config(file, overrides), Period.of(since, until)
    gc.disable()  # the record is many small objects without cycles, which it would scan in vain
    try:
        with closing(connect(config, create=False)) as bus:
            document = period_report(bus, config, period)
    finally:
        gc.enable()
    _show(document, as_json, output)


def _show(document: "Document", as_json: bool, page: Path | None) -> None:
    print(document.as_json() if as_json else document.as_text())
    if page:
        write_atomically(page, document.as_html().encode())
