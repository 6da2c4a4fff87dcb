from dataclasses import asdict

import numpy as np
import pytest

from streamagent import EarlyClassifier, InputError
from streamagent.offline.simulate import TASK


def test_fit_save_and_load_on_arrays(runs, tmp_path):
    X, y = np.array([run.values for run in runs]), np.array([run.label for run in runs])
    classifier = EarlyClassifier(reward={"delay_cost": 0.1}).fit(X[:120], y[:120])
    assert (classifier.predict(X[120:]) == y[120:]).mean() > 0.8
    classifier.save(tmp_path / "model.safetensors")
    loaded = EarlyClassifier.load(tmp_path / "model.safetensors")
    assert loaded.decide(X[120:]) == classifier.decide(X[120:])
    assert loaded.config.reward.delay_cost == 0.1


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
        (lambda c: c.predict(np.zeros((1, 77, 5))), "77 values"),
        (lambda c: c.fit(np.zeros((4, 1, 5)), "aaaa"), "two classes"),
        (lambda c: EarlyClassifier().predict(np.zeros((1, 1, 5))), "no model"),
        (lambda c: EarlyClassifier(rewards={}), "did you mean reward"),
    ],
)
def test_bad_input_names_its_cause(model_path, call, cause):
    with pytest.raises(InputError, match=cause):
        call(EarlyClassifier.load(model_path))
