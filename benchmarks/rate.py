"""Messages a second through one decider, beside Quix Streams and a bare consumer."""

import argparse
import os
import site
import subprocess
import time
from contextlib import closing
from itertools import islice
from pathlib import Path

import msgspec
from kafka import KafkaConsumer

from benchmarks.rig import Rig, rig, staggered
from streamagent.config import Config, Learning, ModelSettings
from streamagent.core.learner import Learner
from streamagent.io.bus import Outgoing, Topic
from streamagent.io.connect import connect
from streamagent.io.feed import measurement_at
from streamagent.io.model_file import save_model
from streamagent.offline.simulate import TASK
from tests.support import ROOT, Lab

RUNS = 4_000
QUIX_MESSAGES = 77_000
NEVER_EARLY = {"policy.min_step": TASK.max_steps}
MAPPING = {
    "run_id": "run_id",
    "step": "step",
    "values": {c: f"values.{c}" for c in TASK.channels},
}


def fill(lab: Lab, messages: list[Outgoing]) -> None:
    with closing(connect(lab.config())) as bus, closing(bus.writer()) as writer:
        rest = iter(messages)
        while batch := list(islice(rest, 10_000)):
            writer.write(batch)


def decider(lab: Lab, messages: int, runs: int) -> float:
    """From readiness until every decision is committed."""
    service = lab.start("--role", "decider", settings=NEVER_EARLY)
    started = time.perf_counter()
    while service.metric("decisions_total") < runs:
        time.sleep(0.2)
    seconds = time.perf_counter() - started
    service.stop()
    assert len(lab.decisions()) == runs
    return messages / seconds


def bare(lab: Lab, messages: int) -> float:
    """kafka-python with the service's settings, and msgspec."""
    consumer = KafkaConsumer(
        lab.config().topics.name(Topic.MEASUREMENTS),
        bootstrap_servers=lab.settings["kafka.bootstrap_servers"],
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        max_poll_records=10_000,
        metrics_enabled=False,
    )
    count, started, decode = 0, time.perf_counter(), msgspec.json.Decoder().decode
    while count < messages:
        for records in consumer.poll(100).values():
            for record in records:
                decode(record.value)
            count += len(records)
    seconds = time.perf_counter() - started
    consumer.close()
    return count / seconds


def quix(on: Rig, lab: Lab, python: Path) -> float:
    """Its own packages come first; torch and the model come from ours."""
    own = subprocess.check_output(
        [python, "-c", "import site; print(site.getsitepackages()[0])"], text=True
    )
    path = os.pathsep.join([own.strip(), str(ROOT), *site.getsitepackages()])
    topic = lab.config().topics.name(Topic.MEASUREMENTS)
    arguments = [on.address, topic, on.folder / "model", lab.folder / "quix", str(QUIX_MESSAGES)]
    command = [python, "-m", "benchmarks.quix_service", *arguments]
    return float(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}))


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--quix", type=Path, help="A Python that has quixstreams.")
    options.add_argument("--variants", action="store_true", help="Also cnn, mapped and embedded.")
    arguments = options.parse_args()
    _, steps = staggered(RUNS)
    messages = [measurement_at(run, step, TASK.channels) for run, step in steps]
    with rig() as on:
        with on.lab({}) as lab:
            fill(lab, messages)
            bare(lab, len(messages))  # warms the broker up
            rates = {"bare consumer": bare(lab, len(messages))}
            rates["streamagent"] = decider(lab, len(messages), RUNS)
            if arguments.quix:
                rates["Quix Streams"] = quix(on, lab, arguments.quix)
        if arguments.variants:
            brief = Config(TASK, model=ModelSettings("cnn"), learning=Learning(updates=20))
            save_model(Learner(brief).fit(on.model.examples[:100]), on.folder / "cnn")
            for name, settings in (
                ("embedded log", {}),
                ("mapped messages", {"input.measurements": MAPPING}),
                ("cnn", {"model.initial": str(on.folder / "cnn")}),
            ):
                runs, steps = staggered(RUNS // (8 if name == "cnn" else 2))
                with on.lab(settings, embedded=not settings) as lab:
                    fill(lab, [measurement_at(run, step, TASK.channels) for run, step in steps])
                    rates[f"streamagent, {name}"] = decider(lab, len(steps), len(runs))
    for name, rate in rates.items():
        print(f"{name:30}{rate:9,.0f} a second{rate / rates['bare consumer']:8.3f} of bare")
    if arguments.quix:
        print(
            f"streamagent is {rates['streamagent'] / rates['Quix Streams']:.1f} times Quix Streams"
        )


if __name__ == "__main__":
    main()
