"""The `study` command."""

from pathlib import Path
from typing import Annotated

import typer

from streamagent.cli.common import ConfigFile, Data, Overrides, progress_bar
from streamagent.cli.offline import training_runs
from streamagent.errors import InputError
from streamagent.formats.config_file import load_config
from streamagent.formats.files import write_atomically


def study(
    data: Data,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="A folder for the results.")
    ] = Path("study"),
    test: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Test runs; by default a fifth of DATA.")
    ] = None,
    trainings: Annotated[int, typer.Option(min=2, help="How often each method is trained.")] = 8,
    checks: Annotated[int, typer.Option(min=2, help="How often each training is scored.")] = 6,
    interval: Annotated[
        int, typer.Option(min=1, max=100_000, help="Learning updates between two scorings.")
    ] = 50,
    pick: Annotated[
        int | None, typer.Option(min=1, metavar="POINT", help="Save this point's model in DIR.")
    ] = None,
    file: ConfigFile = None,
    overrides: Overrides = None,
) -> None:
    """Compare the papers' ways to learn, and plot accuracy against time."""
    config, runs, _ = training_runs(data, load_config(file, overrides))
    test_runs = training_runs([test], config)[1] if test else None

    from streamagent.formats.model_file import save_model
    from streamagent.offline.study.journal import Journal
    from streamagent.offline.study.plan import Plan, split
    from streamagent.offline.study.trainer import Trainer

    plan = Plan(config, trainings, checks, interval)
    parts = split(runs, test_runs, config.learning.seed)
    journal, trainer = Journal(output / "trials.json", plan, parts), Trainer(plan, parts)
    if pick and journal.done and journal.done.keys() != set(plan.trials()):
        raise InputError(
            f"the study in {output} is unfinished or has other --trainings, so its points would"
            " change: give --pick with the options that printed them"
        )
    with progress_bar("Studying", len(plan.trials())) as advance:
        for trial in plan.trials():
            if trial not in journal.done:
                journal.add(trial, trainer.run(trial))
            advance(1)

    from streamagent.offline.study.findings import Findings
    from streamagent.offline.study.report import study_report

    findings = Findings(plan, {trial: journal.done[trial] for trial in plan.trials()})
    points = findings.trade_off()
    print("point  accuracy  mean step  method    (on the test runs)")
    for number, (trial, _, check) in enumerate(points, 1):
        print(f"{number:5}  {check.test_accuracy:8.1%}  {check.test_time:9.1f}  {trial.method}")
    if pick is None:
        with progress_bar("Drawing", 1):
            page = study_report(
                f"Study of {', '.join(path.name for path in data)}", findings, parts
            )
        write_atomically(output / "report.html", page.encode())
        print(f"Wrote {output / 'report.html'}. Add --pick POINT to save a point's model.")
    elif pick > len(points):
        raise InputError(f"--pick is {pick}, but the points are 1 to {len(points)}")
    else:
        path, (trial, number, _) = output / f"point-{pick}.safetensors", points[pick - 1]
        with progress_bar("Training", 1):
            save_model(trainer.model(trial, number), path)
        print(f"Saved {path}")
