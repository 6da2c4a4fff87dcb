"""Topics that others made, cluster rules, deleted topics, wrong clocks and a second assay."""

import shlex
import subprocess
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition, errors
from kafka.protocol.api_key import ApiKey
from typer.testing import CliRunner

from streamagent.bus.connect import connect
from streamagent.bus.installation import accept_loss, check_kafka
from streamagent.bus.kafka.settings import needed
from streamagent.bus.registry import Registry, event_message
from streamagent.cli import app
from streamagent.config import Role, Task
from streamagent.errors import InputError
from streamagent.formats.records import Configured, Promoted, Published
from streamagent.formats.topics import DAY, Outgoing, Topic
from streamagent.offline.simulate import TASK
from streamagent.service.reload import Reloader
from streamagent.service.supervisor import Service
from tests.support import COLD, ROOT, eventually, measurements

TOOLS = {
    "kafka-configs.sh": "kafka.admin.ConfigCommand",
    "kafka-topics.sh": "org.apache.kafka.tools.TopicCommand",
}


@pytest.fixture
def admin(broker):
    with closing(KafkaAdminClient(bootstrap_servers=broker.address)) as admin:
        yield admin


@pytest.fixture(autouse=True)
def watchful(monkeypatch):
    monkeypatch.setattr("streamagent.service.bus_check.WATCH_SECONDS", 0.2)


@contextmanager
def deciding(lab, settings=COLD):
    """A decider in this process. Raises what stops it."""
    overrides = lab.overrides({"http.port": 0, **settings})
    service = Service(Reloader(None, overrides), Role.DECIDER, threading.Event())
    with service.running():
        eventually(lambda: service.state.ready() or service.stop.is_set(), "the start")
        yield service


def refused(lab, words, settings=COLD):
    with pytest.raises(InputError, match=words) as raised, deciding(lab, settings):
        pass
    return str(raised.value)


def run_printed_commands(text):
    classpath = subprocess.check_output([ROOT / "deploy/kafka/classpath"], text=True).strip()
    java = ["java", "-XX:TieredStopAtLevel=1", "-cp", classpath]
    commands = [shlex.split(line) for line in text.splitlines() if line.startswith("    kafka-")]
    assert commands
    for tool, *arguments in commands:
        subprocess.run([*java, TOOLS[tool], *arguments], check=True)


def delete(lab, admin, topic):
    admin.delete_topics([name := lab.config().topics.name(topic)])
    eventually(lambda: name not in admin.list_topics(), "the deletion")
    return name


def test_the_printed_commands_mend_topics_that_were_made_by_hand(kafka, admin):
    config = kafka.config()
    names = [config.topics.name(topic) for topic in (Topic.LABELS, Topic.RUNS)]
    admin.create_topics(names, wait_for_metadata=True)
    with pytest.raises(InputError, match=r"(?s)labels: retention.ms.*runs: .*max.message") as error:
        check_kafka(config)
    assert {name for name in admin.list_topics() if config.topics.prefix in name} == {*names}
    run_printed_commands(str(error.value))
    eventually(lambda: check_kafka(config) == [], "the new settings")


@pytest.mark.parametrize(
    ("topic", "made", "words"),
    [
        (Topic.STATE, {"num_partitions": 6}, "would delete records"),
        (Topic.STATE, {"num_partitions": 1}, "--partitions 6"),
        (Topic.MODELS, {"configs": {"cleanup.policy": "compact"}}, "large record would block"),
        (Topic.MEASUREMENTS, {"configs": {"cleanup.policy": "compact"}}, "cleanup.policy=delete"),
        (Topic.REJECTED, {"configs": {"max.message.bytes": "100000"}}, "large record would block"),
    ],
)
def test_a_topic_that_would_lose_or_block_is_refused(kafka, admin, topic, made, words):
    admin.create_topics({kafka.config().topics.name(topic): made}, wait_for_metadata=True)
    refused(kafka, words)


def test_an_auto_created_input_gets_the_brokers_clock_and_anothers_topic_is_left(kafka, admin):
    kafka.settings["topics.labels"] = theirs = f"lims-{kafka.settings['topics.prefix']}"
    ours = kafka.config().topics.name(Topic.MEASUREMENTS)
    admin.create_topics([ours, theirs], wait_for_metadata=True)
    with deciding(kafka):
        clock, partitions = check_kafka(kafka.config())
    assert theirs in clock and "message.timestamp.type=LogAppendTime" in clock
    assert f"--topic {ours} --partitions 6" in partitions


def test_a_senders_wrong_clock_loses_nothing_and_leaves_the_age_true(kafka, broker, runs):
    started = time.time()
    connect(config := kafka.config()).close()
    with closing(KafkaProducer(bootstrap_servers=broker.address)) as sender:
        for run, error in zip(runs, (2 * 3_600, -8 * DAY), strict=False):
            stamp, name = int((started + error) * 1000), config.topics.name(Topic.MEASUREMENTS)
            for message in measurements([run]):
                sent = sender.send(name, message.value, message.key, timestamp_ms=stamp)
            sent.get(60)
    with deciding(kafka):
        decisions = kafka.decisions(2).values()
    assert all(0 < decision["age_seconds"] < time.time() - started for decision in decisions)


def test_input_that_expired_before_the_first_start_is_counted(kafka, admin):
    kafka.settings["topics.partitions"] = 1
    kafka.send(10 * [Outgoing(Topic.MEASUREMENTS, b"run", b"{}")])
    admin.delete_records({TopicPartition(kafka.config().topics.name(Topic.MEASUREMENTS), 0): 8})
    with deciding(kafka) as service:
        assert service.state.metrics.get_sample_value("streamagent_skipped_messages_total") == 8


def test_topics_are_made_without_the_tuning_that_a_cluster_forbids(kafka, monkeypatch):
    monkeypatch.setattr("streamagent.bus.kafka.settings.SEGMENT_BYTES", 1)  # Kafka refuses this
    connect(kafka.config()).close()
    assert check_kafka(kafka.config()) == []


@pytest.mark.parametrize("forbidden", ["segment.ms", "retention.ms"])
def test_a_clusters_policy_is_met_or_named(kafka, monkeypatch, forbidden):
    create = KafkaAdminClient.create_topics

    def under_policy(admin, topics):
        if any(forbidden in topic["configs"] for topic in topics.values()):
            raise errors.PolicyViolationError(f"{forbidden} may not be set")
        return create(admin, topics)

    monkeypatch.setattr(KafkaAdminClient, "create_topics", under_policy)
    if forbidden == "segment.ms":
        with deciding(kafka):
            assert check_kafka(kafka.config()) == []
    else:
        refused(kafka, r"(?s)retention.ms may not be set.*kafka-topics.sh")


def test_a_broker_that_cannot_fence_is_refused(kafka, monkeypatch):
    as_in_2_4 = {ApiKey.TxnOffsetCommit: (0, 2)}
    monkeypatch.setattr(KafkaAdminClient, "api_versions", lambda _: as_in_2_4)
    refused(kafka, "Kafka 2.5 or later")


def test_a_deleted_state_topic_is_refused_however_it_comes_back(kafka, admin, runs):
    kafka.send(measurements(runs[:3]))
    with pytest.raises(InputError, match="state has been deleted"), deciding(kafka) as service:
        kafka.decisions(3)
        name = delete(kafka, admin, Topic.STATE)
        assert service.stop.wait(120)
    kafka.send(measurements(runs[:3]))
    assert name not in admin.list_topics()
    refused(kafka, "state has been deleted.*new topics.prefix")
    settings = {"cleanup.policy": "compact", "max.message.bytes": str(8 << 20)}
    admin.create_topics({name: {"num_partitions": 6, "configs": settings}}, wait_for_metadata=True)
    refused(kafka, "state has been deleted")
    kafka.send([Outgoing(Topic.STATE, b"0:run", None, 0)])  # as from a decider that went on
    refused(kafka, "state has been deleted")
    assert len(kafka.decisions()) == 3


def test_a_deleted_events_topic_is_refused_until_its_versions_go_too(kafka, admin):
    with closing(connect(kafka.config())) as bus, closing(Registry(bus)) as registry:
        kafka.send(registry.publication(b"model", Published(0, 1, 0, True, None, None), 1))
    delete(kafka, admin, Topic.EVENTS)
    kafka.send([Outgoing(Topic.MEMORY, b"run", None)])
    run_printed_commands(refused(kafka, "events has been deleted"))
    refused(kafka, "numbers would be used again")
    delete(kafka, admin, Topic.MODELS)
    run_printed_commands(refused(kafka, "models has been deleted"))
    with deciding(kafka) as service:
        assert service.state.ready()


def test_a_memory_or_models_topic_that_was_made_again_is_refused_until_accepted(kafka, admin):
    def make_again(topic):
        made = {"num_partitions": 1, "configs": needed(topic, kafka.config())}
        admin.create_topics({delete(kafka, admin, topic): made}, wait_for_metadata=True)

    with closing(connect(kafka.config())) as bus, closing(Registry(bus)) as registry:
        stored = registry.publication(b"model", Published(0, 1, 0, True, None, None), 1)
        kafka.send([*stored, event_message(Promoted(0, 1, True))])
        words = "memory (was|has been) deleted(?s:.*)accept-loss"
        with pytest.raises(InputError, match=words), deciding(kafka) as service:
            make_again(Topic.MEMORY)
            assert service.stop.wait(120)
        assert accept_loss(bus) == [] == check_kafka(kafka.config())
        make_again(Topic.MODELS)
        refused(kafka, "models was deleted and made again.*accept-loss")
        assert "gone: 1." in CliRunner().invoke(app, ["accept-loss", *kafka.flags()]).stdout
        registry.refresh()
        assert (registry.history.live, registry.history.latest) == (None, 1)


def test_a_second_assay_on_one_prefix_is_refused_and_leaves_no_trace(lab, model_path):
    def configured(count):
        with closing(connect(lab.config())) as bus, closing(Registry(bus)) as registry:
            return sum(isinstance(e, Configured) for e in registry.history.events) == count

    first = COLD | {"task.max_steps": 50}
    with deciding(lab, first):
        eventually(lambda: configured(1), "the record")
    for key, other in (
        ("channels", TASK.channels[::-1]),
        ("max_steps", 51),
        ("classes", TASK.classes[:3]),
        ("classes", ["yes", "no"]),
    ):
        refused(lab, f"task.{key} is .*new topics.prefix", first | {f"task.{key}": other})
    refused(lab, "task.max_steps is 77", {"model.initial": str(model_path)})
    assert configured(1)
    with deciding(lab, first | {"task.classes": ["new", *TASK.classes]}):
        eventually(lambda: configured(2), "the record")


def test_an_assay_that_started_at_the_same_moment_is_noticed(embedded):
    other = replace(embedded.config(), task=Task(("od",), ("a", "b"), 9))
    with pytest.raises(InputError, match=r"new topics\.prefix"), deciding(embedded) as service:
        embedded.send([event_message(Configured(0, other.digest(), other.audited(), "", None))])
        assert service.stop.wait(120)
