"""Kafka, the topics, and the stream's waits and limits."""

from dataclasses import dataclass

from streamagent.config.base import Section, setting
from streamagent.errors import InputError

TOPIC_NAME = r"^[A-Za-z0-9._-]{1,200}$"


@dataclass(frozen=True)
class Stream(Section):
    """How long to wait for measurements, and how much to hold."""

    reorder_window: int = setting(
        8, "Later steps that may arrive before an absent one counts as missing.", ge=0, le=10_000
    )
    gap_seconds: float = setting(30.0, "The longest wait for an absent step.", gt=0)
    timeout_seconds: float = setting(
        86_400.0, "Silence after which a run gets the decision `timeout`.", gt=0
    )
    max_open_runs: int = setting(100_000, "Undecided runs that one decider holds.", ge=1)
    retention_days: float = setting(
        90.0, "How long run ids, run records and labels are remembered.", gt=0, le=36_500
    )


@dataclass(frozen=True)
class Kafka(Section):
    """How to reach Kafka."""

    bootstrap_servers: str | tuple[str, ...] | None = setting(
        None, "host:port, or a list. Without it the bus is the embedded log in `state_dir`."
    )


@dataclass(frozen=True)
class Topics(Section):
    """Topic names. Missing topics are created."""

    prefix: str = setting(
        "streamagent", "Starts each topic's name, and names the group.", pattern=TOPIC_NAME
    )
    measurements: str | None = setting(None, "Replaces PREFIX.measurements.", pattern=TOPIC_NAME)
    labels: str | None = setting(None, "Replaces PREFIX.labels.", pattern=TOPIC_NAME)
    decisions: str | None = setting(None, "Replaces PREFIX.decisions.", pattern=TOPIC_NAME)
    rejected: str | None = setting(None, "Replaces PREFIX.rejected.", pattern=TOPIC_NAME)
    partitions: int = setting(
        6, "Of a new measurements topic: the most deciders that can share it.", ge=1, le=1_000
    )

    def __post_init__(self) -> None:
        public = ("measurements", "labels", "decisions", "rejected")
        if len({self.name(topic) for topic in public}) < len(public):
            raise InputError("two topics have the same name")

    def name(self, topic: str) -> str:
        return getattr(self, topic, None) or f"{self.prefix}.{topic}"
