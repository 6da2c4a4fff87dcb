import numpy as np
import pytest
from sklearn.metrics import accuracy_score, f1_score, log_loss

from streamagent import EarlyClassifier
from streamagent.formats.model_file import load_model
from tests.api.slopes import QUICK, slopes


@pytest.mark.parametrize(
    "classes",
    [np.uint8([10, 2]), np.array([1.0, -1.0]), np.array([False, True]), np.array([*"ba"])],
)
def test_labels_keep_their_type_and_no_answer_is_none_of_them(classes, tmp_path):
    (X, y), (test, truth), path = slopes(0), slopes(1), tmp_path / "model"
    EarlyClassifier(learning=QUICK).fit(X, classes[y]).save(path)
    classifier, truth = EarlyClassifier.load(path), classes[truth]
    assert classifier.classes_.tolist() == sorted(classes)
    assert np.mean((found := classifier.predict(test)) == truth) > 0.9
    assert found.dtype == (object if classes.dtype.kind == "U" else classes.dtype)
    decision = classifier.decide(test)[0]
    assert type(decision.label) is type(classes[0].item())
    assert set(decision.probabilities) == set(classes)
    assert load_model(path).network  # the service opens such a file too

    test[:6] = np.nan
    with pytest.warns(match="without an answer"):
        found, beliefs = classifier.predict(test), classifier.predict_proba(test)
    assert (found[:6] == classifier.no_answer_).all() and found[0] not in classes.tolist()
    assert (beliefs[:6] == 0.5).all() and log_loss(truth, beliefs) < 0.3
    assert (classifier.classes_[beliefs.argmax(1)] == found)[6:].all()
    assert 0.8 < accuracy_score(truth, found) == classifier.score(test, truth) <= 0.9
    assert 0.8 < f1_score(truth, found, labels=classifier.classes_, average="macro") < 1


def test_1_and_1_point_0_are_one_class_in_labels_and_settings():
    X, y = slopes(0)
    settings = {"reward": {"error_costs": {1.0: {0: 5}}}, "policy": {"never_early": [0]}}
    classifier = EarlyClassifier(learning=QUICK, **settings)
    classifier.fit(X, [*y[:30].tolist(), *y[30:].astype(float)])
    assert classifier.classes_.tolist() == [0, 1]
    assert classifier.config.reward.error_costs == {"1": {"0": 5}}


def test_numbers_find_the_classes_of_a_model_that_has_them_as_text():
    X, y = slopes(0)
    classifier = EarlyClassifier(learning=QUICK).fit(X, y.astype(float).astype(str))
    assert classifier.classes_.tolist() == ["0.0", "1.0"] and classifier.score(X, y) > 0.9
    classifier.learn_one("a", 1)
    assert np.mean(classifier.predict(X) == y) > 0.9
