"""Each fault of kafka-python that `bus.kafka.internals` mends, first in the plain library.

If a line marked "plain" fails after an upgrade, the library no longer needs that mend: remove it.
"""

import gc
import re
import socket
import struct
import threading
import weakref
from contextlib import closing, suppress
from types import SimpleNamespace

import pytest
from kafka import (
    IsolationLevel,
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    TopicPartition,
    errors,
)
from kafka.consumer.fetcher import Fetcher
from kafka.net.compat import KafkaNetClient
from kafka.record import MemoryRecords

from streamagent.bus import BusError
from streamagent.bus.connect import connect
from streamagent.bus.kafka import internals
from streamagent.bus.kafka.clients import open_client
from streamagent.config import Kafka
from streamagent.formats.topics import Topic
from tests.faults.cluster import paused
from tests.support import ROOT, free_port


@pytest.fixture
def silent():
    """A server that takes connections and never answers, as a frozen broker does."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.getsockname()[1]}"


@pytest.fixture
def plain():
    """Opens the library's own admin client. `plain.networks` has what each attempt opened."""

    def network(**given):
        opener.networks.append(KafkaNetClient(**given))
        return opener.networks[-1]

    def opener(servers, **options):
        options = {"bootstrap_timeout_ms": 200, "kafka_client": network} | options
        return KafkaAdminClient(bootstrap_servers=servers, **options)

    opener.networks = []
    yield opener
    for opened in opener.networks:
        opened.close()


def outlasts_its_timeouts(call):
    def attempt():
        with suppress(Exception):
            call()

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(2)
    return thread.is_alive()


def coordinator_at(address, cluster):
    """Makes a client believe in a broker that Kafka does not list. Returns its id."""
    host, port = address.split(":")
    found = SimpleNamespace(error_code=0, node_id=9, host=host, port=int(port))
    return cluster.add_coordinator(found, 0, "g")


def test_no_other_module_reaches_into_the_library():
    inside = re.compile(r"(?<!self)\._[a-z]|from kafka\.(?!admin |protocol.api_key )")
    modules = (ROOT / "streamagent").rglob("*.py")
    users = {path: text for path in modules if "from kafka" in (text := path.read_text())}
    assert [path.name for path, text in users.items() if inside.search(text)] == ["internals.py"]


def test_a_transaction_marker_that_compaction_has_emptied_is_read_past(monkeypatch):
    def fetch():
        control, producer = 0x30, 7
        batch = struct.pack(">qiibIhiqqqhii", 0, 49, 0, 2, 0, control, 0, 0, 0, producer, 0, -1, 0)
        options = {"check_crcs": False, "isolation_level": IsolationLevel.READ_COMMITTED}
        return Fetcher.PartitionRecords(0, TopicPartition("t", 0), MemoryRecords(batch), **options)

    fetched = fetch()
    assert fetched.take() == [] and fetched.next_fetch_offset == 1
    original = internals.LIBRARY_IS_ABORT_MARKER
    monkeypatch.setattr(Fetcher.PartitionRecords, "_contains_abort_marker", original)
    with pytest.raises(RuntimeError, match="StopIteration"):  # plain
        fetch().take()


def test_a_failure_to_connect_keeps_its_cause_and_leaves_no_thread(plain, monkeypatch):
    closed, before = f"127.0.0.1:{free_port()}", set(threading.enumerate())
    monkeypatch.setattr("streamagent.bus.kafka.clients.REQUEST_MS", 500)
    with pytest.raises(BusError, match="KafkaConnectionError"):
        open_client(KafkaAdminClient, Kafka(closed))
    assert set(threading.enumerate()) <= before
    with pytest.raises(errors.KafkaTimeoutError) as raised:
        plain(closed)
    assert "Connection" not in str(raised.value) and not raised.value.__cause__  # plain
    assert set(threading.enumerate()) - before  # plain


def test_a_tls_handshake_with_a_frozen_broker_ends(plain, silent, monkeypatch):
    monkeypatch.setattr("streamagent.bus.kafka.clients.REQUEST_MS", 200)
    with pytest.raises(BusError, match="cannot reach"):
        open_client(KafkaAdminClient, Kafka(silent, "SSL"))
    assert outlasts_its_timeouts(lambda: plain(silent, security_protocol="SSL"))  # plain


def test_a_silent_bootstrap_server_fails_no_client(plain, silent, broker, monkeypatch):
    servers = silent, f"127.0.0.1:{free_port()}", broker.address
    for _ in range(20):
        with closing(open_client(KafkaAdminClient, Kafka(servers))) as admin:
            assert admin.describe_cluster()["brokers"]

    picks = []

    def silent_first(offered):
        picks.append(min(offered, key=lambda s: (f"{s.host}:{s.port}" == silent) == bool(picks)))
        return picks[-1]

    monkeypatch.setattr("random.choice", silent_first)
    with pytest.raises(errors.KafkaTimeoutError):
        plain([silent, broker.address])
    assert len(picks) == 1  # plain


def test_a_request_to_a_broker_that_kafka_has_dropped_ends(plain, silent, broker):
    def ask_the_dropped_one(admin):
        admin.describe_groups(["g"], coordinator_at(silent, admin._manager.cluster))

    ours = open_client(KafkaAdminClient, Kafka(broker.address))
    with closing(ours), pytest.raises(errors.KafkaConnectionError, match="has been dropped"):
        ask_the_dropped_one(ours)
    theirs = plain(broker.address, bootstrap_timeout_ms=30_000)
    assert outlasts_its_timeouts(lambda: ask_the_dropped_one(theirs))  # plain


def test_an_admin_client_hears_of_a_broker_that_it_did_not_know(plain, broker):
    def asks_for_news(admin):
        news = threading.Event()
        admin._manager.cluster.add_listener(lambda _: news.set())
        with pytest.raises(errors.UnknownBrokerIdError):
            admin.describe_groups(["g"], 9)
        return news.wait(2)

    with closing(open_client(KafkaAdminClient, Kafka(broker.address))) as ours:
        assert asks_for_news(ours)
    assert not asks_for_news(plain(broker.address, bootstrap_timeout_ms=30_000))  # plain


def test_a_transaction_finds_its_new_coordinator(kafka, broker):
    def write_after_a_move(producer):
        producer.init_transactions()
        gone = coordinator_at(f"127.0.0.1:{free_port()}", producer._metadata)
        producer._transaction_manager._transaction_coordinator = gone
        producer.begin_transaction()
        producer.send(config.topics.name(Topic.DECISIONS), b"{}")
        producer.commit_transaction()

    connect(config := kafka.config()).close()
    ours = open_client(internals.Producer, config.kafka, transactional_id="ours")
    write_after_a_move(ours)
    theirs = internals.Producer(bootstrap_servers=broker.address, transactional_id="theirs")
    assert outlasts_its_timeouts(lambda: write_after_a_move(theirs))  # plain
    for producer in (ours, theirs):
        producer.close_within(1_000)
    assert kafka.read(Topic.DECISIONS) == [{}]


def test_a_transaction_on_a_frozen_broker_ends_and_its_producer_closes(kafka, broker):
    connect(config := kafka.config()).close()
    topic, producers = config.topics.name(Topic.DECISIONS), []
    for kind in (internals.Producer, KafkaProducer):
        name = f"{config.topics.prefix}.{kind.__name__}"
        producers.append(one := kind(bootstrap_servers=broker.address, transactional_id=name))
        one.init_transactions()
        one.begin_transaction()
        one.send(topic, b"{}").get()
        one.config["max_block_ms"] = 200
    ours, theirs = producers
    with paused(broker.process.pid):
        for one in producers:
            one.send(topic, b"{}")
        with pytest.raises(errors.KafkaTimeoutError):
            ours.commit_within(200)
        ours.close_within(5_000)
        assert not ours._sender.is_alive()
        assert outlasts_its_timeouts(theirs.commit_transaction)  # plain
        with pytest.raises(errors.KafkaTimeoutError):  # plain
            theirs.close(timeout=0)
    theirs.close(timeout=30)


def test_an_empty_poll_keeps_nothing_of_its_caller_alive(kafka, broker):
    def outlives_the_call(consumer):
        held = threading.Event()
        consumer.assign([TopicPartition(config.topics.name(Topic.DECISIONS), 0)])
        for _ in range(10):
            consumer.poll(50)
        consumer.close()
        return weakref.ref(held)

    connect(config := kafka.config()).close()
    gc.disable()
    try:
        assert outlives_the_call(open_client(KafkaConsumer, config.kafka))() is None
        assert outlives_the_call(KafkaConsumer(bootstrap_servers=broker.address))()  # plain
    finally:
        gc.enable()
