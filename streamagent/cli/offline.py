"""The commands that work on recorded runs, without a bus."""

import json
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import structlog
import typer

from streamagent.cli.common import (
    CURVE_HEADER,
    ConfigFile,
    Data,
    Output,
    Overrides,
    curve_row,
    progress_bar,
)
from streamagent.config import Config
from streamagent.formats.config_file import config_for, load_config, read_settings
from streamagent.formats.decisions_csv import decisions_csv
from streamagent.formats.files import write_atomically
from streamagent.offline.labels import for_learning, labelled
from streamagent.runs.example import Example

if TYPE_CHECKING:
    from streamagent.deciding.model import Model
    from streamagent.deciding.recorded import Followed

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]

CURVE_ROWS = 12

log = structlog.get_logger()


def train(data: Data, output: Output, file: ConfigFile = None, overrides: Overrides = None) -> None:
    """Learn a model from recorded runs and their labels."""
    config, examples, _ = training_runs(data, load_config(file, overrides))

    from streamagent.formats.model_file import save_model
    from streamagent.offline.advice import advice
    from streamagent.online.learner import Learner

    with progress_bar("Training", 1) as advance:
        model = Learner(config).fit(examples, advance)
    save_model(model, output)
    task = config.task
    print(
        f"Saved {output}: {model.runs} runs, {len(task.channels)} channels,"
        f" up to {task.max_steps} steps, classes {', '.join(task.classes)}"
    )
    for line in advice(config, model):
        print(line)


def replay(
    data: Data,
    output: Annotated[
        Path | None, typer.Option("-o", "--output", metavar="MODEL", help="Save the last model.")
    ] = None,
    in_order: Annotated[
        bool, typer.Option("--in-order", help="Keep the data's order; otherwise it is shuffled.")
    ] = False,
    label_delay: Annotated[
        int,
        typer.Option(
            min=0, metavar="RUNS", help="Without plates, a label comes this many runs late."
        ),
    ] = 20,
    decisions: Annotated[
        Path | None,
        typer.Option(metavar="FILE.csv", help="Write each decision, as `predict` does."),
    ] = None,
    as_json: AsJson = False,
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Show how the service would have done on recorded runs, starting without a model."""
    config, examples, _ = training_runs(data, load_config(file, overrides))

    from streamagent.formats.model_file import save_model
    from streamagent.offline import evaluate as scoring
    from streamagent.offline.advice import advice
    from streamagent.offline.replay import Replay, shuffled
    from streamagent.online.score import Score

    session, followed = Replay(config, label_delay), []
    window = max(10, -(-len(examples) // CURVE_ROWS))
    score, show = (
        Score(config.reward, config.task.max_steps, window),
        (lambda _: None) if as_json else print,
    )
    show(CURVE_HEADER)
    with progress_bar("Replaying", len(examples)) as advance:
        for one in session.play(examples if in_order else shuffled(examples, config.learning.seed)):
            followed.append(one)
            score.add(one.decision, str(one.run.label))
            if len(followed) % window == 0 and (recent := score.summary()):
                show(curve_row(len(followed), one.decision.model_version, recent))
            advance(1)
        if output:
            save_model(session.finish(), output)
    if decisions:
        write_atomically(decisions, decisions_csv(config.task.classes, followed).encode())
    result, loop = scoring.evaluate(config, followed), session.loop
    if as_json:
        print(
            json.dumps(
                asdict(result) | {"drift_alarms": loop.alarms, "pauses": session.pauses}, indent=2
            )
        )
        return
    print(f"\nAll runs, from the cold start on:\n{result.as_text(config.reward.objective)}\n")
    print(f"Drift alarms: {loop.alarms}. Pauses of early answers: {session.pauses}.")
    for line in advice(config, loop.live) if loop.live else ():
        print(line)


def predict(
    model_file: ModelFile, data: Data, file: ConfigFile = None, overrides: Overrides = None
) -> None:
    """Print the decision that a model makes for each recorded run, as CSV."""
    config, model, examples = _model_and_runs(model_file, data, file, overrides)
    sys.stdout.write(
        decisions_csv(model.task.classes, _follow(config, model, examples, review=False))
    )


def evaluate(
    model_file: ModelFile,
    data: Data,
    as_json: AsJson = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write a report.")
    ] = None,
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Print a model's accuracy, early loss, time saved and cost on labelled runs."""
    from streamagent.offline import evaluate as scoring

    config, model, examples = _model_and_runs(model_file, data, file, overrides)
    scored = labelled(examples, config.task)
    learned = {example.values.tobytes() for example in model.examples}
    if known := sum(example.values.tobytes() in learned for example in scored):
        log.warning(
            f"the model has learned from {known:,} of these runs, so the figures flatter it"
        )
    # A plate waits for its unlabelled wells too.
    followed = _follow(config, model, examples, review=True)
    result = scoring.evaluate(config, followed)
    if report:
        from streamagent.offline.report import evaluation_report

        title = f"{model_file.name} on {', '.join(path.name for path in data)}"
        page = evaluation_report(
            title, result, scoring.scored(config, followed), config.task.max_steps
        )
        write_atomically(report, page.encode())
    print(
        json.dumps(asdict(result), indent=2) if as_json else result.as_text(config.reward.objective)
    )


def training_runs(
    data: Sequence[Path], config: Config
) -> tuple[Config, list[Example], list[Example]]:
    """The configuration with its task and interval completed from the data, the labelled runs,
    and the others."""
    from streamagent.recordings import read_recording

    recording = read_recording(data, config)
    examples = for_learning(recording.examples, recording.task)
    unlabelled = [run for run in recording.examples if run.label is None]
    timing = replace(
        config.input, interval_seconds=recording.interval or config.input.interval_seconds
    )
    return (
        replace(config, task=recording.task, input=timing).with_whole_task(),
        examples,
        unlabelled,
    )


def _model_and_runs(
    model_file: Path, data: Sequence[Path], file: Path | None, overrides: list[str] | None
) -> tuple[Config, "Model", list[Example]]:
    from streamagent.formats.model_file import load_model
    from streamagent.offline.advice import advice
    from streamagent.recordings import read_recording

    settings, model = read_settings(file, overrides), load_model(model_file)
    config = config_for(model.reward, model.policy, settings).for_task(model.task, model.interval)
    if config.reward != model.reward:
        log.warning("the model decides by the costs that it was trained for, not by `reward`")
    for line in advice(config, model):
        log.info(line)
    return config, model, read_recording(data, config).examples


def _follow(
    config: Config, model: "Model", examples: list[Example], *, review: bool
) -> list["Followed"]:
    from streamagent.deciding.recorded import follow, in_order

    followed = []
    with progress_bar("Deciding", len(examples)) as advance:
        for one in follow(config, model, examples, review=review):
            followed.append(one)
            advance(1)
    return in_order(examples, followed)
