"""The decider: measurements in, decisions out, exactly once.

A decision is committed at once, with its run's state. About once a second a checkpoint also
commits every changed run, the rejections and the input offsets. After a crash, input since the
last checkpoint is read again: a decided run takes it as repeats, which change nothing.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import structlog

from streamagent.bus import Claim
from streamagent.deciding.agent import Agent, News
from streamagent.deciding.episode import Episode
from streamagent.errors import InputError
from streamagent.formats import codec, mapping
from streamagent.formats.records import run_in_state
from streamagent.formats.topics import DAY, Offsets, Outgoing, Record, Topic
from streamagent.messages import Measurement
from streamagent.service.decider.ledger import TAIL_GROWTH, Ledger, erasures, plate_change
from streamagent.service.decider.setup import Activity, Setup
from streamagent.service.metrics import DeciderMetrics

CHECKPOINT_SECONDS = 1.0
POLL_SECONDS = 0.25
LINGER_SECONDS = 600  # a finished run's values are kept this long, to tell repeats from reuse
GRACE_SECONDS = 3_600  # after a restore, instruments get this long to resend what they held
MOST_CHANGES = 5_000  # that time alone causes in one transaction, which must stay short
UNKEYED = "the topic has several partitions, so each message needs a key, such as its run id"
SCATTERED = (
    "several deciders share the topic, so a well's key must be its plate, and not its run id"
)

log = structlog.get_logger()


class Decider:
    """Serves one claim from its restore until it fails or must be restored again."""

    def __init__(
        self, setup: Setup, claim: Claim, metrics: DeciderMetrics, activity: Activity
    ) -> None:
        config, self.claim, self.metrics = setup.config, claim, metrics
        self.decode = mapping.measurement_decoder(config.task, config.input)
        self.agent, self.ledger = Agent(config), Ledger(config.task)
        self._use(setup)
        traces: list[Record] = []
        episodes, self.agent.plates = self.ledger.restore(self._changelog(traces))
        self.shared = len(claim.positions()) < claim.partitions
        activity.episodes, activity.plates = self.agent.episodes, self.agent.plates
        now, stream = time.time(), config.stream
        self._mark_strays([episode for episode in episodes if episode.decision is None])
        for episode in episodes:
            episode.seen = max(episode.seen, now - max(0, stream.timeout_seconds - GRACE_SECONDS))
            self.agent.adopt(episode)
        if claim.skipped:
            log.error("retention removed measurements before they were read", lost=claim.skipped)
            metrics.skipped.inc(claim.skipped)

        self.changed: set[Episode] = set()
        self.outbox: list[Outgoing] = []  # goes out with the next checkpoint
        if claim.forgotten:
            self._erase(traces, now)
        self.next_checkpoint = 0.0  # on the monotonic clock
        self.next_sweep = now + min(stream.gap_seconds, stream.timeout_seconds)
        self.probe: tuple[float, Offsets] | None = None  # the input's end at some moment
        self.accepted = self.rejected = self.after_stop = 0  # since the last checkpoint

    def _changelog(self, traces: list[Record]) -> Iterator[Record]:
        """The records of forgotten runs go to `traces` instead."""
        for record in self.claim.restore():
            if self.claim.forgotten and run_in_state(record.key) in self.claim.forgotten:
                traces.append(record)
            else:
                yield record

    def _erase(self, traces: list[Record], now: float) -> None:
        """A plate goes on without a forgotten well, as it would if the well had never begun."""
        plates = self.agent.plates
        self.outbox += erasures(traces, now)
        for plate in [plate for plate in plates.values() if not (plate.decision or plate.wells)]:
            self.outbox.append(plate_change(plates.pop(plate.name), gone=True))

    def _use(self, setup: Setup) -> None:
        self.setup, self.config, self.config_hash = setup, setup.config, setup.config.digest()
        self.agent.use(setup.config, setup.model, recovering=setup.recovering, paused=setup.paused)

    def step(self, current: Callable[[], Setup], *, closing: bool = False) -> None:
        """One micro-batch."""
        records = [] if closing else self.claim.poll(POLL_SECONDS)
        if (setup := current()) != self.setup:
            self._use(setup)
        now, episodes = time.time(), self.agent.episodes
        known = len(episodes)
        arrivals = self._observe(records, now)
        self._mark_strays(list(islice(reversed(episodes.values()), len(episodes) - known)))
        checkpoint = closing or bool(self.outbox) or time.monotonic() >= self.next_checkpoint
        if checkpoint and not closing:
            self._keep_up(now)
        news = self.agent.decide()
        if news.decided or news.plates or news.reviewed or checkpoint:
            self._commit(news, arrivals, checkpoint)

    def _observe(self, records: Sequence[Record], now: float) -> list[tuple[Episode, int, int]]:
        """Returns each accepted measurement's run, the run's length then, and its timestamp."""
        arrivals = []
        observe, decode, retired = self.agent.observe, self.decode, self.ledger.retired
        needs_key, forgotten = self.claim.partitions > 1, self.claim.forgotten
        for record in records:
            for original, item in decode(record.value, record.key):
                try:
                    if not isinstance(item, Measurement):
                        raise item
                    if item.run_id in forgotten:
                        original = b""  # or its rejection would keep the values
                        raise InputError(
                            f"the run {item.run_id!r} was forgotten: a new run needs its own id"
                        )
                    if needs_key and record.key is None:
                        raise InputError(UNKEYED)
                    if item.run_id in retired:
                        self.outbox += self.ledger.note_reuse(item)
                        raise InputError(
                            f"the run {item.run_id!r} is over and has its decision:"
                            " a new run needs its own id"
                        )
                    # Wells that are keyed by their own ids lie on several partitions.
                    scattered = item.plate and needs_key and record.key == item.run_id.encode()
                    if scattered and self.shared:
                        raise InputError(SCATTERED)
                    episode = observe(item, now, record.partition, not scattered)
                except InputError as error:
                    self._reject(record, original, item, error)
                    continue
                arrivals.append((episode, episode.run.length, record.timestamp))
                if episode.decision is not None:
                    plate = episode.run.plate and self.agent.plate_of(episode)
                    if (end := plate.decision if plate else episode.decision) and end.stop:
                        self.after_stop += (item.step or episode.run.length) > end.step
        self.changed.update(episode for episode, _, _ in arrivals)
        self.accepted += len(arrivals)
        return arrivals

    def _mark_strays(self, new: Sequence[Episode]) -> None:
        strays = self.claim.strays({episode.run.run_id: episode.partition for episode in new})
        for episode in new:
            episode.stray = episode.run.run_id in strays

    def _reject(self, record: Record, original: bytes, item: object, error: InputError) -> None:
        topic = self.config.topics.name(Topic.MEASUREMENTS)
        self.outbox.append(codec.rejection_message(topic, record, original, error))
        if not self.rejected:
            log.warning("rejected a measurement", cause=str(error)[:200], offset=record.offset)
        self.rejected += 1
        if isinstance(item, Measurement) and (episode := self.agent.episodes.get(item.run_id)):
            self.changed.add(episode)  # it remembers a conflict

    def _keep_up(self, now: float) -> None:
        """Measures the lag. Silence counts only up to a moment whose input has all been read."""
        if time.monotonic() < self.next_checkpoint:
            return
        self.next_checkpoint = time.monotonic() + CHECKPOINT_SECONDS
        positions, ends = self.claim.positions(), self.claim.ends()
        self.metrics.lag.set(sum(max(0, end - positions[p]) for p, end in ends.items()))
        at, target = self.probe = self.probe or (now, ends)
        if all(positions[p] >= end for p, end in target.items()):
            self.probe = None
            if at >= self.next_sweep:
                self.next_sweep = at + len(self.agent.episodes) / 20_000
                self._sweep(at)

    def _sweep(self, now: float) -> None:
        agent, stream = self.agent, self.config.stream
        excess = len(agent.episodes) - agent.open - stream.max_open_runs
        timeout, linger = stream.timeout_seconds, min(stream.timeout_seconds, LINGER_SECONDS)
        changes = 0
        for episode in list(agent.episodes.values()):
            if agent.tend(episode, now):
                self.changed.add(episode)
                changes += 1
            elif (
                agent.is_over(episode)
                and episode not in self.changed
                and (
                    now - episode.seen >= (linger if episode.run.complete else timeout)
                    or excess > 0
                )
            ):
                agent.remove(episode)
                self.outbox += self.ledger.retire(episode, now)
                changes, excess = changes + 1, excess - 1
            if changes >= MOST_CHANGES:
                self.next_sweep = now
                break
        before = now - stream.retention_days * DAY
        self.outbox += self.ledger.expire(before, MOST_CHANGES)
        self.outbox += [plate_change(plate, gone=True) for plate in agent.tend_plates(now, before)]

    def _commit(
        self, news: News, arrivals: list[tuple[Episode, int, int]], checkpoint: bool
    ) -> None:
        now = time.time()
        measured: dict[Episode, float] = {}  # when each deciding measurement was sent
        for episode, length, timestamp in arrivals if news.decided else ():
            if episode.decision is not None and length >= episode.decision.step:
                measured.setdefault(episode, timestamp / 1000)
        messages = list(self._announcements(news, measured, now))
        # The learner needs the wells of a stopped plate as far as they have come.
        stopped = {well for plate in news.plates for well in plate.wells.values()}
        saving = stopped.union(news.decided, news.reviewed, self.changed if checkpoint else ())
        for episode in saving:
            messages += self.ledger.save(episode, 1.0 if episode in stopped else TAIL_GROWTH)
        plates = {plate for episode in saving if (plate := self.agent.plate_of(episode))}
        messages += map(plate_change, plates)
        self.claim.commit(messages + self.outbox, checkpoint=checkpoint)
        self.changed -= saving
        self.outbox = []

        now = time.time()
        self.metrics.count(
            news, self.config.task.max_steps, {e: now - at for e, at in measured.items()}
        )
        self.metrics.open_runs.set(self.agent.open)
        if checkpoint:
            self.metrics.measurements.inc(self.accepted)
            self.metrics.rejections.inc(self.rejected)
            self.metrics.after_stop.inc(self.after_stop)
            self.accepted = self.rejected = self.after_stop = 0

    def _announcements(
        self, news: News, measured: dict[Episode, float], now: float
    ) -> Iterator[Outgoing]:
        for episode in news.decided:
            sent = measured.get(episode, now)
            episode.config_hash = self.config_hash
            episode.decision_id = codec.decision_id(episode.run.run_id, sent)
            if episode.decision:
                yield codec.decision_message(episode.decision, self.config_hash, sent, now)
        for plate in news.plates:
            if plate.decision:
                yield codec.plate_message(plate.decision, self.config_hash, now)
        for correction in news.corrections:
            decision_id = self.agent.episodes[correction.run_id].decision_id
            yield codec.correction_message(correction, decision_id, now)
