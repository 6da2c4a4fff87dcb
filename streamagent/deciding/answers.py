"""Asks one model about runs, under the rules, and settles those that get their answer."""

import hashlib
import math
from array import array
from collections.abc import Sequence

import numpy as np

from streamagent.config import Config
from streamagent.deciding.episode import Episode
from streamagent.deciding.evidence import Index, Mask
from streamagent.deciding.guard import Doubt
from streamagent.deciding.model import Model
from streamagent.deciding.plate_rule import allowed, risks
from streamagent.deciding.rules import rules_for
from streamagent.deciding.trail import Hold, latest_probabilities, pack_estimates
from streamagent.learning.policy import choices
from streamagent.messages import Correction, Reason
from streamagent.networks import Prefixes
from streamagent.runs.gaps import closed_up

CACHE_BYTES = 1_100_000_000  # for the network's states; other runs read their prefix afresh

# Why and when a run is answered, with its label and its probabilities if it gets them
Answer = tuple[Reason, int, str | None, dict[str, float]]


def is_control(name: str, fraction: float) -> bool:
    """A property of the run's or the plate's name alone, so that every process agrees."""
    digest = hashlib.blake2b(name.encode(), digest_size=8).digest()
    return int.from_bytes(digest) < fraction * 2**64


class Judge:
    def __init__(self, config: Config, model: Model, *, paused: bool) -> None:
        self.config, self.model = config, model
        self.rules = rules_for(config.policy, model, config.task.classes)
        self.paused = paused and config.policy.max_early_loss is not None

    def act(self, point: int, episodes: Sequence[Episode], crowd: int) -> list[Answer | None]:
        """Either all of them have a state, or none has. `crowd` runs compete for the cache."""
        model, step = self.model, self.model.points[point]
        runs = _prefixes(episodes, step)
        states = None if episodes[0].state is None else np.array([e.state for e in episodes])
        look = model.look(point, runs, states)
        answers, eager = choices(look.q)
        ended = np.array([e.run.length <= step and e.run.complete for e in episodes])
        holds = np.zeros(len(episodes), np.int64)
        if len(rows := (eager & ~ended).nonzero()[0]):
            wells = np.array([episodes[i].run.plate is not None for i in rows])
            holds[rows] = self.rules.holds(step, look.probabilities[rows], answers[rows], wells)
            rows = rows[holds[rows] == 0]
            holds[rows] = self._own_holds(point, _rows(runs, rows))
        refusals = self._refusals(point, runs, look.probabilities, answers, ended)
        steps = np.minimum(runs.lengths, step)
        estimates = pack_estimates(steps, model.version, holds, look.probabilities, look.q)
        waits = (~ended & (~eager | (holds > 0))).tolist()
        room, unread = (
            CACHE_BYTES // look.states[0].nbytes,
            model.guard.unread(runs.values).tolist(),
        )
        following = model.points[min(point + 1, len(model.points) - 1)]
        held_back = (holds == Hold.PAUSED.value).tolist()
        found: list[Answer | None] = []
        for i, episode in enumerate(episodes):
            episode.trail += estimates[i]
            if not waits[i]:
                reason = Reason.FINISHED if ended[i] else Reason.CONFIDENT
                found.append(
                    self._answer(
                        reason, int(steps[i]), look.probabilities[i], answers[i], refusals[i]
                    )
                )
                continue
            found.append(None)
            run, episode.looked, episode.state = episode.run, step, look.states[i]
            if held_back[i] and episode.early is None:
                episode.early = model.task.classes[answers[i]]
            if unread[i]:
                episode.state = None
            elif run.plate or (run.length < following and not run.complete):  # outlives the batch
                cached = crowd <= room or hash(run.run_id) % crowd < room
                episode.state = look.states[i].copy() if cached else None
        return found

    def _own_holds(self, point: int, runs: Prefixes) -> Index:
        """What speaks against an early answer in a run itself, whatever that answer is."""
        holds = np.full(len(runs.lengths), Hold.PAUSED.value * self.paused)
        if not len(holds):
            return holds
        if self.config.policy.guard:
            holds[self.model.guard.doubts(point, runs.values, runs.lengths) > 0] = Hold.GUARD
        holds[self.model.guard.gaps(point, runs.values)] = Hold.GAPS
        if self.config.task.controls:
            holds[[bool(self.config.task.expected(own)) for own in runs.facts]] = Hold.CONTROL_WELL
        return holds

    def _refusals(
        self, point: int, runs: Prefixes, beliefs: np.ndarray, answers: Index, ended: Mask
    ) -> list[Reason | None]:
        """Why each run that has ended gets no label, if it gets none."""
        refusals: list[Reason | None] = [None] * len(ended)
        if len(rows := ended.nonzero()[0]):
            guard, (values, lengths, _) = self.model.guard, _rows(runs, rows)
            doubts = guard.doubts(point, values, lengths) * self.config.policy.guard
            for i, doubt, short in zip(rows, doubts, guard.cut_short(values), strict=True):
                refusals[i] = Reason.INCOMPLETE if short else Doubt(doubt).reason
            if len(gaps := rows[guard.paused(values)]):
                for i in gaps[answers[gaps] != self._without_gaps(point, _rows(runs, gaps))]:
                    refusals[i] = refusals[i] or Reason.INCOMPLETE
            for i in rows[self.rules.bars(beliefs[rows], answers[rows])]:
                refusals[i] = refusals[i] or Reason.INDETERMINATE
        return refusals

    def _without_gaps(self, point: int, runs: Prefixes) -> Index:
        """Ended runs' answers if their gaps were pauses, in which nothing happened."""
        values = closed_up(runs.values)
        lengths = (~np.isnan(values).all(1)).sum(1)
        answers: Index = choices(self.model.look(point, Prefixes(values, lengths, runs.facts)).q)[0]
        return answers

    def _answer(
        self,
        reason: Reason,
        step: int,
        beliefs: np.ndarray,
        answer: int,
        refusal: Reason | None = None,
    ) -> Answer:
        if refusal:
            return refusal, step, None, {}
        classes = self.model.task.classes
        return (
            reason,
            step,
            classes[answer],
            dict(zip(classes, beliefs.round(6).tolist(), strict=True)),
        )

    def force(self, step: int, wells: Sequence[Episode], plate_size: int) -> list[Answer] | None:
        """The answers of a plate's undecided wells if it is stopped now, or None if it goes on.

        `plate_size` counts its samples, or is 0 if it has been stopped already.
        """
        model = self.model
        trails = [well.trail for well in wells]
        if (
            beliefs := latest_probabilities(trails, len(model.errors), step, model.version)
        ) is None:
            return None  # another model has taken over since
        answers = (beliefs @ model.errors).argmin(1)
        expected = self.config.task.expected
        if len(rows := np.flatnonzero([not expected(well.run.facts) for well in wells])):
            risk = risks(beliefs[rows], model.errors).sum()
            most = allowed(self.rules.plate_threshold, step / model.points[-1])
            if plate_size and risk > most * plate_size:
                return None
            runs, point = _prefixes([wells[i] for i in rows], step), model.points.index(step)
            if (
                not self.rules.may_force(step, answers[rows]).all()
                or self._own_holds(point, runs).any()
            ):
                return None
        refusals: list[Reason | None] = [None] * len(wells)
        if controls := sorted(set(range(len(wells))) - set(rows)):  # a dead one must not pass
            values, lengths, _ = _prefixes([wells[i] for i in controls], step)
            doubts = model.guard.doubts(model.points.index(step), values, lengths)
            for i, doubt in zip(controls, doubts * self.config.policy.guard, strict=True):
                refusals[i] = Doubt(doubt).reason
        found = zip(beliefs, answers, refusals, strict=True)
        return [self._answer(Reason.PLATE, step, *own) for own in found]

    def review(self, episodes: Sequence[Episode]) -> list[Correction]:
        """Gives their whole-run answers to runs that were answered early and then finished."""
        model, point, corrections = self.model, len(self.model.points) - 1, []
        runs = _prefixes(episodes, model.points[point])
        look = model.look(point, runs)
        answers, _ = choices(look.q)
        refusals = self._refusals(
            point, runs, look.probabilities, answers, np.ones(len(episodes), bool)
        )
        rows = zip(episodes, look.probabilities, answers, refusals, strict=True)
        for episode, own, answer, refusal in rows:
            run, early = episode.run, str(episode.early)
            _, step, label, beliefs = self._answer(
                Reason.FINISHED, run.length, own, answer, refusal
            )
            episode.whole = label or ""
            if label and label != early:
                about = early, label, beliefs, step, model.version, run.plate
                corrections.append(Correction(run.run_id, *about))
        return corrections


def _prefixes(episodes: Sequence[Episode], step: int) -> Prefixes:
    runs = [episode.run for episode in episodes]
    channels = runs[0].channels
    size = step * channels
    flat = array("f")
    for run in runs:
        flat += run.prefix[:size]
        if run.length < step:
            flat += array("f", [math.nan]) * (size - len(run.prefix))
    values = np.frombuffer(flat, np.float32).reshape(-1, step, channels).transpose(0, 2, 1)
    return Prefixes(values, np.array([run.length for run in runs]), [run.facts for run in runs])


def _rows(runs: Prefixes, rows: Index) -> Prefixes:
    return Prefixes(runs.values[rows], runs.lengths[rows], [runs.facts[i] for i in rows])
