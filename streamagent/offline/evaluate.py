"""How decisions on labelled runs did: accuracy, time and cost, overall and class by class."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from streamagent.config import Config
from streamagent.deciding.recorded import Followed
from streamagent.errors import InputError
from streamagent.learning.reward import throughput
from streamagent.messages import Summary
from streamagent.online.score import Score


@dataclass(frozen=True)
class ClassFigures:
    runs: int
    recall: float
    whole_run_recall: float
    early_loss: float  # the whole-run answer is right, and the early one wrong
    precision: float | None  # None where the class was never decided
    earliness: float
    cost: float


@dataclass(frozen=True)
class Evaluation(Summary):
    whole_run_accuracy: float
    sooner: float  # the mean share of a run that its answer did not wait for
    freed: float  # the share of the instrument's time that stops gave back
    delay_cost: float
    throughput: float  # the reward per step of instrument time, changeovers included
    classes: dict[str, ClassFigures]

    def as_text(self, objective: str = "cost") -> str:
        width = max(map(len, ["class", *self.classes]))
        lines = [
            f"runs       {self.runs}",
            f"accuracy   {self.accuracy:.1%}; whole runs give {self.whole_run_accuracy:.1%}",
            f"sooner     answers came {self.sooner:.1%} sooner than the end",
            f"freed      {self.freed:.1%} of the instrument's time",
            f"cost       {self.cost:.4f} a run, where a wrong answer costs 1 by default and waiting"
            f" to the end costs {self.delay_cost:g}",
        ]
        if objective == "throughput":
            lines.append(
                f"throughput {1_000 * self.throughput:.1f} points in 1,000 steps of the"
                " instrument's time; right answers win points and wrong ones lose them"
            )
        lines += [
            "",
            f"{'class':{width}}   runs  recall  whole run  early loss  precision  time used"
            "    cost",
        ]
        for name, row in self.classes.items():
            precision = "-" if row.precision is None else f"{row.precision:.1%}"
            lines.append(
                f"{name:{width}}  {row.runs:5}  {row.recall:6.1%}  {row.whole_run_recall:9.1%}"
                f"  {row.early_loss:10.1%}  {precision:>9}  {row.earliness:9.1%}  {row.cost:6.4f}"
            )
        return "\n".join(lines)


def scored(config: Config, followed: Sequence[Followed]) -> list[Followed]:
    """The labelled samples: blanks and control wells are not scored."""
    runs = [one for one in followed if one.run.label and not config.task.expected(one.run.facts)]
    if not runs:
        raise InputError("no run has a label, apart from blanks and control wells")
    return runs


def evaluate(config: Config, followed: Sequence[Followed]) -> Evaluation:
    runs = scored(config, followed)
    overall, classes = _summary(config, runs), {}
    for name in config.task.classes:
        if own := [one for one in runs if one.run.label == name]:
            part = _summary(config, own)
            given = sum(row.get(name, 0) for row in overall.confusion.values())
            classes[name] = ClassFigures(
                part.runs,
                part.accuracy,
                fmean(one.episode.whole == name for one in own),
                fmean(one.episode.whole == name != one.decision.label for one in own),
                overall.confusion[name].get(name, 0) / given if given else None,
                part.earliness,
                part.cost,
            )
    lengths = [one.run.values.shape[1] for one in runs]
    used = [(str(one.run.label), one.decision.label, _step_used(one)) for one in runs]
    return Evaluation(
        **vars(overall),
        whole_run_accuracy=fmean(one.episode.whole == one.run.label for one in runs),
        sooner=fmean(1 - one.decision.step / n for one, n in zip(runs, lengths, strict=True)),
        freed=1 - sum(one.measured for one in runs) / sum(lengths),
        delay_cost=config.reward.delay_cost,
        throughput=throughput(config.reward, used),
        classes=classes,
    )


def _step_used(one: Followed) -> int:
    """A well takes up the instrument for as long as its plate does."""
    return (one.plate or one.decision).step


def _summary(config: Config, runs: Sequence[Followed]) -> Summary:
    score = Score(config.reward, config.task.max_steps)
    for one in runs:
        score.add(one.decision, str(one.run.label))
    summary = score.summary()
    assert summary
    return summary
