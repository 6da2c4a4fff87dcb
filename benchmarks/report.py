"""How long `report` and the page take on a record of simulated decisions, and what the history
costs a decider. Times are in seconds by the clock, the least of three, with a command's start."""

import random
import time
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from timeit import repeat

from streamagent.bus.history.index import for_reading, path_of
from streamagent.formats.codec import decision_message, label_message
from streamagent.formats.records import RunRecord, pack, shape_of
from streamagent.formats.topics import Outgoing, Topic
from streamagent.messages import Decision, Label, Reason
from streamagent.offline.simulate import TASK
from tests.support import COLD, Lab, eventually, megabytes


def messages(count):
    draw, values = random.Random(0), bytes(4 * len(TASK.channels) * TASK.max_steps)
    for i in range(count):
        name, label = f"plate-{i // 96}/W{i % 96}", draw.choice(TASK.classes)
        answer = label if draw.random() < 0.95 else draw.choice(TASK.classes)
        about = draw.randrange(10, 70), False, True, Reason.CONFIDENT, 10 * i // count
        decision = Decision(name, answer, {answer: draw.uniform(0.9, 1)}, *about)
        run = RunRecord(shape_of(TASK), decision, values, True, False, None, b"", "", answer, label)
        yield decision_message(decision, "", 0, 0)
        yield Outgoing(Topic.RUNS, name.encode(), pack(run))
        yield label_message(Label(name, label))


def seconds(action, times=3):
    return min(repeat(action, number=1, repeat=times))


def is_level(config):
    with closing(for_reading(config)) as db:
        return db.execute("SELECT level FROM about").fetchone()[0]


def measure(lab, count):
    lab.send(messages(count))
    report = partial(lab.cli, "report", "--json")
    bare, service, started = seconds(report, 1), lab.start("--role", "decider"), time.monotonic()
    eventually(lambda: is_level(lab.config()), "the history")
    building = time.monotonic() - started
    totals = seconds(lambda: service.get("/overview.json"), 1)
    search = seconds(lambda: service.get("/runs.json?find=e-0/w1"))
    sizes = megabytes(service.process.pid, "VmHWM"), path_of(lab.config()).stat().st_size / 1e6
    return seconds(report), bare, search, totals, building, *sizes


if __name__ == "__main__":
    names = "report", "no history", "search", "totals", "building", "decider MB", "file MB"
    print("   runs", *(f"{name:>10}" for name in names))
    for count in 1_000, 100_000:
        with TemporaryDirectory() as folder, closing(Lab(Path(folder), COLD)) as lab:
            print(f"{count:7,}", *(f"{figure:10.2f}" for figure in measure(lab, count)))
            lab.services.pop().stop()
