"""Two deciders, and a sender that puts one run on the partitions of both."""

import json
from dataclasses import replace

from streamagent.formats.topics import Outgoing, Topic
from tests.support import eventually


def test_only_the_first_part_of_a_split_run_gets_a_label(kafka, model_path, config, runs):
    """Readings with times and no steps, so that each part looks like a run from its start."""
    channels = config.task.channels
    mapping = {"run_id": "id", "time": "at", "values": {name: name for name in channels}}
    settings = {
        "model.initial": str(model_path),
        "topics.partitions": 2,
        "input": {"measurements": mapping, "interval_seconds": 60},
        "stream.timeout_seconds": 3,
    }
    deciders = [
        kafka.start(
            "--role", "decider", settings=settings | {"state_dir": str(kafka.folder / name)}
        )
        for name in "ab"
    ]
    eventually(
        lambda: all(len(d.events("deciding")[-1].get("partitions", ())) == 1 for d in deciders),
        "a partition each",
    )

    def part(run, partition, start):
        for step, row in enumerate(run.values.T.tolist()):
            body = {
                "id": run.run_id,
                "at": start + 60 * step,
                **dict(zip(channels, row, strict=True)),
            }
            yield Outgoing(Topic.MEASUREMENTS, b"key", json.dumps(body).encode(), partition)

    split = [replace(run, run_id=f"split{i}") for i, run in enumerate(runs[:6])]
    kafka.send(m for i, run in enumerate(split) for m in part(run, i % 2, 1e9))
    first = kafka.read(Topic.DECISIONS, len(split))
    assert all(decision["label"] for decision in first)
    kafka.send(m for i, run in enumerate(split) for m in part(run, 1 - i % 2, 1e9 + 6_000))
    others = kafka.read(Topic.DECISIONS, 2 * len(split))[len(split) :]
    assert [(d["label"], d["stop"]) for d in others] == [(None, False)] * len(split)
