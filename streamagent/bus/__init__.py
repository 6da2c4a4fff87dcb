"""The bus: topics of ordered records, as Kafka or the embedded log provides them.

Readers see only committed records. Commits and exclusive writes are all or nothing.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Protocol

from streamagent.errors import InputError
from streamagent.formats.topics import Offsets, Outgoing, Record, Topic


class BusError(Exception):
    """The bus failed, or fenced this client. A write may or may not have happened.

    The reader, writer or claim that raised it is finished: close it, and open another.
    """


class DeniedError(BusError, InputError):
    """Kafka refused the credentials or the access. That ends a command; a service that has
    started waits for it to be put right."""


class ReassignedError(Exception):
    """The claim's partitions changed, or runs were forgotten. Drop all that was read from it, and
    call `restore`."""


class Reader(Protocol):
    skipped: int  # records after `start` that retention had removed when this was opened

    def poll(self, timeout: float) -> Sequence[Record]:
        """The next records, as soon as there are any."""

    def drain(self) -> Iterator[Record]:
        """The records up to the topic's present end."""

    def close(self) -> None: ...


class Writer(Protocol):
    def write(self, messages: Sequence[Outgoing]) -> None:
        """Returns once the messages are stored."""

    def close(self) -> None: ...


class Claim(Protocol):
    """One decider's share of the measurements topic."""

    partitions: int  # in the whole topic
    skipped: int  # records that retention removed before they were read, found by `restore`
    forgotten: frozenset[str]  # run ids, as of `restore`

    def restore(self) -> Iterator[Record]:
        """Goes back to the last checkpoint, and yields the changelog of the claimed partitions."""

    def poll(self, timeout: float) -> Sequence[Record]:
        """The next measurements."""

    def strays(self, runs: Mapping[str, int]) -> set[str]:
        """Takes runs that are new here, with their partitions. Returns those that began on a
        partition of another decider."""

    def commit(self, messages: Sequence[Outgoing], *, checkpoint: bool) -> None:
        """Writes, if the claim still holds. A checkpoint also marks all that was polled as done."""

    def positions(self) -> Offsets:
        """How far polling has come."""

    def ends(self) -> Offsets:
        """How far it could come now."""

    def close(self) -> None: ...


class Bus(Protocol):
    def create_topics(self) -> None: ...

    def reader(self, topic: Topic, start: Offsets | None = None) -> Reader:
        """Reads every partition, from `start` or the beginning."""

    def writer(self, exclusive: str | None = None) -> Writer:
        """Of writers with one `exclusive` name, only the newest can write."""

    def claim(self) -> Claim: ...

    def ends(self, topic: Topic) -> Offsets: ...

    def checkpoints(self) -> Offsets:
        """How far the deciders are done with the measurements."""

    def identity(self, topic: Topic) -> str:
        """Changes if the topic is made anew, after which its old offsets mean nothing."""

    def lifetime(self, topic: Topic) -> float | None:
        """Seconds after which a record is sure to be gone, if there is such a time."""

    def close(self) -> None: ...
