"""What both buses promise."""

from contextlib import closing

import pytest

from streamagent.bus import BusError
from streamagent.bus.connect import connect
from streamagent.errors import InputError
from streamagent.formats.topics import Outgoing, Topic
from tests.support import eventually


@pytest.fixture
def bus(lab):
    with closing(connect(lab.config())) as bus:
        yield bus


def values(bus, topic):
    with closing(bus.reader(topic)) as reader:
        return [record.value for record in reader.drain()]


def polled(claim):
    return [record.value for record in eventually(lambda: claim.poll(0.2), "records")]


def test_only_a_checkpoint_moves_the_input(lab, bus):
    lab.send([Outgoing(Topic.MEASUREMENTS, b"run", b"first")])
    with closing(bus.claim()) as claim:
        assert list(claim.restore()) == []
        assert polled(claim) == [b"first"]
        claim.commit([Outgoing(Topic.STATE, b"run", b"state", 0)], checkpoint=False)
        assert [record.value for record in claim.restore()] == [b"state"]
        assert polled(claim) == [b"first"]
        claim.commit([], checkpoint=True)
    lab.send([Outgoing(Topic.MEASUREMENTS, b"run", b"second")])
    with closing(bus.claim()) as claim:
        assert [record.value for record in claim.restore()] == [b"state"]
        assert polled(claim) == [b"second"]
        assert claim.positions() == claim.ends()
    assert sum(bus.checkpoints().values()) == 1


def test_a_newer_exclusive_writer_fences_the_older(bus):
    with closing(bus.writer("learner")) as old:
        old.write([Outgoing(Topic.EVENTS, None, b"one")])
        with closing(bus.writer("learner")) as new:
            with pytest.raises(BusError):
                old.write([Outgoing(Topic.EVENTS, None, b"stale")])
            new.write([Outgoing(Topic.EVENTS, None, b"two")])
    assert values(bus, Topic.EVENTS) == [b"one", b"two"]


def test_a_reading_command_creates_nothing(lab):
    config = lab.config()
    for _ in range(2):
        with (
            pytest.raises((InputError, BusError), match=r"no embedded log in|has no topic"),
            closing(connect(config, create=False)) as bus,
        ):
            values(bus, Topic.DECISIONS)
    assert not config.state_dir.exists()
    lab.send([Outgoing(Topic.DECISIONS, b"run", b"{}")])
    with closing(connect(config, create=False)) as bus:
        assert values(bus, Topic.DECISIONS) == [b"{}"]
