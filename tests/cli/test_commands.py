import csv
import json
import subprocess
import sys
from dataclasses import replace

import pytest

from streamagent.formats.model_file import load_model
from streamagent.offline.simulate import TASK
from tests.curves import curves, plates
from tests.support import ROOT, cli, write_runs


def test_replay_learns_from_runs_whose_tails_it_has_not_seen(runs, tmp_path):
    data, saved = write_runs(tmp_path / "runs.csv", runs, TASK.channels), tmp_path / "model"
    curve = (
        cli("replay", data, "-o", saved, "--label-delay", 5)
        .stdout.split("\n\n")[0]
        .splitlines()[1:]
    )
    costs = [float(line.split()[-1]) for line in curve]
    assert costs[0] == 1.25 and sum(costs[-4:]) / 4 < 0.4
    cut = [example for example in load_model(saved).examples if not example.complete]
    assert len(cut) > 25 and all(example.values.shape[1] < 77 for example in cut)


def test_names_stay_text_in_tables_and_reports(model_path, runs, tmp_path):
    odd = [
        replace(run, run_id=name, label="sterile" if run.label != "sterile" else "resistant")
        for run, name in zip(runs, ["=1+1", "<script>", "-5"], strict=False)
    ]
    data = write_runs(tmp_path / "runs.csv", odd, TASK.channels)
    rows = cli("predict", model_path, data).stdout.splitlines()
    assert [row.split(",")[0] for row in rows] == ["run_id", "'=1+1", "<script>", "-5"]
    cli("evaluate", model_path, data, "--report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page and "<script>" not in page


def test_evaluate_prints_throughput_only_where_it_is_the_objective(model_path, runs, tmp_path):
    arguments = "evaluate", model_path, write_runs(tmp_path / "runs.csv", runs[:8], TASK.channels)
    assert "throughput" not in cli(*arguments).stdout
    assert "points in 1,000 steps" in cli(*arguments, "--set", "reward.objective=throughput").stdout


def test_check_validates_and_prints_the_schema():
    assert "valid" in cli("check", "-c", ROOT / "config.yaml").stdout
    assert "reward.delay_cost" in cli("check", "--set", "reward.delay_cost=-1", status=2).stderr
    assert "state_dir" in json.loads(cli("check", "--schema").stdout)["properties"]


@pytest.mark.parametrize("arguments", [["--help"], ["check"]])
def test_quick_commands_do_not_import_torch(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "streamagent", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert " typer" in imports and " torch" not in imports


def test_bad_input_exits_with_2_and_a_message(tmp_path, runs):
    data = write_runs(tmp_path / "runs.csv", runs[:1], TASK.channels)
    assert "two classes" in cli("train", data, "-o", tmp_path / "model", status=2).stderr
    assert "absent.csv" in cli("train", "absent.csv", "-o", tmp_path / "model", status=2).stderr
    assert "not a streamagent model" in cli("predict", data, data, status=2).stderr


def test_replay_in_order_writes_its_decisions_and_figures(tmp_path):
    runs, table = plates(8, 0, onsets=(8, 20)), tmp_path / "decisions.csv"
    data = write_runs(tmp_path / "runs.csv", runs, ["signal"])
    quick = "--set", "model.decision_points=8", "--set", "learning.updates=100"
    result = json.loads(
        cli("replay", data, "--in-order", "--json", "--decisions", table, *quick).stdout
    )
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert [row["run_id"] for row in rows] == [run.run_id for run in runs]
    assert {row["reason"] for row in rows[:48]} == {"no_model"}, "labels come a plate late"
    assert all(int(row["step"]) <= int(row["plate_step"]) for row in rows)
    assert result["drift_alarms"] == 0 and result["sooner"] > result["freed"] >= 0


def test_train_says_what_the_limit_still_lacks(tmp_path):
    data = write_runs(tmp_path / "runs.csv", curves(30, 0), ["signal"])
    said = cli("train", data, "-o", tmp_path / "model").stdout
    assert "No early answers yet" in said and "of positive" in said
    assert "has learned from 30 of these runs" in cli("evaluate", tmp_path / "model", data).stderr
