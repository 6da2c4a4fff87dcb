import math
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamagent.config import Learning, ModelSettings, Policy, Stream
from streamagent.deciding.agent import Agent
from streamagent.deciding.recorded import decide_all
from streamagent.errors import InputError
from streamagent.messages import Measurement, Placing, Reason
from streamagent.networks import Prefixes
from streamagent.online.learner import Learner
from tests.streams import follow, lifted, measurements


def test_no_decision_depends_on_a_later_measurement(config, model, runs):
    decisions = decide_all(config, model, runs)
    assert sum(decision.step < 77 for decision in decisions) > 150
    random, altered = np.random.default_rng(0), []
    for run, decision in zip(runs, decisions, strict=True):
        values = run.values.copy()
        values[:, decision.step :] = random.normal(0, 1e4, values[:, decision.step :].shape)
        altered.append(replace(run, values=values))
    assert decide_all(config, model, altered) == decisions
    for run, decision in zip(runs[:20], decisions, strict=False):
        assert follow(Agent(config, model), measurements(run)[: decision.step]) == [decision]


def test_the_decision_is_the_first_greedy_action_that_is_not_waiting(config, model, runs):
    config = lifted(config, guard=False)
    for run, decision in zip(runs[:10], decide_all(config, model, runs[:10]), strict=True):
        for point, step in enumerate(model.points):
            q = model.look(point, Prefixes(run.values[None, :, :step], np.array([step]), [{}])).q[0]
            if (action := q[: 4 if step == 77 else 5].argmax()) < 4:
                break
        assert (decision.step, decision.label) == (step, model.task.classes[action])


@settings(max_examples=20)
@given(st.randoms(use_true_random=False, note_method_calls=False).map(lambda r: r.getrandbits(32)))
def test_interleaving_repeats_reordering_and_batching_change_nothing(config, model, runs, seed):
    random = np.random.default_rng(seed)
    chosen = [runs[i] for i in random.choice(len(runs), 5, replace=False)]
    chosen = [replace(run, values=run.values[:, : random.integers(10, 78)]) for run in chosen]
    stream = [m for run in chosen for m in measurements(run) for _ in range(random.integers(1, 3))]
    stream.sort(key=lambda m: m.step + 7 * random.random())
    agent, found = Agent(config, model), []
    for batch in np.array_split(np.arange(len(stream)), random.integers(1, 60)):
        for i in batch:
            agent.observe(stream[i])
        found += [episode.decision for episode in agent.decide().decided]
    expected = decide_all(config, model, chosen)
    assert sorted(found, key=lambda d: d.run_id) == sorted(expected, key=lambda d: d.run_id)


def test_without_a_model_runs_finish_and_say_so(config, runs):
    (decision,) = follow(Agent(config), measurements(runs[0]))
    assert (decision.label, decision.step, decision.stop) == (None, 77, False)
    assert (decision.reason, decision.model_version) == (Reason.NO_MODEL, None)


def test_a_new_model_takes_over_open_runs_from_where_they_are(config, model, runs):
    agent, stream = Agent(config), measurements(runs[0])
    assert follow(agent, stream[:60]) == []
    agent.use(config, replace(model, version=7))
    (decision,) = follow(agent, stream[60:])
    assert (decision.label, decision.model_version) == (runs[0].label, 7)
    assert decision.step > 60


def test_swapping_in_the_same_model_changes_nothing(config, model, runs):
    agent, stream = Agent(config, model), measurements(runs[1])
    decisions = follow(agent, stream[:9])
    agent.use(config, replace(model))
    assert decisions + follow(agent, stream[9:]) == decide_all(config, model, runs[1:2])


@pytest.mark.parametrize(("new_runs", "kept"), [(1, True), (40, False)])
def test_open_runs_are_read_again_only_if_the_new_model_reads_them_otherwise(
    config, runs, new_runs, kept
):
    config = replace(config, policy=Policy(min_step=77), learning=Learning(updates=20))
    config = replace(config, model=ModelSettings(decision_points=8))
    learner = Learner(config)
    old = learner.fit(runs[:100])
    for run in runs[100 : 100 + new_runs]:
        learner.remember(run)
    new = learner.learn()
    agent, stream = Agent(config, old), measurements(runs[-1])
    follow(agent, stream[:30])
    agent.use(config, new)
    assert (agent.episodes[runs[-1].run_id].state is not None) == kept
    assert follow(agent, stream[30:]) == decide_all(config, new, runs[-1:])


def test_control_runs_get_the_same_decision_but_are_not_stopped(config, model, runs):
    free, mixed = (
        decide_all(replace(config, policy=Policy(control_fraction=share)), model, runs)
        for share in (0, 0.3)
    )
    assert 40 < sum(decision.control for decision in mixed) < 80
    for one, other in zip(free, mixed, strict=True):
        assert other == (replace(one, control=True, stop=False) if other.control else one)


def test_an_end_announced_late_still_gets_a_decision(config, model, runs):
    stream = measurements(runs[0])[:3]
    (decision,) = follow(Agent(config, model), [*stream, stream[-1]._replace(last=True)])
    assert (decision.reason, decision.step) == (Reason.INCOMPLETE, 3)


def test_an_absent_step_is_waited_for_and_then_counts_as_missing(config, runs):
    agent, stream = Agent(config), measurements(runs[0])
    follow(agent, stream[:6] + stream[7:15])
    episode = agent.episodes[runs[0].run_id]
    run = episode.run
    assert run.length == 6
    follow(agent, stream[15:16])
    assert run.length == 16
    assert np.isnan(run.values()).any(0).nonzero()[0].tolist() == [6]

    follow(agent, [stream[17], stream[70]])
    assert not agent.tend(episode, now=29)
    assert agent.tend(episode, now=31)
    assert run.length == 18  # the stray step 71 is not skipped to


def test_a_long_gap_is_skipped_once_the_run_plainly_goes_on(config, runs):
    agent, stream = Agent(config), measurements(runs[0])
    assert follow(agent, stream[:60] + stream[72:]) == []
    agent.tend(agent.episodes[runs[0].run_id], now=31)
    assert [run.decision.step for run in agent.decide().decided] == [77]


def test_a_stray_step_does_not_hide_the_true_end(config, runs):
    stream = measurements(runs[0])
    sent = [*stream[:4], stream[76], *stream[4:14], stream[14]._replace(last=True)]
    assert [decision.step for decision in follow(Agent(config), sent)] == [15]


def test_one_bad_message_is_no_new_run_however_often_it_comes(config, model, runs):
    agent, stream = Agent(config, model), measurements(runs[0])
    decisions = follow(agent, stream[:5])
    for _ in range(3):
        with pytest.raises(InputError, match=r"with other values$"):
            agent.observe(stream[2]._replace(values=[0.0] * 5))
    assert decisions + follow(agent, stream[5:]) == decide_all(config, model, runs[:1])


def test_a_silent_run_times_out_once(config, model, runs):
    agent = Agent(replace(config, stream=Stream(timeout_seconds=100)), model)
    run = agent.observe(measurements(runs[0])[0], now=1_000)
    for now, decided in [(1_099, []), (1_100, [run]), (9_999, [])]:
        agent.tend(run, now)
        assert agent.decide().decided == decided
    assert (run.decision.reason, run.decision.label, agent.open) == (Reason.TIMEOUT, None, 0)


def test_a_reused_id_is_never_merged_into_the_old_run(config, runs):
    agent = Agent(config)
    follow(agent, measurements(runs[0])[:5])
    for measurement in measurements(replace(runs[1], run_id=runs[0].run_id)):
        with pytest.raises(InputError, match="its own id"):
            agent.observe(measurement)
    (episode,) = agent.decide().decided
    assert (episode.decision.reason, episode.run.length) == (Reason.ID_REUSED, 5)


def test_open_runs_are_limited(config):
    agent = Agent(replace(config, stream=Stream(max_open_runs=1)))
    agent.observe(Measurement("a", 1, [math.nan] * 5))
    with pytest.raises(InputError, match="max_open_runs"):
        agent.observe(Measurement("b", 1, [0.0] * 5))


def test_a_back_fill_counts_until_the_decision_and_is_refused_after_it(config, model, runs):
    slow = [
        (r, d)
        for r, d in zip(runs, decide_all(config, model, runs), strict=True)
        if 20 < d.step < 70
    ]
    for run, wanted in slow[:5]:
        stream = measurements(run)
        null = stream[2]._replace(values=[math.nan] * 5)
        for first in [*stream[:2], *stream[3:15]], [*stream[:2], null, *stream[3:15]]:
            agent = Agent(config, model)
            if not follow(agent, first):
                assert follow(agent, [stream[2], null, *stream[15:]]) == [wanted]
    agent = Agent(config, model)
    assert follow(agent, [*stream[:2], *stream[3:]])
    with pytest.raises(InputError, match="too late"):
        agent.observe(stream[2])


@pytest.mark.parametrize("start", [40 * 60, 86_400], ids=["soon after the stop", "the next day"])
def test_an_id_that_is_reused_with_later_times_is_noticed(config, model, runs, start):
    def timed(run, origin):
        placing = Placing(60, 77, False, False)
        return [
            m._replace(run_id="A1", step=0, last=False, time=origin + 60 * m.step, placing=placing)
            for m in measurements(run)
        ]

    config = lifted(config, control_fraction=0)
    first = next(
        r for r, d in zip(runs, decide_all(config, model, runs), strict=True) if d.step < 25
    )
    agent = Agent(config, model)
    assert follow(agent, timed(first, 0)[:25])[0].stop
    for measurement in timed(runs[-1], start):
        with pytest.raises(InputError):
            agent.observe(measurement)
    assert agent.episodes["A1"].run.reused and agent.episodes["A1"].run.length == 25


def test_a_run_that_goes_on_is_corrected_once_if_its_end_overturns_its_answer(config, model, runs):
    config, corrections = lifted(config), []
    agent = Agent(config, model)
    for _ in range(2):
        for measurement in (m for run in runs for m in measurements(run)):
            agent.observe(measurement)
        corrections += agent.decide().corrections
    early, whole = (decide_all(c, model, runs) for c in (config, lifted(config, min_step=77)))
    wanted = {
        (a.run_id, a.label, b.label)
        for a, b in zip(early, whole, strict=True)
        if a.label != b.label
    }
    assert sorted((c.run_id, c.early_label, c.label) for c in corrections) == sorted(wanted) != []
