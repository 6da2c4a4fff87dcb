"""From a deciding measurement to its decision under read_committed, at 1,000 messages a second."""

import multiprocessing
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from itertools import count, islice

import msgspec
import numpy as np

from benchmarks.idle import cpu_seconds
from benchmarks.rig import rig, staggered
from streamagent.bus import ReassignedError
from streamagent.bus.connect import connect
from streamagent.bus.feed import interleave, measurement_at
from streamagent.config import Config
from streamagent.deciding.recorded import decide_all
from streamagent.formats.codec import label_message
from streamagent.formats.topics import Outgoing, Topic
from streamagent.messages import Label
from streamagent.offline.simulate import TASK, simulated_runs
from streamagent.runs.example import Example
from tests.faults.cluster import learner_pid
from tests.support import Lab, Service, eventually

RATE, TICK = 1_000, 0.005
TURNS, RUNS, WELLS, WARM_UP = 5, 1_050, 100, 50  # runs in a turn, of which the first do not count


def echo(
    config: Config, deciding: dict[str, int], ready: "multiprocessing.synchronize.Event"
) -> None:
    """The service's own transactions, with no state and no network."""
    claim = connect(config).claim()
    list(claim.restore())
    ready.set()
    while True:
        with suppress(ReassignedError):
            read = ((record, msgspec.json.decode(record.value)) for record in claim.poll(0.25))
            due = [
                r
                for r, message in read
                if deciding[message["run_id"].partition("-")[2]] == message["step"]
            ]
            if due:
                claim.commit(
                    [Outgoing(Topic.DECISIONS, r.key, r.value) for r in due], checkpoint=True
                )


def measure(lab: Lab, messages: list[tuple[str, int, Outgoing]]) -> list[float]:
    sent, latencies, runs = {}, {}, len({run_id for run_id, _, _ in messages})
    wanted = (message for message in messages if message[0] not in latencies)  # until it is decided
    with closing(connect(lab.config())) as bus:

        def send() -> None:
            with closing(bus.writer()) as writer:
                size, started = round(RATE * TICK), time.perf_counter()
                for tick in count():
                    time.sleep(max(0, started + tick * TICK - time.perf_counter()))
                    if not (batch := list(islice(wanted, size))):
                        break
                    sent.update({(run_id, step): time.perf_counter() for run_id, step, _ in batch})
                    writer.write([message for _, _, message in batch])

        with closing(bus.reader(Topic.DECISIONS)) as reader:
            list(reader.drain())
            sender = threading.Thread(target=send)
            sender.start()
            while len(latencies) < runs:
                for record in reader.poll(1):
                    decision = msgspec.json.decode(record.value)
                    run_id, step = decision["run_id"], decision["step"]
                    latencies[run_id] = time.perf_counter() - sent[run_id, step]
            sender.join()
    return [*latencies.values()][WARM_UP:]


def show(name: str, latencies: list[float]) -> float:
    median, p99 = np.quantile(latencies, [0.5, 0.99]) * 1_000
    print(f"{name:30}median {median:6.1f} ms   p99 {p99:6.1f} ms", flush=True)
    return float(p99)


@contextmanager
def training(lab: Lab, service: Service, runs: list[Example]) -> Iterator[None]:
    """Labels come as fast as the learner takes them. Afterwards it has finished its work."""
    done = threading.Event()

    def relabel() -> None:
        with closing(connect(lab.config())) as bus, closing(bus.writer()) as writer:
            while not done.is_set():
                group = str(time.time())  # a change that costs no quality
                labels = (Label(r.run_id, str(r.label), group + r.run_id) for r in runs)
                writer.write([label_message(label) for label in labels])
                done.wait(1)

    threading.Thread(target=relabel).start()
    yield
    done.set()
    while True:
        before = cpu_seconds(learner_pid(service))
        time.sleep(2)
        if cpu_seconds(learner_pid(service)) - before < 0.4:
            return


def main() -> None:
    runs, steps = staggered(RUNS, WELLS)

    def turn(name: str) -> list[tuple[str, int, Outgoing]]:
        renamed = ((replace(run, run_id=f"{name}-{run.run_id}"), step) for run, step in steps)
        return [(r.run_id, step, measurement_at(r, step, TASK.channels)) for r, step in renamed]

    with rig() as on, on.lab({}) as bare, on.lab({}) as lab:
        deciding = {d.run_id: d.step for d in decide_all(Config(task=TASK), on.model, runs)}
        context = multiprocessing.get_context("spawn")
        ready = context.Event()
        context.Process(target=echo, args=(bare.config(), deciding, ready), daemon=True).start()
        ready.wait()
        service, extra = lab.start(), list(islice(simulated_runs(2), 100))
        lab.send(interleave(extra, TASK.channels, labels=True))
        measure(bare, turn("warm"))
        eventually(lambda: service.metric("learning_rounds_total"), "the first round")

        echoed, idle, busy = [], [], []
        for i in range(TURNS):  # so that a slow spell of the machine meets them all
            echoed += measure(bare, turn(f"echo{i}"))
            idle += measure(lab, turn(f"idle{i}"))
            messages = turn(f"busy{i}")
            with training(lab, service, extra):
                busy += measure(lab, messages)
        rounds = service.metric("learning_rounds_total") - 1
    show("transactional echo", echoed)
    calm, worst = show("learner idle", idle), show("learner training", busy)
    print(f"Training, with {rounds:.0f} new models, makes the p99 {worst / calm:.2f} times as long")


if __name__ == "__main__":
    main()
