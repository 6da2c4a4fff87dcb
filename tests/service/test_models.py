"""Model versions and the audit trail, on a running service."""

import json
from contextlib import closing
from dataclasses import asdict, replace

from streamagent.bus.connect import connect
from streamagent.bus.feed import interleave
from streamagent.bus.registry import History, Registry, event_message
from streamagent.config import Policy
from streamagent.deciding.agent import Agent
from streamagent.deciding.recorded import decide_all
from streamagent.deciding.trail import estimates
from streamagent.formats.codec import label_message
from streamagent.formats.model_file import load_model, save_model, to_bytes
from streamagent.formats.records import Promoted, Published, Released, RolledBack
from streamagent.messages import Label
from streamagent.offline.recompute import verify
from streamagent.offline.simulate import TASK
from tests.streams import follow, measurements
from tests.support import COLD, eventually, megabytes


def test_a_persons_rollback_sticks_until_it_is_released():
    history = History()
    for event, live, held in [
        (Promoted(0, 1, by_person=False), 1, False),
        (Promoted(0, 2, by_person=False), 2, False),
        (RolledBack(0, 1, by_person=False), 1, False),
        (Promoted(0, 3, by_person=False), 3, False),
        (RolledBack(0, 1, by_person=True), 1, True),
        (Published(0, 4, 10, True, 0.1, 0.2), 1, True),
        (Promoted(0, 4, by_person=False), 1, True),
        (Released(0), 1, False),
        (Promoted(0, 5, by_person=False), 5, False),
    ]:
        history.apply(event)
        assert (history.live, history.held) == (live, held)
    assert history.before == 1


def test_a_second_rollback_goes_further_back():
    history = History()
    for version in range(1, 6):
        history.apply(Promoted(0, version, by_person=False))
    history.apply(RolledBack(0, 2, by_person=True))
    assert (history.live, history.before) == (2, 1)


def test_a_decision_is_recomputed_though_a_rule_was_lifted_during_its_run(config, model, runs):
    agent, stream = Agent(replace(config, policy=Policy(min_step=77)), model), measurements(runs[0])
    assert follow(agent, stream[:60]) == []
    agent.use(config, model)
    (decision,) = follow(agent, stream[60:])
    assert decide_all(config, model, runs[:1])[0].step < 60 < decision.step
    explained = asdict(decision) | {
        "configuration": config.audited(),
        "measurements": [{"values": dict(enumerate(m.values))} for m in stream],
        "trail": [
            asdict(g) for g in estimates(agent.episodes[decision.run_id].trail, TASK.classes)
        ],
    }
    assert verify(explained, model) and not verify(explained | {"label": "other"}, model)


def test_manual_promotion_rollback_export_and_audit(lab, runs, tmp_path):
    lab.settings |= COLD | {"learning.promotion": "manual", "learning.updates": 200}
    service = lab.start()

    def send(start, end):
        lab.send(interleave(runs[start:end], TASK.channels, labels=True))
        return lab.decisions(end)

    def wait_for(name, value):
        eventually(lambda: service.metric(name) >= value, name)

    send(0, 40)
    wait_for("model_versions_total", 1)
    assert service.metric("model_version") == -1
    assert (
        lab.cli("models", "list")
        .stdout.splitlines()[1]
        .endswith("passed           it is the first model")
    )
    lab.cli("models", "promote", 1)
    wait_for("model_version", 1)
    decision = send(40, 80)[runs[50].run_id]
    wait_for("model_versions_total", 2)
    lab.cli("models", "promote", 2)
    wait_for("model_version", 2)
    lab.cli("models", "rollback")
    eventually(lambda: service.metric("model_version") == 1, "the rollback")
    assert service.metric("model_held") == 1
    assert "99" in lab.cli("models", "promote", 99, status=2).stderr
    lab.cli("models", "export", "-o", tmp_path / "live")
    assert load_model(tmp_path / "live").version == 1

    lab.send([label_message(Label(runs[50].run_id, "sterile"))])
    audit = json.loads(lab.cli("decisions", "--run", runs[50].run_id, "--verify").stdout)
    assert audit.items() >= decision.items() and audit["verified"]
    assert [label["label"] for label in audit["labels"]] == [runs[50].label, "sterile"]
    assert audit["configuration"]["reward"]["delay_cost"] == 0.25
    assert audit["measurements"][0]["values"]["ph"] == float(str(runs[50].values[2, 0]))
    *waits, last = audit["trail"]
    assert all(g["value_of_waiting"] >= g["value_of_answering"] or g["held_by"] for g in waits)
    assert (last["step"], last["model_version"]) == (decision["step"], 1)
    events = [json.loads(line)["type"] for line in lab.cli("models", "history").stdout.splitlines()]
    assert events.count("Promoted") == 2 and {"Configured", "RolledBack"} < set(events)


def test_the_audit_notices_that_the_initial_model_was_replaced(embedded, model, runs, tmp_path):
    save_model(model, path := tmp_path / "initial")
    embedded.settings |= {"model.initial": str(path), "learning.enabled": False}
    embedded.start()
    embedded.send(interleave(runs[:1], TASK.channels, labels=False))
    embedded.decisions(1)
    verify = "decisions", "--run", runs[0].run_id, "--verify"
    assert json.loads(embedded.cli(*verify).stdout)["verified"]
    save_model(replace(model, runs=5), path)
    assert "is not the model" in embedded.cli(*verify, status=2).stderr


def test_shadow_mode_reports_what_it_would_have_done(embedded, model_path, runs):
    embedded.settings |= {"model.initial": str(model_path), "learning.enabled": False}
    service = embedded.start(settings={"policy.mode": "shadow"})
    embedded.send(interleave(runs, TASK.channels, labels=True))
    decisions = embedded.decisions(len(runs))
    assert all(d["shadow"] and not d["stop"] for d in decisions.values())
    early = [(run, d) for run in runs if (d := decisions[run.run_id])["reason"] == "confident"]
    errors = sum(run.label != d["label"] for run, d in early) / len(runs)
    eventually(
        lambda: abs(service.metric("live_early_errors", runs="all") - errors) < 1e-9, "errors"
    )
    saved = sum(77 - d["step"] for _, d in early if not d["control"])
    assert service.metric("saved_steps_total", mode="shadow") == saved > 0
    assert service.metric("saved_steps_total", mode="live") == 0


def test_a_deciders_memory_does_not_grow_with_each_new_model(kafka, model, model_path):
    service = kafka.start("--role", "decider", settings={"model.initial": str(model_path)})
    held = []
    with closing(connect(kafka.config())) as bus, closing(Registry(bus)) as registry:
        for version in range(1, 11):
            data = to_bytes(replace(model, version=version, examples=()))
            parts = registry.publication(data, Published(0, version, 10, True, None, None), 5)
            kafka.send([*parts, event_message(Promoted(0, version, by_person=False))])
            eventually(lambda v=version: service.metric("model_version") == v, "the new model")
            held.append(megabytes(service.process.pid))
    assert held[-1] - held[2] < 3 * len(data) / 2**20
