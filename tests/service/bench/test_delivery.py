import csv
import hmac
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from structlog.testing import capture_logs

from streamagent.bus.registry import forgetting_messages
from streamagent.config import Role
from streamagent.errors import InputError
from streamagent.formats import codec
from streamagent.formats.config_file import load_config
from streamagent.formats.topics import Topic
from streamagent.messages import Correction, Decision, PlateDecision, Reason
from streamagent.offline.simulate import TASK
from streamagent.service import supervisor
from streamagent.service.bench import configured_parts, run_part
from streamagent.service.bench.parts import BenchMetrics
from streamagent.service.metrics import Metrics
from streamagent.service.reload import Reloader
from tests.support import COLD, eventually, expected, write_runs

BEHIND = "streamagent_undelivered_result_timestamp_seconds"


@pytest.fixture
def receiver(monkeypatch):
    """Answers with each of `statuses` in turn, and then always with `status`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            status = server.statuses.pop(0) if server.statuses else server.status
            server.posts.append((status, self.headers, body))
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("streamagent.service.bench.webhook.FIRST_PAUSE", 0.01)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.statuses, server.status = [], [], 204
        server.url = f"http://127.0.0.1:{server.server_port}/token-in-path"
        server.taken = lambda: [json.loads(body) for s, _, body in server.posts if s == 204]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def delivering(lab):
    """Yields what says since when an output is behind."""
    config, registry, stop = lab.config(), Metrics(), threading.Event()
    [(key, part)] = configured_parts(config).items()
    arguments = key, part, config, BenchMetrics(registry), lambda seconds: not stop.wait(seconds)
    (thread := threading.Thread(target=run_part, args=arguments)).start()
    try:
        yield lambda: registry.get_sample_value(BEHIND, {"output": key.removeprefix("output.")})
    finally:
        stop.set()
        thread.join()


def decision(run_id, plate=None):
    beliefs = {"a": 0.9, "b": 0.1}
    made = Decision(run_id, "a", beliefs, 3, True, False, Reason.CONFIDENT, 1, plate=plate)
    return codec.decision_message(made, "", 0, 0)


def plate_message(plate):
    made = PlateDecision(plate, 5, True, False, False, 2, Reason.CONFIDENT, 1, {}, {})
    return codec.plate_message(made, "", 0)


def correction(run_id, plate=None):
    made = Correction(run_id, "a", "b", {"a": 0.2, "b": 0.8}, 9, 1, plate)
    return codec.correction_message(made, codec.decision_id(run_id, 0), 3 * 86_400)


def rows(path):
    text = path.read_text("utf-8-sig") if path.is_file() else ""
    return list(csv.DictReader(text.splitlines()))


def test_the_webhook_gets_all_in_order_through_failures_and_a_restart(lab, receiver, monkeypatch):
    monkeypatch.setenv("KEY", "the key")
    url = receiver.url.replace("//", "//lab:pass%21@")
    lab.settings |= {"output.webhook": url, "output.webhook_secret_env": "KEY"}
    lab.send([decision("p/A1", "p"), decision("p/A2", "p")])
    receiver.statuses, receiver.status = [500, 302, 204], 404
    with capture_logs() as logs, delivering(lab) as behind:
        eventually(lambda: len(receiver.posts) > 4, "attempts", 60)
        assert behind() > 0
    assert "HTTP status 302" in str(logs)
    assert not any(secret in f"{logs}{lab.config()}" for secret in ("token-in", "pass%", "the key"))

    lab.send([decision("p/A3", "p"), plate_message("p"), correction("p/A1", "p")])
    receiver.status = 204
    with delivering(lab) as behind:
        eventually(lambda: len(receiver.taken()) == 5 and behind() == 0, "the rest", 60)
    kinds = [message["type"] for message in receiver.taken()]
    assert kinds[:3] == ["decision"] * 3 and {*kinds[3:]} == {"plate", "correction"}
    assert {m["run_id"] for m in receiver.taken()[:3]} == {"p/A1", "p/A2", "p/A3"}
    keys = {(headers["Idempotency-Key"], body) for _, headers, body in receiver.posts}
    assert len(keys) == len(dict(keys)) == 5
    for _, headers, body in receiver.posts:
        signature = hmac.new(b"the key", body, "sha256").hexdigest()
        assert headers["X-Streamagent-Signature"] == f"sha256={signature}"
        assert headers["Authorization"] == "Basic bGFiOnBhc3Mh"


def test_the_webhook_skips_forgotten_results_even_one_that_it_is_trying(embedded, receiver):
    embedded.settings["output.webhook"], receiver.status = receiver.url, 503
    embedded.send([*map(decision, ["before", "tried", "queued", "kept"]), correction("queued")])
    embedded.send(forgetting_messages(["before"], 0))
    with delivering(embedded):
        eventually(lambda: receiver.posts, "an attempt", 60)
        embedded.send(forgetting_messages(["tried", "queued"], 0))
        eventually(lambda: b'"kept"' in receiver.posts[-1][2], "the next result", 60)
        receiver.status = 204
        embedded.send([correction("kept")])
        eventually(lambda: len(receiver.taken()) == 2, "the rest", 60)
    assert [message["run_id"] for message in receiver.taken()] == ["kept", "kept"]
    assert {json.loads(body)["run_id"] for *_, body in receiver.posts} == {"tried", "kept"}


def test_a_failed_connection_is_told_without_the_address(embedded, receiver):
    embedded.settings["output.webhook"] = receiver.url.replace("http:", "https:")
    embedded.send([decision("r")])
    with capture_logs() as logs, delivering(embedded):
        eventually(lambda: "TLS failed" in str(logs), "the warning", 60)
    assert "127.0.0.1" not in str(logs) and not receiver.posts


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("output.webhook=ftp://127.0.0.1/token", "http://"),
        ("output.webhook=http://127.0.0.1:token/", "http://"),
        ("output.webhook_env=token", "output.webhook_env"),
        ("output.webhook_secret_file=token", "needs webhook"),
        ("output.folder=./exports", "must not be input.folder"),
    ],
)
def test_an_output_that_cannot_work_is_refused_without_its_secret(setting, cause):
    with pytest.raises(InputError, match=cause) as error:
        configured_parts(load_config(None, ["input.folder=exports", setting]))
    assert "token" not in str(error.value)


def test_each_plate_has_a_safe_file_and_a_blocked_one_holds_up_no_other(embedded):
    folder = embedded.folder / "results"
    embedded.settings |= {"output.folder": str(folder), "task.classes": ["a", "b"]}
    (blocked := folder / "p.results.csv").mkdir(parents=True)
    embedded.send([decision("p/A10", "p"), decision("p/A2", "p"), decision("=1+1")])
    embedded.send(decision(f"{name}/µ", name) for name in ("P", "../up", "nul"))
    with delivering(embedded) as behind:
        eventually(lambda: rows(folder / "_nul.results.csv"), "the other plates", 60)
        assert behind() > 0
    assert {path.name for path in folder.iterdir()} == {
        *(f"{name}.results.csv" for name in ("p", "P (2)", "_._up", "_nul")),
        "1970-01-01.runs.csv",
    }
    blocked.rmdir()
    embedded.send([plate_message("p"), correction("p/A10", "p"), correction("=1+1")])
    with delivering(embedded) as behind:
        eventually(lambda: rows(blocked) and behind() == 0, "the blocked plate", 60)
    shown = "run_id", "label", "early_label", "reason", "p_b", "plate_step", "stop"
    found = rows(blocked) + rows(folder / "1970-01-01.runs.csv")
    assert [[row[key] for key in shown] for row in found] == [
        ["p/A2", "a", "", "confident", "0.1", "5", "true"],
        ["p/A10", "b", "a", "corrected", "0.8", "5", "true"],
        ["'=1+1", "b", "a", "corrected", "0.8", "", "true"],
    ]


def test_only_the_process_of_the_active_learner_delivers(embedded, receiver, monkeypatch):
    monkeypatch.setattr(supervisor.Service, "_learn", lambda _: None)
    embedded.send([decision("r")])
    overrides = embedded.overrides(COLD | {"http.port": 0, "output.webhook": receiver.url})
    decider, learner = (
        supervisor.Service(Reloader(None, overrides), role, threading.Event())
        for role in (Role.DECIDER, Role.LEARNER)
    )
    learner.state.learner.superseded = True
    with decider.running(), learner.running():
        eventually(lambda: decider.state.ready() and learner.state.models.loaded.is_set(), "both")
        assert not learner.stop.wait(0.6) and not receiver.posts
        learner.state.learner.superseded = False
        eventually(receiver.taken, "the delivery", 60)
    assert len(receiver.posts) == 1


def test_exports_become_results_while_the_webhook_is_down(
    embedded, receiver, config, model, model_path, runs, monkeypatch
):
    monkeypatch.setattr(supervisor.Service, "_learn", lambda _: None)
    exports, results = embedded.folder / "exports", embedded.folder / "exports/results"
    exports.mkdir()
    (exports / "broken.xlsx").write_text("not a workbook")
    write_runs(exports / "runs.csv", runs[:12], TASK.channels)
    settings = {"input.folder": str(exports), "output.folder": str(results), "http.port": 0}
    settings |= {"model.initial": str(model_path), "output.webhook": receiver.url}
    receiver.status = 503
    reloader = Reloader(None, embedded.overrides(settings))
    with supervisor.Service(reloader, Role.ALL, threading.Event()).running():

        def answers():
            return {row["run_id"]: row for path in results.glob("*.csv") for row in rows(path)}

        eventually(lambda: len(answers()) == 12, "the results", 60)
        eventually((results / "problems.txt").exists, "the list of problems", 60)
        assert "broken.xlsx: cannot read" in (results / "problems.txt").read_text()
        assert {k: row["early_label"] or row["label"] for k, row in answers().items()} == {
            k: label or "" for k, (label, _) in expected(config, model, runs[:12]).items()
        }
        receiver.status = 204
        eventually(lambda: len(receiver.taken()) >= 12, "the posts", 60)
    posted = [m["run_id"] for m in receiver.taken() if m["type"] == "decision"]
    assert posted == [message["run_id"] for message in embedded.read(Topic.DECISIONS)]
