"""Settles which partition a run belongs to, when a sender has split it over several.

A decider notes each run that begins on one of its partitions, and the first note in the topic
wins. The notes are no part of any transaction, so a decider that hangs keeps nobody waiting, and a
note that is written again after a crash changes nothing.
"""

from collections import OrderedDict
from collections.abc import Mapping

from streamagent.bus.kafka.records import KafkaReader, KafkaWriter
from streamagent.bus.kafka.topics import Topics
from streamagent.formats.records import Started, pack, unpack
from streamagent.formats.topics import DAY, Outgoing, Topic


class Starts:
    def __init__(self, topics: Topics) -> None:
        self.topics, self.writer = topics, KafkaWriter(topics.config, None)
        self.reader: KafkaReader | None = None  # a decider that has every partition needs none
        self.first: OrderedDict[bytes, tuple[int, int]] = OrderedDict()  # partition, timestamp

    def note(self, runs: Mapping[str, int]) -> None:
        """`runs` has each one's partition."""
        self.writer.write(
            [Outgoing(Topic.STARTS, name.encode(), pack(Started(p)), 0) for name, p in runs.items()]
        )

    def elsewhere(self, runs: Mapping[str, int]) -> set[str]:
        """Of runs that have been noted, those that began on another partition."""
        if self.reader is None:
            self.reader = KafkaReader(self.topics, self.topics.partitions(Topic.STARTS)[:1], {})
        first, retention = self.first, 1000 * DAY * self.topics.config.stream.retention_days
        for record in self.reader.drain():
            while first and next(iter(first.values()))[1] < record.timestamp - retention:
                first.popitem(last=False)  # its id is free again
            started: Started = unpack(record.value or b"", Started)
            first.setdefault(record.key or b"", (started.partition, record.timestamp))
        return {name for name, own in runs.items() if first.get(name.encode(), (own,))[0] != own}

    def close(self) -> None:
        self.writer.close()
        if self.reader:
            self.reader.close()
