import json
import os
import subprocess
import sys

import numpy as np
import pytest

from streamagent.cli.check import check
from streamagent.config import Task
from streamagent.errors import InputError
from streamagent.offline.describe import doubts
from streamagent.runs.example import Example
from tests.streams import CLEAN, TELEGRAF, metric
from tests.support import cli, write_runs

MAPPED = ["input.interval_seconds=600", f"input.measurements={json.dumps(TELEGRAF)}"]


def test_a_file_is_described_without_torch(tmp_path):
    (tmp_path / "runs.csv").write_text(CLEAN)
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "streamagent",
        "check",
        tmp_path / "runs.csv",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "polars" in done.stderr and " torch\n" not in done.stderr
    assert [" ".join(line.split()) for line in done.stdout.splitlines()] == [
        "runs 3: B2, A1, 007",
        "steps 1 to 2",
        "classes 01 (1), NA (1), no (1)",
        "channel missing lowest highest B2 starts",
        "od600 1 0.125 1.5 0.125 0.25",
        "temp 0 35 1234.5 37 1234.5",
        "warning: these classes have only one run: ['no', 'NA', '01']",
    ]


@pytest.mark.parametrize(
    ("scale", "warns"),
    [
        (lambda row: row, False),
        (lambda row: row - row[0], False),
        (lambda row: (row - row.mean()) / row.std(), True),
        (lambda row: row / row.max(), True),
    ],
)
def test_runs_normalised_as_a_whole_get_a_warning(tmp_path, capsys, scale, warns):
    rows = np.random.default_rng(0).normal(size=(20, 30)).cumsum(1) + 50
    runs = [Example(f"r{i}", scale(row).round(4)[None], "a") for i, row in enumerate(rows)]
    check([write_runs(tmp_path / "runs.csv", runs, ["od"])])
    shown = capsys.readouterr().out
    assert ("leaks the future" in shown) == warns and "only one class" in shown


def test_sample_messages(tmp_path, capsys):
    path = tmp_path / "sample.json"
    path.write_text(json.dumps({"metrics": [metric(0, od=0.31), metric(10, od=0.4)]}, indent=2))
    check([path], overrides=MAPPED)
    shown = capsys.readouterr().out
    assert "1: p7/A1" in shown and "0.31 0.4" in shown
    lines = metric(0, od=1), {"run_id": "p7/A1", "label": "no"}, metric(10, OD=1)
    path.write_text("\n".join(map(json.dumps, lines)))
    with pytest.raises(InputError, match="line 3: there is no value"):
        check([path], overrides=MAPPED)
    assert "no (1)" in capsys.readouterr().out


def test_plates_and_facts_as_text_and_as_json(tmp_path, capsys):
    for plate in ("p1", "p2"):
        (tmp_path / f"{plate}.csv").write_text("Time,A1,A2\n0:00:00,1,2\n0:05:00,3,4\n")
    (tmp_path / "p2.map.csv").write_text("label,1,2\nA,up,down\n\ndose,1,2\nA,0.5,2\n")
    check([tmp_path], overrides=["task.facts=[dose]"])
    shown = " ".join(capsys.readouterr().out.split())
    assert "plates 2: p1, p2 steps 2, 300 s apart" in shown and "dose, for 2 runs: 0.5, 2" in shown
    check([tmp_path], as_json=True)
    found = json.loads(capsys.readouterr().out)
    wanted = {"runs": 4, "steps": 2, "channels": ["value"], "plates": 2, "interval_seconds": 300}
    assert wanted.items() <= found.items() and found["classes"] == {"down": 1, "up": 1}


def test_names_that_the_terminal_cannot_show(tmp_path):
    (tmp_path / "plate.csv").write_text("Time,T° 600,A1\n0:00:00,37,1\n", encoding="utf-8")
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "streamagent", "check", tmp_path / "plate.csv"]
    assert b"T\\xb0 600" in subprocess.check_output(command, env=ascii_only)


@pytest.mark.parametrize(
    ("size", "grouped", "warns"),
    [(1, False, False), (2, False, True), (4, False, True), (4, True, False)],
)
def test_shuffled_replicates_without_groups_get_a_warning(size, grouped, warns):
    random = np.random.default_rng(0)
    samples = random.normal(size=(120 // size, 1, 30)).cumsum(2)
    runs = [
        Example(
            f"r{i}", samples[s] + random.normal(0, 0.2, 30), "ab"[s % 2], group=f"s{s}" * grouped
        )
        for i, s in enumerate(random.permutation(120) // size)
    ]
    said = [note.partition(",")[0] for note in doubts(runs, Task(("od",), ("a", "b"), 30))]
    assert said == [f"runs come in sets of about {size} near-twins"] * warns


def test_the_initial_model_must_open_and_fit_the_task(tmp_path, model_path):
    with pytest.raises(InputError, match="max_steps"):
        check(overrides=[f"model.initial={model_path}", "task.max_steps=5"])
    (broken := tmp_path / "broken.safetensors").write_bytes(model_path.read_bytes()[:100])
    with pytest.raises(InputError, match="broken"):
        check(overrides=[f"model.initial={broken}"])


def test_a_service_without_a_task_is_refused_before_it_makes_anything(tmp_path):
    said = cli("run", "--set", f"state_dir={tmp_path / 'state'}", status=2).stderr
    assert "task.channels" in said and "started" not in said
    assert not list(tmp_path.iterdir())
