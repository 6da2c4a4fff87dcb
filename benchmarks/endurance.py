"""What the service holds over many runs, and with many runs open. Needs Linux, Java and Maven.

`runs` sends short runs with their labels to `streamagent run`, with the retention cut to a minute
so that the benchmark outlasts it, and restarts the service after each stretch.
`open` leaves runs of 5 channels x 77 steps open in one decider.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

from streamagent.config import Config, Learning
from streamagent.core.learner import Learner
from streamagent.core.runs import Example
from streamagent.io.bus import DAY, Outgoing, Topic, Writer
from streamagent.io.codec import label_message
from streamagent.io.connect import connect
from streamagent.io.model_file import save_model
from streamagent.messages import Label
from streamagent.offline.simulate import TASK, simulated_runs
from tests.faults.cluster import learner_pid
from tests.support import Broker, Lab, Service, eventually

SHORT = 4  # steps, taken from across a simulated run
RETENTION_SECONDS = 60
RUNS_A_SECOND = 400
STRETCH = 12_500  # runs between two restarts
BROKER = """
log.retention.check.interval.ms=2000
log.initial.task.delay.ms=0
log.cleaner.backoff.ms=2000
log.segment.delete.delay.ms=0
log.index.size.max.bytes=262144
"""


def megabytes(pid: int | None, field: str = "VmRSS") -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return round(int(status.partition(f"{field}:")[2].split()[0]) * 1024 / 1e6)


def disk(folder: Path, pattern: str) -> float:
    total = 0
    for path in folder.glob(pattern):
        try:
            total += path.stat().st_size
        except FileNotFoundError:  # retention has just removed it
            continue
    return total / 1e6


def train(lab: Lab, runs: list[Example]) -> None:
    task = replace(TASK, max_steps=runs[0].values.shape[1])
    model = Learner(Config(task=task, learning=Learning(updates=100))).fit(runs)
    save_model(model, path := lab.folder / "model.safetensors")
    lab.settings["model.initial"] = str(path)


def steps(run_id: str, run: Example, first: int, last: int) -> Outgoing:
    rows = run.values.T[first - 1 : last].astype(float).round(4).tolist()
    items = [{"run_id": run_id, "step": s, "values": row} for s, row in enumerate(rows, first)]
    return Outgoing(Topic.MEASUREMENTS, run_id.encode(), json.dumps(items).encode())


def restart(lab: Lab, service: Service, role: str) -> tuple[Service, float]:
    """Also returns the seconds from the start of the process until it decides."""
    service.stop()
    started = time.monotonic()
    return lab.start("--role", role), time.monotonic() - started


def many_runs(lab: Lab, writer: Writer, total: int) -> None:
    supply: Iterator[Example] = (
        replace(run, values=run.values[:, 10::17][:, :SHORT]) for run in simulated_runs()
    )
    train(lab, list(islice(supply, 100)))
    service, numbers = lab.start(), count()
    print("   runs  decider MB  learner MB  state_dir MB  broker MB  decider s  learner s  model")
    for done in range(STRETCH, total + 1, STRETCH):
        due = time.monotonic()
        for _ in range(STRETCH // 100):
            batch = []
            for run in islice(supply, 100):
                run_id = f"run-{next(numbers)}"
                batch += [
                    steps(run_id, run, 1, SHORT),
                    label_message(Label(run_id, str(run.label))),
                ]
            writer.write(batch)
            time.sleep(max(0, (due := due + 100 / RUNS_A_SECOND) - time.monotonic()))
        for name in ("decisions_total", "labels_total"):
            eventually(lambda n=name, s=service: s.metric(n) >= STRETCH, name, 600)
        line = f"{done:7}{megabytes(service.process.pid):12}{megabytes(learner_pid(service)):12}"
        line += f"{disk(lab.folder, 'state/*'):14.1f}"
        line += f"{disk(lab.folder, 'data/streamagent*/*.log'):11.1f}"
        started = time.monotonic()
        service, seconds = restart(lab, service, "all")
        eventually(lambda s=service: s.metric("learner_up"), "the learner")
        line += f"{seconds:11.1f}{time.monotonic() - started:11.1f}"
        print(f"{line}{service.metric('model_version'):7.0f}", flush=True)


def open_runs(lab: Lab, writer: Writer, total: int) -> None:
    pool = list(islice(simulated_runs(), 100))
    train(lab, pool)
    # No class may be given early, so every run stays open, and carries the network's state.
    lab.settings |= {"policy.never_early": TASK.classes, "stream.max_open_runs": total}
    service = lab.start("--role", "decider")
    idle, last = megabytes(service.process.pid), TASK.max_steps - 1
    for start in range(0, total, 500):
        numbers = range(start, min(total, start + 500))
        writer.write([steps(f"run-{n}", pool[n % len(pool)], 1, last) for n in numbers])
    eventually(lambda: service.metric("measurements_total") == total * last, "the input", 3_600)
    assert service.metric("open_runs") == total
    now, peak = (megabytes(service.process.pid, field) - idle for field in ("VmRSS", "VmHWM"))
    print(f"{total} open runs of {last} steps: {now} MB above {idle} MB idle, at most {peak} MB")
    service, seconds = restart(lab, service, "decider")
    peak = megabytes(service.process.pid, "VmHWM") - idle
    print(f"a restart takes {seconds:.1f} s, and at most {peak} MB above idle")


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("what", choices=["runs", "open"])
    options.add_argument("--runs", type=int, default=100_000)
    options.add_argument("--embedded", action="store_true", help="without Kafka")
    arguments = options.parse_args()
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        lab = Lab(folder, {})
        if arguments.what == "runs":
            lab.settings["stream.retention_days"] = RETENTION_SECONDS / DAY
            lab.settings["stream.timeout_seconds"] = lab.settings["stream.gap_seconds"] = 5
            lab.settings |= {"learning.memory.runs": 200, "learning.updates": 50}
        if not arguments.embedded:
            (folder / "extra.properties").write_text(BROKER)
            stack.callback((broker := Broker(folder).start()).kill)
            lab.settings["kafka.bootstrap_servers"] = broker.address
        stack.callback(lambda: [service.kill() for service in lab.services])
        bus = stack.enter_context(closing(connect(lab.config())))
        writer = stack.enter_context(closing(bus.writer()))
        (many_runs if arguments.what == "runs" else open_runs)(lab, writer, arguments.runs)


if __name__ == "__main__":
    main()
