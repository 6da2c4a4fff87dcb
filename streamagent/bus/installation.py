"""Checks that the bus can be relied on: that its topics are fit, whole, and hold this task."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

from streamagent.bus import Bus, BusError, DeniedError
from streamagent.bus.kafka import KafkaBus
from streamagent.bus.kafka.inspection import find_faults
from streamagent.bus.kafka.settings import Fault, create_command
from streamagent.bus.kafka.topics import LASTING, state_was_lost
from streamagent.bus.registry import INITIAL, Registry, event_message
from streamagent.config import Config
from streamagent.errors import InputError
from streamagent.formats.records import Configured, Event, TopicsNoted
from streamagent.formats.topics import NEW_TASK, Topic

GONE = {
    Topic.EVENTS: "the audit trail and the list of model versions",
    Topic.MODELS: "the stored model versions",
    Topic.MEMORY: "the copy of the learner's memory",
}
NOTED = Topic.MODELS, Topic.MEMORY  # the loss of the other two shows in what the rest hold
ACCEPT = "run `streamagent accept-loss` with the service's configuration"


def check_kafka(config: Config) -> list[str]:
    """For `streamagent check`: changes nothing, returns the warnings, and raises what would keep
    the service from starting. A configuration can be valid while Kafka is out of reach."""
    if not config.kafka.bootstrap_servers:
        return []
    try:
        with closing(KafkaBus(config)) as bus:
            check_whole(bus)
            warnings = [str(fault) for fault in check_fit(bus)]
            if bus.topics.describe(Topic.EVENTS)[Topic.EVENTS]["partitions"]:
                check_task(bus, config)
            return warnings
    except DeniedError:
        raise
    except BusError as error:
        return [f"the topics were not checked: {error}"]


def stamp_inputs(bus: Bus) -> None:
    """Has the bus put its own time on input, as the embedded log always does."""
    if isinstance(bus, KafkaBus):
        bus.topics.stamp_inputs()


def check_fit(bus: Bus) -> list[Fault]:
    """Returns the faults that the service can start with."""
    faults = list(find_faults(bus.topics)) if isinstance(bus, KafkaBus) else []
    if any(fault.fatal for fault in faults):
        raise InputError("\n  ".join(["Kafka's topics need mending:", *map(str, faults)]))
    return faults


def check_whole(bus: Bus) -> None:
    """Refuses a bus that has lost one of the topics that are kept for ever, whether it is still
    missing or was made again. The embedded log is one file, and cannot lose a part."""
    if isinstance(bus, KafkaBus) and (losses := list(_losses(bus))):
        raise InputError("\n".join(losses))


def _losses(bus: KafkaBus) -> Iterator[str]:
    config, name, deleted = bus.config, bus.topics.name, bus.topics.deleted()
    present = {topic for topic, about in bus.topics.describe(*Topic).items() if about["partitions"]}
    # Each pair is written in one transaction, so the second shows what the first must hold.
    if Topic.STATE in deleted or (
        {Topic.RUNS, Topic.STATE} <= present
        and _holds_a_record(bus, Topic.RUNS)
        and not any(bus.ends(Topic.STATE).values())
    ):
        yield state_was_lost(config)
    for topic in deleted & GONE.keys():
        yield (
            f"{name(topic)} has been deleted, and with it {GONE[topic]}. Restore it, or make it"
            f" anew to go on without:\n    {create_command(topic, config, 1)}"
            + f"\nThen {ACCEPT}."
            * (topic in NOTED)
        )
    if Topic.EVENTS not in present:
        return
    with closing(Registry(bus)) as registry:
        history = registry.history
    for topic in present.intersection(NOTED):
        if history.identities.get(topic) not in (None, bus.identity(topic)):
            yield (
                f"{name(topic)} was deleted and made again, and may have lost {GONE[topic]}."
                f" Restore its records if you can. Then, or to go on without them, {ACCEPT}."
            )
    if history.latest == INITIAL and Topic.MODELS in present and _holds_a_record(bus, Topic.MODELS):
        yield (
            f"{name(Topic.EVENTS)} has lost its records: it does not list the versions in"
            f" {name(Topic.MODELS)}, so their numbers would be used again. Restore it, or"
            f" delete {name(Topic.MODELS)} too: the learner then trains a new version 1"
            " from its memory."
        )


def note_topics(bus: Bus) -> None:
    """Records which topics are in use, unless that has been done."""
    if isinstance(bus, KafkaBus):
        with closing(Registry(bus)) as registry:
            if not registry.history.identities and _noted(bus):
                _note(bus, [])


def accept_loss(bus: Bus) -> list[int]:
    """Takes topics that were made again as they are. Returns the model versions that are gone,
    which no longer count as stored or live, so that the learner's next one can take over."""
    if not isinstance(bus, KafkaBus):
        raise InputError("accept-loss is for Kafka: the embedded log cannot lose a topic")
    if bus.topics.deleted():
        check_whole(bus)
    with closing(Registry(bus)) as registry:
        lost = [version for version in registry.history.versions if not registry.has(version)]
    _note(bus, lost)
    return lost


def _noted(bus: Bus) -> dict[str, str]:
    """Topics have no ids before Kafka 2.8."""
    found = {str(topic): bus.identity(topic) for topic in NOTED}
    return {topic: name for topic, name in found.items() if not name.endswith(" None")}


def _note(bus: Bus, lost: list[int]) -> None:
    with closing(bus.writer()) as writer:
        writer.write([event_message(TopicsNoted(time.time(), _noted(bus), lost))])


def _holds_a_record(bus: Bus, topic: Topic) -> bool:
    if not any(bus.ends(topic).values()):
        return False
    with closing(bus.reader(topic)) as reader:
        return any(record.value for record in reader.drain())


def identities(bus: Bus) -> list[str]:
    """They change if a topic that is kept for ever is deleted and made again."""
    return [bus.identity(topic) for topic in LASTING]


def check_task(bus: Bus, config: Config) -> int:
    """Refuses a second assay on these topics. What the configuration leaves out of `task` is
    taken from `model.initial`, as it would be on topics of its own. Returns the number of
    events that it has read."""
    with closing(Registry(bus)) as registry:
        events = registry.history.events
    if not (stored := tasks_in(events)):
        return len(events)
    task = config.task
    if config.model.initial and task.lacking():
        from streamagent.formats.model_file import load_model

        task = task.filled_from(load_model(config.model.initial).task)
    # A stored model adds its later classes to those of `model.initial`, but not to written ones.
    check_same_task(config, vars(task), stored[-1], fewer_classes=not config.task.classes)
    return len(events)


def tasks_in(events: Sequence[Event]) -> list[Mapping[str, Any]]:
    return [event.settings["task"] for event in events if isinstance(event, Configured)]


def check_same_task(
    config: Config, ours: Mapping[str, Any], theirs: Mapping[str, Any], *, fewer_classes: bool
) -> None:
    """Classes may be added. Keys that `ours` leaves empty are not compared."""
    mine, stored = set(ours["classes"]), set(theirs["classes"])
    for key, same in (
        ("channels", list(ours["channels"]) == list(theirs["channels"])),
        ("max_steps", ours["max_steps"] == theirs["max_steps"]),
        ("classes", mine >= stored or (fewer_classes and mine <= stored)),
    ):
        if ours[key] and not same:
            here, there = (t[key] if key == "max_steps" else list(t[key]) for t in (ours, theirs))
            raise InputError(
                f"task.{key} is {here}, but the topics of {config.topics.prefix!r} belong to a task"
                f" with {there}: {NEW_TASK}"
            )
