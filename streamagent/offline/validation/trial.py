"""Cross-validation: a run is decided by weights and thresholds that come from other runs."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace

from streamagent.config import Config
from streamagent.deciding.recorded import follow
from streamagent.deciding.rules import rules_for
from streamagent.offline.validation.cases import Case
from streamagent.offline.validation.document import Document
from streamagent.offline.validation.figures import Figures, figures
from streamagent.offline.validation.folds import split
from streamagent.offline.validation.verdict import verdict
from streamagent.online.learner import Learner
from streamagent.runs.example import Example

LIMITS = 0.02, 0.05, 0.1, 0.2, None  # values of `policy.max_early_loss` to pick from


def cross_validate(
    config: Config,
    name: str,
    runs: Sequence[Example],
    unlabelled: Sequence[Example],
    advance: Callable[[float], None],
) -> Document:
    """A plate waits for its `unlabelled` wells too. The calls of `advance` add up to 1."""
    folds, units, forward = split([run for run in runs if not config.task.expected(run.facts)])
    configured = config.policy.max_early_loss
    limits = sorted({configured, *LIMITS}, key=lambda limit: limit or 1)
    cases: dict[float | None, list[Case]] = {limit: [] for limit in limits}
    wholes: dict[str, str | None] = {}
    unmeasured: dict[tuple[str, str], int] = {}
    for training, scored in folds:
        model = Learner(config).fit(training, lambda part: advance(part / len(folds)))
        for (true, decided), runs_short in rules_for(
            config.policy, model, config.task.classes
        ).unmeasured.items():
            unmeasured[true, decided] = max(runs_short, unmeasured.get((true, decided), 0))
        plates = {run.plate for run in scored if run.plate}
        wells = scored + [run for run in unlabelled if run.plate in plates]
        for limit in dict.fromkeys([configured, *limits]):  # the first finds the whole-run answers
            tried = replace(config, policy=replace(config.policy, max_early_loss=limit))
            for run, decision, episode, plate in follow(
                tried, model, wells, review=limit == configured
            ):
                if run.label:
                    whole, length = (
                        wholes.setdefault(run.run_id, episode.whole),
                        run.values.shape[1],
                    )
                    cases[limit].append(
                        Case(decision, run.label, units[run.run_id], whole, length, plate)
                    )

    def scores(some: Sequence[Case]) -> Figures:
        return figures(some, config.reward, config.task.max_steps, config.input.interval_seconds)

    points = {limit: scores(some) for limit, some in cases.items()}
    latest = scores(cases[configured][-len(folds[-1].scored) :]) if forward else None
    found, digest = points[configured], _digest(runs)
    audited = config.audited()
    settings = {key: audited[key] for key in ("task", "reward", "policy", "learning")}
    return Document(
        f"Validation on {name}",
        verdict(found, config.policy, [*_doubts(runs, found, latest), *_too_few(unmeasured)]),
        found,
        cases[configured],
        [*_method(runs, found, forward), f"The labelled runs, as read, have the SHA-256 {digest}."],
        {"data": name, "sha256": digest},
        settings | {"model": asdict(replace(config.model, initial=None))},
        forward=latest,
        operating_points=points,
    )


def _method(runs: Sequence[Example], found: Figures, forward: bool) -> Iterator[str]:
    loose = not all(run.unit for run in runs)
    kind = "stretches" if loose else "plates" if all(run.plate for run in runs) else "groups"
    yield (
        f"{found.runs:,} labelled runs in {found.units:,} {kind} were split into thirds, with each"
        " of those kept whole. Each third was decided by a model whose weights and thresholds came"
        " from the other two. A model of all the runs usually does a little better."
    )
    if forward:
        yield "The order of the plates in the data stands for time."
    yield (
        "The intervals hold for new runs like these. After a change of samples, reagents or"
        " instruments the figures can lie well outside them, so check in shadow mode with `report`."
    )


def _doubts(runs: Sequence[Example], found: Figures, latest: Figures | None) -> Iterator[str]:
    if latest and latest.accuracy.value < found.accuracy.low:
        yield f"The latest plates did worse: {latest.accuracy} of their answers were right."
    if loose := sum(not run.unit for run in runs):
        yield (
            f"{loose:,} runs name no plate or group, so runs of one class that lie side by side"
            " were kept together. If replicates lie apart in the data, these figures are too good:"
            " name their groups. Nothing here shows how another day or instrument would do."
        )


def _too_few(unmeasured: dict[tuple[str, str], int]) -> Iterator[str]:
    for (true, decided), short in unmeasured.items():
        yield (
            f"A model of two thirds of the data lacked {short} runs of {true} for"
            f" policy.max_errors, so it called no run {decided}."
        )


def _digest(runs: Sequence[Example]) -> str:
    digest = hashlib.sha256()
    for run in runs:
        digest.update(repr((run.run_id, run.label, run.plate, run.group, run.facts)).encode())
        digest.update(run.values.tobytes())
    return digest.hexdigest()
