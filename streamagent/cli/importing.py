"""The command that puts a model file through the gate."""

from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from streamagent.bus import Bus, past
from streamagent.bus.connect import connect
from streamagent.bus.registry import Registry
from streamagent.bus.versions import load_live
from streamagent.cli.common import ConfigFile, Overrides
from streamagent.config import Config
from streamagent.deciding.model import Model
from streamagent.errors import InputError
from streamagent.formats.config_file import load_config
from streamagent.formats.model_file import load_model
from streamagent.runs.example import Example


def import_model(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A model file.")],
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Store a model file as a new version, which goes live if it passes the promotion gate."""
    from streamagent.online import gate
    from streamagent.service.learner.publisher import Publisher

    config, model = load_config(file, overrides), load_model(path)
    with closing(connect(config, create=False)) as bus, closing(Registry(bus)) as registry:
        served, history = past.as_served(bus, config), registry.history
        config = served.for_task(model.task, model.interval)
        if served.task.classes and served.task.classes != config.task.classes:
            raise InputError(
                f"{path} has the classes {list(model.task.classes)},"
                f" but the service has {list(served.task.classes)}"
            )
        rival, live = history.live, load_live(config, registry, lambda _: None)
        if live is None and history.has_initial and not rival:
            raise InputError("the live model is model.initial: give the service's configuration")
        runs = _fair_runs(bus, config, model, live) if live else []
        if live and not runs:
            verdict = gate.Verdict(model, False, "no labelled run is there to compare it on")
        else:
            verdict = gate.judge(config, model, live, runs)
        reason = f"imported from {path.name}; {verdict.reason}"
        # As the learner's writer, so that the two can never give out the same version number.
        with closing(bus.writer("learner")) as writer:
            registry.refresh()
            if history.live != rival:
                raise InputError("the live version changed during the comparison: import it again")
            # Whoever imports a file vouches that it has no trace of the runs forgotten so far.
            model = replace(model, examples=(), erased=(live or model).erased)
            verdict = replace(verdict, model=model, reason=reason)
            Publisher(config, registry, writer).publish(config, verdict, (live or model).policy)
    version, about = history.latest, history.versions[history.latest]
    print(f"Version {version} {'passed' if about.passed else 'failed'} the gate: {about.reason}.")
    print(
        "It is live." if history.live == version else f"`models promote {version}` makes it live."
    )


def _fair_runs(bus: Bus, config: Config, *models: Model) -> list[Example]:
    """The latest labelled runs, without any that a model learned and has no held-out answer for."""
    from streamagent.online.learner import RECENT

    records = past.labelled_runs(bus, config)[-RECENT:]
    runs = [run.outcome(config.task, label.label, label.group).run for run, label in records]
    for model in models:
        learned = {example.values.tobytes() for example in model.examples}
        held_out = set(model.evidence.keys.tolist()) if model.evidence else set()
        runs = [
            run
            for run in runs
            if (run.complete or run.values.shape[1] >= model.points[0])
            and (run.key in held_out or run.values.tobytes() not in learned)
        ]
    return runs
