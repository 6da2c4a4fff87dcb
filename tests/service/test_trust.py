"""What was validated is what runs, and a mistake in the settings loses nothing."""

import time
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest

from streamagent.bus.connect import connect
from streamagent.bus.registry import Registry, event_message
from streamagent.bus.store import Store
from streamagent.config import Policy, Reward
from streamagent.deciding.recorded import decide_all
from streamagent.formats import model_file
from streamagent.formats.records import Promoted, Published
from streamagent.formats.topics import Topic
from streamagent.messages import Label
from streamagent.online.gate import Verdict
from streamagent.service.learner.intake import Intake
from streamagent.service.learner.publisher import Publisher
from streamagent.service.learner.status import LearnerStatus
from streamagent.service.reload import Reloader
from tests.support import COLD, eventually, measurements, run_record


@pytest.fixture
def parts(embedded):
    embedded.settings |= COLD
    with ExitStack() as stack:
        bus = stack.enter_context(closing(connect(embedded.config())))
        yield stack, bus, stack.enter_context(closing(bus.writer()))


def put_live(bus, writer, data):
    with closing(Registry(bus)) as registry:
        about = Published(time.time(), 1, 10, True, None, None)
        writer.write([*registry.publication(data, about, 2), event_message(Promoted(0, 1, False))])


def test_a_models_policy_and_reward_hold_unless_the_configuration_names_the_key(model, tmp_path):
    careful = replace(
        model, policy=Policy(min_step=40, never_early=("sterile",)), reward=Reward(0.1)
    )
    (path := tmp_path / "config.yaml").write_text("policy: {min_step: 30}")
    settings = Reloader(path, None)
    settings.start_with(careful, careful)
    assert settings.config.policy == replace(careful.policy, min_step=30)
    path.write_text("policy: {mode: shadow}")
    settings.reload()
    assert settings.config.policy == replace(careful.policy, mode="shadow")
    assert settings.config.reward == careful.reward


def test_the_service_keeps_its_models_rules_and_refuses_another_assays_model(
    embedded, parts, model, runs
):
    model_file.save_model(
        replace(model, policy=Policy(min_step=60)), path := embedded.folder / "model"
    )
    service = embedded.start("--role", "decider", settings={"model.initial": str(path)})
    other = replace(model, task=replace(model.task, classes=tuple("abcd")), version=1)
    put_live(*parts[1:], model_file.to_bytes(other))
    eventually(lambda: service.metric("model_load_failures_total") == 1, "the refusal")
    embedded.send(measurements(runs[:20]))
    decisions = embedded.decisions(20).values()
    assert all(d["step"] >= 60 and d["label"] in model.task.classes for d in decisions)


def test_no_candidate_passes_for_want_of_a_live_model_that_can_be_loaded(embedded, parts, model):
    _, bus, writer = parts
    put_live(bus, writer, b"rubbish")
    with closing(Registry(bus)) as registry:
        publisher = Publisher(embedded.config(), registry, writer)
        publisher.publish(
            embedded.config(), Verdict(model, True, "it is the first model"), Policy()
        )
        assert registry.history.live == 1
    assert "the live model cannot be loaded" in embedded.cli("models", "list").stdout


def test_a_memory_that_is_made_too_small_keeps_its_runs_on_the_bus(
    embedded, parts, config, model, runs
):
    stack, bus, writer = parts
    store = stack.enter_context(closing(Store(embedded.config())))
    for run, decision in zip(runs[:31], decide_all(config, model, runs[:31]), strict=True):
        store.put_run(run.run_id, 0, run_record(run, decision))
        store.put_label(Label(run.run_id, run.label), 0)
    intake, ids = Intake(bus, writer, store, LearnerStatus(), stack), [r.run_id for r in runs[:31]]
    intake.keep(ids[:30])
    intake.keep(ids[-10:])
    intake.expire(embedded.config())
    with closing(bus.reader(Topic.MEMORY)) as reader:
        assert [record.key.decode() for record in reader.drain() if record.value] == ids[1:]
    assert [outcome.run.run_id for _, outcome in store.outcomes()] == ids[1:]
