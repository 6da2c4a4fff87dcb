"""The learner: joins runs with their labels, scores them, learns, and publishes model versions."""

import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing

import structlog

from streamagent.config import Config
from streamagent.core.coach import Coach
from streamagent.core.score import Score
from streamagent.errors import InputError
from streamagent.io import codec, model_file
from streamagent.io.bus import DAY, Bus, Record, Topic, Writer
from streamagent.io.formats import LearnerStarted, shape_of
from streamagent.io.registry import Registry, event_message
from streamagent.io.store import Joined, Store
from streamagent.service.publisher import Publisher
from streamagent.service.status import LearnerStatus

SCORE_WINDOW = 200
IDLE_SECONDS = 30  # after this long, a single new label is worth a round
HOUSEKEEPING_SECONDS = 10

log = structlog.get_logger()


class SupersededError(Exception):
    """Another learner has started on the same topics."""


class LearnerService:
    def __init__(self, config: Config, store: Store, report: Callable[[LearnerStatus], None]):
        self.store, self.report = store, report
        self.wanted = config  # another thread may replace this, to reconfigure the learner
        self.name = secrets.token_hex(8)
        self.announced = False
        self.decode = codec.label_decoder()
        self.status = LearnerStatus()
        self.next_housekeeping = self.idle_since = time.monotonic()
        self._build(config)

    def _build(self, config: Config) -> None:
        """Fills the scores and the memory from the store."""
        self.config, self.coach = config, Coach(config)
        self.status.device = str(self.coach.learner.device)
        self.live, self.control = (
            Score(config.reward, config.task.max_steps, SCORE_WINDOW) for _ in range(2)
        )
        if config.model.initial and config.learning.enabled:
            # Going on from the initial model's runs, it is not traded for a few new ones.
            initial = model_file.load_model(config.model.initial)
            if shape_of(initial.task) == shape_of(config.task):
                self.coach.learner.seed(initial.examples)
        for joined in self.store.all_joined():
            self._take(joined, first=True)

    def _take_stock(self, publisher: Publisher) -> None:
        """Works out whether the memory or the settings are ahead of the live model."""
        if self.config.learning.enabled:
            live, _ = publisher.incumbents(self.config)
            learner, known = self.coach.learner, live.held_out if live else {}
            learner.fresh = sum(run.key not in known for run in learner.memory.runs.values())
            if live and self.coach.outdated(live):
                learner.fresh = len(learner.memory.runs)

    def _reconfigure(self, publisher: Publisher) -> None:
        old, self.config = self.config, self.wanted
        before, after = ((c.reward, c.learning, c.policy.guarantees) for c in (old, self.config))
        if before != after:
            self._build(self.config)
            self._take_stock(publisher)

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
            publisher = Publisher(registry, writer)
            self._take_stock(publisher)
            self.status.connected = True
            while True:
                self._hold_place(registry)
                self._reconfigure(publisher)
                new_runs, new_labels = runs.poll(0), labels.poll(0)
                self._ingest(new_runs, new_labels, writer)
                publisher.announce_drift(self.coach.recovering)
                if self._round_is_due(backlog=len(new_runs) + len(new_labels)):
                    self._round(publisher)
                self._keep_house(bus)
                self.report(self.status)
                if not (new_runs or new_labels):
                    time.sleep(0.2)
                registry.poll(0)

    def _hold_place(self, registry: Registry) -> None:
        if self.announced and registry.history.learner != self.name:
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
            self.coach.forget(run_id)
            return
        for score in (self.live, self.control) if run.decision.control else (self.live,):
            if first or run_id in score:
                score.add(run.decision, label)
        if self.config.learning.enabled:
            example = run.example(self.config.task, label, group)
            self.coach.add(example, run.decision if first else None)

    def _round_is_due(self, backlog: int) -> bool:
        learner = self.coach.learner
        if not learner.fresh:
            self.idle_since = time.monotonic()
            return False
        # A few labels matter less to a full memory, and each version takes room.
        overdue = time.monotonic() - self.idle_since > max(IDLE_SECONDS, len(learner.memory.runs))
        return (self.coach.due() and backlog < 1_000) or (overdue and learner.ready())

    def _round(self, publisher: Publisher) -> None:
        started, status, config = time.monotonic(), self.status, self.config
        try:
            verdict = self.coach.round(*publisher.incumbents(config), lambda _: self.report(status))
        except (RuntimeError, FloatingPointError, MemoryError) as error:
            log.error("a learning round failed; the live model stays", cause=str(error))
            status.failed_rounds += 1
            return
        finally:
            self.idle_since = time.monotonic()
        publisher.publish(config, verdict)
        status.rounds += 1
        status.last_round, status.round_seconds = time.time(), time.monotonic() - started
        status.updates += config.learning.updates
        status.loss, status.memory_fill = self.coach.learner.loss, self.coach.learner.memory.fill()

    def _keep_house(self, bus: Bus) -> None:
        status = self.status
        status.live, status.control = self.live.summary(), self.control.summary()
        status.memory_runs = len(self.coach.learner.memory.runs)
        if time.monotonic() < self.next_housekeeping:
            return
        self.next_housekeeping = time.monotonic() + HOUSEKEEPING_SECONDS
        bus.ends(Topic.LABELS)  # an outage would otherwise look like a quiet day
        before = time.time() - self.config.stream.retention_days * DAY
        kept = [run.run_id for run in self.coach.learner.examples()]
        if lost := self.store.expire(int(before * 1000), kept):
            log.warning("labels expired without ever meeting their run", count=lost)
            status.expired_labels += lost
        status.waiting_labels = self.store.waiting_labels()
