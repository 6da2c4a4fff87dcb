"""Cost, accuracy and earliness on held-out files, beside simpler rules and other methods."""

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import polars as pl
from matplotlib.figure import Figure
from rich.progress import track

from benchmarks.sets import LIFTED, DataSet, data_sets, parser
from benchmarks.trees import Trees
from streamagent.config import Config, Learning, Policy, Reward
from streamagent.deciding.limits import runs_needed
from streamagent.deciding.model import Model
from streamagent.deciding.recorded import follow
from streamagent.networks.kernels.training import readout
from streamagent.offline.evaluate import evaluate
from streamagent.online.learner import Learner

OURS, LIMITED = "streamagent, limit lifted", "streamagent"
LOSSES: list[tuple[str, str, int, float, float]] = []  # at the default delay cost
Row = tuple[str, float, float, float]  # method, delay cost, accuracy, earliness


def own_methods(data: DataSet, seed: int, delays: list[float]) -> Iterator[Row]:
    fit, fitted = readout.fit, {}

    def fit_once(encoder: Any, signals: Any, batch: Any, *more: Any) -> Any:
        """The read-outs do not depend on the delay cost."""
        if len(batch.points) == 1:
            return fit(encoder, signals, batch, *more)
        return fitted.get(seed) or fitted.setdefault(seed, fit(encoder, signals, batch, *more))

    for delay in delays:
        config = Config(task=data.task, reward=Reward(delay), learning=Learning(seed=seed))
        with patch.object(readout, "fit", fit_once):
            model = Learner(config).fit(data.train)
        for name, policy in (OURS, LIFTED), (LIMITED, Policy()):
            own = replace(config, policy=policy)
            result = evaluate(own, list(follow(own, model, data.test)))
            yield name, delay, result.accuracy, result.earliness
            if delay == Reward().delay_cost:
                worst = max(row.early_loss for row in result.classes.values())
                fewest = min(Counter(run.label for run in data.train).values())
                LOSSES.append((data.name, name, fewest, 1 - result.earliness, worst))
    yield from simple_rules(data, model, delays)


def simple_rules(data: DataSet, model: Model, delays: list[float]) -> Iterator[Row]:
    """Rules on our own probabilities, tuned on the training runs' held-out ones."""
    points = np.array(model.points)

    def outcome(runs: list[Any], probabilities: np.ndarray, stops: np.ndarray) -> np.ndarray:
        lengths = np.array([run.values.shape[1] for run in runs])
        point = (stops | (points >= lengths[:, None])).argmax(1)
        answers = np.array(data.task.classes)[probabilities[range(len(runs)), point].argmax(1)]
        right = answers == [run.label for run in runs]
        return np.array([right.mean(), np.minimum(points[point], lengths).mean() / points[-1]])

    assert model.evidence
    held_out, test = model.evidence.probabilities, model.judge(data.test).probabilities
    for name, rule, settings in (
        ("fixed time", lambda p, step: points >= step, points),
        ("threshold", lambda p, least: p.max(2) >= least, np.linspace(0, 1, 101)),
    ):
        tried = np.array([outcome(data.train, held_out, rule(held_out, s)) for s in settings])
        for delay in delays:
            best = settings[(delay * tried[:, 1] - tried[:, 0]).argmin()]
            yield name, delay, *outcome(data.test, test, rule(test, best))


def boosted_trees(data: DataSet, delays: list[float]) -> Iterator[Row]:
    trees, labels = Trees(data.task, data.train), [run.label for run in data.test]
    for delay in delays:
        answers, steps, _ = trees.decide(data.test, delay)
        yield "boosted trees", delay, (answers == labels).mean(), steps.mean() / data.task.max_steps


def aeon_methods(data: DataSet, delays: list[float]) -> Iterator[Row]:
    """They ignore costs, and need runs of one length. A ridge on MiniRocket keeps them quick."""
    from aeon.classification.convolution_based import MiniRocketClassifier
    from aeon.classification.early_classification import TEASER, ProbabilityThresholdEarlyClassifier
    from sklearn.linear_model import LogisticRegression

    steps = data.task.max_steps
    if steps < 9 or any(run.values.shape[1] < steps for run in data.train + data.test):
        return
    train, test = (np.array([r.values for r in runs], float) for runs in (data.train, data.test))
    points = sorted({max(9, round(steps * k / 10)) for k in range(1, 11)})
    for name, kind in (
        ("aeon TEASER", TEASER),
        ("aeon threshold", ProbabilityThresholdEarlyClassifier),
    ):
        base = MiniRocketClassifier(840, estimator=LogisticRegression(), random_state=0)
        method = kind(estimator=base, classification_points=points, random_state=0)
        with warnings.catch_warnings(action="ignore"):
            method.fit(train, np.array([run.label for run in data.train]))
            _, accuracy, earliness = method.score(test, np.array([run.label for run in data.test]))
        yield from ((name, delay, accuracy, earliness) for delay in delays)


def draw(table: pl.DataFrame, path: Path) -> None:
    """Accuracy against earliness; a line joins one method's delay costs."""
    names = table["dataset"].unique(maintain_order=True)
    figure = Figure((13, 2.6 * -(-len(names) // 5)), layout="constrained")
    panels = figure.subplots(-(-len(names) // 5), 5, squeeze=False).ravel()
    methods, lines = table["method"].unique(maintain_order=True), {}
    for name, axes in zip(names, panels, strict=False):
        for i, method in enumerate(methods):
            own = table.filter(dataset=name, method=method).drop_nulls().sort("delay_cost")
            width = 2.5 if method == OURS else 0.8
            style = {"color": f"C{i}", "lw": width, "ms": 2.5 + width, "zorder": 2 + width}
            if len(own):
                (lines[method],) = axes.plot(
                    own["earliness"], own["accuracy"], "os"[i // 10 % 2] + "-", **style
                )
        axes.set_title(name, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    for axes in panels[len(names) :]:
        axes.remove()
    figure.supxlabel("share of the full time used")
    figure.supylabel("accuracy")
    figure.legend(lines.values(), lines, loc="outside upper center", ncols=5, frameon=False)
    figure.savefig(path, dpi=80)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--seeds", type=int, default=3)
    options.add_argument("--delay-costs", type=float, nargs="+", default=[0.25, 1.0])
    options.add_argument("--aeon", action="store_true", help="Also run aeon's early classifiers.")
    options.add_argument(
        "--peers", type=Path, help="A CSV of dataset,method,delay_cost,accuracy,earliness,cost."
    )
    options.add_argument("--output", type=Path, default=Path("build/quality"))
    arguments = options.parse_args()

    rows, delays = [], arguments.delay_costs
    for data in track(list(data_sets(arguments)), "Data sets", transient=True):
        found = [row for seed in range(arguments.seeds) for row in own_methods(data, seed, delays)]
        found += boosted_trees(data, delays)
        found += aeon_methods(data, delays) if arguments.aeon else []
        rows += [(data.name, m, d, a, e, 1 - a + d * e) for m, d, a, e in found]
    keys = ["dataset", "method", "delay_cost"]
    table = pl.DataFrame(rows, [*keys, "accuracy", "earliness", "cost"], orient="row")
    if arguments.peers:
        peers = pl.read_csv(arguments.peers, schema=table.schema)
        table = pl.concat([table, peers.join(table, ["dataset", "delay_cost"], "semi")])
    table = table.group_by(keys, maintain_order=True).mean()

    arguments.output.mkdir(parents=True, exist_ok=True)
    table.write_csv(arguments.output / "results.csv", float_precision=4)
    draw(table, arguments.output / "results.png")
    means = table.group_by("delay_cost", "method").agg(pl.len().alias("sets"), pl.mean("cost"))
    with pl.Config(
        tbl_rows=-1, float_precision=4, tbl_formatting="MARKDOWN", tbl_hide_column_data_types=True
    ):
        print(table.filter(method=OURS).pivot("delay_cost", index="dataset", values="cost"))
        print(means.sort("delay_cost", "cost"))
        columns = ["dataset", "method", "fewest runs", "sooner", "worst class's loss"]
        losses = pl.DataFrame(LOSSES, columns, orient="row")
        print(
            losses.filter(method=LIMITED).drop("method").group_by("dataset").mean().sort("dataset")
        )
        enough = losses.filter(pl.col("fewest runs") >= runs_needed(Policy.max_early_loss))
        print(enough.group_by("method").agg(pl.n_unique("dataset"), pl.mean(*columns[3:])))
    print(f"Every figure is in {arguments.output}")


if __name__ == "__main__":
    main()
