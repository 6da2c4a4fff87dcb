"""scikit-learn's, aeon's and river's own tools."""

import numpy as np
import pytest
import sklearn
from aeon.classification.compose import ClassifierPipeline
from aeon.testing.data_generation import make_example_3d_numpy_list
from aeon.transformations.collection import Centerer
from river import compose, evaluate, metrics
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import parametrize_with_checks

from streamagent import EarlyClassifier, cost_scorer
from tests.api.slopes import QUICK, slopes

TASK = {"channels": ["od"], "classes": [0, 1], "max_steps": 12}
NOT_FOR_RUNS = {
    "check_n_features_in": "runs may have any length",
    "check_n_features_in_after_fitting": "runs may have any length",
    "check_estimators_empty_data_messages": "the error speaks of steps, and not of features",
    "check_dtype_object": "a value that is no number raises InputError, and not TypeError",
    "check_classifiers_regression_target": "a dose such as 0.5 can be a class",
}


@parametrize_with_checks(
    [EarlyClassifier(learning={"updates": 5})], expected_failed_checks=lambda _: NOT_FOR_RUNS
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_nested_parameter_changes_neither_its_neighbours_nor_the_callers_dict():
    reward = {"delay_cost": 0.5, "gamma": 0.9}
    classifier = EarlyClassifier(reward=reward, model={"network": "cnn"})
    classifier.set_params(reward__delay_cost=np.float32(1), learning__memory__runs=np.int64(99))
    config = clone(classifier).config
    assert (config.reward.delay_cost, config.reward.gamma, reward["delay_cost"]) == (1, 0.9, 0.5)
    assert (config.learning.memory.runs, config.model.network) == (99, "cnn")
    assert classifier.get_params()["policy__max_early_loss"] == 0.05
    assert EarlyClassifier().set_params(**classifier.get_params()).config == config


def test_a_search_through_a_pipeline_finds_the_cheapest_settings():
    (X, y), scorer = slopes(0, 40), cost_scorer(delay_cost=1)
    pipeline = make_pipeline(FunctionTransformer(np.negative), EarlyClassifier(learning=QUICK))
    grid = {
        "earlyclassifier__reward__delay_cost": [0.5],
        "earlyclassifier__policy__max_early_loss": [0.01, None],
    }
    search = GridSearchCV(pipeline, grid, scoring=scorer, cv=2, error_score="raise").fit(X, y)
    assert search.best_params_["earlyclassifier__policy__max_early_loss"] is None
    decisions = search.best_estimator_[-1].decide(-X)
    costs = [(d.label != true) + d.step / 12 for d, true in zip(decisions, y, strict=True)]
    assert scorer(search, X, y) == pytest.approx(-np.mean(costs))


def test_cross_validation_by_group_routes_plates_and_facts():
    (X, y), groups = slopes(0), np.arange(60) // 10
    classifier = EarlyClassifier(learning=QUICK)
    assert cross_val_score(classifier, X, y, groups=groups, cv=GroupKFold(2)).min() > 0.9
    blank = np.arange(60) % 10 > 5  # their labels are wrong, which only their facts excuse
    classifier.set_params(task__controls={"role": {"blank": None}})
    facts = [{"role": "blank" if one else "sample"} for one in blank]
    about = {"groups": groups, "plates": groups, "facts": facts}
    with sklearn.config_context(enable_metadata_routing=True):
        found = cross_validate(
            classifier,
            X,
            y ^ blank,
            params=about,
            cv=GroupKFold(2),
            scoring=cost_scorer(delay_cost=0),
            return_estimator=True,
        )
    run = found["estimator"][0].model.examples[0]
    assert run.group == run.plate is not None and found["test_score"].min() > -0.2


def test_aeons_pipeline_and_its_runs_of_unequal_length():
    X, y = slopes(0)
    pipeline = ClassifierPipeline(Centerer(), EarlyClassifier(learning=QUICK)).fit(X, y)
    assert pipeline.score(*slopes(1)) > 0.9 and pipeline.predict_proba(X).shape == (60, 2)
    X, y = make_example_3d_numpy_list(n_cases=30, n_channels=2, random_state=0)
    assert EarlyClassifier(learning=QUICK).fit(X, y).score(X, y) > 0.8


def test_rivers_progressive_validation_with_delayed_labels():
    X, y = slopes(0, 36)
    stream = [({"od": run[0], "day": i}, int(y[i])) for i, run in enumerate(X)]
    classifier = EarlyClassifier(task=TASK, learning=QUICK).clone()
    *_, last = evaluate.iter_progressive_val_score(
        stream, classifier, metrics.Accuracy(), moment="day", delay=5, measure_memory=True
    )
    assert last["Accuracy"].get() > 0.85 and last["Accuracy"].cm.n_samples == 36 - 16 - 4
    assert classifier.model.version > 1
    pipeline = compose.Discard("day") | classifier
    assert evaluate.progressive_val_score(stream[:3], pipeline, metrics.LogLoss()).get() < 0.3
    dead = [({"od": [np.nan] * 12}, 0)]
    assert evaluate.progressive_val_score(dead, classifier, metrics.Accuracy()).cm.n_samples == 1
