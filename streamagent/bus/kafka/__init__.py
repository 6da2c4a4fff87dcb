"""The bus on Apache Kafka, through kafka-python."""

from contextlib import closing

from streamagent.bus.kafka.claim import OFFSET_KEY, KafkaClaim
from streamagent.bus.kafka.records import KafkaReader, KafkaWriter
from streamagent.bus.kafka.settings import lifetime, needed
from streamagent.bus.kafka.topics import Topics
from streamagent.bus.registry import Registry
from streamagent.config import Config
from streamagent.formats.records import Position, unpack
from streamagent.formats.topics import Offsets, Topic


class KafkaBus:
    def __init__(self, config: Config) -> None:
        self.config = config
        self.topics = Topics(config)

    def create_topics(self) -> None:
        self.topics.create()

    def reader(self, topic: Topic, start: Offsets | None = None) -> KafkaReader:
        return KafkaReader(self.topics, self.topics.partitions(topic), start or {})

    def writer(self, exclusive: str | None = None) -> KafkaWriter:
        return KafkaWriter(self.config, exclusive)

    def claim(self) -> KafkaClaim:
        return KafkaClaim(self.topics, lambda: Registry(self))

    def ends(self, topic: Topic) -> Offsets:
        return self.topics.offsets(self.topics.partitions(topic))

    def checkpoints(self) -> Offsets:
        with closing(self.reader(Topic.STATE)) as changelog:
            marks = (record for record in changelog.drain() if record.key == OFFSET_KEY)
            return {mark.partition: unpack(mark.value or b"", Position).offset for mark in marks}

    def identity(self, topic: Topic) -> str:
        return self.topics.identity(topic)

    def lifetime(self, topic: Topic) -> float | None:
        has = {key: entry["value"] for key, entry in self.topics.settings(topic).items()}
        return lifetime(needed(topic, self.config) | has)

    def close(self) -> None:
        self.topics.close()
