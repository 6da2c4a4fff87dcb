"""The history is a copy of the bus: it honours what was taken back, and is made anew if need be."""

import json
import shutil
import sqlite3
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from streamagent.bus.connect import connect
from streamagent.bus.history import index
from streamagent.bus.history.explanation import known
from streamagent.bus.history.keeping import discard, history_now
from streamagent.bus.registry import event_message
from streamagent.cli import app
from streamagent.errors import InputError
from streamagent.formats import codec
from streamagent.formats.records import Forgotten
from streamagent.formats.topics import Outgoing, Record, Topic
from streamagent.messages import WITHDRAWN, Decision, Label, PlateDecision, Reason
from streamagent.service.historian import Historian
from tests.support import COLD, eventually, run_record

SECRET = "patient-4711"


@pytest.fixture
def record(embedded, runs):
    """Three decided runs with their labels."""
    embedded.settings |= COLD
    for name in "a", "b", SECRET:
        embedded.send(decided(name, runs[0]))
    return embedded


def decided(name, run):
    decision = Decision(name, run.label, {run.label: 1}, 30, False, True, Reason.CONFIDENT, 1)
    yield codec.label_message(Label(name, run.label))
    yield Outgoing(Topic.RUNS, name.encode(), run_record(run, decision))
    yield codec.decision_message(decision, "", 0, 0)


def command(lab, *arguments):
    return CliRunner().invoke(app, [*arguments, *lab.flags()], catch_exceptions=False).stdout


def counts(lab):
    report = json.loads(command(lab, "report", "--json"))
    return report["decisions"], report["runs"]


def labels(config):
    with closing(index.for_reading(config)) as db:
        return dict(db.execute("SELECT run_id, label FROM runs WHERE at"))


@contextmanager
def keeping(config, runs, forgotten=()):
    """Yields once the file has so many runs with a label."""
    stop, historian = threading.Event(), Historian(lambda: forgotten)
    thread = threading.Thread(target=historian.run, args=(config, stop, lambda: False))
    thread.start()
    try:
        eventually(lambda: sum(map(bool, labels(config).values())) == runs, "the history", 30)
        yield historian
    finally:
        stop.set()
        thread.join()


def test_a_forgotten_run_leaves_the_file_and_every_listing(record, runs):
    config, forgotten = record.config(), set()
    message = json.dumps({"run_id": SECRET, "step": 0}).encode()
    plate = PlateDecision("p", 9, True, False, False, 2, Reason.CONFIDENT, 1, {SECRET: None}, {})
    rejection = codec.rejection_message("", Record(0, 0, 0, b"p", b""), message, InputError("bad"))
    record.send([rejection, codec.plate_message(plate, "", 0)])

    def on_disk():
        return any(SECRET.encode() in f.read_bytes() for f in config.state_dir.glob("*.history.*"))

    def listed():
        flags = [], ["--labels"], ["--rejected"], ["--plates"]
        return [SECRET in command(record, "decisions", *flag) for flag in flags]

    with keeping(config, 3):
        assert all(listed())
    record.send([event_message(Forgotten(time.time(), [SECRET]))])
    assert on_disk() and counts(record) == (2, 2) and not any(listed())
    with pytest.raises(InputError, match="forgotten"):
        command(record, "decisions", "--run", SECRET)
    with keeping(config, 3, forgotten):
        forgotten.add(SECRET)
        record.send([*decided(SECRET, runs[0]), *decided("c", runs[0])])
        eventually(lambda: labels(config).keys() == {"a", "b", "c"}, "the deletion", 30)
        discard(config)
        assert labels(config)
    assert not on_disk()
    discard(config)
    assert not labels(config)


def test_report_adds_what_the_file_lacks_such_as_a_withdrawal(record, runs):
    with keeping(record.config(), 3):
        pass
    record.send([codec.label_message(Label("a", WITHDRAWN)), *decided("c", runs[0])])
    assert counts(record) == (4, 3)
    first = json.loads(command(record, "decisions", "--labels").splitlines()[0])
    assert (first["run_id"], first["true_label"]) == ("a", None)
    assert len(labels(record.config())) == 3  # a command never writes to the service's file


@pytest.mark.parametrize("fault", ["damaged", "format", "restored", "classes"])
def test_a_history_that_does_not_fit_is_made_anew(record, runs, fault, monkeypatch):
    monkeypatch.setattr("streamagent.service.historian.RETRY_SECONDS", 0)
    config, path = record.config(), index.path_of(record.config())
    command(record, "backup", str(record.folder / "copy"))
    record.send(decided("c", replace(runs[0], label="new")))
    record.send(decided("d", runs[0]))
    with keeping(config, 4):
        pass
    wanted = {"restored": (3, 3), "classes": (5, 5)}.get(fault, (5, 4))
    if fault == "damaged":
        path.write_bytes(b"not a database" * 100)
    elif fault == "format":
        with closing(sqlite3.connect(path)) as db:
            db.executescript("DROP TABLE runs; PRAGMA user_version = 99")
    elif fault == "restored":
        shutil.copy(record.folder / "copy/log.sqlite", config.state_dir)
    else:
        record.settings["task.classes"] = [*config.task.classes, "new"]
    assert counts(record) == wanted
    with keeping(record.config(), wanted[1]):
        assert counts(record) == wanted


def test_labels_that_are_sent_again_add_no_rows_and_the_last_counts(record):
    first, second = record.config().task.classes[:2]
    record.send(codec.label_message(Label("a", name)) for name in [first, second] * 50 + [first])
    with closing(connect(record.config())) as bus, history_now(bus, record.config()) as db:
        run = known(db, "a")
    assert run["label"] == first and len(run["labels"]) <= 3


@pytest.mark.parametrize("order", [1, -1])
def test_a_split_run_keeps_its_answer_and_is_not_scored(record, runs, order):
    label, kept, answered = decided("split", runs[0])
    stray = Decision("split", None, {}, 4, False, False, Reason.TIMEOUT, 1)
    record.send([label, kept, *[answered, codec.decision_message(stray, "", 1, 1)][::order]])
    assert counts(record) == (4, 3)
    with closing(connect(record.config())) as bus, history_now(bus, record.config()) as db:
        assert known(db, "split")["answer"] == runs[0].label
    assert json.loads(command(record, "decisions", "--run", "split"))["label"] == runs[0].label


def test_the_history_ends_where_retention_does(record):
    config = record.config()
    with keeping(config, 3):
        record.send([codec.label_message(Label("waiting", config.task.classes[0]))])
    brief = replace(config, stream=replace(config.stream, retention_days=1e-6))
    with keeping(brief, 0):

        def rows():
            with closing(index.for_reading(config)) as db:
                return db.execute("SELECT 1 FROM runs UNION SELECT 1 FROM labels").fetchall()

        eventually(lambda: not rows(), "the expiry", 30)
