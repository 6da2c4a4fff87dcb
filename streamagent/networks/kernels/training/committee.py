"""Trains the summary networks by gradient steps, all members in one product."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from streamagent.config import Task
from streamagent.learning.arrays import Numbers, take
from streamagent.learning.batch import Batch
from streamagent.learning.descent import AdamW
from streamagent.learning.kept import Kept
from streamagent.messages import Facts
from streamagent.networks import Weights
from streamagent.networks.kernels.signals import Scales
from streamagent.networks.kernels.summary import Inputs, Members, faded, summarise, word
from streamagent.networks.trainable import take_over

# Chosen on held-out plates of the training files. Wider or more members gained nothing.
MEMBERS, WIDTH, DRAWS = 4, 64, 256
LEARNING_RATE, DECAY, NOISE = 0.01, 0.1, 0.03
BALANCE = 0.3  # a class is drawn more often by this power of how rare it is
DROPPED = 0.3  # the share of facts that training hides, so that the curve alone works too
WRONG = 0.1  # the share of runs that it tells another's facts, so that the curve can overrule them
WARM_UP = 10  # updates; a new optimiser's first steps would otherwise undo what was carried over
SAMPLE = 300  # runs that the features are standardised by, which bounds the medians' time
MOST_WORDS = 5_000  # a fact with more values than this is an id, which teaches nothing


class Cases(NamedTuple):
    """Runs as the members take them."""

    inputs: Tensor  # runs x points x inputs
    rows: Tensor  # runs x facts x 2; see `Inputs.facts`
    shares: Tensor
    labels: Tensor
    folds: Tensor  # the member that never learns from the run
    seen: Tensor  # runs x points; where the run is judged

    def told(self, runs: Tensor, random: torch.Generator) -> tuple[Tensor, Tensor]:
        """These runs' `rows` and `shares`, with some facts hidden."""
        kept = torch.rand(*runs.shape, self.rows.shape[1], 1, generator=random) > DROPPED
        return self.rows[runs], self.shares[runs] * kept.to(runs.device)


def _features(values: Tensor, scales: Scales[Tensor], points: Sequence[int]) -> Iterator[Numbers]:
    levels = scales.levels_of(scales.signals(values)).cpu().numpy()
    return (summarise(levels[:step], points[-1]) for step in points)


class Committee:
    def __init__(self, task: Task, seed: int, device: torch.device) -> None:
        self.task, self.device = task, device
        features = summarise(np.zeros((1, len(task.channels), 1)), task.max_steps).shape[1]
        ranges = np.tile([1.0, 0.0], (len(task.facts), 1))  # empty
        ones = np.ones(features)
        self.inputs = Inputs(ones, ones, ones, np.zeros(0, np.int64), ranges)
        random, layers = torch.Generator().manual_seed(seed), []
        for ins, outs in (features + 2, WIDTH), (WIDTH, WIDTH), (WIDTH, len(task.classes)):
            layers += [torch.randn(MEMBERS, ins, outs, generator=random) / ins**0.5]
            layers += [torch.zeros(MEMBERS, 1, outs)]
        layers[-2] /= 10  # it starts out unsure
        embedding = torch.zeros(MEMBERS, 2 * len(task.facts), WIDTH)
        self.members = Members(*(t.to(device).requires_grad_() for t in (embedding, *layers)))
        self.trained = False

    def cases(self, batch: Batch, scales: Scales[Tensor], kept: Kept) -> Cases:
        facts = [example.facts for example in batch.examples]
        self._meet(facts)
        inputs = kept.rows(batch.examples, lambda new: self._curves(batch, scales, new))
        rows, shares = (
            torch.as_tensor(column, device=self.device)
            for column in self.inputs.facts(self.task.facts, facts)
        )
        return Cases(inputs, rows, shares, batch.labels, batch.units % MEMBERS, batch.judged())

    def _curves(self, batch: Batch, scales: Scales[Tensor], rows: list[int]) -> Tensor:
        inputs = np.empty((len(rows), len(batch.points), self.members.w1.shape[1]), np.float32)
        for p, features in enumerate(_features(batch.values[rows], scales, batch.points)):
            inputs[:, p] = self.inputs.curve(features, batch.points[p] / batch.points[-1])
        return torch.as_tensor(inputs, device=self.device)

    def rescale(self, batch: Batch, scales: Scales[Tensor]) -> None:
        """Standardises the features by this batch from now on."""
        some = slice(None, None, -(-len(batch.labels) // SAMPLE))
        features = np.stack([*_features(batch.values[some], scales, batch.points)], 1)
        sample = features[batch.judged()[some].cpu().numpy()]
        centre = np.median(sample, 0)
        scale = np.median(np.abs(sample - centre), 0) + sample.std(0) / 3 + 1e-6
        spread = np.arcsinh((sample - centre) / scale).std(0) + 1e-3
        self.inputs = replace(self.inputs, centre=centre, scale=scale, spread=spread)

    def _meet(self, facts: Sequence[Facts]) -> None:
        """Gives each new text a row of the embedding, which starts as no information."""
        words, ranges = dict.fromkeys(self.inputs.words.tolist()), self.inputs.ranges.copy()
        for i, name in enumerate(self.task.facts):
            values = dict.fromkeys(own[name] for own in facts if name in own)
            words |= dict.fromkeys(word(name, v) for v in values if isinstance(v, str))
            if numbers := [v for v in values if not isinstance(v, str)]:
                numbers += ranges[i].tolist() if ranges[i, 0] <= ranges[i, 1] else []
                ranges[i] = min(numbers), max(numbers)
        self._know(np.array(list(words)[:MOST_WORDS], np.int64), ranges)

    def _know(self, words: Numbers, ranges: Numbers) -> None:
        added = 0, 0, 0, len(words) - len(self.inputs.words)
        embedding = pad(self.members.embedding.detach(), added).requires_grad_()
        self.inputs = replace(self.inputs, words=words, ranges=ranges)
        self.members = replace(self.members, embedding=embedding)

    def train(
        self, cases: Cases, shares: Tensor, times: Tensor, updates: int, random: torch.Generator
    ) -> None:
        """`shares` is each class's in the lab, and `times` each point's share of a whole run."""
        run, point, odds = self._draw(cases, updates, random)
        offsets = odds - shares.clamp_min(1e-9).log()  # so that the logits are for the lab's shares
        noise = NOISE * torch.randn(2 * DRAWS, cases.inputs.shape[2], generator=random)
        wrong = (torch.rand(run.shape, generator=random) < WRONG).to(self.device)
        rows, parts = cases.told(torch.where(wrong, run.roll(1, 2), run), random)
        noise = noise.to(self.device)
        every, places = cases.inputs.flatten(0, 1), run * len(times) + point
        optimiser = AdamW(vars(self.members).values(), DECAY)
        for update, labels in enumerate(cases.labels[run]):
            inputs = take(every, places[update]).add_(noise[update % DRAWS :][:DRAWS])
            facts = None
            if self.task.facts:
                embedded = self._embed(rows[update], parts[update])
                facts = faded(embedded, times[point[update], None])
            logits = self.members.logits(inputs, facts) + offsets
            rate = LEARNING_RATE * min((update + 1) / WARM_UP, 1 - update / updates)
            optimiser.step(cross_entropy(logits.mT, labels), rate)
        self.trained = True

    def _draw(self, cases: Cases, updates: int, random: torch.Generator) -> list[Tensor]:
        """Runs and points as updates x members x draws, and the log of each class's share."""
        labels, seen = cases.labels.cpu(), cases.seen.cpu()
        counts = labels.bincount(minlength=len(self.task.classes)).clamp_min(1e-3)
        own = cases.folds.cpu() != torch.arange(MEMBERS)[:, None]
        own |= ~own.any(1, True)  # with a single plate, a member has nothing else
        chances = (own * counts[labels].double() ** -BALANCE).cumsum(1)
        which, when = torch.rand(2, MEMBERS, updates * DRAWS, generator=random, dtype=torch.float64)
        run = torch.searchsorted(chances, which * chances[:, -1:], right=True)
        in_order = (~seen).long().argsort(dim=1, stable=True)
        point = in_order[run, (when * seen.sum(1)[run]).long()]
        drawn = (x.view(MEMBERS, -1, DRAWS).transpose(0, 1).contiguous() for x in (run, point))
        odds = (counts.log() * (1 - BALANCE)).log_softmax(0)
        return [tensor.to(self.device) for tensor in (*drawn, odds)]

    def _embed(self, rows: Tensor, shares: Tensor) -> Tensor:
        """Members x runs x width, from members x runs x facts x 2."""
        table = self.members.embedding
        first = table.shape[1] * torch.arange(MEMBERS, device=self.device)[:, None, None, None]
        return torch.sum(take(table.flatten(0, 1), first + rows) * shares[..., None], (2, 3))

    @torch.no_grad()
    def held_out(self, cases: Cases, times: Tensor) -> Tensor:
        """Runs x points x classes: each run's logits from the member that has not seen it."""
        logits = cases.inputs.new_empty(*cases.seen.shape, len(self.task.classes))
        embedded = self._embed(cases.rows[None], cases.shares[None])
        for fold in range(MEMBERS):
            own = cases.folds == fold
            member = Members(*(part[fold] for part in vars(self.members).values()))
            facts = faded(embedded[fold, own, None], times[:, None]) if self.task.facts else None
            logits[own] = member.logits(cases.inputs[own], facts)
        return logits

    def tensors(self) -> dict[str, Tensor]:
        inputs = {k: torch.from_numpy(getattr(self.inputs, k)) for k in Inputs.__match_args__}
        return {f"summary.{k}": v.detach() for k, v in (inputs | vars(self.members)).items()}

    def resume(self, weights: Weights) -> None:
        layers = {f"summary.{k}": v for k, v in vars(self.members).items() if k != "embedding"}
        if len(weights.get("summary.ranges", ())) == len(self.task.facts) and take_over(
            layers, weights
        ):
            inputs = Inputs(*(weights[f"summary.{name}"] for name in Inputs.__match_args__))
            self._know(inputs.words, inputs.ranges)
            self.inputs = inputs
            self.trained = take_over({"summary.embedding": self.members.embedding}, weights)
