"""Chooses the bus."""

from streamagent.config import Config
from streamagent.io.bus import Bus
from streamagent.io.embedded import EmbeddedBus
from streamagent.io.kafka import KafkaBus


def connect(config: Config) -> Bus:
    """The configured bus, with its topics in place."""
    bus = KafkaBus(config) if config.kafka.bootstrap_servers else EmbeddedBus(config)
    try:
        bus.create_topics()
    except BaseException:
        bus.close()
        raise
    return bus
