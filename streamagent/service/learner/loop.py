"""The learner: joins runs with their labels, scores them, learns, and publishes model versions."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, closing
from itertools import islice

import structlog

from streamagent.bus import Bus
from streamagent.bus.registry import Registry, event_message
from streamagent.bus.store import Store
from streamagent.config import Config, Policy
from streamagent.formats import model_file
from streamagent.formats.records import LearnerStarted, shape_of
from streamagent.formats.topics import Topic
from streamagent.learning.device import is_cuda_error
from streamagent.messages import Reason
from streamagent.online.loop import Loop
from streamagent.online.monitor import LossMonitor
from streamagent.online.outcome import Outcome
from streamagent.online.score import Coverage, Score
from streamagent.runs.example import SEEDED, digest
from streamagent.service.learner.intake import Intake
from streamagent.service.learner.publisher import Publisher
from streamagent.service.learner.status import LearnerStatus

SCORE_WINDOW = 200
IDLE_SECONDS = 30  # after this long, a single new label is worth a round
PROBE_SECONDS = 2
HOUSEKEEPING_SECONDS = 10

log = structlog.get_logger()


class SupersededError(Exception):
    """Another learner has started on the same topics."""


class LearnerService:
    def __init__(
        self, config: Config, store: Store, status: LearnerStatus, report: Callable[[], None]
    ) -> None:
        """`report` passes `status` on, which also shows that the learner is alive."""
        self.store, self.status, self.report = store, status, report
        self.config = config
        self.wanted = config  # another thread may replace this, to reconfigure the learner
        self.built = False
        self.next_probe = self.next_housekeeping = self.idle_since = time.monotonic()

    def _build(self, publisher: Publisher) -> None:
        """Goes on from the live model's weights, and fills the memory from the store."""
        config, live, pause = self.config, publisher.live(self.config), publisher.history.pause
        self.loop = Loop(config, live, LossMonitor(pause.broken))
        self.status.device = str(self.loop.learner.device)
        self.inherited = live.policy if live else Policy()
        if config.model.initial:
            initial = model_file.load_model(config.model.initial)
            self.inherited = initial.policy
            if config.learning.enabled and shape_of(initial.task) == shape_of(config.task):
                self.loop.seed(initial.examples)
        # Runs from before the latest pause, or its end, have had their say on the limit.
        stored = (
            o if at > pause.at else o._replace(early=None, whole=None)
            for at, o in self.store.outcomes()
        )
        self._start_scores()
        while batch := list(islice(stored, 1_000)):
            self._take([(outcome, True) for outcome in batch])
            self.report()
        self.loop.erase(publisher.history.forgotten)
        self.built = True

    def _start_scores(self) -> None:
        reward, max_steps = self.config.reward, self.config.task.max_steps
        self.live, self.control = (Score(reward, max_steps, SCORE_WINDOW) for _ in range(2))
        self.coverage = Coverage(5 * SCORE_WINDOW)

    def _reconfigure(self, publisher: Publisher) -> None:
        old, new = self.config, self.wanted
        if new is old:
            return
        self.config = new
        larger = new.learning.memory.runs > old.learning.memory.runs
        if larger or new.learning.enabled != old.learning.enabled:
            self._build(publisher)
        self.loop.reconfigure(new)
        for score in self.live, self.control:
            score.reprice(new.reward)

    def serve(self, bus: Bus) -> None:
        """Runs until the bus fails."""
        with ExitStack() as stack:
            registry = stack.enter_context(closing(Registry(bus)))
            self._hold_place(registry)
            writer = stack.enter_context(closing(bus.writer("learner")))
            if not self.status.announced:
                writer.write([event_message(LearnerStarted(time.time(), self.status.name))])
                self.status.announced = True
            registry.refresh()
            self._hold_place(registry)
            intake = Intake(bus, writer, self.store, self.status, stack)
            publisher = Publisher(self.config, registry, writer)
            forgotten = registry.history.forgotten
            intake.forget(forgotten)
            if not self.built:  # from all that there is, or its first model would be a poor one
                intake.catch_up(self.report)
                self._build(publisher)
            self.loop.live = publisher.live(self.config)
            self._erase(forgotten)
            self.loop.take_stock()  # the last round may have been lost with the bus
            self.status.connected = True
            while True:
                self._hold_place(registry)
                self.loop.live = publisher.live(self.config)
                self._reconfigure(publisher)
                if len(forgotten) > len(intake.forgotten):
                    intake.forget(forgotten)
                    self._erase(forgotten)
                backlog, changes = intake.poll()
                self._take(changes)
                publisher.announce(self.loop)
                self._keep_house(bus, intake)
                self.report()
                if self._round_is_due(backlog):
                    self._round(publisher)
                elif not backlog:
                    time.sleep(0.4)
                registry.poll(0)

    def _hold_place(self, registry: Registry) -> None:
        if self.status.announced and registry.history.learner != self.status.name:
            raise SupersededError

    def _erase(self, run_ids: Collection[str]) -> None:
        self.loop.erase(run_ids)
        self._unscore(run_ids)

    def _take(self, changes: list[tuple[Outcome, bool]]) -> None:
        """Scores the published decisions, and only then lets their runs into the memory."""
        self._score(changes)
        self._unscore(outcome.run.run_id for outcome, _ in changes if not outcome.run.label)
        self.loop.add(outcome for outcome, _ in changes)

    def _unscore(self, run_ids: Iterable[str]) -> None:
        for run_id in run_ids:
            self.live.discard(run_id)
            self.control.discard(run_id)

    def _score(self, changes: list[tuple[Outcome, bool]]) -> None:
        for (run, decision, *_, reused), first in changes:
            carried_over = decision.step == 0 and decision.reason is Reason.FINISHED
            if reused or carried_over or self.config.task.expected(run.facts):
                continue
            self.coverage.add(decision, run.label)
            # Before the first model every run finishes, so none is a control.
            control = decision.control and decision.model_version is not None
            for score in (self.live, self.control) if control else (self.live,):
                if run.label and (first or run.run_id in score):
                    score.add(decision, run.label)

    def _round_is_due(self, backlog: int) -> bool:
        loop = self.loop
        if not loop.fresh:
            self.idle_since = time.monotonic()
            return False
        # A few labels matter less to a full memory, and each version takes room.
        patience = max(IDLE_SECONDS, min(len(loop.learner.memory.runs), 60 * IDLE_SECONDS))
        overdue = time.monotonic() - self.idle_since > patience
        return (loop.due() and backlog < 1_000) or (overdue and loop.learner.ready())

    def _round(self, publisher: Publisher) -> None:
        started, status, config = time.monotonic(), self.status, self.config
        learner = self.loop.learner
        updates = learner.updates
        try:
            verdict = self.loop.round(lambda _: self.report())
        except (RuntimeError, FloatingPointError, MemoryError) as error:
            log.error("a learning round failed; the live model stays", cause=str(error))
            status.failed_rounds += 1
            if is_cuda_error(error):
                self.report()
                raise  # only a new process gets a working GPU again
            return
        finally:
            self.idle_since = time.monotonic()
        publisher.registry.refresh()
        if any(digest(i.encode()) not in verdict.model.erased for i in publisher.history.forgotten):
            return  # a run was forgotten during the round
        publisher.publish(config, verdict, self.inherited)
        status.rounds += 1
        status.last_round, status.round_seconds = time.time(), time.monotonic() - started
        status.updates += learner.updates - updates
        status.loss, status.memory_fill = self.loop.learner.loss, self.loop.learner.memory.fill()

    def _keep_house(self, bus: Bus, intake: Intake) -> None:
        status, memory, now = self.status, self.loop.learner.memory, time.monotonic()
        status.live, status.control = self.live.summary(), self.control.summary()
        status.unlabelled_answers = self.coverage.neglected()
        status.memory_runs = len(memory.runs)
        if self.loop.live is None:
            status.memory_labels = Counter(run.label for run in memory.runs.values()).most_common()
        if now >= self.next_probe:
            self.next_probe = now + PROBE_SECONDS
            bus.ends(Topic.LABELS)  # an outage would otherwise look like a quiet day
        if now >= self.next_housekeeping:
            intake.keep([run_id for run_id in memory.runs if not run_id.startswith(SEEDED)])
            intake.expire(self.config)
            self.next_housekeeping = time.monotonic() + HOUSEKEEPING_SECONDS
