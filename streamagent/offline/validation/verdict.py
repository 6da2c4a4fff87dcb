"""Says in plain words whether early answers are worth having. The first rule that applies wins."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from streamagent.config import Policy
from streamagent.offline.validation.figures import Figures
from streamagent.offline.validation.intervals import Estimate

LEAST_GAIN = 0.1  # of a run's time; less is hardly worth a change to a lab's routine
MOST_OPEN = 0.5  # of the runs; beyond it, the old method would still do most of the work
FEW_UNITS = 10  # with fewer, one odd plate or group decides the figures


@dataclass(frozen=True)
class Verdict:
    headline: str
    reason: str
    cautions: list[str]


def verdict(found: Figures, policy: Policy, doubts: Iterable[str] = ()) -> Verdict:
    """`doubts` are further cautions, about where the figures come from."""
    cautions = [*_cautions(found, policy.max_early_loss), *_open_targets(found, policy), *doubts]
    headline, reason = _finding(found, policy)
    if headline == "Worth it" and cautions:
        headline += ", with cautions"
    reason += f" {found.accuracy.value:.0%} of the answers are right"
    if whole := found.whole_run_accuracy:
        some = f" ({found.whole_runs:,} runs)" if found.whole_runs < found.runs else ""
        reason += f", and {whole.value:.0%} of those from the whole run{some}"
    reason += "."
    if policy.max_errors:
        reason += f" {found.indeterminate or 'None'} of the runs end as indeterminate."
    return Verdict(headline, reason, cautions)


def _targets(found: Figures, policy: Policy) -> Iterator[tuple[str, Estimate, float]]:
    for true, decided, most in policy.error_limits:
        if row := found.classes.get(true):
            yield f"{true} is called {decided}", row.error(decided), most


def _open_targets(found: Figures, policy: Policy) -> Iterator[str]:
    for what, share, most in _targets(found, policy):
        if share.low <= most < share.high:
            yield f"These runs do not prove the limit of {100 * most:g}%: {share} of {what}."


def _finding(found: Figures, policy: Policy) -> tuple[str, str]:
    limit = policy.max_early_loss
    for what, share, most in _targets(found, policy):
        if share.low > most:
            return "Not safe", (
                f"{share} of {what}, which is clearly more than the limit of {100 * most:g}%."
            )
    if found.cost is None or found.whole_run_cost is None:
        return "Not proven", (
            "No labelled run was bound to finish, so there is no whole-run answer to compare with."
            " Keep policy.control_fraction above 0, and label the control runs."
        )
    if found.indeterminate and found.indeterminate.value > MOST_OPEN:
        return "Not worth it", "To keep to policy.max_errors, most runs get no answer."
    rows = found.classes.values()
    early = sum(row.recall.low for row in rows)
    whole = sum(row.whole_run_recall.low for row in rows if row.whole_run_recall)
    answered = 1 - found.indeterminate.low if found.indeterminate else 1
    if max(early, whole) <= answered:  # the recalls of guessing sum to the share that it answers
        few = " There are too few plates or groups to be sure." * (found.units < FEW_UNITS)
        return "Not proven", (
            "These runs do not prove that the model tells the classes apart, even from the whole"
            f" run.{few}"
        )
    for name, row in found.classes.items():
        if limit and row.early_loss and row.early_loss.low > limit:
            return "Not safe", (
                f"Early answers lose {row.early_loss} of {name}, which is clearly more than the"
                f" limit of {100 * limit:g}%."
            )
    if found.sooner.value < LEAST_GAIN and 2 * found.held_back > found.runs:
        return "Not proven", (
            "Most runs could have no early answer, because a class had too few whole runs to show"
            " that it is safe, or early answers were paused. More labelled runs may change this."
        )
    if found.sooner.value < LEAST_GAIN:
        return "Not worth it", f"Answers come only {found.sooner} sooner than the end of the run."
    costs = f"{found.cost:.3f} a run against {found.whole_run_cost:.3f} for waiting to the end"
    if found.cost >= found.whole_run_cost:
        return "Not worth it", (
            f"At the configured prices, extra errors outweigh the time gained: {costs}."
        )
    if not found.clearly_cheaper:
        return "Not proven", f"Errors and time cost {costs}, but that gain could be chance."
    return "Worth it", (
        f"Answers come {found.sooner.value:.0%} sooner, and {found.freed.value:.0%} of the"
        f" instrument's time is freed. At the configured prices, errors and time cost {costs}."
    )


def _cautions(found: Figures, limit: float | None) -> Iterator[str]:
    unproven = []
    for name, row in found.classes.items():
        whole, loss = row.whole_run_recall, row.early_loss
        if row.recall.value < 0.5:
            yield f"Only {row.recall} of {name} is found" + (
                f", and {whole.value:.1%} from the whole run." if whole else "."
            )
        most = loss.high if loss else 1 - row.recall.low  # a class loses no more than it misses
        if limit and most > limit:
            unproven.append(f"{most:.1%} of {name}")
    if limit and unproven:
        yield (
            f"These runs do not prove the limit of {100 * limit:g}%: early answers may lose up to"
            f" {', '.join(unproven)}."
        )
    if found.sooner.value >= LEAST_GAIN > found.freed.value:
        yield (
            f"Only {found.freed} of the instrument's time is freed, since a plate or a control run"
            " goes on after its answers."
        )
    if found.units < FEW_UNITS:
        few = "1 plate or group" if found.units == 1 else f"{found.units} plates or groups"
        yield f"With only {few}, one odd one can change every figure."
