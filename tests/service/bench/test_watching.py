import json
from contextlib import closing

import pytest
import xlsxwriter

from streamagent.bus.connect import connect
from streamagent.bus.registry import forgotten_runs
from streamagent.errors import InputError
from streamagent.formats import codec
from streamagent.formats.config_file import load_config
from streamagent.formats.topics import Record, Topic
from streamagent.service.bench.watching import Watcher

ROWS = ["Time,A1,A2\n", "0:00:00,1,2\n", "0:10:00,3,4\n", "0:20:00,5,6\n", "0:30:00,7,8\n"]
HOUR = 3_600


class Bench:
    """A watched folder on a clock of its own. The service restarts before every look."""

    def __init__(self, folder, *settings):
        task = "task={channels: [value], classes: [a, b], max_steps: 4}"
        self.config = load_config(None, [f"state_dir={folder / 'state'}", task, *settings])
        self.folder, self.bus, self.now = folder / "exports", connect(self.config), 0
        self.folder.mkdir()
        self.offsets = {Topic.MEASUREMENTS: {}, Topic.LABELS: {}}

    def write(self, name, rows):
        (self.folder / name).write_text("".join(rows))

    def look(self, after=1):
        self.now += after
        watcher = Watcher(self.folder, self.config, self.bus, forgotten_runs(self.bus))
        for _ in range(2):  # the first sees that a file has changed, the second that it has settled
            watcher.look(self.now, lambda _: True)
        self.problems, found = watcher.problems, []
        for topic, start in self.offsets.items():
            with closing(self.bus.reader(topic, start)) as reader:
                found += [json.loads(record.value) for record in reader.drain()]
            self.offsets[topic] = self.bus.ends(topic)
        return [f"{m['run_id']} {m.get('label') or m['step']}{'.' * ('last' in m)}" for m in found]


@pytest.fixture(autouse=True)
def nobody_rejects(monkeypatch):
    monkeypatch.setattr("streamagent.bus.sending.ANSWER_SECONDS", 0)


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path)


def test_a_plate_goes_out_step_by_step_and_ends_only_when_its_file_is_finished(bench):
    bench.write("p.csv", ROWS[:3])
    assert bench.look() == ["p/A1 1", "p/A2 1", "p/A1 2", "p/A2 2"]
    assert bench.look(after=49 * 60) == []
    bench.write("p.csv", [*ROWS[:4], "0:30:0"])
    assert bench.look() == ["p/A1 3", "p/A2 3"]
    bench.write("p.csv", ROWS[:4])
    assert bench.look() == bench.look(after=49 * 60) == []
    assert bench.look(after=120) == ["p/A1 3.", "p/A2 3."]
    bench.write("p.map.csv", [",1,2\nA,a,b\n"])
    assert bench.look() == ["p/A1 a", "p/A2 b"]
    assert bench.look(after=HOUR) == [] and not bench.problems
    bench.write("p.csv", ROWS)
    assert bench.look() == [] and "grew after" in bench.problems["p.csv"]


def test_a_file_without_times_waits_for_hours_or_for_its_marker(bench):
    bench.write("p.csv", ["Cycle,A1\n1,5\n2,6\n"])
    assert bench.look() == ["p/A1 1", "p/A1 2"]
    assert bench.look(after=11 * HOUR) == []
    bench.write("p.done", [])
    assert bench.look() == ["p/A1 2."]


def test_a_whole_export_needs_no_end_to_its_last_line(bench):
    bench.write("p.csv", [*ROWS[:4], ROWS[4].strip()])
    assert bench.look() == []
    assert bench.look(after=30)[-3:] == ["p/A2 3", "p/A1 4.", "p/A2 4."]


def test_a_workbook_is_read_once_it_is_whole(bench, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "p.xlsx") as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(ROWS):
            sheet.write_row(number, 0, row.strip().split(","))
    data = (tmp_path / "p.xlsx").read_bytes()
    (bench.folder / "p.xlsx").write_bytes(data[:-100])
    assert bench.look() == [] and "cannot read" in bench.problems["p.xlsx"]
    (bench.folder / "p.xlsx").write_bytes(data)
    assert len(bench.look()) == 8 and not bench.problems
    assert bench.look(after=HOUR) == []


def test_bad_files_are_named_and_hold_up_nothing(bench):
    bench.write("a notes.txt", ["Order more tips\n"])
    bench.write("b.rdml", ["not a zip file"])
    bench.write("p.csv", ROWS)
    bench.write("p.map.csv", ["well,label\nA1,a\nA1,b\n"])
    bench.write("p.txt", ROWS[:3])
    assert len(bench.look()) == 8
    assert [*bench.problems] == ["a notes.txt", "b.rdml", "p.csv", "p.txt"]
    assert "p.map.csv" in bench.problems["p.csv"] and "new name" in bench.problems["p.txt"]
    bench.write("p.map.csv", ["well,label\nA1,a\n"])
    assert bench.look() == ["p/A1 a"] and "p.csv" not in bench.problems


def test_the_next_plate_under_an_old_name_is_refused_with_its_labels(bench):
    bench.write("p.csv", ROWS[:3])
    bench.look()
    bench.write("p.csv", [ROWS[0], "0:00:00,9,9\n", *ROWS[2:]])
    bench.write("p.map.csv", [",1,2\nA,a,b\n"])
    assert bench.look() == [] and "new name" in bench.problems["p.csv"]


def test_a_file_of_labels_alone_sends_what_has_changed(bench):
    bench.write("lims.csv", rows := ["plate,well,label\n", "p,A1,a\n", "q,A1,b\n"])
    assert bench.look() == ["p/A1 a", "q/A1 b"]
    bench.write("lims.csv", [*rows[:2], "q,A1,a\n", "q,A2,b\n"])
    assert bench.look() == ["q/A1 a", "q/A2 b"]


def test_a_plate_that_is_added_to_a_finished_file_is_followed(bench):
    first = ["Plate,Well,Cycle,value\n", *(f"1,A1,{n},{n}\n" for n in (1, 2))]
    bench.write("p.csv", first)
    assert bench.look() + bench.look(after=13 * HOUR) == ["p/A1 1", "p/A1 2", "p/A1 2."]
    bench.write("p.csv", [*first, "2,A1,1,7\n"])
    assert bench.look() == ["p/2/A1 1"]
    assert bench.look(after=13 * HOUR) == ["p/2/A1 1."]


def test_a_rejected_run_gets_no_label_however_late(bench, monkeypatch):
    def rejecting(writer, messages):
        write(writer, messages)
        record, cause = Record(0, 0, 0, messages[0].key, None), InputError("the id is taken")
        write(writer, [codec.rejection_message("", record, messages[0].value, cause)])

    write = type(bench.bus.writer()).write
    with monkeypatch.context() as patch:
        patch.setattr("streamagent.bus.embedded._Writer.write", rejecting)
        bench.write("p.csv", ROWS)
        bench.look()
    bench.write("p.map.csv", [",1,2\nA,a,b\n"])
    assert bench.look() == ["p/A2 b"] and "the id is taken" in bench.problems["p.csv"]


def test_a_missing_folder_is_a_problem_until_it_is_back(bench):
    bench.folder.rmdir()
    assert bench.look() == [] and "exports" in bench.problems["input.folder"]
    bench.folder.mkdir()
    assert bench.look() == [] and not bench.problems


def test_a_step_waits_for_a_read_that_comes_minutes_later(tmp_path):
    layout = "input.file={channel: read, value: level}"
    bench = Bench(tmp_path, "task.channels=[od, gfp]", "input.interval_seconds=600", layout)
    bench.write("p.csv", rows := ["run_id,step,read,level\n", "r,1,od,1\nr,1,gfp,2\nr,2,od,3\n"])
    assert bench.look() + bench.look(after=300) == ["r 1"]
    bench.write("p.csv", [*rows, "r,2,gfp,4\n"])
    assert bench.look() == ["r 2"] and not bench.problems
