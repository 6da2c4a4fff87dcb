"""The command that shows the whole service learning from a cold start."""

import json
import secrets
import tempfile
import time
from collections.abc import Iterable
from contextlib import closing
from dataclasses import asdict, replace
from itertools import islice
from pathlib import Path
from threading import Event
from typing import Annotated

import typer

from streamagent.bus.connect import connect
from streamagent.cli.common import CURVE_HEADER, ConfigFile, Overrides, curve_row, stop_on_signals
from streamagent.cli.offline import training_runs
from streamagent.config import Config, Role
from streamagent.errors import InputError
from streamagent.formats.topics import Topic
from streamagent.logs import configure_logs
from streamagent.messages import Decision
from streamagent.offline import simulate
from streamagent.offline.sample_exports import RUNS, write_exports
from streamagent.runs.example import Example
from streamagent.service.reload import Reloader

ROW_RUNS = 48
WINDOW = 96
RETENTION_DAYS = 0.02  # so that a demo left running does not fill the disk


def demo(
    runs: Annotated[int | None, typer.Option(min=1, help="End after this many runs.")] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Use these recorded runs instead.")
    ] = None,
    instrument_only: Annotated[
        bool, typer.Option("--instrument-only", help="Only feed a service that already runs.")
    ] = False,
    exports: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Only write simulated exports and plate maps there."),
    ] = None,
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Watch the service learn from a simulated instrument, starting without a model."""
    settings, stop = Reloader(file, overrides), Event()
    config = settings.config
    if exports:
        if data or instrument_only:
            raise InputError("--exports does not go with --data or --instrument-only")
        plates = write_exports(exports, runs or RUNS, config.learning.seed)
        print(f"Saved simulated exports in {exports}, each with its plate map: {plates:,} in all.")
        return
    stop_on_signals(stop)
    configure_logs(quiet=True)
    if instrument_only:
        if data:
            raise InputError("--instrument-only is simulated; `streamagent feed` sends a file")
        _instrument(config, runs, stop)
        return
    print("Starting the service ...", flush=True)

    from streamagent.offline.replay import shuffled
    from streamagent.service.demo import operate
    from streamagent.service.supervisor import Service

    examples: Iterable[Example]
    if data:
        config, recorded, _ = training_runs([data], config)
        examples = shuffled(recorded, config.learning.seed)
    else:
        config = replace(config, task=simulate.TASK)
        examples = simulate.simulated_plates(config.learning.seed)

    with tempfile.TemporaryDirectory(prefix="streamagent-demo-") as scratch:
        config = settings.config = _apart(config, Path(scratch))
        service = Service(settings, Role.ALL, stop, quiet=True)
        with closing(connect(config)) as bus:
            if any(bus.ends(Topic.MEASUREMENTS).values()):
                raise InputError(
                    f"{config.topics.name(Topic.MEASUREMENTS)} is already in use:"
                    " give the demo a topics.prefix of its own"
                )
            with service.running() as address:
                source = data or "a simulated instrument"
                print(f"Dashboard: {address}\nRuns come from {source}. Ctrl-C stops.", flush=True)
                state = service.state
                while not (stop.is_set() or (state.ready() and state.learner.status.connected)):
                    time.sleep(0.1)
                _narrate(config, operate(bus, config, islice(examples, runs), stop))


def _instrument(config: Config, runs: int | None, stop: Event) -> None:
    from streamagent.service.demo import operate

    if config.task != simulate.TASK:  # a real service must never learn from simulated runs
        task = json.dumps(asdict(simulate.TASK))
        raise InputError(f"the simulated instrument only feeds a service with `task: {task}`")
    seed = secrets.randbits(32)  # each start brings new runs under new ids
    examples = simulate.simulated_plates(seed, f"sim-{seed:x}")
    with closing(connect(config)) as bus:
        _narrate(config, operate(bus, config, islice(examples, runs), stop))


def _apart(config: Config, scratch: Path) -> Config:
    """Keeps the demo out of the default folder and topics, where a real service would find it."""
    defaults, topics = Config(), config.topics
    if config.state_dir == defaults.state_dir:
        stream = replace(config.stream, retention_days=RETENTION_DAYS)
        config = replace(config, state_dir=scratch, stream=stream)
    if config.kafka.bootstrap_servers and topics.prefix == defaults.topics.prefix:
        prefix = f"{topics.prefix}-demo-{secrets.token_hex(3)}"
        config = replace(config, topics=replace(defaults.topics, prefix=prefix))
    return config


def _narrate(config: Config, outcomes: Iterable[tuple[Decision, str]]) -> None:
    from streamagent.online.score import Score

    first, recent = (Score(config.reward, config.task.max_steps, WINDOW) for _ in range(2))
    print(f"\nEach line is the mean of the last {WINDOW} runs.\n{CURVE_HEADER}", flush=True)
    count = 0
    for count, (decision, label) in enumerate(outcomes, 1):
        for score in (first, recent) if count <= WINDOW else (recent,):
            score.add(decision, label)
        if count % ROW_RUNS == 0 and (summary := recent.summary()):
            print(curve_row(count, decision.model_version, summary), flush=True)
    print(f"\n{count} runs were decided.")
    for name, score in (("first", first), ("last", recent)):
        if summary := score.summary():
            print(
                f"The {name} {summary.runs}: {summary.accuracy:.0%} right, after"
                f" {summary.earliness:.0%} of the full time, at a mean cost of {summary.cost:.3f}."
            )
