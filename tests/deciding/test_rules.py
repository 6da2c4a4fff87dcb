from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
from scipy import stats

from streamagent.config import Reward
from streamagent.config.policy import Guarantee
from streamagent.deciding import limits
from streamagent.deciding.recorded import decide_all, follow
from streamagent.deciding.rules import still_needed
from streamagent.deciding.trail import estimates
from streamagent.errors import InputError
from streamagent.learning.reward import run_cost
from streamagent.offline.advice import advice
from streamagent.offline.evaluate import evaluate
from streamagent.offline.simulate import simulated_runs
from streamagent.online.learner import Learner
from tests.curves import CONFIG, curves, plates
from tests.streams import lifted, under


def test_shadow_mode_decides_the_same_and_stops_nothing(config, model, runs):
    live, shadow = (decide_all(c, model, runs) for c in (config, under(config, mode="shadow")))
    assert shadow == [replace(decision, stop=False, shadow=True) for decision in live]


def test_a_minimum_step_and_a_class_that_is_never_early(config, model, runs):
    strict = lifted(config, min_step=30, never_early=("sterile",))
    followed = list(follow(strict, model, runs))
    steps = [
        {r.decision.step for r in followed if (r.decision.label == "sterile") == s} for s in (0, 1)
    ]
    assert 30 <= min(steps[0]) < 35 and steps[1] == {77}
    holds = {
        g.held_by for run in followed for g in estimates(run.episode.trail, config.task.classes)
    }
    assert holds >= {None, "min_step", "never_early"}


def test_299_runs_prove_1_percent_at_95_percent_confidence():
    wanted = Guarantee(0.01, 0.95)
    assert wanted.runs_needed == 299
    assert limits.guarantee_threshold(wanted, [0.5] * 298) == 0
    assert limits.guarantee_threshold(wanted, [0.5] * 298 + [0.2]) == 0.2
    allowed = np.flatnonzero(stats.binom.cdf(range(50), 2_000, 0.01) <= 0.05)[-1]
    assert limits.guarantee_threshold(wanted, list(range(2_000))) == allowed


@pytest.fixture(scope="module")
def resistant():
    return list(islice((run for run in simulated_runs(5) if run.label == "resistant"), 1_500))


def test_the_guarantee_is_broken_no_more_often_than_its_confidence_allows(
    config, model, runs, resistant
):
    """The runs stand for the whole population, from which each calibration draws."""
    wanted = Guarantee(0.02, 0.9)
    guarded = lifted(config, guarantees={"resistant": wanted})
    config, evidence = lifted(config), model.judge(resistant)
    margins = limits.margins(evidence, evidence.answers != 3)
    random = np.random.default_rng(0)
    rows = [random.choice(len(margins), 300) for _ in range(1_000)]
    draws = [margins[own].tolist() for own in rows]
    bounds = np.array(
        [(margins < limits.guarantee_threshold(wanted, draw)).mean() for draw in draws]
    )
    assert (bounds > 0.02).mean() <= 0.1

    def missed(config, model):
        return np.mean(
            [d.early and d.label != "resistant" for d in decide_all(config, model, resistant)]
        )

    calibrated = replace(model, evidence=evidence[rows[0]])
    assert missed(guarded, calibrated) <= bounds[0] < 0.02 < missed(config, model)
    assert np.mean([d.step for d in decide_all(guarded, calibrated, runs)]) < 50


def test_other_classes_are_withheld_until_there_is_enough_evidence(config, model, runs):
    guarded = lifted(config, guarantees={"resistant": Guarantee()})
    learned = Learner(guarded).fit(model.examples)
    assert all(np.array_equal(learned.weights[k], model.weights[k]) for k in model.weights)
    have = sum(run.label == "resistant" for run in model.examples)
    assert still_needed(guarded, learned) == ({}, {"resistant": 299 - have})
    assert {d.label for d in decide_all(guarded, learned, runs) if d.early} == {"resistant"}


def test_a_cost_matrix_makes_the_costly_error_rarer(config, model, runs, resistant):
    others = dict.fromkeys(["sterile", "susceptible", "intermediate"], 10)
    careful = replace(config, reward=Reward(error_costs={"resistant": others}))
    config, misses, costs = lifted(config), [], []
    for one in (model, Learner(careful).fit(model.examples)):
        misses.append(sum(d.label != "resistant" for d in decide_all(config, one, resistant[:500])))
        pairs = zip(runs, decide_all(config, one, runs), strict=True)
        costs.append(sum(run_cost(careful.reward, 77, r.label, d.label, d.step) for r, d in pairs))
    assert misses[1] < 0.7 * misses[0] and costs[1] < costs[0]


def test_the_limit_holds_on_average_over_calibrations():
    random = np.random.default_rng(0)
    for runs in 19, 50, 400:
        fair = np.ones(runs, bool)
        lost = [limits.loss_threshold(0.05, random.random(runs), fair) for _ in range(2_000)]
        assert 0.03 < np.mean(lost) < 0.053


def test_runs_that_were_cut_off_can_only_tighten_the_limit():
    whole, fair = np.linspace(0.2, 1, 40), np.arange(140) < 40
    alone = limits.loss_threshold(0.05, whole, fair[:40])
    assert limits.loss_threshold(0.05, np.append(whole, [limits.NEVER] * 100), fair) == alone
    assert limits.loss_threshold(0.05, np.append(whole, [0.01] * 100), fair) == 0.01


def test_a_rare_class_that_shows_late_is_not_given_up_for_time():
    how = {"positives": 0.07, "onsets": (14, 32)}
    model, test = Learner(CONFIG).fit(curves(700, 0, **how)), curves(3_000, 1, **how)
    limited, free = (evaluate(c, list(follow(c, model, test))) for c in (CONFIG, lifted(CONFIG)))
    assert free.classes["positive"].early_loss > 0.5
    assert limited.classes["positive"].early_loss < 0.1 and limited.sooner > 0.1


def test_no_early_answer_is_given_before_each_class_has_its_evidence():
    few, test = Learner(CONFIG).fit(curves(30, 0)), curves(100, 1)
    positives = sum(run.label == "positive" for run in few.examples)
    assert still_needed(CONFIG, few)[0]["positive"] == 19 - positives
    assert f"{19 - positives} of positive" in next(advice(CONFIG, few))
    decisions = decide_all(CONFIG, few, test)
    assert all(d.reason == "finished" and d.unbiased for d in decisions)
    assert any(d.early for d in decide_all(under(CONFIG, max_early_loss=0.2), few, test))


def test_one_plate_is_no_evidence_for_the_next():
    one, three = (Learner(CONFIG).fit(plates(n, 0, wells=96 // n)) for n in (1, 3))
    assert "from other plates" in next(advice(CONFIG, one))
    assert still_needed(CONFIG, three)[0] == {}


def test_max_errors_holds_at_any_step_and_leaves_doubtful_runs_open():
    how = {"positives": 0.4, "onsets": (20, 44)}  # some rise too late to be seen
    model, test = Learner(CONFIG).fit(plates(30, 0, **how)), plates(100, 1, **how)
    strict = under(CONFIG, max_errors={"positive": {"negative": 0.03}})

    def missed(config):
        pairs = zip(test, decide_all(config, model, test), strict=True)
        return np.mean([d.label == "negative" for run, d in pairs if run.label == "positive"])

    # The limit is on the mean over training sets. With 290 positives, 2 standard errors are 0.023.
    assert missed(strict) < 0.053 < 0.07 < missed(CONFIG)
    decisions = decide_all(strict, model, test)
    left_open = [d for d in decisions if d.reason == "indeterminate"]
    assert left_open and all((d.label, d.step, d.stop) == (None, 35, False) for d in left_open)
    assert any(d.label == "negative" for d in decisions)


def test_max_errors_gives_no_answer_that_it_cannot_vouch_for():
    strict = lifted(CONFIG, max_errors={"positive": {"negative": 0.015}})
    model = Learner(strict).fit(curves(100, 0))
    have = sum(run.label == "positive" for run in model.examples)
    assert f"needs {66 - have} more whole labelled runs of positive" in next(advice(strict, model))
    assert {d.label for d in decide_all(strict, model, curves(100, 1))} == {"positive", None}


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({"positive": {"negative": 1.5}}, "write 1.5% as 0.015"),
        ({"positive": {"positive": 0.1}}, "is no error"),
        ({"positive": {"neg": 0.1}}, "task.classes lacks"),
    ],
)
def test_max_errors_that_make_no_sense_are_refused(limits, cause):
    with pytest.raises(InputError, match=cause):
        under(CONFIG, max_errors=limits).with_whole_task()
