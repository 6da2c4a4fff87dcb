"""Measurements a second through one decider, beside Quix Streams and a bare consumer."""

import argparse
import gc
import os
import site
import subprocess
import tempfile
import time
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np
from kafka import KafkaConsumer

from benchmarks.rig import OPEN_RUNS, Rig, rig, staggered
from streamagent.bus.connect import connect
from streamagent.bus.feed import measurement_at
from streamagent.bus.kafka.records import POLL_RECORDS
from streamagent.config import Config, Learning, ModelSettings
from streamagent.formats.model_file import save_model
from streamagent.formats.topics import Outgoing, Topic
from streamagent.offline.simulate import TASK
from streamagent.online.learner import Learner
from streamagent.runs.example import by_plate
from tests.support import ROOT, Lab

OURS, QUIX = "streamagent", "Quix Streams"
RUNS, TURNS, PLATE = 4_032, 3, 96
STEPS = range(1, TASK.max_steps + 1)
NEVER_EARLY = {"policy.min_step": TASK.max_steps}
MAPPING = {
    "run_id": "run_id",
    "step": "step",
    "values": {c: f"values.{c}" for c in TASK.channels},
}


def stream(runs: int) -> list[Outgoing]:
    return [measurement_at(run, step, TASK.channels) for run, step in staggered(runs)[1]]


def plate_stream(runs: int) -> list[Outgoing]:
    """The same runs on plates, with one message for each reading of a plate."""
    wells = [replace(run, plate=f"p{i // PLATE}") for i, run in enumerate(staggered(runs)[0])]
    plates, spacing = by_plate(wells, PLATE), TASK.max_steps * PLATE / OPEN_RUNS
    order = sorted((p * spacing + step, p, step) for p in range(len(plates)) for step in STEPS)
    messages = []
    for _, p, step in order:
        own = [measurement_at(well, step, TASK.channels) for well in plates[p]]
        messages.append(own[0]._replace(value=b"[%s]" % b",".join(m.value for m in own)))
    return messages


def fill(lab: Lab, messages: list[Outgoing]) -> None:
    with closing(connect(lab.config())) as bus, closing(bus.writer()) as writer:
        rest = iter(messages)
        while batch := list(islice(rest, 10_000)):
            writer.write(batch)


def decider(lab: Lab, messages: int, runs: int) -> float:
    """From the start of deciding until a committed reader has every decision."""
    service, count = lab.start("--role", "decider", settings=NEVER_EARLY), 0
    with closing(connect(lab.config())) as bus, closing(bus.reader(Topic.DECISIONS)) as reader:
        while count < runs:
            count += len(reader.poll(1))
        ended = time.time()
    seconds = (
        ended - datetime.fromisoformat(service.events("deciding")[-1]["timestamp"]).timestamp()
    )
    service.stop()
    assert len(lab.decisions()) == runs
    return messages / seconds


def afresh(on: Rig, runs: int, settings: dict[str, object], *, embedded: bool = False) -> float:
    with on.lab(settings, embedded=embedded) as lab:
        fill(lab, messages := stream(runs))
        return decider(lab, len(messages), runs)


def bare(lab: Lab, messages: int) -> float:
    """kafka-python with the service's settings, and msgspec."""
    consumer = KafkaConsumer(
        lab.config().topics.name(Topic.MEASUREMENTS),
        bootstrap_servers=lab.settings["kafka.bootstrap_servers"],
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        max_poll_records=POLL_RECORDS,
        metrics_enabled=False,
    )
    gc.freeze()
    gc.set_threshold(50_000)
    count, started, decode = 0, time.perf_counter(), msgspec.json.Decoder().decode
    while count < messages:
        for records in consumer.poll(100).values():
            for record in records:
                decode(record.value)
            count += len(records)
    seconds = time.perf_counter() - started
    consumer.close()
    gc.unfreeze()
    return count / seconds


def quix(on: Rig, topic: str, messages: int, python: Path) -> float:
    """Its own packages come first; the model comes from ours."""
    own = subprocess.check_output(
        [python, "-c", "import site; print(site.getsitepackages()[0])"], text=True
    )
    path = os.pathsep.join([own.strip(), str(ROOT), *site.getsitepackages()])
    state = tempfile.mkdtemp(dir=on.folder)
    arguments = [on.address, topic, on.folder / "model", state, str(messages)]
    command = [python, "-m", "benchmarks.quix_service", *arguments]
    return float(subprocess.check_output(command, env=os.environ | {"PYTHONPATH": path}))


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--quix", type=Path, help="A Python that has quixstreams.")
    options.add_argument("--variants", action="store_true", help="Also cnn, mapped and embedded.")
    arguments = options.parse_args()
    messages = stream(RUNS)
    with rig() as on, on.lab({}) as source, on.lab({}) as plates:
        fill(source, messages)
        fill(plates, plate_stream(RUNS))
        bare(source, len(messages))  # warms the broker up
        topic = source.config().topics.name(Topic.MEASUREMENTS)

        def ours(settings: dict[str, object]) -> float:
            with on.lab({"topics.measurements": topic} | settings) as lab:
                return decider(lab, len(messages), RUNS)

        sides = {"bare consumer": lambda: bare(source, len(messages)), OURS: lambda: ours({})}
        whole = {"topics.measurements": plates.config().topics.name(Topic.MEASUREMENTS)}
        sides["plate messages"] = lambda: ours(whole)
        if arguments.quix:
            sides[QUIX] = lambda: quix(on, topic, len(messages), arguments.quix)
        if arguments.variants:
            brief = Config(TASK, model=ModelSettings("cnn"), learning=Learning(updates=20))
            save_model(Learner(brief).fit(on.model.examples[:100]), on.folder / "cnn")
            sides["mapped messages"] = lambda: ours({"input.measurements": MAPPING})
            sides["embedded log"] = lambda: afresh(on, RUNS, {}, embedded=True)
            sides["cnn"] = lambda: afresh(on, RUNS // 16, {"model.initial": str(on.folder / "cnn")})
        # They take turns, so that a slow spell of the machine meets them all.
        turns = [[side() for side in sides.values()] for _ in range(TURNS)]
    rates = dict(zip(sides, np.transpose(turns), strict=True))
    print(f"{'medians':18}{'a second':>9}{'of bare':>9}   each turn")
    for name, own in rates.items():
        share = np.median(own / rates["bare consumer"])
        print(f"{name:18}{np.median(own):9,.0f}{share:9.3f}  ", *(f"{rate:,.0f}" for rate in own))
    if arguments.quix:
        print(f"{OURS} is {np.median(rates[OURS] / rates[QUIX]):.1f} times {QUIX}")


if __name__ == "__main__":
    main()
