"""Runs the commands on the tutorial's page, and compares what they print with what it shows."""

import csv
import os
import re
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack

from tests.support import PROGRAM, ROOT, Service, cli, eventually, free_port

STEP = re.compile(r"```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)


def shape(text):
    """Figures differ between machines, and with them the width of columns."""
    return re.sub(r" +", " ", re.sub(r"\d+(\.\d+)?", "0", text))


def shows(printed, shown):
    """A shown line that ends in "..." is the start of a printed one."""
    lines = shape(printed).splitlines()
    return all(
        any(line == one or (one.endswith("...") and line.startswith(one[:-3])) for line in lines)
        for one in filter(None, shape(shown).splitlines())
    )


def shell(commands):
    program = f'streamagent() {{ {shlex.quote(sys.executable)} -m streamagent "$@"; }}\n'
    done = subprocess.run(
        ["bash", "-ec", program + commands], capture_output=True, text=True, check=False
    )
    return done.returncode, done.stdout + done.stderr


def test_the_tutorial_works_as_it_is_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
    service = None
    with ExitStack() as stack:
        for commands, shown in STEP.findall((ROOT / "docs/tutorial.md").read_text("utf-8")):
            if commands.startswith("streamagent run"):
                port = free_port()
                command = [*PROGRAM, *shlex.split(commands)[1:], "--set", f"http.port={port}"]
                service = Service(command, port, tmp_path / "service.log")
                stack.callback(service.kill)
                service.wait_until_ready()
                continue
            status, printed = shell(commands)
            deadline = time.monotonic() + 120
            while service and not shows(printed, shown) and time.monotonic() < deadline:
                time.sleep(2)  # the reader is told to wait for the service, too
                status, printed = shell(commands)
            assert status == 0 and shows(printed, shown), f"{commands}\n{printed}"
            if "mode: live" in commands:
                eventually(lambda own=service: own.events("reloaded the configuration"), "a reload")
        service.stop()

    for plate, stop in ("sim-20", "false"), ("sim-21", "false"), ("sim-22", "true"):
        rows = csv.DictReader((tmp_path / f"results/{plate}.results.csv").read_text().splitlines())
        assert [row["stop"] for row in rows] == [stop] * 24
    assert "Worth it" in (tmp_path / "validation.html").read_text("utf-8")


def test_simulated_exports_are_never_put_among_other_files(tmp_path):
    (tmp_path / "plate7.csv").write_text("real")
    assert "is not empty" in cli("demo", "--exports", tmp_path, status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["plate7.csv"]
