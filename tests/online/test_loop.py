from dataclasses import replace

import numpy as np

from streamagent.config import Learning, MemorySettings, Reward
from streamagent.deciding.recorded import decide_all, follow
from streamagent.deciding.rules import rules_for
from streamagent.formats.model_file import from_bytes, to_bytes
from streamagent.offline.evaluate import evaluate
from streamagent.offline.replay import Replay
from streamagent.online.loop import Loop
from streamagent.online.outcome import Outcome
from tests.online.lines import CONFIG, SLOPES, cost, lines, on_plates, played
from tests.streams import lifted, under


def outcomes(model, runs, config=CONFIG):
    return [Outcome.of(one.episode, one.run.label) for one in follow(config, model, runs)]


def test_from_a_cold_start_nothing_is_stopped_without_evidence_and_then_plates_are():
    replay, runs = Replay(CONFIG, 0), on_plates(lines(480, 1), 24)
    followed = list(replay.play(runs))
    first = next(i for i, one in enumerate(followed) if one.decision.early)
    assert min(sum(run.label == name for run in runs[: first - 24]) for name in SLOPES) >= 19
    result = evaluate(CONFIG, followed[first:])
    assert result.sooner > 0.3 and result.freed > 0.1 and replay.loop.alarms == 0
    assert all(row.early_loss < 0.08 for row in result.classes.values())


def test_a_burst_of_shuffled_labels_is_left_out_once_it_is_over(trained):
    burst, clean = lines(200, 2), lines(1_000, 3)
    labels = np.random.default_rng(0).permutation([run.label for run in burst]).tolist()
    shuffled = [replace(run, label=label) for run, label in zip(burst, labels, strict=True)]
    replay = played(trained, lines(100, 1), shuffled, lines(100, 4))
    assert cost(replay.finish(), clean) < 1.1 * cost(trained, clean)


def test_after_drift_it_asks_for_more_control_runs_and_recovers(trained):
    swapped = {"down": 0.25, "up": -0.25}
    replay = played(trained, lines(150, 1))
    assert not replay.loop.alarms
    followed = list(replay.play(lines(100, 2, swapped)))
    assert replay.loop.recovery
    assert np.mean([one.decision.control for one in followed[50:]]) > 0.3
    list(replay.play(lines(200, 3, swapped)))
    assert cost(replay.loop.live, lines(1_000, 4, swapped)) < 1.2 * cost(trained, lines(1_000, 4))
    list(replay.play(lines(200, 5, swapped)))
    assert replay.loop.alarms == 1 and not replay.loop.recovery
    kept = list(replay.loop.learner.memory.runs.values())
    assert len(kept) < 550

    restarted = Loop(CONFIG, replay.loop.live)
    restarted.seed([*trained.examples, *kept[1:]])  # the first of them has been forgotten
    restarted.take_stock()
    assert len(restarted.learner.memory.runs) == len(kept) - 1


def test_an_added_class_is_learned_and_the_old_ones_are_kept(trained):
    slopes = SLOPES | {"steep": 1.0}
    wider = replace(CONFIG, task=replace(CONFIG.task, classes=tuple(slopes)))
    model = played(trained, lines(150, 1, slopes), config=wider).finish()
    test = lines(600, 2, slopes)
    pairs = list(zip(test, decide_all(wider, model, test), strict=True))
    for name in slopes:
        assert np.mean([d.label == name for run, d in pairs if run.label == name]) > 0.8


def test_labels_for_one_class_alone_do_not_make_the_model_favour_it():
    faint, config = {"down": -0.08, "up": 0.08}, lifted(CONFIG, mode="shadow")
    start = played(None, lines(100, 0, faint), config=config).finish()
    lopsided = [
        replace(r, label=r.label if r.label == "up" else None) for r in lines(900, 1, faint)
    ]
    test = lines(1_000, 2, faint)
    assert (
        cost(played(start, lopsided, config=config).finish(), test, config)
        < cost(start, test, config) + 0.03
    )


def test_a_small_memory_does_not_discount_the_delay_for_ever():
    small = replace(CONFIG, learning=Learning(updates=25, memory=MemorySettings(runs=60)))
    loop = Loop(small)
    loop.add(outcomes(None, lines(200, 1)))
    assert loop.round().model.weights["head.heed"] == 1


def test_the_weights_outlast_a_restart_and_a_change_of_settings(trained):
    def weights(loop):
        found = loop.learner.head.tensors() | loop.learner.front.committee.tensors()
        return [found[name].tolist() for name in ("head.layers.3", "summary.w2")]

    learned = [trained.weights[name].tolist() for name in ("head.layers.3", "summary.w2")]
    loop = Loop(CONFIG, trained)
    assert weights(loop) == learned != weights(Loop(CONFIG))
    loop.seed(trained.examples)
    for changes in {"learning": Learning(epsilon=0.1)}, {"reward": Reward(1)}:
        loop.reconfigure(replace(CONFIG, **changes))
        assert weights(loop) == learned and len(loop.learner.memory.runs) == 300
    assert loop.due(), "the live model is for other costs"


def test_early_answers_pause_without_any_label_when_whole_runs_overturn_them(trained):
    def turning(run):
        """It begins as one class, and ends as the other."""
        sign = 1 if run.label == "up" else -1
        late = np.float32([0] * 8 + [-3, -5, -6, -6.5]) * sign
        return replace(run, values=run.values + late, label=None)

    config = replace(under(CONFIG, control_fraction=0.5), learning=Learning(enabled=False))
    replay = played(trained, lines(600, 1), config=config)
    assert replay.pauses == 0
    followed = list(replay.play([turning(run) for run in lines(200, 2)]))
    assert replay.loop.paused and not any(one.decision.early for one in followed[100:])
    followed = list(replay.play(lines(200, 3)))
    assert not replay.loop.paused and any(one.decision.stop for one in followed[-50:])


def test_after_runs_are_erased_the_next_model_is_the_one_that_never_met_them(trained):
    secret, others = trained.examples[0], trained.examples[1:]
    erasing, innocent = Loop(CONFIG, trained), Loop(CONFIG)
    erasing.seed(trained.examples)
    innocent.seed(others)
    erasing.erase([secret.run_id])
    assert erasing.due()
    verdict, expected = erasing.advance(last=True), innocent.round(last=True).model
    assert verdict.passed and "forgotten" in verdict.reason
    assert all(np.array_equal(verdict.model.weights[k], v) for k, v in expected.weights.items())

    restarted = Loop(CONFIG, from_bytes(to_bytes(erasing.live), "it"))
    restarted.seed(trained.examples)
    restarted.erase([secret.run_id])
    restarted.take_stock()
    assert not restarted.fresh


def test_a_run_whose_label_is_withdrawn_leaves_the_memory(trained):
    loop, (outcome,) = Loop(CONFIG, trained), outcomes(trained, lines(1, 1))
    loop.add([outcome])
    assert len(loop.learner.memory.runs) == 1
    loop.add([outcome._replace(run=replace(outcome.run, label=None))])
    assert not loop.learner.memory.runs


def test_a_round_has_the_whole_runs_that_max_errors_needs(trained):
    strict = under(CONFIG, max_errors={"up": {"down": 0.005}})
    loop = Loop(strict, trained)
    loop.seed(lines(500, 1))
    loop.seed(replace(run, unbiased=False) for run in lines(1_500, 2))
    assert not rules_for(strict.policy, loop.advance().model, CONFIG.task.classes).unmeasured

    poorer = Loop(strict, loop.live)
    poorer.seed(replace(run, unbiased=False) for run in lines(1_100, 3))
    verdict = poorer.round()
    assert not verdict.passed and "too few whole runs of up" in verdict.reason
