import pickle
import random
import subprocess
import sys
from dataclasses import asdict

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info

from streamagent import EarlyClassifier, InputError
from streamagent.offline.simulate import TASK
from tests.api.slopes import QUICK, slopes
from tests.curves import plates


def test_fit_save_and_load_on_arrays(runs, tmp_path):
    X, y = np.array([run.values for run in runs]), np.array([run.label for run in runs])
    classifier = EarlyClassifier(reward={"delay_cost": 0.1}).fit(X[:120], y[:120])
    assert (classifier.predict(X[120:]) == y[120:]).mean() > 0.8
    classifier.save(tmp_path / "model.safetensors")
    loaded = EarlyClassifier.load(tmp_path / "model.safetensors")
    assert loaded.decide(X[120:]) == classifier.decide(X[120:])
    assert loaded.config.reward.delay_cost == 0.1


def test_a_saved_model_keeps_its_safety_rules(tmp_path):
    X, y = slopes(0)
    EarlyClassifier(policy={"min_step": 9}).fit(X, y).save(tmp_path / "model")
    kept, dropped = (
        EarlyClassifier.load(tmp_path / "model", policy=p) for p in ({}, {"min_step": 1})
    )
    assert min(d.step for d in dropped.decide(X)) < 9 == min(d.step for d in kept.decide(X))


def test_a_group_that_is_a_whole_class_is_not_held_out_and_nan_is_no_label():
    (X, y), (test, truth) = slopes(0), slopes(1)
    with pytest.warns(UserWarning, match="left out: 2"), pytest.warns(match="one group"):
        classifier = EarlyClassifier().fit(X, [np.nan, None, *y[2:]], groups=y)
    assert classifier.classes_.tolist() == [0, 1]
    assert (classifier.predict(test) == truth).mean() > 0.9


def test_a_channel_that_one_plate_shares_does_not_sway_the_next_plate():
    (X, y), (test, _) = slopes(0), slopes(1)
    first, second = np.random.default_rng(0).normal(37, 0.1, (2, 1, 1, 12)).repeat(60, 1)
    classifier = EarlyClassifier(policy={"guard": False}).fit(np.hstack([X, first]), y)
    same, other = (classifier.decide(np.hstack([test, shared])) for shared in (first, second))
    assert same == other and np.mean([decision.step for decision in other]) < 8


def test_it_learns_online_from_nothing(runs):
    classifier, decisions = EarlyClassifier(task=asdict(TASK), learning={"updates": 200}), []
    for run in runs[:60]:
        answers = (classifier.observe_one(run.run_id, row) for row in run.values.T)
        decisions.append(next(filter(None, answers)))
        classifier.learn_one(run.run_id, run.label)
    assert decisions[0].reason == "no_model" and decisions[-1].model_version > 1
    labels = classifier.predict([run.values for run in runs[100:]])
    assert (labels == [run.label for run in runs[100:]]).mean() > 0.65


def test_a_run_whose_id_is_reused_still_gets_its_decision(model_path, runs):
    classifier = EarlyClassifier.load(model_path)
    assert classifier.observe_one(7, runs[0].values[:, 0], 1) is None
    decision = classifier.observe_one(7, runs[1].values[:, 0], 1)
    assert (decision.run_id, decision.reason) == ("7", "id_reused")
    with pytest.raises(InputError, match="its own id"):
        classifier.observe_one(7, runs[1].values[:, 1], 2)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda c: c.observe_one("a", {"od60": 1}), "od60"),
        (lambda c: c.observe_one("a", [1, 2]), "2 values"),
        (lambda c: c.observe_one("a", [1e300] * 5), "beyond"),
        (lambda c: c.observe_one("a", [1] * 5, step=78), "max_steps"),
        (lambda c: c.learn_one("a", "fungus"), "fungus"),
        (lambda c: c.predict(np.zeros((1, 77, 5))), "77 channels x 5 steps.*transpose"),
        (lambda c: c.fit(np.zeros((4, 1, 5)), "aaaa"), "two classes"),
        (lambda c: EarlyClassifier().predict(np.zeros((1, 1, 5))), "no model"),
        (lambda c: c.set_params(reward__delay=0).fit(*slopes(0)), "reward.delay"),
        (lambda c: c.set_params(policy__min_steps=2).fit(*slopes(0)), "did you mean min_step"),
        (lambda c: c.set_params(delay_cost=1), "Invalid parameter"),
        (lambda c: EarlyClassifier().observe_one("a", [1]), "set task.channels"),
        (lambda c: c.predict(np.zeros(77)), "runs x channels x steps.*one series"),
        (lambda c: c.predict(np.zeros((5, 77))), r"Pass one run as \[X\]"),
        (lambda c: c.predict(np.zeros((1, 5, 78))), "78 steps"),
        (lambda c: c.fit(np.zeros((4, 99, 4)), "abab"), "99 channels of only 4 steps"),
        (lambda c: c.fit([np.zeros((n, 4)) for n in (3, 4)], "ab"), "run 0 has 3 channels"),
        (lambda c: c.fit(np.zeros((2, 1, 5)), [None, np.nan]), "no run has a label"),
        (lambda c: c.fit(np.zeros((4, 1, 5)), "aba"), "4 runs.* 3 labels"),
    ],
)
def test_bad_input_names_its_cause(model_path, call, cause):
    with pytest.raises(InputError, match=cause):
        call(EarlyClassifier.load(model_path))


def test_plates_reading_by_reading_get_what_whole_plates_get():
    def columns(runs):
        return np.array([run.values for run in runs]), [run.plate for run in runs]

    train, test = plates(8, 0, onsets=(8, 20)), plates(1, 1, onsets=(8, 20))
    (X, names), (new, name) = columns(train), columns(test)
    classifier = EarlyClassifier(policy={"control_fraction": 0})
    classifier.fit(X, [run.label for run in train], plates=names)
    groups = {well: f"g{well // 3}" for well in range(len(new))}
    wanted = [
        *classifier.decide(new, plates=name),
        *classifier.decide_plates(new, name, groups=groups),
    ]
    assert len(wanted[-1].groups) == 8
    assert wanted[-1].stop
    with pytest.raises(InputError, match="numbers"):
        classifier.observe_plate(name[0], {0: [0.1], 1: ["bad"]})
    readings = (dict(enumerate(new[..., s])) for s in range(wanted[-1].step))
    found = [
        message
        for reading in readings
        for message in classifier.observe_plate(name[0], reading, groups=groups)
    ]
    assert len(found) == 25 and all(message in found for message in wanted)


def test_a_run_longer_than_any_learned_is_read_up_to_there(model_path, runs):
    classifier, run = EarlyClassifier.load(model_path), runs[0].values
    with pytest.warns(match="up to step 77"):
        assert classifier.decide([np.hstack([run, run])]) == classifier.decide([run])


def test_only_the_newest_waiting_labels_are_kept(model_path, runs, tmp_path):
    classifier = EarlyClassifier.load(model_path, stream={"max_waiting_labels": 2})
    with pytest.warns(match="max_waiting_labels"):
        for run in runs[:5]:
            classifier.learn_one(run.run_id, run.label)
    for run in runs[:5]:
        for row in run.values.T:
            classifier.observe_one(run.run_id, row, group="sample 1")
    classifier.save(tmp_path / "model")
    learned = EarlyClassifier.load(tmp_path / "model").model.examples[200:]
    assert [(e.run_id, e.group) for e in learned] == [(r.run_id, "sample 1") for r in runs[3:5]]


@pytest.mark.parametrize("network", ["kernels", "cnn"])
def test_a_pickle_goes_on_as_the_original_and_the_callers_state_is_left_alone(network, tmp_path):
    def callers():
        threads = torch.get_num_threads(), [pool["num_threads"] for pool in threadpool_info()]
        states = random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()
        return pickle.dumps(states), threads

    def feed(classifier, rows):
        for i in rows:
            yield [classifier.observe_one(i, row) for row in X[i].T]
            classifier.learn_one(i, y[i])

    (X, y), before = slopes(0, 30), callers()
    original = EarlyClassifier(model={"network": network}, learning=QUICK).fit(X[:20], y[:20])
    list(feed(original, range(20, 25)))
    original.observe_one("open", [0.0])
    copy = pickle.loads(pickle.dumps(original))
    assert list(feed(copy, range(25, 30))) == list(feed(original, range(25, 30)))
    assert copy.model.version > 1 and copy.decide(X) == original.decide(X)
    copy.save(tmp_path / "model")
    assert EarlyClassifier.load(tmp_path / "model").decide(X) == original.decide(X)
    assert callers() == before


def test_loading_and_predicting_load_no_torch_and_draw_no_random_number(model_path):
    program = f"""
import random, sys, streamagent
state = random.getstate()
assert not {{"numpy", "sklearn"}} & set(sys.modules)
classifier = streamagent.EarlyClassifier.load({str(model_path)!r})
print(len(classifier.predict([[[0.1] * 77] * 5])), "torch" in sys.modules)
assert random.getstate() == state
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "1 False\n"
