"""The learner: joins runs with their labels, scores them, learns, and publishes model versions."""

import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace

import structlog

from streamagent.config import Config
from streamagent.core.learner import Learner
from streamagent.core.model import Model
from streamagent.core.score import Score
from streamagent.errors import InputError
from streamagent.io import codec, model_file
from streamagent.io.bus import DAY, Bus, Record, Topic, Writer
from streamagent.io.formats import LearnerStarted, Promoted, shape_of
from streamagent.io.registry import Registry, event_message
from streamagent.io.store import Joined, Store
from streamagent.service.status import LearnerStatus

SCORE_WINDOW = 200
IDLE_SECONDS = 30  # after this long, a single new label is worth a round
HOUSEKEEPING_SECONDS = 10

log = structlog.get_logger()


class SupersededError(Exception):
    """Another learner has started on the same topics."""


class LearnerService:
    def __init__(self, config: Config, store: Store, report: Callable[[LearnerStatus], None]):
        self.config, self.store, self.report = config, store, report
        self.name = secrets.token_hex(8)
        self.announced = False
        self.decode = codec.label_decoder()
        self.learner = Learner(config)
        self.status = LearnerStatus(device=str(self.learner.device))
        self.live, self.control = (
            Score(config.reward, config.task.max_steps, SCORE_WINDOW) for _ in range(2)
        )
        self.next_housekeeping = self.idle_since = time.monotonic()
        if config.model.initial and config.learning.enabled:
            self._seed(model_file.load_model(config.model.initial))
        for joined in store.all_joined():
            self._take(joined, first=True)

    def _seed(self, initial: Model) -> None:
        """Goes on from the initial model's runs, so that it is not traded for a few new ones."""
        if shape_of(initial.task) == shape_of(self.config.task):
            self.learner.seed(initial.examples)

    def serve(self, bus: Bus) -> None:
        """Runs until the bus fails."""
        with ExitStack() as stack:
            registry = stack.enter_context(closing(Registry(bus)))
            self._hold_place(registry)
            writer = stack.enter_context(closing(bus.writer("learner")))
            writer.write([event_message(LearnerStarted(time.time(), self.name))])
            self.announced = True
            registry.refresh()
            runs, labels = (
                stack.enter_context(closing(bus.reader(topic, self.store.offsets(topic))))
                for topic in (Topic.RUNS, Topic.LABELS)
            )
            self.status.connected = True
            while True:
                self._hold_place(registry)
                new_runs, new_labels = runs.poll(0), labels.poll(0)
                self._ingest(new_runs, new_labels, writer)
                if self._round_is_due(backlog=len(new_runs) + len(new_labels)):
                    self._round(registry, writer)
                self._keep_house(bus)
                self.report(self.status)
                if not (new_runs or new_labels):
                    time.sleep(0.2)
                registry.poll(0)

    def _hold_place(self, registry: Registry) -> None:
        if self.announced and registry.learner != self.name:
            raise SupersededError

    def _ingest(self, runs: Sequence[Record], labels: Sequence[Record], writer: Writer) -> None:
        if not (runs or labels):
            return
        config, store = self.config, self.store
        good, rejections = [], []
        for record in labels:
            for original, item in self.decode(record.value):
                problem = item if isinstance(item, InputError) else None
                if not isinstance(item, InputError):
                    good.append((item, record.timestamp))
                    if item.label not in config.task.classes:
                        problem = InputError(
                            f"the label {item.label!r} is not in task.classes"
                            f" {list(config.task.classes)}; it is kept, and counts once it is"
                        )
                if problem:
                    topic = config.topics.name(Topic.LABELS)
                    rejections.append(codec.rejection_message(topic, record, original, problem))
        if rejections:
            writer.write(rejections)
            log.warning("rejected labels", count=len(rejections))

        decided = [((record.key or b"").decode(), record) for record in runs]
        ids = [label.run_id for label, _ in good] + [run_id for run_id, _ in decided]
        before = {run_id: store.joined(run_id) for run_id in ids}
        with store.transaction():
            for run_id, record in decided:
                store.put_run(run_id, record.timestamp, record.value or b"")
            for label, timestamp in good:
                store.put_label(label, timestamp)
            store.mark_read(Topic.RUNS, runs)
            store.mark_read(Topic.LABELS, labels)
        for run_id, old in before.items():
            if (joined := store.joined(run_id)) and joined != old:
                self._take(joined, first=old is None)

        if accepted := sum(label.label in config.task.classes for label, _ in good):
            self.status.labels += accepted
            self.status.last_label = time.time()
        self.status.rejected_labels += len(rejections)

    def _take(self, joined: Joined, *, first: bool) -> None:
        """Scores the published decision, and only then lets the run into the memory."""
        run, (run_id, label, group) = joined
        if run.shape != shape_of(self.config.task):
            return
        if run.reused:
            if run_id in self.learner.memory.runs:
                self.learner.memory.forget(run_id)
            return
        for score in (self.live, self.control) if run.decision.control else (self.live,):
            if first or run_id in score:
                score.add(run.decision, label)
        if self.config.learning.enabled:
            self.learner.remember(run.example(self.config.task, label, group))

    def _round_is_due(self, backlog: int) -> bool:
        if not self.learner.fresh:
            self.idle_since = time.monotonic()
            return False
        overdue = time.monotonic() - self.idle_since > IDLE_SECONDS
        return (self.learner.due() and backlog < 1_000) or (overdue and self.learner.ready())

    def _round(self, registry: Registry, writer: Writer) -> None:
        started, status = time.monotonic(), self.status
        try:
            model = self.learner.learn(lambda _: self.report(status))
        except (RuntimeError, FloatingPointError, MemoryError) as error:
            log.error("a learning round failed; the live model stays", cause=str(error))
            status.failed_rounds += 1
            return
        finally:
            self.idle_since = time.monotonic()
        version, runs = registry.next_version(), len(self.learner.memory.runs)
        data = model_file.to_bytes(replace(model, version=version))
        self.learner.fresh = 1  # if the write fails, there is still something to publish
        writer.write(
            [*registry.publication(data, runs), event_message(Promoted(time.time(), version))]
        )
        self.learner.fresh = 0
        registry.refresh()
        status.rounds += 1
        status.last_round, status.round_seconds = time.time(), time.monotonic() - started
        status.updates, status.loss = self.learner.updates, self.learner.loss
        status.memory_fill = self.learner.memory.fill()
        log.info("published a model", version=version, runs=runs)

    def _keep_house(self, bus: Bus) -> None:
        status = self.status
        status.live, status.control = self.live.summary(), self.control.summary()
        status.memory_runs = len(self.learner.memory.runs)
        if time.monotonic() < self.next_housekeeping:
            return
        self.next_housekeeping = time.monotonic() + HOUSEKEEPING_SECONDS
        bus.ends(Topic.LABELS)  # an outage would otherwise look like a quiet day
        before = time.time() - self.config.stream.retention_days * DAY
        if lost := self.store.expire(int(before * 1000), self.learner.memory.runs):
            log.warning("labels expired without ever meeting their run", count=lost)
            status.expired_labels += lost
        status.waiting_labels = self.store.waiting_labels()
