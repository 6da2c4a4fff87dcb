"""Starts a changed task under a new prefix with what the service had under the old one.

Nothing under the old prefix is changed. Its runs go to the new memory topic and not to the runs
topic, so they are learned from and can get late labels, but are no decisions of the new task.
"""

import shutil
import tempfile
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from filelock import FileLock, Timeout

from streamagent.bus import Bus, past
from streamagent.bus.connect import connect
from streamagent.bus.installation import tasks_in
from streamagent.bus.registry import Registry, event_message, forgetting_messages
from streamagent.bus.store import Remembered, Store
from streamagent.bus.versions import load_live
from streamagent.config import Config, Role, Task
from streamagent.errors import InputError
from streamagent.formats.codec import label_message
from streamagent.formats.model_file import load_model
from streamagent.formats.records import CarriedOver, RunRecord, pack, shape_of
from streamagent.formats.topics import Outgoing, Topic
from streamagent.messages import Decision, Reason
from streamagent.runs.example import Example
from streamagent.service.bench.parts import progress_folder
from streamagent.service.bench.results import Results, progress_file
from streamagent.service.decider.ledger import Ledger
from streamagent.service.learner.intake import BATCH, Intake
from streamagent.service.learner.status import LearnerStatus

_Run = tuple[float, Example, str | None]  # with when it was recorded, and its answer


@dataclass
class Carried:
    labelled: int = 0
    unlabelled: int = 0
    left: int = 0  # runs that do not fit the new task
    cause: str = ""  # why not
    had_initial: bool = False


def carry_over(config: Config, prefix: str, initial: Path | None) -> Carried:
    """`initial` is the old `model.initial`, whose runs no topic holds."""
    if prefix == config.topics.prefix:
        raise InputError(f"topics.prefix is still {prefix!r}: give the changed task a new one")
    if config.model.initial:
        model = load_model(config.model.initial)
        config = config.for_task(model.task, model.interval)
    config = config.with_whole_task()
    old = replace(config, topics=replace(config.topics, prefix=prefix))
    with ExitStack() as stack:
        source = stack.enter_context(closing(connect(old, create=False)))
        _hold_state_dir(config, stack)
        registry = stack.enter_context(closing(Registry(source)))
        if not tasks_in(registry.history.events):
            raise InputError(f"no service has run under the prefix {prefix!r}")
        old, forgotten = past.as_served(source, old), registry.history.forgotten
        markers, store = _markers(source, old), _store(source, old, config.task, forgotten, stack)
        _check_delivered(source, old, stack)
        runs = _runs(store, registry, initial)

        partitions = len(source.ends(Topic.STATE))
        made = replace(config, topics=replace(config.topics, partitions=partitions))
        target = stack.enter_context(closing(connect(made)))
        _check_unused(target, config, partitions)
        carried = Carried(cause=_misfit(old, config), had_initial=registry.history.has_initial)
        messages = chain(
            forgetting_messages(forgotten, time.time()),
            markers,
            _remembered(runs, old.task, config.task, carried),
            (label_message(w) for w in store.labels_that_wait() if w.label in config.task.classes),
            [event_message(CarriedOver(time.time(), prefix))],
        )
        with closing(target.writer()) as writer:
            while batch := list(islice(messages, BATCH)):
                writer.write(batch)
        if progress_folder(old).exists():  # or exports would be decided, and tables begun, again
            shutil.copytree(progress_folder(old), progress_folder(config), dirs_exist_ok=True)
    return carried


def _hold_state_dir(config: Config, stack: ExitStack) -> None:
    for role in (Role.DECIDER, Role.LEARNER) if config.state_dir.exists() else ():
        try:
            stack.enter_context(FileLock(config.state_dir / f"{role}.lock", timeout=0))
        except Timeout:
            raise InputError(f"a {role} is running in {config.state_dir}: stop it first") from None


def _markers(bus: Bus, old: Config) -> list[Outgoing]:
    """Refuses to leave a run behind without its decision."""
    remedy = "let the service finish them under its old configuration, and stop it"
    with closing(bus.reader(Topic.MEASUREMENTS, bus.checkpoints())) as reader:
        if next(reader.drain(), None):
            raise InputError(f"{old.topics.prefix!r} has unread measurements: {remedy}")
    ledger = Ledger(old.task)
    episodes, plates = ledger.restore(
        r for r in past.read(bus, Topic.STATE) if b":" in (r.key or b"")
    )
    if unfinished := [episode.run.run_id for episode in episodes if episode.decision is None]:
        raise InputError(f"{len(unfinished):,} runs such as {unfinished[0]!r} are open: {remedy}")
    return list(ledger.markers(episodes, plates.values()))


def _check_delivered(bus: Bus, old: Config, stack: ExitStack) -> None:
    """The new service reads only its own topics. An output that the old one never had is owed
    nothing."""
    paths = {"output.webhook": progress_file(old)} if old.output.posts else {}
    if old.output.folder:
        paths["output.folder"] = progress_file(old, old.output.folder)
    for key, path in paths.items():
        if path.exists() and next(Results(bus, path, stack).rest(), None):
            raise InputError(
                f"{key} has not taken all results of {old.topics.prefix!r}: let the service deliver"
                " them under its old configuration, and stop it. To give them up, take that key"
                " out for this command"
            )


class _NoWriter:
    """Keeps the old service's labels from being rejected a second time."""

    def write(self, messages: Sequence[Outgoing]) -> None: ...

    def close(self) -> None: ...


def _store(
    bus: Bus, old: Config, task: Task, forgotten: Collection[str], stack: ExitStack
) -> Store:
    """The old learner's store, built afresh, since the learner may not have read all.

    It knows the classes of both tasks, or a label would outlast its correction to a dropped one.
    """
    classes = tuple(dict.fromkeys((*old.task.classes, *task.classes)))
    config = replace(old, task=replace(old.task, classes=classes))
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    store = stack.enter_context(closing(Store(replace(config, state_dir=folder))))
    intake = Intake(bus, _NoWriter(), store, LearnerStatus(), stack)
    intake.forget(forgotten)
    intake.catch_up(lambda: None)
    return store


def _runs(store: Store, registry: Registry, initial: Path | None) -> list[_Run]:
    """The oldest first. Those that drift has outdated stay behind."""
    old, forgotten = store.config, registry.history.forgotten
    runs = [(at, o.run, o.whole or o.decision.label) for at, o in store.outcomes() if not o.reused]
    if initial:
        model = load_model(initial)
        old.task.check_same_shape(model.task)
        seeded = (replace(run, run_id=run.name) for run in model.examples)
        taken = {run.run_id for _, run, _ in runs} | set(forgotten)
        runs = [(0.0, run, None) for run in seeded if run.run_id not in taken] + runs
    served = replace(
        old, model=replace(old.model, initial=None), task=replace(old.task, classes=())
    )
    live, keys = load_live(served, registry, lambda _: None), [run.key for _, run, _ in runs]
    return runs[live.outdated(keys) :] if live else runs


def _check_unused(bus: Bus, config: Config, partitions: int) -> None:
    with closing(Registry(bus)) as registry:
        if tasks_in(registry.history.events):
            raise InputError(
                f"a service has already run under {config.topics.prefix!r}: choose a new prefix"
            )
    if {len(bus.ends(topic)) for topic in (Topic.MEASUREMENTS, Topic.STATE)} != {partitions}:
        raise InputError(
            f"the measurements and state topics need {partitions} partitions, as the old ones have"
        )


def _misfit(old: Config, new: Config) -> str:
    """Why the old runs cannot teach the new task, if so."""
    if lacking := [name for name in new.task.channels if name not in old.task.channels]:
        return f"they lack the channels {lacking}"
    intervals = {old.input.interval_seconds, new.input.interval_seconds} - {None}
    return "their steps have another interval" if len(intervals) > 1 else ""


def _remembered(runs: Sequence[_Run], old: Task, new: Task, carried: Carried) -> Iterator[Outgoing]:
    if carried.cause:
        carried.left = len(runs)
        return
    rows = [old.channels.index(name) for name in new.channels]
    for at, run, answer in runs:
        values, timestamp = run.values[rows, : new.max_steps], round(at * 1000)
        # A run that reached the old limit might have gone on under a higher one.
        steps = values.shape[1]
        complete = steps == new.max_steps or (run.complete and steps < old.max_steps)
        # An answer stands in for a missing label in the class shares, unless its class has gone.
        answer = answer if {answer, run.label or answer} <= set(new.classes) else None
        none = Decision(run.run_id, answer, {}, 0, False, run.unbiased, Reason.FINISHED, None)
        none = replace(none, plate=run.plate, facts=run.facts)
        record = RunRecord(
            shape_of(new), none, values.T.tobytes(), complete, False, run.group, b"", ""
        )
        labels = (
            [(run.label, run.group, timestamp, 0)] if run.label and run.label in new.classes else []
        )
        carried.labelled += bool(labels)
        carried.unlabelled += not labels
        remembered = Remembered(timestamp, pack(record), labels)
        yield Outgoing(Topic.MEMORY, run.run_id.encode(), pack(remembered), 0)
