from dataclasses import replace

import numpy as np
import pytest

from streamagent.deciding.recorded import decide_all
from streamagent.formats import model_file
from streamagent.online.learner import Learner
from tests.curves import CONFIG, curves
from tests.streams import lifted

WITH_FACTS = lifted(replace(CONFIG, task=replace(CONFIG.task, facts=("species", "dose"))))
KINDS = {
    "text": (lambda up, _: {"species": "rising" if up else "flat"}, {"species": "unheard of"}),
    "number": (lambda up, random: {"dose": 5.0 * up + random.random()}, {"dose": 1e6}),
}


def known(runs, tell):
    random = np.random.default_rng(0)
    return [replace(run, facts=tell(run.label == "positive", random)) for run in runs]


@pytest.mark.parametrize("kind", KINDS)
def test_a_fact_brings_answers_forward_and_an_unknown_one_leaves_the_curve(kind):
    tell, unknown = KINDS[kind]
    model = Learner(WITH_FACTS).fit(known(curves(300, 0), tell))
    model, test = model_file.from_bytes(model_file.to_bytes(model), ""), curves(300, 1)

    def outcomes(runs, config=WITH_FACTS):
        return [(d.label, d.step) for d in decide_all(config, model, runs)]

    def accuracy(found):
        return np.mean([label == run.label for (label, _), run in zip(found, test, strict=True)])

    told, bare = outcomes(known(test, tell)), outcomes(test)
    assert np.mean([step for _, step in told]) < np.mean([step for _, step in bare]) / 2
    assert accuracy(told) > 0.95 and accuracy(bare) > 0.88
    assert outcomes([replace(run, facts=unknown) for run in test]) == bare
    whole = lifted(WITH_FACTS, min_step=35)
    assert outcomes(known(test, lambda up, random: tell(not up, random)), whole) == outcomes(
        test, whole
    )


def test_a_curve_overrules_a_wrong_fact_half_way_through_the_run():
    tell, _ = KINDS["text"]
    model = Learner(WITH_FACTS).fit(known(curves(300, 0), tell))
    misled = model.judge(known(curves(300, 1), lambda up, random: tell(not up, random)))
    assert (misled.answers[:, model.points.index(18)] == misled.labels).mean() > 0.75
