"""From a deciding measurement to its decision under read_committed, at 1,000 messages a second."""

import multiprocessing
import threading
import time
from contextlib import closing, suppress
from itertools import count, islice

import msgspec
import numpy as np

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
from tests.support import Lab, eventually

RATE, TICK = 1_000, 0.005
RUNS, WELLS, WARM_UP = 5_050, 100, 50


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
            due = [r for r, message in read if deciding[message["run_id"]] == message["step"]]
            if due:
                claim.commit(
                    [Outgoing(Topic.DECISIONS, r.key, r.value) for r in due], checkpoint=True
                )


def measure(name: str, lab: Lab, messages: list[tuple[str, int, Outgoing]]) -> float:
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
    median, p99 = np.quantile([*latencies.values()][WARM_UP:], [0.5, 0.99]) * 1_000
    print(f"{name:30}median {median:6.1f} ms   p99 {p99:6.1f} ms", flush=True)
    return float(p99)


def main() -> None:
    runs, steps = staggered(RUNS, WELLS)
    with rig() as on:
        deciding = {d.run_id: d.step for d in decide_all(Config(task=TASK), on.model, runs)}
        messages = [
            (run.run_id, step, measurement_at(run, step, TASK.channels)) for run, step in steps
        ]
        few = [message for message in messages if int(message[0][1:]) < 300]
        for name, sent in ("echo, to warm the broker up", few), ("transactional echo", messages):
            with on.lab({}) as lab:
                context = multiprocessing.get_context("spawn")
                ready = context.Event()
                process = context.Process(target=echo, args=(lab.config(), deciding, ready))
                process.start()
                ready.wait()
                floor = measure(name, lab, sent)
                process.kill()

        with on.lab({}) as lab:
            service = lab.start()
            eventually(lambda: service.metric("learner_up"), "the learner")
            idle = measure("streamagent, learner idle", lab, messages)

        # Labels come as fast as the learner takes them, so that it never stops training.
        with on.lab({}) as lab:
            service = lab.start()
            eventually(lambda: service.metric("learner_up"), "the learner")
            extra = list(islice(simulated_runs(2), 100))
            lab.send(interleave(extra, TASK.channels, labels=True))
            lab.decisions(len(extra))
            done = threading.Event()

            def relabel() -> None:
                with closing(connect(lab.config())) as bus, closing(bus.writer()) as writer:
                    while not done.wait(1):
                        group = str(time.time())  # a change that costs no quality
                        labels = (Label(r.run_id, str(r.label), group + r.run_id) for r in extra)
                        writer.write([label_message(label) for label in labels])

            threading.Thread(target=relabel).start()
            training = measure("streamagent, learner training", lab, messages)
            done.set()
            rounds = service.metric("learning_rounds_total")
    print(
        f"p99: {idle / floor:.2f} times the echo's, and {training / idle:.2f} times that again in"
    )
    print(f"training, during which {rounds:.0f} models were published")


if __name__ == "__main__":
    main()
