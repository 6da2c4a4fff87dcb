from dataclasses import replace

import numpy as np
import pytest

from streamagent.config import Reward
from streamagent.deciding.agent import Agent
from streamagent.deciding.limits import margins
from streamagent.deciding.recorded import decide_all, follow
from streamagent.messages import Reason
from streamagent.offline.evaluate import evaluate
from streamagent.online.learner import Learner
from tests.curves import CONFIG, curves, plates
from tests.streams import lifted, measurements, under

HOW = {"onsets": (8, 20)}
TEST = plates(30, 1, **HOW)
LIVE = under(CONFIG, control_fraction=0)


@pytest.fixture(scope="module")
def model():
    return Learner(CONFIG).fit(plates(20, 0, **HOW))


def predicted(config, model, runs):
    followed = list(follow(config, model, runs))
    return {one.decision.run_id: one.decision for one in followed}, {
        one.plate.plate: one.plate for one in followed
    }


def stream_of(run):
    return [
        m._replace(plate=run.plate, facts=run.facts, group=run.group) for m in measurements(run)
    ]


def streamed(config, model, stream, batch=7):
    """Time passes only once everything has been sent."""
    agent, wells, ends = Agent(config, model), [], []

    def decide():
        news = agent.decide()
        wells.extend(episode.decision for episode in news.decided)
        ends.extend(plate.decision for plate in news.plates)

    for number, measurement in enumerate(stream):
        agent.observe(measurement)
        if number % batch == 0:
            decide()
    for now in range(0, 200, 20):
        decide()
        agent.tend_plates(now, -1)
    assert len({d.run_id for d in wells}) == len(wells) and len({p.plate for p in ends}) == len(
        ends
    )
    return {d.run_id: d for d in wells}, {p.plate: p for p in ends}


def test_a_plate_is_freed_when_its_last_well_is_answered_and_no_sooner(model):
    wells, ends = predicted(LIVE, model, TEST)
    assert len(ends) == 30 and sum(end.stop for end in ends.values()) > 20
    for end in ends.values():
        assert end.runs == 24 and end.step == max(
            d.step for d in wells.values() if d.plate == end.plate
        )
    result = evaluate(LIVE, list(follow(LIVE, model, TEST)))
    assert 0.15 < result.freed < result.sooner
    assert all(row.early_loss < 0.08 for row in result.classes.values())


def test_a_plate_does_not_wait_for_its_last_doubtful_well(model):
    config = lifted(CONFIG, control_fraction=0)
    wells, ends = predicted(config, model, TEST)
    alone = decide_all(config, model, [replace(run, plate=None) for run in TEST])
    forced = [d for d in alone if wells[d.run_id].reason is Reason.PLATE]
    assert forced and all(d.step > ends[wells[d.run_id].plate].step for d in forced)
    assert all(replace(wells[d.run_id], plate=None) == d for d in alone if d not in forced)


@pytest.mark.parametrize("size", [96, 384])
@pytest.mark.parametrize(
    "order", ["by step", "shuffled within steps", "well by well", "one well late"]
)
def test_the_order_of_arrival_changes_nothing(model, size, order):
    runs, random = curves(size, 5, plate="p", **HOW), np.random.default_rng(0)
    stream = [m for run in runs for m in stream_of(run)]
    keys = {
        "by step": lambda m: m.step,
        "shuffled within steps": lambda m: m.step + random.random(),
        "well by well": lambda m: 0,
        "one well late": lambda m: m.step + 20 * (m.run_id == "p/7" and m.step > 2),
    }
    config = lifted(CONFIG, control_fraction=0)
    assert streamed(config, model, sorted(stream, key=keys[order]), 97) == predicted(
        config, model, runs
    )


def test_a_well_that_falls_silent_holds_up_neither_the_others_nor_the_plate(model):
    runs = TEST[:24]
    stream = [m for run in runs for m in stream_of(run) if run is not runs[3] or m.step < 3]
    wells, ends = streamed(LIVE, model, sorted(stream, key=lambda m: m.step))
    wanted, wanted_ends = predicted(
        LIVE, model, [replace(r, values=r.values[:, :2]) if r is runs[3] else r for r in runs]
    )
    assert wanted.pop(runs[3].run_id).reason == "incomplete"
    assert (wells, ends) == (wanted, wanted_ends)


def test_half_a_plate_is_not_stopped_for_the_other_half(model):
    stream = [m for i, run in enumerate(TEST[:24]) for m in stream_of(run) if i < 12 or m.step < 3]
    wells, ends = streamed(LIVE, model, sorted(stream, key=lambda m: m.step))
    assert len(wells) == 12 and not ends


def test_controls_are_drawn_by_plate_and_no_rule_is_broken_to_free_one(model):
    wells, ends = predicted(under(CONFIG, control_fraction=0.5), model, TEST)
    assert 5 < sum(end.control for end in ends.values()) < 25
    assert all(
        d.control == ends[d.plate].control and not (d.control and d.stop) for d in wells.values()
    )
    for policy in {"never_early": ("negative",)}, {"stop_plates": False}, {"mode": "shadow"}:
        wells, ends = predicted(lifted(CONFIG, **policy), model, TEST)
        assert len(ends) == 30 and not any(end.stop for end in ends.values())
        assert any(d.early for d in wells.values())


def test_the_throughput_objective_counts_the_plates_time():
    def mean_step(changeover):
        config = replace(
            lifted(CONFIG), reward=Reward(objective="throughput", changeover=changeover)
        )
        _, ends = predicted(config, Learner(config).fit(plates(8, 0, **HOW)), TEST[:240])
        return np.mean([end.step for end in ends.values()])

    assert mean_step(0) < mean_step(200)


def test_control_wells_are_checked_but_neither_scored_nor_waited_for(model):
    roles = {"role": {"blank": None, "positive control": "positive", "no template": "negative"}}
    config = replace(LIVE, task=replace(CONFIG.task, facts=("role",), controls=roles))
    samples, plate = TEST[:24], TEST[0].plate
    flat, rising = (curves(2, 9, positives=share, onsets=(6, 7), plate=plate) for share in (0, 1))
    extra = [
        replace(flat[0], run_id="blank", values=0 * flat[0].values, facts={"role": "blank"}),
        replace(flat[1], run_id="failed", facts={"role": "positive control"}),
        replace(
            flat[0], run_id="dead", values=np.nan * flat[0].values, facts={"role": "no template"}
        ),
        replace(rising[0], run_id="good", facts={"role": "positive control"}),
    ]
    (end,), (wanted,) = (
        predicted(config, model, runs)[1].values() for runs in (samples + extra, samples)
    )
    assert (end.step, end.stop, end.runs) == (wanted.step, True, 28)
    assert end.failed_controls == {"failed": "negative", "dead": None}
    assert evaluate(config, list(follow(config, model, samples + extra))).runs == 24
    assert not any(map(Learner(config).remember, extra))
    assert not predicted(config, model, extra)[1][plate].stop


def test_replicates_get_a_joint_call(model):
    flat, rising = (curves(3, 9, positives=share, onsets=(6, 7), plate="p") for share in (0, 1))
    groups = {"a": [*flat[:2], rising[0]], "b": [*rising[1:], flat[2]]}
    runs = [
        replace(r, run_id=f"{g}{i}", group=g)
        for g, own in groups.items()
        for i, r in enumerate(own)
    ]
    assert predicted(LIVE, model, runs)[1]["p"].groups == {"a": "negative", "b": "positive"}


def test_a_plate_that_runs_to_its_end_does_not_wait_for_a_silent_well(model):
    stream = [m for run in TEST[:24] for m in stream_of(run) if run is not TEST[3] or m.step < 3]
    for config, live in (under(CONFIG, stop_plates=False), model), (CONFIG, None):
        (end,) = streamed(config, live, sorted(stream, key=lambda m: m.step))[1].values()
        assert (end.step, end.stop, end.reason) == (35, False, "finished")


def by_step(runs, keep=lambda measurement: True):
    return sorted((m for run in runs for m in stream_of(run) if keep(m)), key=lambda m: m.step)


def wait(agent, *times):
    for now in times:
        for episode in agent.episodes.values():
            agent.tend(episode, now)
        agent.tend_plates(now, -1)
        agent.decide()


def fed(model, stream, config=LIVE):
    agent = Agent(config, model)
    for measurement in stream:
        agent.observe(measurement)
        agent.decide()
    return agent, agent.plates[TEST[0].plate]


def test_a_plate_that_falls_silent_is_not_said_to_be_done(model):
    agent, plate = fed(model, by_step(TEST[:24], lambda m: m.step <= 6))
    wait(agent, 1e6)
    assert (plate.decision.reason, plate.decision.stop, agent.open) == ("timeout", False, 0)


def test_a_lost_message_neither_frees_a_plate_nor_leaves_its_well_open(model):
    odd = [replace(run, values=run.values.copy()) for run in TEST[:24]]
    for run in odd[:3]:
        run.values[0, 1] = 1.0  # the guard holds these to the end
    for lost in {odd[0].run_id}, {run.run_id for run in odd[:3]}:
        runs = [own if own.run_id in lost else run for own, run in zip(odd, TEST, strict=False)]
        stream = by_step(runs, lambda m, lost=lost: m.step != 34 or m.run_id not in lost)
        agent, plate = fed(model, stream[:-24])
        wait(agent, 0, 40, 80)
        assert plate.decision is None
        for measurement in stream[-24:]:
            agent.observe(measurement, 100)
        wait(agent, 100, 140, 180)
        assert (plate.decision.step, plate.decision.stop, agent.open) == (35, False, 0)


def test_a_plate_is_freed_when_its_last_open_well_ends_short(model):
    held = replace(TEST[0], values=TEST[0].values[:, :27].copy())
    held.values[0, 1] = 1.0
    wells, ends = predicted(LIVE, model, [held, *TEST[1:24]])
    assert wells[held.run_id].reason == "incomplete"
    assert (ends[held.plate].step, ends[held.plate].stop) == (27, True)


def test_wells_that_were_stopped_before_they_rose_count_as_losses(model):
    late = plates(6, 2, onsets=(27, 30))
    cut = [
        replace(one.run, values=one.run.values[:, : one.measured], complete=False)
        for one in follow(LIVE, model, late)
    ]
    evidence = model.judge(cut)
    assert (margins(evidence, evidence.losing())[evidence.labels == 1] < 0.5).mean() > 0.5


def test_a_stray_well_delays_no_other_answer_and_keeps_its_plate_going(model):
    agent, wells, answered = Agent(LIVE, model), TEST[:24], {}
    for step, reading in enumerate(zip(*map(stream_of, wells), strict=True), 1):
        episodes = [agent.observe(measurement) for measurement in reading]
        episodes[0].stray = True
        answered |= dict.fromkeys(agent.decide().decided, step)
    assert all(episode.decision.step == step for episode, step in answered.items())
    assert sum(episode.decision.early for episode in answered) > 20
    assert episodes[0].decision.label is None
    assert not agent.plates[wells[0].plate].decision.stop
