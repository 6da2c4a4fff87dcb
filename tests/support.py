"""Real parts for the tests: a broker, the program as users start it, and ways to wait for them."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from streamagent.bus.connect import connect
from streamagent.bus.feed import interleave
from streamagent.deciding.recorded import decide_all
from streamagent.formats.config_file import load_config
from streamagent.formats.records import RunRecord, pack, shape_of
from streamagent.formats.topics import Topic
from streamagent.offline.simulate import TASK

ROOT = Path(__file__).parent.parent
PROGRAM = [sys.executable, "-m", "streamagent"]


def require(*programs, install):
    """Skips where a program is missing, except in CI."""
    if missing := [program for program in programs if not shutil.which(program)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"no {missing}: install {install}")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def megabytes(pid, field="VmRSS"):
    """A process's memory now or, with VmHWM, at its peak."""
    status = Path(f"/proc/{pid}/status").read_text()
    return round(int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6)


def eventually(condition, what, seconds=240):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return result


def cli(*arguments, stdin=None, status=0):
    done = subprocess.run(
        [*PROGRAM, *map(str, arguments)], input=stdin, capture_output=True, text=True, check=False
    )
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def write_runs(path, examples, channels):
    plate = ["plate"] * any(example.plate for example in examples)
    lines = [",".join(["run_id", "step", "label", *channels, *plate])]
    for example in examples:
        own = [example.plate] * len(plate)
        for step, row in enumerate(example.values.T, 1):
            lines.append(
                ",".join(map(str, [example.run_id, step, example.label or "", *row, *own]))
            )
    path.write_text("\n".join(lines) + "\n")
    return path


def run_record(run, decision):
    """What a decider leaves for the learner, of a whole simulated run."""
    values = run.values.T.tobytes()
    return pack(RunRecord(shape_of(TASK), decision, values, True, False, None, b"", ""))


def kcat(broker, *arguments, stdin=None):
    """Runs librdkafka's client, which shares no code with ours."""
    require("kcat", install="kcat (apt install kcat)")
    command = ["kcat", "-q", "-b", broker.address, *map(str, arguments)]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout


class Lab:
    """One set of topics, with the services that a test starts on them."""

    def __init__(self, folder, settings):
        self.folder, self.services = folder, []
        self.settings = {"state_dir": str(folder / "state"), **settings}

    def overrides(self, more=()):
        return [f"{k}={json.dumps(v)}" for k, v in (self.settings | dict(more)).items()]

    def flags(self, more=()):
        return [part for override in self.overrides(more) for part in ("--set", override)]

    def config(self):
        return load_config(None, self.overrides())

    def cli(self, *arguments, **options):
        return cli(*arguments, *self.flags(), **options)

    def start(self, *arguments, settings=(), wait=True, program=PROGRAM):
        port, log = free_port(), self.folder / f"service-{len(self.services)}.log"
        flags = self.flags({"http.port": port, **dict(settings)})
        service = Service([*program, "run", *map(str, arguments), *flags], port, log)
        self.services.append(service)
        return service.wait_until_ready() if wait else service

    def send(self, messages):
        with closing(connect(self.config())) as bus, closing(bus.writer()) as writer:
            writer.write(list(messages))

    def read(self, topic, count=0, seconds=240):
        """The topic's messages, once there are at least `count`."""
        with closing(connect(self.config())) as bus, closing(bus.reader(topic)) as reader:
            records = list(reader.drain())

            def enough():
                records.extend(reader.drain())
                return len(records) >= count

            eventually(enough, f"{count} {topic}", seconds)
        return [json.loads(record.value) for record in records]

    def decisions(self, count=0):
        """By run id. Fails if a run has two."""
        found = self.read(Topic.DECISIONS, count)
        by_run = {decision["run_id"]: decision for decision in found}
        assert len(by_run) == len(found), "a run got two decisions"
        return by_run

    def close(self):
        for service in self.services:
            service.kill()
            print(f"--- {service.log_file.name}\n{service.log()[-4000:]}")


class Service:
    def __init__(self, command, port, log_file):
        self.address, self.log_file = f"http://127.0.0.1:{port}", log_file
        with log_file.open("w") as output:
            self.process = subprocess.Popen(command, stderr=output)

    def log(self):
        return self.log_file.read_text()

    def events(self, text):
        """The whole log lines whose event has this text."""
        lines = (json.loads(line) for line in self.log().split("\n")[:-1] if line.startswith("{"))
        return [line for line in lines if text in line["event"]]

    def get(self, path):
        try:
            with urllib.request.urlopen(self.address + path, timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, ""
        except OSError:
            return 0, ""

    def wait_until_ready(self):
        def ready():
            assert self.process.poll() is None, self.log()
            return self.get("/-/ready")[0] == 200

        eventually(ready, "readiness")
        return self

    def samples(self):
        return [
            s for f in text_string_to_metric_families(self.get("/metrics")[1]) for s in f.samples
        ]

    def metric(self, name, **labels):
        """The sum of the series that match."""
        found = [s for s in self.samples() if s.name == f"streamagent_{name}"]
        assert found, f"there is no metric {name}"
        return sum(s.value for s in found if labels.items() <= s.labels.items())

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.log()

    def kill(self):
        self.process.kill()
        self.process.wait()


COLD = {f"task.{key}": value for key, value in asdict(TASK).items()}


def measurements(runs, labels=False):
    return list(interleave(runs, TASK.channels, labels=labels))


def outcome(decisions):
    return {run_id: (d["label"], d["step"]) for run_id, d in decisions.items()}


def expected(config, model, runs):
    return {d.run_id: (d.label, d.step) for d in decide_all(config, model, runs)}
