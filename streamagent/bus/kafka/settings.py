"""The settings that a topic is created with, and the faults of one that was made otherwise."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from streamagent.bus.kafka.clients import MAX_RECORD_BYTES
from streamagent.config import Config
from streamagent.formats.topics import DAY, Topic, keeping

INPUTS = Topic.MEASUREMENTS, Topic.LABELS
TIMESTAMPS = "message.timestamp.type"
PUBLIC_MESSAGE_BYTES = 1_000_000  # holds the largest rejection, and is under Kafka's default
SEGMENT_BYTES = 2 * MAX_RECORD_BYTES


class Fault(NamedTuple):
    """Something about the cluster that the service cannot rely on."""

    problem: str
    remedy: str
    fatal: bool = False  # the service does not start

    def __str__(self) -> str:
        return f"{self.problem}\n    {self.remedy}"


def needed(topic: Topic, config: Config) -> dict[str, str]:
    """What the promises rest on."""
    keep = keeping(topic, config)
    policy = ["compact"] * keep.compacted + ["delete"] * bool(keep.seconds) or ["delete"]
    settings = {
        "cleanup.policy": ",".join(policy),
        "retention.ms": str(int(keep.seconds * 1000) if keep.seconds else -1),
        "retention.bytes": "-1",
    }
    if keep.compacted:
        settings["max.message.bytes"] = str(MAX_RECORD_BYTES)
    if topic in INPUTS:
        settings[TIMESTAMPS] = "LogAppendTime"
    return settings


def tuning(topic: Topic, config: Config) -> dict[str, str]:
    """Kafka deletes and compacts only closed segments, so they are closed often. That only saves
    disk and restore time, and managed clusters may forbid it."""
    retention = config.stream.retention_days * DAY
    settings = {"segment.ms": str(int(1000 * max(1, min(DAY, retention / 10))))}
    if keeping(topic, config).compacted:
        settings["segment.bytes"] = str(SEGMENT_BYTES)
        settings["delete.retention.ms"] = settings["segment.ms"]
    return settings


def lifetime(has: Mapping[str, str]) -> float | None:
    """Kafka deletes a segment once its newest record is old enough. It closes one after a week,
    unless the topic says otherwise."""
    if "delete" not in has["cleanup.policy"] or int(has["retention.ms"]) < 0:
        return None
    return (int(has["retention.ms"]) + int(has.get("segment.ms", 7 * DAY * 1000))) / 1000


def command(tool: str, config: Config, arguments: str) -> str:
    """For one of Kafka's own tools."""
    secured = config.kafka.security_protocol != "PLAINTEXT"
    login = " --command-config admin.properties" if secured else ""
    return f"kafka-{tool}.sh --bootstrap-server {config.kafka.servers()[0]}{login} {arguments}"


def create_command(topic: Topic, config: Config, partitions: int) -> str:
    settings = " ".join(f"--config {key}={value}" for key, value in needed(topic, config).items())
    arguments = f"--create --topic {config.topics.name(topic)} --partitions {partitions}"
    return command("topics", config, f"{arguments} {settings}")


def setting_faults(
    topic: Topic, config: Config, has: Mapping[str, str], replicas: int
) -> Iterator[Fault]:
    """At most one for a topic, so that one command mends it."""
    if found := list(_shortfalls(topic, config, has, replicas)):
        name = config.topics.name(topic)
        changes = ",".join(f"{k}=[{v}]" if "," in v else f"{k}={v}" for k, v, _, _ in found)
        problems = "; ".join(f"{key} is {has[key]}, so {harm}" for key, _, harm, _ in found)
        remedy = command("configs", config, f"--alter --topic {name} --add-config '{changes}'")
        yield Fault(f"{name}: {problems}.", remedy, any(fatal for *_, fatal in found))


def _shortfalls(
    topic: Topic, config: Config, has: Mapping[str, str], replicas: int
) -> Iterator[tuple[str, str, str, bool]]:
    """Each key with the value that it needs, the harm, and whether that is fatal. How long a
    public topic keeps its records is its owner's choice, and a loss there is counted."""
    wants, keep = needed(topic, config), keeping(topic, config)
    internal = keep.compacted or keep.seconds is None
    has = wants | dict(has)  # a managed cluster may not show every key
    policy, key = has["cleanup.policy"], "cleanup.policy"
    if "compact" in policy and not keep.compacted:
        # A reader of results loses nothing by it, since each key has one. Other topics do.
        if topic in (*INPUTS, Topic.EVENTS, Topic.REJECTED, Topic.STARTS):
            yield key, wants[key], "Kafka would drop or refuse records by their key", True
    elif keep.compacted and "compact" not in policy:
        yield key, wants[key], "old records would pile up or expire", False
    for key in ("retention.ms", "retention.bytes") if "delete" in policy else ():
        if _limit(has[key]) < _limit(wants[key]):
            yield key, wants[key], "Kafka would delete records that are still needed", internal
    key = "max.message.bytes"
    least = int(wants.get(key, PUBLIC_MESSAGE_BYTES))
    if topic not in INPUTS and int(has.get(key, least)) < least:
        yield key, str(least), "one large record would block the service", True
    if topic in INPUTS and has[TIMESTAMPS] != wants[TIMESTAMPS]:
        yield TIMESTAMPS, wants[TIMESTAMPS], "a sender's wrong clock would lose messages", False
    if replicas >= 3 and has.get(key := "min.insync.replicas") == "1":
        yield key, "2", "the loss of one broker could lose confirmed records", False


def _limit(value: str) -> float:
    return math.inf if int(value) < 0 else int(value)
