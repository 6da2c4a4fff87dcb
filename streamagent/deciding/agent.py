"""Follows interleaved runs and gives each run, and each plate, exactly one decision.

`observe` only files a measurement; `decide` then looks at all runs that are due, in batches.
How measurements are split between calls never changes a decision.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from streamagent.config import Config
from streamagent.deciding.answers import Answer, Judge, is_control
from streamagent.deciding.episode import Episode
from streamagent.deciding.model import AT_ONCE, Model
from streamagent.deciding.plate import Plate
from streamagent.deciding.trail import before
from streamagent.errors import InputError
from streamagent.messages import Correction, Decision, Measurement, Reason
from streamagent.runs.assembly import Run

DRIFT_BOOST = 8  # times as many control runs while recovering from drift, to see the new tails
NEVER = 2**62


@dataclass
class News:
    """What one call of `decide` has brought."""

    decided: list[Episode] = field(default_factory=list)
    plates: list[Plate] = field(default_factory=list)  # that have got their decision
    reviewed: list[Episode] = field(default_factory=list)  # that have got their whole-run answer
    corrections: list[Correction] = field(default_factory=list)


class Agent:
    def __init__(self, config: Config, model: Model | None = None) -> None:
        self.episodes: dict[str, Episode] = {}  # a decided one stays until its owner removes it
        self.plates: dict[str, Plate] = {}  # likewise
        self.open = 0  # runs without a decision
        self._due: dict[Episode, None] = {}  # ordered sets
        self._touched: dict[Plate, None] = {}
        self._news = News()
        self.model = model
        self.use(config, model)

    def use(
        self, config: Config, model: Model | None, *, recovering: bool = False, paused: bool = False
    ) -> None:
        """Open runs meet new settings or a new model at their next decision point."""
        alike = model and self.model and model.encoding == self.model.encoding
        changed, self.config, self.model = model is not self.model, config, model
        self._control_fraction = config.policy.control_fraction * (DRIFT_BOOST if recovering else 1)
        self._judge = model and Judge(config, model, paused=paused)
        self._together = model is not None and config.policy.stop_plates
        for episode in self.episodes.values():
            if changed and episode.decision is None:
                episode.state = episode.state if alike else None
                if episode not in self._due and episode.run.length < episode.due:
                    episode.looked = episode.run.length
            if episode.decision is None and (changed or episode.run.plate):
                self._schedule(episode)

    def adopt(self, episode: Episode) -> Episode:
        self.episodes[episode.run.run_id] = episode
        self.open += episode.decision is None
        if episode.run.plate:
            self._join(episode, episode.run.plate)
        self._schedule(episode)
        return episode

    def _join(self, episode: Episode, name: str) -> Plate:
        if (plate := self.plates.get(name)) is None:
            control = is_control(name, self._control_fraction)
            plate = self.plates[name] = Plate(name, episode.partition, control)
        if plate.decision is None:  # a well that comes after that is a run by itself
            plate.wells[episode.run.run_id] = episode
            self._touched[plate] = None
        return plate

    def observe(
        self, measurement: Measurement, now: float = 0.0, partition: int = 0, ordered: bool = True
    ) -> Episode:
        """Raises InputError if the measurement cannot belong to its run.

        `ordered` says that the measurements of its plate come in the order in which they were sent.
        """
        episode = self.episodes.get(measurement.run_id)
        if episode is None:
            if self.open >= (limit := self.config.stream.max_open_runs):
                raise InputError(f"there are already {limit:,} open runs (stream.max_open_runs)")
            run = Run(measurement.run_id, len(self.config.task.channels))
            episode = self.adopt(Episode(run, partition))
        elif episode.partition != partition:
            raise InputError(
                f"the run began on partition {episode.partition}: give all its messages one key"
            )
        run, episode.seen, length = episode.run, now, episode.run.length
        try:
            if step := run.add(measurement, self.config.stream.reorder_window, episode.decision):
                self._revise(episode, step)
        finally:
            if run.length >= episode.due or run.complete or run.reused:
                self._due[episode] = None
        if run.plate:
            plate = self._join(episode, run.plate)
            plate.seen = now
            if run.length > length:
                plate.heard(episode, length, ordered=ordered)
        return episode

    def _revise(self, episode: Episode, step: int) -> None:
        """A reading that was missing has come, so the policy looks again from there."""
        episode.revised = min(episode.revised or step, step)
        if episode.looked >= step:
            episode.looked, episode.state = step - 1, None
            episode.trail = before(episode.trail, step)
        self._schedule(episode)

    def tend(self, episode: Episode, now: float) -> bool:
        """Stops waiting for what is overdue. Returns whether that changed the run."""
        stream, run = self.config.stream, episode.run
        silence, length = now - episode.seen, run.length
        episode.silent = silence >= stream.timeout_seconds
        # A lone step far ahead may be a stray, so only the run's timeout skips to it.
        while run.ahead and silence >= min(stream.gap_seconds, stream.timeout_seconds):
            stray = run.gap() > stream.reorder_window and min(run.ahead) + 1 not in run.ahead
            if stray and not (episode.silent and run.final):
                break
            run.skip_gap()
        if run.length > length and (plate := self.plate_of(episode)):
            plate.heard(episode, length, ordered=False)
        if run.length > length or (episode.silent and episode.decision is None):
            self._due[episode] = None
            return True
        return False

    def tend_plates(self, now: float, before: float) -> list[Plate]:
        """Stops waiting for overdue wells, and removes the plates that were done by `before`."""
        for plate in self.plates.values():
            if plate.decision is None:
                plate.give_up(now, self.config.stream.gap_seconds, together=self._together)
                self._touched[plate] = None
        gone = [plate for plate in self.plates.values() if plate.decision and plate.seen < before]
        return [self.plates.pop(plate.name) for plate in gone]

    def plate_of(self, episode: Episode) -> Plate | None:
        return self.plates.get(episode.run.plate or "")

    def is_over(self, episode: Episode) -> bool:
        """Whether the run has its decision, and its plate too."""
        plate = self.plate_of(episode)
        return episode.decision is not None and (plate is None or plate.decision is not None)

    def remove(self, episode: Episode) -> None:
        del self.episodes[episode.run.run_id]
        if plate := self.plate_of(episode):
            plate.wells.pop(episode.run.run_id, None)
            plate.absent.discard(episode.run.run_id)

    def decide(self, *, review: bool = True) -> News:
        """To `review` is also to find the whole-run answers of runs that were answered early."""
        finished: list[Episode] = []
        while self._due or self._touched:
            due, self._due = self._due, {}
            if self._judge:
                self._consult(self._judge, (e for e in due if not (e.decision or e.stray)))
            for episode in due:
                self._conclude(episode)
            finished += due
            touched, self._touched = self._touched, {}
            for plate in touched:
                self._review(plate)
        news, self._news = self._news, News()
        if review and self._judge:
            early = (e for e in dict.fromkeys(finished + news.decided) if e.decision and e.early)
            news.reviewed = [
                e for e in early if e.whole is None and e.run.complete and not e.run.reused
            ]
            for start in range(0, len(news.reviewed), AT_ONCE):
                news.corrections += self._judge.review(news.reviewed[start : start + AT_ONCE])
        return news

    def _conclude(self, episode: Episode) -> None:
        """Settles a run that the policy has had its last look at, or says when it looks next."""
        run = episode.run
        if episode.decision is None:
            episode.due = self._next_step(episode)
            if episode.due == NEVER and run.complete:
                reason = Reason.NO_MODEL if self.model is None else Reason.INCOMPLETE
                self._settle(episode, (reason, run.length, None, {}))
            elif (run.reused or episode.silent) and run.length < episode.due and not run.complete:
                reason = Reason.ID_REUSED if run.reused else Reason.TIMEOUT
                self._settle(episode, (reason, run.length, None, {}))
        if plate := self.plate_of(episode):
            self._touched[plate] = None

    def _schedule(self, episode: Episode) -> None:
        run, episode.due = episode.run, self._next_step(episode)
        if run.length >= episode.due or run.complete or run.reused or episode.silent:
            self._due[episode] = None

    def _next_step(self, episode: Episode) -> int:
        if self.model is None or episode.decision is not None or episode.stray:
            return NEVER
        return self.model.points[_next_point(self.model, episode)]

    def _held_up(self, episode: Episode) -> bool:
        """Whether a well must wait until it is known that its plate goes on."""
        plate = self.plate_of(episode) if self._together else None
        if plate is None or plate.decision is not None:
            return False
        ends_there = episode.run.complete and episode.run.length == episode.looked
        return episode.looked > plate.cleared and not ends_there

    def _consult(self, judge: Judge, episodes: Iterable[Episode]) -> None:
        waiting: dict[int, list[Episode]] = defaultdict(list)
        for episode in episodes:
            if episode.run.complete and episode.looked == episode.run.length:
                episode.state = None
            waiting[_next_point(judge.model, episode)].append(episode)
        while waiting:
            point = min(waiting)
            step = judge.model.points[point]
            ready = (e for e in waiting.pop(point) if e.run.length >= step or e.run.complete)
            here = [e for e in ready if not (e.run.plate and self._held_up(e))]
            fresh = [episode for episode in here if episode.state is None]
            for alike in (fresh, [episode for episode in here if episode.state is not None]):
                for start in range(0, len(alike), AT_ONCE):
                    batch = alike[start : start + AT_ONCE]
                    for episode, answer in zip(
                        batch, judge.act(point, batch, self.open), strict=True
                    ):
                        if answer:
                            self._settle(episode, answer)
            for episode in here:
                if episode.decision is None and not self._follows_its_plate(judge, episode):
                    waiting[point + 1].append(episode)

    def _follows_its_plate(self, judge: Judge, episode: Episode) -> bool:
        """Gives a well that was late the answer that its plate's stop calls for."""
        plate = self.plate_of(episode)
        if not (plate and plate.decision and plate.decision.step == episode.looked):
            return False
        if episode.run.run_id in plate.absent:
            for answer in judge.force(episode.looked, [episode], 0) or ():
                self._settle(episode, answer)
        return episode.decision is not None

    def _review(self, plate: Plate) -> None:
        """Once all its wells have been looked at, the plate either stops or goes on."""
        if plate.decision or not plate.assembled or (self._together and plate.awaited()):
            return
        present, task = plate.present(), self.config.task
        undecided = [well for well in present if well.decision is None]
        if not (self._judge and self._together):
            if (
                present
                and not undecided
                and all(well.run.complete or well.silent for well in present)
            ):
                self._free(plate, max(well.run.length for well in present), early=False)
        elif not undecided:
            if end := plate.answered(task):
                self._free(plate, end[0], early=end[1])
        else:
            step, size = min(well.looked for well in undecided), len(plate.samples(task))
            if plate.may_stop(task) and (answers := self._judge.force(step, undecided, size)):
                for well, answer in zip(undecided, answers, strict=True):
                    self._settle(well, answer)
                self._free(plate, step, early=True)
            else:
                plate.cleared = step
                for well in undecided:
                    self._schedule(well)

    def _free(self, plate: Plate, step: int, *, early: bool) -> None:
        plate.free(self.config, self.model.version if self.model else None, step, early=early)
        self._news.plates.append(plate)

    def _settle(self, episode: Episode, answer: Answer) -> None:
        (reason, step, label, probabilities), run, judge = answer, episode.run, self._judge
        plate = self.plate_of(episode)
        control = plate.control if plate else is_control(run.run_id, self._control_fraction)
        shadow, early = (
            self.config.policy.mode == "shadow",
            reason in (Reason.CONFIDENT, Reason.PLATE),
        )
        episode.decision = Decision(
            run.run_id,
            label,
            probabilities,
            step,
            early and not (control or shadow),
            control,
            reason,
            self.model.version if self.model else None,
            shadow,
            bool(judge and (judge.paused or judge.rules.lacking)),
            run.plate,
            run.facts,
        )
        if early:
            episode.early = label
        else:
            episode.whole = label or ""
        episode.state, episode.due = None, NEVER
        self.open -= 1
        self._news.decided.append(episode)


def _next_point(model: Model, episode: Episode) -> int:
    """A run whose end is announced after the policy waited there is looked at again."""
    end = episode.run.final or model.points[-1]
    return bisect_right(model.points, min(episode.looked, end - 1))
