"""Kafka, the topics, and the stream's waits and limits."""

import re
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Literal

from streamagent.config.base import Section, setting
from streamagent.errors import InputError

TOPIC_NAME = r"^[A-Za-z0-9._-]{1,200}$"
SERVER = re.compile(r"([\w.-]+|\[[\w:.%]+\])(:(?P<port>\d{1,5}))?", re.ASCII)


@dataclass(frozen=True)
class Stream(Section):
    """How long to wait for measurements, and how much to hold."""

    reorder_window: int = setting(
        8,
        "How many later steps may arrive before an absent one counts as missing.",
        ge=0,
        le=10_000,
    )
    gap_seconds: float = setting(30.0, "The longest wait for an absent step.", gt=0)
    timeout_seconds: float = setting(
        86_400.0, "A run that is silent for this long gets the reason `timeout`.", gt=0
    )
    max_open_runs: int = setting(100_000, "The most undecided runs that one decider holds.", ge=1)
    max_waiting_labels: int = setting(
        1_000_000,
        "The most labels that may wait for their run's decision. The oldest are dropped.",
        ge=1,
    )
    retention_days: float = setting(
        90.0, "How long run ids, run records and labels are remembered.", gt=0, le=36_500
    )


@dataclass(frozen=True)
class Kafka(Section):
    """How to reach Kafka. Secrets are never part of the configuration: it says where they are."""

    bootstrap_servers: str | tuple[str, ...] | None = setting(
        None, "A broker's host:port, or a list. Without it, the embedded log takes Kafka's place."
    )
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = setting(
        "PLAINTEXT", "Whether to encrypt (SSL), and whether to log in (SASL)."
    )
    ssl_ca_file: Path | None = setting(
        None, "The authorities to trust, as PEM. By default the system's are trusted."
    )
    ssl_certificate_file: Path | None = setting(None, "A client certificate, as PEM.")
    ssl_key_file: Path | None = setting(None, "Its private key, unless that file holds it too.")
    ssl_key_password_env: str | None = setting(
        None, "An environment variable that holds the key's password."
    )
    ssl_key_password_file: Path | None = setting(None, "A file that holds the key's password.")
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] | None = setting(
        None, "How to log in."
    )
    sasl_username: str | None = setting(None, "The user name to log in with.")
    sasl_password_env: str | None = setting(
        None, "An environment variable that holds the password."
    )
    sasl_password_file: Path | None = setting(None, "A file that holds the password.")

    def __post_init__(self) -> None:
        for server in self.servers():
            if not (match := SERVER.fullmatch(server)) or int(match["port"] or 0) > 65_535:
                raise InputError("bootstrap_servers takes host:port, with no scheme or password")
        given = [field.name for field in fields(self) if getattr(self, field.name)]
        for key in given:
            family = key.partition("_")[0].upper()
            if family in ("SSL", "SASL") and family not in self.security_protocol:
                raise InputError(f"{key} is set, so security_protocol must include {family}")
            if key.endswith("_env") and (twin := key.replace("_env", "_file")) in given:
                raise InputError(f"set {key} or {twin}, not both")
            if key.startswith("ssl_key") and not self.ssl_certificate_file:
                raise InputError(f"{key} needs ssl_certificate_file")
        password = self.sasl_password_env or self.sasl_password_file
        if "SASL" in self.security_protocol and not (
            self.sasl_mechanism and self.sasl_username and password
        ):
            raise InputError(
                "SASL needs sasl_mechanism, sasl_username, and sasl_password_env or"
                " sasl_password_file"
            )

    def servers(self) -> list[str]:
        given = self.bootstrap_servers or ()
        return [one.strip() for one in (given.split(",") if isinstance(given, str) else given)]


@dataclass(frozen=True)
class Topics(Section):
    """Topic names. Missing topics are created."""

    prefix: str = setting(
        "streamagent",
        "The start of each topic's name. Each assay needs its own.",
        pattern=TOPIC_NAME,
    )
    measurements: str | None = setting(
        None, "Another name for PREFIX.measurements.", pattern=TOPIC_NAME
    )
    labels: str | None = setting(None, "Another name for PREFIX.labels.", pattern=TOPIC_NAME)
    decisions: str | None = setting(None, "Another name for PREFIX.decisions.", pattern=TOPIC_NAME)
    plates: str | None = setting(None, "Another name for PREFIX.plates.", pattern=TOPIC_NAME)
    corrections: str | None = setting(
        None, "Another name for PREFIX.corrections.", pattern=TOPIC_NAME
    )
    rejected: str | None = setting(None, "Another name for PREFIX.rejected.", pattern=TOPIC_NAME)
    partitions: int = setting(
        6,
        "The partitions of a new measurements topic. At most that many deciders can work.",
        ge=1,
        le=1_000,
    )

    def __post_init__(self) -> None:
        public = ("measurements", "labels", "decisions", "plates", "corrections", "rejected")
        if len({self.name(topic) for topic in public}) < len(public):
            raise InputError("two topics have the same name")

    def name(self, topic: str) -> str:
        return getattr(self, topic, None) or f"{self.prefix}.{topic}"
