"""What the service holds over many runs, and with many runs open. Needs Linux, Java and Maven.

`runs` sends short runs with their labels to `streamagent run`, with the retention cut to a minute
so that the benchmark outlasts it.
`open` leaves runs of 5 channels x 77 steps open in one decider.
"""

import argparse
import json
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

from streamagent.bus import Bus, Writer
from streamagent.bus.connect import connect
from streamagent.bus.kafka.claim import OFFSET_KEY
from streamagent.config import Config, Learning, Task
from streamagent.formats.codec import label_message
from streamagent.formats.model_file import save_model
from streamagent.formats.topics import DAY, Outgoing, Topic
from streamagent.messages import Label
from streamagent.offline.simulate import TASK, simulated_runs
from streamagent.online.learner import Learner
from streamagent.runs.example import Example
from streamagent.service.decider.ledger import Ledger
from tests.broker import Broker
from tests.faults.cluster import learner_pid
from tests.support import Lab, Service, eventually, megabytes

SHORT = 4  # steps, taken from across a simulated run
RETENTION_SECONDS = 60
RUNS_A_SECOND = 200
BATCH = 500  # runs
BROKER = """
log.retention.check.interval.ms=2000
log.initial.task.delay.ms=0
log.cleaner.backoff.ms=2000
log.segment.delete.delay.ms=0
log.index.size.max.bytes=262144
"""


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


def restart(lab: Lab, service: Service, role: str) -> Service:
    service.stop()
    started, service = time.monotonic(), lab.start("--role", role)
    (cpu,) = (s.value for s in service.samples() if s.name == "process_cpu_seconds_total")
    print(f"a restart decides after {time.monotonic() - started:.1f} s ({cpu:.1f} s of CPU)")
    return service


def restore_seconds(bus: Bus, task: Task) -> float:
    """The CPU time of the part of a decider's restart that depends on its past."""
    started = time.process_time()
    with closing(bus.reader(Topic.STATE)) as changelog:
        Ledger(task).restore(record for record in changelog.drain() if record.key != OFFSET_KEY)
    return time.process_time() - started


def many_runs(lab: Lab, bus: Bus, writer: Writer, total: int) -> None:
    def wait_for(runs: int) -> None:
        for name in ("decisions_total", "labels_total"):
            eventually(partial(reached, name, runs), name, 600)

    def reached(name: str, runs: int) -> bool:
        return bool(service.metric(name) >= runs)

    supply = (replace(run, values=run.values[:, 10::17][:, :SHORT]) for run in simulated_runs())
    train(lab, list(islice(supply, 100)))
    service = lab.start()
    eventually(lambda: service.metric("learner_up"), "the learner")
    print("   runs  seconds  decider MB  learner MB  state_dir MB  broker MB  restore s  versions")
    started = time.monotonic()
    for done in range(BATCH, total + 1, BATCH):
        due, batch = time.monotonic() + BATCH / RUNS_A_SECOND, []
        for run in islice(supply, BATCH):
            label = label_message(Label(run.run_id, str(run.label)))
            batch += [steps(run.run_id, run, 1, SHORT), label]
        writer.write(batch)
        wait_for(done - 6 * BATCH)
        time.sleep(max(0, due - time.monotonic()))
        if done % (total // 10) == 0:
            print(
                f"{done:7}{time.monotonic() - started:9.0f}{megabytes(service.process.pid):12}"
                f"{megabytes(learner_pid(service)):12}{disk(lab.folder, 'state/*'):14.1f}"
                f"{disk(lab.folder, 'data/streamagent*/*.log'):11.1f}"
                f"{restore_seconds(bus, replace(TASK, max_steps=SHORT)):11.1f}"
                f"{service.metric('model_versions_total'):10.0f}",
                flush=True,
            )
    wait_for(total)
    restart(lab, service, "all")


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
    peak = megabytes(restart(lab, service, "decider").process.pid, "VmHWM") - idle
    print(f"and needs at most {peak} MB above idle until then")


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
            lab.settings["model.keep_versions"] = 2
        if not arguments.embedded:
            (folder / "extra.properties").write_text(BROKER)
            stack.callback((broker := Broker(folder).start()).kill)
            lab.settings["kafka.bootstrap_servers"] = broker.address
        stack.callback(lambda: [service.kill() for service in lab.services])
        bus = stack.enter_context(closing(connect(lab.config())))
        writer = stack.enter_context(closing(bus.writer()))
        if arguments.what == "runs":
            many_runs(lab, bus, writer, arguments.runs)
        else:
            open_runs(lab, writer, arguments.runs)


if __name__ == "__main__":
    main()
