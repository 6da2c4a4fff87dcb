"""`forget`, `withdraw` and `carry-over`, with real deciders and learners in this process."""

import json
import threading
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace

import numpy as np
import pytest
from typer.testing import CliRunner

from streamagent.bus import past
from streamagent.bus.connect import connect
from streamagent.bus.feed import interleave
from streamagent.bus.registry import Registry
from streamagent.bus.store import Store
from streamagent.bus.versions import load_live
from streamagent.cli import app
from streamagent.config import Role
from streamagent.errors import InputError
from streamagent.formats.codec import label_message
from streamagent.formats.model_file import load_model, save_model
from streamagent.formats.topics import Outgoing, Topic
from streamagent.messages import Label
from streamagent.offline.simulate import TASK
from streamagent.runs.example import SEEDED, digest
from streamagent.service import supervisor
from streamagent.service.learner.loop import LearnerService
from streamagent.service.learner.status import LearnerStatus
from streamagent.service.reload import Reloader
from tests.support import COLD, eventually, measurements, write_runs


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(supervisor.Service, "_learn", lambda _: None)  # `learn` stands in
    monkeypatch.setattr("streamagent.service.learner.loop.HOUSEKEEPING_SECONDS", 0)
    monkeypatch.setattr("streamagent.service.decider.loop.CHECKPOINT_SECONDS", 0.1)
    monkeypatch.setattr("streamagent.bus.sending.ANSWER_SECONDS", 0)


def run(lab, *arguments):
    return CliRunner().invoke(app, [*arguments, *lab.flags()], catch_exceptions=False).stdout


@contextmanager
def serving(lab):
    settings = Reloader(None, lab.overrides({"http.port": 0}))
    with (service := supervisor.Service(settings, Role.ALL, threading.Event())).running():
        eventually(lambda: service.state.ready() or service.stop.is_set(), "the start")
        yield service


def learn(lab, *steps):
    """Runs a learner until each step in turn has returned something."""
    config, status, steps = lab.config(), LearnerStatus(), list(steps)

    def report():
        if status.connected and steps[0](service) and steps.pop(0) and not steps:
            raise StopIteration

    with ExitStack() as stack, suppress(StopIteration):
        store, bus = (stack.enter_context(closing(f(config))) for f in (Store, connect))
        service = LearnerService(config, store, status, report)
        service.serve(bus)
    return service


def memory(service):
    return set(service.loop.learner.memory.runs)


def latest(lab, topic):
    with closing(connect(lab.config())) as bus:
        found = {record.key: record.value for record in past.read(bus, topic)}
    return {key: value for key, value in found.items() if value}


def on_disk(lab, *secrets):
    files = (path for path in lab.config().state_dir.rglob("*") if path.is_file())
    return {path.name for path in files for secret in secrets if secret in path.read_bytes()}


def test_a_run_stays_forgotten_whoever_was_running(lab, runs):
    lab.settings |= COLD | {"topics.partitions": 2, "learning.min_runs": 1_000}
    decided, begun, late, kept = runs[:4]
    opening = replace(begun, values=begun.values[:, :9], complete=False)
    with serving(lab) as service:
        lab.send(measurements([opening, decided, late, kept], labels=True))
        eventually(lambda: len(latest(lab, Topic.RUNS)) == 3, "the decisions")
        with pytest.raises(InputError, match="no record of 'slip'"):
            run(lab, "forget", kept.run_id, "slip")
        said = []
        learn(
            lab,
            lambda s: len(latest(lab, Topic.MEMORY)) == 3,
            lambda s: not said.append(run(lab, "forget", decided.run_id, begun.run_id)),
            lambda s: memory(s) == {late.run_id, kept.run_id} and s.status.live.runs == 2,
        )
        eventually(lambda: len(service.state.activity.episodes) == 2, "the decider")
    run(lab, "forget", late.run_id)

    gone = decided, begun, late
    values = [run.values.T[1:3].tobytes() for run in gone]
    if "kafka.bootstrap_servers" in lab.settings:
        assert ".decisions, until 20" in said[0] and ".memory, until Kafka compacts" in said[0]
    else:
        assert "1 in decisions" in said[0] and " until " not in said[0]
        texts = [message.value for message in measurements(gone, labels=True)]
        assert not on_disk(lab, *values, *texts) and on_disk(lab, kept.values.T[1:3].tobytes())
    for topic in Topic.STATE, Topic.RUNS, Topic.MEMORY:
        assert not any(v in record for record in latest(lab, topic).values() for v in values)

    before = set(lab.decisions())
    with serving(lab):
        lab.send(measurements([*gone, runs[4]], labels=True))
        assert set(lab.decisions(len(before) + 1)) == before | {runs[4].run_id}
        rejected = lab.read(Topic.REJECTED, len(measurements(gone)))
    assert {(r["original"], "was forgotten" in r["cause"]) for r in rejected} == {("", True)}
    for path in lab.config().state_dir.glob("*.learner.sqlite*"):
        path.unlink()
    rebuilt = learn(lab, bool)
    assert memory(rebuilt) == {kept.run_id, runs[4].run_id} and not rebuilt.status.waiting_labels


def test_the_next_model_has_no_trace_of_a_seeded_run(embedded, model):
    save_model(replace(model, examples=model.examples[:110]), path := embedded.folder / "initial")
    embedded.settings |= COLD | {"model.initial": str(path), "learning.updates": 10}
    connect(config := embedded.config()).close()
    seeded = model.examples[0]
    assert "(model.initial) holds 1 run" in run(embedded, "forget", seeded.run_id)
    service = learn(embedded, lambda s: s.status.rounds)
    assert len(memory(service)) == 109 and SEEDED + seeded.run_id not in memory(service)
    with closing(connect(config)) as bus, closing(Registry(bus)) as registry:
        live = load_live(config, registry, print)
    assert (live.version, live.erased) == (1, {digest(seeded.run_id.encode())})
    assert "Stored model" not in run(embedded, "forget", seeded.run_id)
    assert "from them: 1 (live)" in run(embedded, "forget", model.examples[1].run_id)
    run(embedded, "models", "export", "0", "-o", str(exported := embedded.folder / "exported"))
    assert len(load_model(exported).examples) == 108


def test_a_watched_file_does_not_bring_a_well_back_and_its_plate_ends(embedded, runs):
    exports, results = embedded.folder / "exports", embedded.folder / "results"
    embedded.settings |= COLD | {"input.folder": str(exports), "output.folder": str(results)}
    embedded.settings |= {"stream.gap_seconds": 0.2}
    wells = [replace(r, run_id=f"well-{i}", plate="p") for i, r in enumerate(runs[:3])]
    exports.mkdir()

    def table():
        return "".join(path.read_text() for path in results.glob("*.csv"))

    with serving(embedded) as service:
        write_runs(
            exports / "p.csv", [replace(w, values=w.values[:, :5]) for w in wells], TASK.channels
        )
        eventually(lambda: len(embedded.read(Topic.LABELS)) == 3, "the first steps", 60)
        first, second, third = sorted(label["run_id"] for label in embedded.read(Topic.LABELS))
        eventually(lambda: len(service.state.activity.episodes) == 3, "the open runs", 60)
        run(embedded, "forget", first)
        write_runs(exports / "p.csv", wells, TASK.channels)
        (exports / "p.done").touch()
        assert embedded.read(Topic.PLATES, 1, 60)[0]["runs"] == 2
        eventually(lambda: second in table() and third in table(), "the results", 60)
        run(embedded, "forget", second)
        eventually(lambda: second not in table(), "the new table", 60)
    assert third in table() and not embedded.read(Topic.REJECTED)
    assert {m["run_id"] for m in embedded.read(Topic.MEASUREMENTS)} == {third}
    assert on_disk(embedded, first.encode(), second.encode()) <= {"log.sqlite", "log.sqlite-wal"}


def test_unread_and_rejected_messages_go_too_and_leave_no_lag(embedded, runs):
    embedded.settings |= COLD
    bad = {"run_id": "bad", "step": 0, "values": []}
    with serving(embedded):
        embedded.send([Outgoing(Topic.MEASUREMENTS, b"k", json.dumps(bad).encode())])
        embedded.read(Topic.REJECTED, 1)
    embedded.send(measurements(runs[:1]))
    run(embedded, "forget", "bad", runs[0].run_id)
    assert embedded.read(Topic.REJECTED) == embedded.read(Topic.MEASUREMENTS) == []
    with closing(connect(embedded.config())) as bus, closing(bus.claim()) as claim:
        assert not (list(claim.restore()) or claim.poll(0)) and claim.positions() == claim.ends()


def test_a_withdrawal_outlasts_the_labels_topic_and_a_new_label_counts(embedded, runs):
    embedded.settings |= COLD | {"learning.min_runs": 1_000}
    first, second = runs[:2]
    with serving(embedded):
        embedded.send(measurements([first, second], labels=True))
        embedded.decisions(2)
    with pytest.raises(InputError, match="no label for 'slip'"):
        run(embedded, "withdraw", first.run_id, "slip")
    learn(
        embedded,
        lambda s: len(latest(embedded, Topic.MEMORY)) == 2,
        lambda s: run(embedded, "withdraw", first.run_id),
        lambda s: memory(s) == {second.run_id} and s.status.live.runs == 1,
    )
    with closing(connect(embedded.config())) as bus:
        bus.rewrite([(Topic.LABELS, offset, None) for offset in range(3)])  # as retention does
    for path in embedded.config().state_dir.glob("*.learner.sqlite*"):
        path.unlink()
    assert memory(learn(embedded, bool)) == {second.run_id}
    embedded.send([label_message(Label(first.run_id, first.label))])
    assert len(memory(learn(embedded, bool))) == 2 and not embedded.read(Topic.REJECTED)


def test_a_changed_task_goes_on_with_the_runs_and_labels_of_the_old(
    embedded, runs, model, model_path
):
    embedded.settings |= COLD | {"learning.min_runs": 1_000}
    gone, unlabelled, *labelled, early = runs[:6]
    prefix, channels = embedded.config().topics.prefix, TASK.channels[:0:-1]
    with serving(embedded):
        embedded.send([*measurements([gone, unlabelled]), *measurements(labelled, labels=True)])
        embedded.send([label_message(Label(early.run_id, early.label))])
        embedded.decisions(5)
    run(embedded, "forget", gone.run_id)

    embedded.settings |= {"task.channels": channels, "task.max_steps": 40}
    with pytest.raises(InputError, match=r"new topics\.prefix.*carry-over"), serving(embedded):
        pass
    embedded.settings["topics.prefix"] = f"{prefix}-2"
    said = run(embedded, "carry-over", prefix, "--initial", str(model_path))
    seeded = {run.run_id for run in model.examples} - {run.run_id for run in runs[:5]}
    assert f"Carried {3 + len(seeded)} labelled runs and 1 without" in said

    again, new = (replace(r, values=r.values[:0:-1, :40]) for r in (labelled[0], early))
    with serving(embedded):
        embedded.send(
            interleave([replace(again, run_id=gone.run_id), again, new], channels, labels=False)
        )
        embedded.read(Topic.REJECTED, 80)
        assert list(embedded.decisions(1)) == [early.run_id]
    embedded.send([label_message(Label(unlabelled.run_id, unlabelled.label))])
    service = learn(embedded, bool)
    assert memory(service) == seeded | {run.run_id for run in runs[1:6]}
    for original in runs[1:6]:
        found = service.loop.learner.memory.runs[original.run_id]
        assert (found.label, found.complete) == (original.label, True)
        np.testing.assert_array_equal(found.values, original.values[:0:-1, :40])
    assert service.status.live.runs == 1


def test_no_run_is_left_behind_undecided_or_passed_off_as_whole(embedded, runs):
    embedded.settings |= COLD | {"learning.min_runs": 1_000}
    messages = measurements(runs[:1], labels=True)

    def carry(prefix, *settings):
        flags = [f"--set={setting}" for setting in (f"topics.prefix={prefix}", *settings)]
        arguments = ["carry-over", "streamagent", *embedded.flags(), *flags]
        return CliRunner().invoke(app, arguments, catch_exceptions=False).stdout

    def refused(words):
        with pytest.raises(InputError, match=words):
            carry("new")

    with serving(embedded) as service:
        embedded.send(messages[:9])
        eventually(lambda: service.state.activity.episodes, "the run")
        refused("stop it first")
    refused("are open")
    embedded.send(messages[9:])
    refused("unread measurements")
    with serving(embedded):
        embedded.decisions(1)
    assert "from 1 run: they lack the channels ['new']" in carry("wider", "task.channels=[new]")
    carry("longer", "task.max_steps=99")
    assert len(embedded.decisions()) == 1
    embedded.settings |= {"topics.prefix": "longer", "task.max_steps": 99}
    [found] = learn(embedded, bool).loop.learner.memory.runs.values()
    assert not found.complete
    with serving(embedded):
        eventually(lambda: '"Configured"' in run(embedded, "models", "history"), "the record")
    with pytest.raises(InputError, match="already run"):
        carry("longer")
