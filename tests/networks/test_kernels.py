from dataclasses import replace

import numpy as np
import pytest
import torch

from streamagent.config import Learning, Reward
from streamagent.deciding.recorded import decide_all
from streamagent.learning.batch import Batch, decision_points
from streamagent.learning.kept import Kept
from streamagent.learning.reward import run_cost
from streamagent.networks import Prefixes
from streamagent.networks.kernels.readout import as_score
from streamagent.networks.kernels.training import Front, blending, readout, ridge
from streamagent.networks.kernels.training.encoder import fit_encoder
from streamagent.networks.kernels.training.replicates import with_replicates
from streamagent.networks.kernels.training.scales import fit_scales
from streamagent.networks.trainable import Reading
from streamagent.online.learner import Learner
from tests.streams import lifted

CPU = torch.device("cpu")


def mean_cost(config, model, runs):
    pairs = zip(runs, decide_all(config, model, runs), strict=True)
    return np.mean([run_cost(config.reward, 77, e.label, d.label, d.step) for e, d in pairs])


def test_decision_points_are_denser_early_and_end_at_max_steps():
    points = decision_points(1_000, 32)
    assert (len(points), points[:2], points[-2:]) == (32, (6, 16), (954, 1_000))
    assert decision_points(5, 32) == (1, 2, 3, 4, 5)


def test_the_encoder_gives_the_same_features_however_a_run_is_cut(config, runs):
    short = [replace(run, values=run.values[:, : 10 + 9 * i]) for i, run in enumerate(runs[:8])]
    batch = Batch.of(short, config.task, (77,), CPU)
    signals = fit_scales(batch).signals(batch.values)
    encoder = fit_encoder(signals, batch.lengths, seed=0)
    state = encoder.start(signals)
    for start, end in [(0, 1), (1, 7), (7, 40), (40, 77)]:
        encoder.advance(state, signals[: end + 1], batch.lengths, start, end)
    for i, length in enumerate(batch.lengths.tolist()):
        alone = encoder.start(own := signals[..., i, None])
        encoder.advance(alone, own, batch.lengths[i, None], 0, length)
        torch.testing.assert_close(alone[0], state[i], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("block", [128, 2])
def test_held_out_scores_equal_those_of_fitting_again_without_the_group(block, monkeypatch):
    monkeypatch.setattr(ridge, "BLOCK", block)
    random = torch.Generator().manual_seed(0)
    inputs, targets = torch.randn(12, 30, generator=random), torch.randn(12, 2, generator=random)
    torch.testing.assert_close(gram := ridge.gram_of(inputs), inputs @ inputs.T)
    groups = torch.tensor([5, 1, 5, 2, 3, 3, 5, 4, 0, 7, 7, 8])
    _, scores = ridge.fit(gram, targets, ridge.Folds(groups), 0.5)
    for group in groups.unique():
        rest = groups != group
        dual = torch.linalg.solve(gram[rest][:, rest] + 0.5 * torch.eye(rest.sum()), targets[rest])
        torch.testing.assert_close(scores[~rest], gram[~rest][:, rest] @ dual)


@pytest.mark.parametrize("small", [1_000, 50])
def test_held_out_probabilities_cannot_recall_labels(config, runs, small, monkeypatch):
    """Labels are random, and each run has a twin in its group."""
    for name, value in ("SMALL", small), ("SAMPLE", small), ("AT_ONCE", 40):
        monkeypatch.setattr(readout, name, value)
    labels = np.random.default_rng(0).choice(config.task.classes, 80)
    twins = [replace(r, label=x, group=r.run_id) for r, x in zip(runs, labels, strict=False)] * 2
    batch = Batch.of(twins, config.task, (20, 50, 77), CPU)
    held_out = Front(config, CPU).fit(batch, None, torch.Generator(), lambda _: None).seen
    assert (held_out.argmax(2) == batch.labels[:, None]).float().mean() < 0.4


def test_the_read_outs_sample_has_whole_plates_and_every_class(config, runs):
    common, classes = config.task.classes[0], config.task.classes
    wells = [
        replace(runs[0], run_id=str(i), plate=str(i // 300), label=common) for i in range(3_000)
    ]
    for i, name in enumerate(classes[1:]):
        for place in 900 * i + 7, 900 * i + 307:
            wells[place] = replace(wells[place], label=name)
    chosen = [wells[i] for i in readout.sample(Batch.of(wells, config.task, (77,), CPU))]
    assert all(len({w.plate for w in chosen if w.label == name}) >= 2 for name in classes)
    assert len(chosen) == 300 * len({well.plate for well in chosen}) < 3_000


def test_a_higher_delay_cost_gives_earlier_decisions(config, model, runs):
    config = lifted(config)
    hurried = replace(config, reward=Reward(delay_cost=2))
    quick = Learner(hurried).fit(model.examples)
    steps = [np.mean([d.step for d in decide_all(config, m, runs)]) for m in (quick, model)]
    assert steps[0] < 0.8 * steps[1]
    assert mean_cost(hurried, quick, runs) < mean_cost(hurried, model, runs)
    assert mean_cost(config, model, runs) < min(0.25, mean_cost(config, quick, runs))


def test_batching_changes_no_feature_and_no_value(model, runs):
    values = np.array([run.values[:, : model.points[15]] for run in runs])
    together = model.look(15, Prefixes(values, np.full(len(runs), 77), []))
    for part in (np.s_[:1], np.s_[1:4], np.s_[4:75]):
        alone = model.look(15, Prefixes(values[part], np.full(len(values[part]), 77), []))
        np.testing.assert_allclose(alone.states, together.states[part], atol=1e-12, rtol=0)
        np.testing.assert_allclose(alone.q, together.q[part], atol=1e-11, rtol=0)


def test_a_seed_repeats(config, runs):
    quick = replace(config, learning=Learning(updates=50, device="cpu"))
    first, second = (Learner(quick).fit(runs[:30]).weights for _ in range(2))
    assert all(np.array_equal(first[name], second[name]) for name in first)


def test_missing_values_never_reach_weights_or_decisions(config, runs):
    holes = [replace(run, values=run.values.copy()) for run in runs[:80]]
    for i, run in enumerate(holes):
        run.values[4] = np.nan
        run.values[i % 4, :: 2 + i % 9] = np.nan
    model = Learner(config).fit(holes[:60])
    assert all(np.isfinite(array).all() for array in model.weights.values())
    for decision in decide_all(config, model, holes[60:]):
        assert sum(decision.probabilities.values()) == pytest.approx(1, abs=1e-4)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_learns_what_the_cpu_learns(config, model, runs):
    costs = []
    for device in ("cpu", "cuda"):
        learned = Learner(replace(config, learning=Learning(device=device))).fit(model.examples)
        costs.append(mean_cost(config, learned, runs))
    assert costs[1] == pytest.approx(costs[0], abs=0.02)


def test_arrays_give_what_tensors_give(config, runs):
    """Serving uses arrays, and learning tensors."""
    learner = Learner(config)
    model = learner.fit(runs[:60])
    front, batch = learner.front, learner.batch(runs[60:90], model.guard)
    signals = front.scales.signals(batch.values)
    scores = readout.score(front.parts, front.encoder, signals, batch.lengths, batch.points)
    inputs = front.committee.cases(batch, front.scales, Kept()).inputs
    logits = front.committee.members.logits(inputs.flatten(0, 1), None).mean(0).view(30, -1, 1, 4)
    scores = torch.cat([scores, as_score(logits.detach())], 2)
    beliefs = blending.blend(scores, front.shares, front.bias)
    q = learner.head.q(learner.head.environment(Reading(batch, beliefs), 1))

    np.testing.assert_allclose(model.judge(runs[60:90]).probabilities, beliefs.exp(), atol=5e-3)
    look = model.look(
        15, Prefixes(batch.values[..., : model.points[15]].numpy(), np.full(30, 77), [])
    )
    np.testing.assert_allclose(look.q, q[:, 15], atol=5e-3)


def test_replicates_are_found_only_where_matches_lie_side_by_side():
    random = torch.Generator().manual_seed(0)
    samples = torch.arange(200) // 4
    features = torch.randn(50, 30, generator=random)[samples]
    features += 0.1 * torch.randn(200, 30, generator=random)
    labels, alone = samples % 2, torch.arange(200)
    assert torch.equal(with_replicates(alone, labels, features), samples * 4)
    order = torch.randperm(200, generator=random)
    assert torch.equal(with_replicates(alone, labels[order], features[order]), alone)
