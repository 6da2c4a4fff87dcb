"""Intervals, folds and verdicts on simulated outcomes, and `validate` on simulated plates."""

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest

from streamagent.config import Policy, Reward
from streamagent.errors import InputError
from streamagent.messages import Decision, Reason
from streamagent.offline.validation.cases import Case
from streamagent.offline.validation.figures import figures
from streamagent.offline.validation.folds import split
from streamagent.offline.validation.intervals import share, time_share
from streamagent.offline.validation.verdict import verdict
from tests.curves import curves, plates
from tests.support import cli, write_runs

LABS = 400


@pytest.mark.parametrize("count", [6, 20, 50])
@pytest.mark.parametrize("odds", [-1.5, -3.5])
def test_intervals_cover_the_truth_despite_plates_and_replicates(count, odds):
    """An error's log-odds vary by plate and by sample, and a sample has four replicates."""
    random, covered, naive = np.random.default_rng(0), 0, 0
    truth = expit(odds + random.normal(0, np.hypot(0.7, 1.5), 1_000_000)).mean()
    for _ in range(LABS):
        plate = np.repeat(np.arange(count), random.integers(6, 25, count))
        chance = expit(
            odds + random.normal(0, 0.7, count)[plate] + random.normal(0, 1.5, len(plate))
        )
        wrong = random.random(4 * len(plate)) < chance.repeat(4)
        found, apart = share(wrong, plate.repeat(4)), share(wrong, np.arange(len(wrong)))
        covered += found.low <= truth <= found.high
        naive += apart.low <= truth <= apart.high
    print(f"{count} plates, {truth:.1%} wrong: {covered / LABS:.1%}, naive {naive / LABS:.1%}")
    assert covered >= 0.9 * LABS > naive


def test_independent_runs_get_the_exact_binomial_interval_and_one_plate_gets_none():
    wrong = np.zeros(60)
    assert share(wrong, np.arange(60)).high == pytest.approx(binomtest(0, 60).proportion_ci().high)
    alone = time_share(wrong + 1, wrong + 4, np.zeros(60, int))
    assert (alone.value, alone.low, alone.high) == (0.25, 0, 1)


def test_plates_are_held_out_in_order_and_take_their_groups_along():
    runs = plates(6, 0)
    runs[0], runs[-1] = (replace(run, group="twins") for run in (runs[0], runs[-1]))
    folds, _, forward = split(runs)
    assert forward and [run.run_id for fold in folds for run in fold.scored] == [
        run.run_id for run in runs
    ]
    for training, scored in folds:
        assert not {run.plate for run in training} & {run.plate for run in scored}
    assert [len(fold.training) for fold in folds] == [95, 96, 95]


def test_a_class_that_comes_late_is_spread_over_the_folds():
    runs = [replace(r, label="rare") if i >= 7 * 24 else r for i, r in enumerate(plates(9, 0))]
    folds, _, forward = split(runs)
    assert not forward and all(any(r.label == "rare" for r in fold.training) for fold in folds)
    with pytest.raises(InputError, match=r"no run of \['rare'\]"):
        split(runs[:-24])
    with pytest.raises(InputError, match="at least 3; the data has 2"):
        split(runs[:48])


def test_unnamed_replicates_stay_together():
    runs = [replace(run, run_id=f"{run.run_id}#{i}") for run in curves(70, 0) for i in range(4)]
    for fold in split(runs).folds:
        training, scored = ({run.run_id.split("#")[0] for run in part} for part in fold)
        assert scored and not training & scored


def simulated(step, lost=0.0, whole_wrong=0.0, paused=False):
    random, cases = np.random.default_rng(0), []
    for i in range(1_000):
        label, other = ("a", "b") if i % 2 else ("b", "a")
        whole = other if random.random() < whole_wrong else label
        answer = other if random.random() < lost else whole
        reason = Reason.CONFIDENT if step < 100 else Reason.FINISHED
        decision = Decision(str(i), answer, {answer: 0.95}, step, True, False, reason, 1)
        cases.append(Case(replace(decision, paused=paused), label, str(i // 20), whole, 100, None))
    return figures(cases, Reward(), 100, 360)


@pytest.mark.parametrize(
    ("how", "limit", "headline"),
    [
        ({"step": 40}, 0.05, "Worth it"),
        ({"step": 40, "lost": 0.045}, 0.05, "Worth it, with cautions"),
        ({"step": 40, "lost": 0.14}, None, "Not proven"),
        ({"step": 97}, 0.05, "Not worth it"),
        ({"step": 40, "lost": 0.3}, None, "Not worth it"),
        ({"step": 40, "lost": 0.12}, 0.05, "Not safe"),
        ({"step": 40, "whole_wrong": 0.5}, 0.05, "Not proven"),
        ({"step": 100, "paused": True}, 0.05, "Not proven"),
    ],
)
def test_the_verdict(how, limit, headline):
    assert verdict(simulated(**how), Policy(max_early_loss=limit)).headline == headline


def test_a_class_that_is_mostly_missed_is_named():
    assert "Only" not in "".join(verdict(simulated(40), Policy()).cautions)
    assert verdict(simulated(40, whole_wrong=0.7), Policy()).cautions[0].startswith("Only")


def test_the_verdict_holds_the_errors_against_their_limits():
    def said(most, lost):
        policy = Policy(max_early_loss=None, max_errors={"a": {"b": most}})
        return verdict(simulated(40, lost=lost), policy)

    assert said(0.015, 0.06).headline == "Not safe"
    assert said(0.2, 0.06).headline == "Worth it"
    assert "do not prove the limit of 0.1%: 0.0%" in said(0.001, 0).cautions[0]


def test_indeterminate_runs_are_not_taken_for_guessing():
    cases = []
    for i in range(1_000):
        label = "a" if i % 2 else "b"
        answer = None if i % 20 < 10 else label
        reason = Reason.CONFIDENT if answer else Reason.INDETERMINATE
        decision = Decision(str(i), answer, {label: 0.9}, 40, True, False, reason, 1)
        cases.append(Case(decision, label, str(i // 20), answer or "", 100, None))
    policy = Policy(max_errors={"a": {"b": 0.015}})
    assert verdict(figures(cases, Reward(), 100, 360), policy).headline.startswith("Worth it")


def test_hours_errors_and_calibration():
    found = simulated(40, lost=0.3)
    assert found.hours_sooner.value == found.hours_freed.value == pytest.approx(6)
    row, (band,) = found.classes["a"], found.calibration
    assert row.errors[0].share == row.early_loss and row.whole_run_recall.value == 1
    assert band.stated == pytest.approx(0.95) and band.right.high < 0.8


def test_validate_reports_on_plates_that_it_did_not_learn_from(tmp_path):
    runs = [replace(run, run_id=f"<b>{run.run_id}") for run in plates(9, 0, onsets=(8, 20))]
    runs[0] = replace(runs[0], label=None)
    data, page = write_runs(tmp_path / "runs.csv", runs, ["signal"]), tmp_path / "report.html"
    quick = "--set", "model.decision_points=8", "--set", "learning.updates=100"
    quick += "--set", "input.interval_seconds=3600"
    found = json.loads(cli("validate", data, "--json", "--report", page, *quick).stdout)
    assert found["hours_sooner"]["value"] == pytest.approx(35 * found["sooner"]["value"])
    assert (found["runs"], found["units"], found["forward"]["runs"]) == (215, 9, 72)
    assert found["accuracy"]["low"] < 0.95 < found["whole_run_accuracy"]["high"] < 1
    assert len(found["wrong"]) == round(215 * (1 - found["accuracy"]["value"]))
    points = {p["settings"]["policy.max_early_loss"]: p for p in found["operating_points"]}
    assert points[0.05]["accuracy"] == found["accuracy"]
    assert points[0.02]["sooner"]["value"] < points[None]["sooner"]["value"]
    text = page.read_text()
    assert found["verdict"]["headline"] in text and "&lt;b&gt;p0" in text and "<b>p0" not in text
