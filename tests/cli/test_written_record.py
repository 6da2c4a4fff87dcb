"""`carry-over` and `forget` on a record that is written by hand, so that no service need run."""

import json
import time
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from streamagent.bus import past
from streamagent.bus.connect import connect
from streamagent.bus.history.keeping import history_now
from streamagent.bus.history.questions import Runs
from streamagent.bus.period import Period
from streamagent.bus.registry import event_message
from streamagent.bus.store import Store
from streamagent.cli import app
from streamagent.deciding.plate import Plate
from streamagent.errors import InputError
from streamagent.formats import codec
from streamagent.formats.records import Configured, RunRecord, pack, shape_of
from streamagent.formats.topics import Outgoing, Topic
from streamagent.messages import Decision, Label, PlateDecision, Reason
from streamagent.service.bench.parts import BenchMetrics
from streamagent.service.bench.results import Results, progress_file
from streamagent.service.bench.tables import keep_tables
from streamagent.service.decider.ledger import plate_change
from streamagent.service.learner.intake import Intake
from streamagent.service.learner.status import LearnerStatus
from streamagent.service.metrics import Metrics
from streamagent.service.web.page.trouble import trouble


@pytest.fixture
def old(embedded):
    embedded.settings |= {"task.channels": ["x"], "task.classes": [*"abc"], "task.max_steps": 4}
    config = embedded.config()
    embedded.send([event_message(Configured(0, config.digest(), config.audited(), "", None))])
    return embedded


def command(lab, *arguments):
    return CliRunner().invoke(app, [*arguments, *lab.flags()], catch_exceptions=False).stdout


def decide(lab, run_id, answer, plate=None, group=None):
    decision = Decision(run_id, answer, {}, 4, False, False, Reason.FINISHED, 1, plate=plate)
    record = RunRecord(
        shape_of(lab.config().task), decision, bytes(16), True, False, group, b"", ""
    )
    message = codec.decision_message(decision, "", 0, 0)
    lab.send([message, Outgoing(Topic.RUNS, run_id.encode(), pack(record))])


def label(lab, run_id, *names):
    lab.send(codec.label_message(Label(run_id, name)) for name in names)


def carry(lab):
    lab.settings |= {"topics.prefix": "new", "task.classes": [*"ab"]}
    return command(lab, "carry-over", "streamagent")


def learned(lab):
    """Each run's label and answer, as a learner has them after its housekeeping."""
    with ExitStack() as stack:
        store, bus = (stack.enter_context(closing(f(lab.config()))) for f in (Store, connect))
        writer = stack.enter_context(closing(bus.writer()))
        intake = Intake(bus, writer, store, LearnerStatus(), stack)
        intake.catch_up(lambda: None)
        intake.expire(lab.config())
        return {o.run.run_id: (o.run.label, o.decision.label) for _, o in store.outcomes()}


def test_a_label_does_not_outlast_its_correction_to_a_dropped_class(old):
    decide(old, "r", "a")
    for run_id in "r", "waiting":
        label(old, run_id, "a", "c")
    carry(old)
    assert learned(old) == {"r": (None, None)} and not old.read(Topic.LABELS)


def test_unlabelled_runs_keep_their_answers_until_they_expire(old):
    for run_id, answer in ("bare", "b"), ("dropped", "c"), ("late", "a"):
        decide(old, run_id, answer)
    carry(old)
    label(old, "late", "b")
    assert learned(old) == {"bare": (None, "b"), "dropped": (None, None), "late": ("b", "a")}
    old.settings["stream.retention_days"] = 1e-9
    assert learned(old).keys() == {"late"}
    with closing(connect(old.config())) as bus:
        assert [record.key for record in past.read(bus, Topic.MEMORY)] == [b"late"]


def test_a_late_label_matches_a_carried_run_and_only_then_can_be_withdrawn(old):
    def unmatched():
        with closing(connect(old.config())) as bus, history_now(bus, old.config()) as db:
            return trouble(Runs(db, 4, Period()), ())["unmatched"]

    decide(old, "carried", "a")
    carry(old)
    decide(old, "new", "a")
    label(old, "slip", "a")
    assert unmatched()
    with pytest.raises(InputError, match="no label for 'carried'"):
        command(old, "withdraw", "carried")
    label(old, "carried", "a")
    assert not unmatched() and "Withdrew" in command(old, "withdraw", "carried")


@pytest.mark.parametrize("key", ["output.webhook", "output.folder"])
def test_no_result_is_left_behind_undelivered(old, key):
    old.settings[key] = "http://127.0.0.1/" if key == "output.webhook" else str(old.folder / "out")
    config = old.config()
    decide(old, "r", "a")
    with closing(connect(config)) as bus, ExitStack() as stack:
        assert "Carried" in carry(old)  # the old service never had this output
        results = Results(bus, progress_file(config, config.output.folder), stack)
        with pytest.raises(InputError, match=f"{key} has not taken all results"):
            carry(old)
        results.mark_done(list(results.poll()))
    assert "Carried" in carry(old)


def test_a_group_goes_with_its_last_run(lab):
    lab.settings |= {"task.channels": ["x"], "task.classes": [*"ab"], "task.max_steps": 4}
    for well, group in ("A1", "donor-1"), ("A2", "donor-2"), ("A3", "donor-2"):
        decide(lab, f"p/{well}", "a", "p", group)
    end = PlateDecision("p", 4, False, False, False, 3, Reason.FINISHED, 1, {}, {})
    end = replace(end, groups={"donor-1": "a", "donor-2": "a"})
    lab.send([codec.plate_message(end, "", time.time()), plate_change(Plate("p", decision=end))])
    config, table = lab.config(), lab.folder / "out/p.results.csv"
    with closing(connect(config)) as bus:
        keep_tables(
            table.parent, config, bus, BenchMetrics(Metrics()), lambda _: not table.exists()
        )
    said = command(lab, "forget", "p/A1", "p/A2")
    assert json.loads(command(lab, "decisions", "--plates"))["groups"] == {"donor-2": "a"}
    if config.kafka.bootstrap_servers:
        assert f"1 record in {config.topics.name(Topic.PLATES)}, until" in said
    else:
        assert lab.read(Topic.PLATES)[0]["groups"] == {"donor-2": "a"}
        files = (path for path in config.state_dir.rglob("*") if path.is_file())
        assert not any(b"donor-1" in path.read_bytes() for path in files)
