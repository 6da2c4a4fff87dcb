"""Fits all that comes before the head: the read-outs, the summary networks and their blend."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from streamagent.config import Config
from streamagent.learning.batch import Batch
from streamagent.learning.kept import Kept
from streamagent.networks import Prefixes, Weights
from streamagent.networks.kernels.network import Classifier
from streamagent.networks.kernels.readout import as_score
from streamagent.networks.kernels.training import blending, offsets, readout
from streamagent.networks.kernels.training.committee import Cases, Committee
from streamagent.networks.kernels.training.encoder import fit_encoder
from streamagent.networks.kernels.training.replicates import with_replicates
from streamagent.networks.kernels.training.scales import fit_scales
from streamagent.networks.trainable import Progress, Reading

# The read-outs are fitted again once n / REFIT of their n runs are new: at every round while they
# are few and quickly fitted, and when half are new at 2,000. That evens out the time per run.
REFIT = 4_000
# The summary networks' work follows what is new. The least lets a few runs be learned at all, and
# the most bounds a round's time.
RUNS_PER_UPDATE, FEWEST_UPDATES, MOST_UPDATES = 2, 100, 2_000


class Front:
    """From measurements to class probabilities."""

    def __init__(self, config: Config, device: torch.device) -> None:
        self.task, self.seed = config.task, config.learning.seed
        self.committee = Committee(self.task, self.seed, device)
        self.fitted: set[tuple[int, str | None]] = set()  # the runs and labels of the read-outs
        # Each run's held-out scores as points x read-outs x classes, its unit, and its length then
        self.scored: dict[int, tuple[Tensor, Tensor, int]] = {}

    def fit(
        self, batch: Batch, older: Batch | None, random: torch.Generator, progress: Progress
    ) -> Reading:
        runs = {(example.key, example.label) for example in batch.examples}
        unmet = sum(example.key not in self.scored for example in batch.examples)
        changed = max(len(runs - self.fitted), len(self.fitted - runs))
        if refit := changed >= min(len(self.fitted) / REFIT, 0.5) * len(self.fitted):
            self.fitted, self.offsets = runs, offsets.spreads(batch, self.seed)
        batch = offsets.shifted(batch, self.offsets)
        if refit:
            batch = self._fit_readouts(batch, lambda: progress(0.7 / len(batch.points)))
            self.committee.rescale(batch, self.scales)
            self.curves = Kept()
        scores, units = self._scores(batch)
        batch = replace(batch, units=units)

        cases = lessons = self.committee.cases(batch, self.scales, self.curves)
        if older:
            rest = self.committee.cases(offsets.shifted(older, self.offsets), self.scales, Kept())
            lessons = Cases(*map(torch.cat, zip(cases, rest, strict=True)))
        times = scores.new_tensor(batch.points) / batch.points[-1]
        shares = batch.weights.new_zeros(batch.classes).index_add(0, batch.labels, batch.weights)
        news = len(runs) if refit else unmet
        updates = min(max(FEWEST_UPDATES, news // RUNS_PER_UPDATE), MOST_UPDATES)
        self.committee.train(lessons, shares / shares.sum(), times, updates, random)
        progress(0.1)

        def with_members(cases: Cases) -> Tensor:
            logits = self.committee.held_out(cases, times)
            return torch.cat([scores, as_score(logits)[:, :, None]], 2)

        def blended(table: Tensor) -> Tensor:
            beliefs = blending.blend(table, self.shares, self.bias)
            return torch.where(batch.ended()[..., None], beliefs[:, -1:], beliefs)

        # A run may come without its facts, so the blend and the head must know that case too.
        rows, parts = cases.told(torch.arange(len(scores), device=scores.device), random)
        table = with_members(cases._replace(rows=rows, shares=parts))
        self.shares, self.bias = blending.fit(table, batch)
        if not self.task.facts:
            return Reading(batch, blended(table))
        return Reading(batch, blended(with_members(cases)), blended(table))

    def _fit_readouts(self, batch: Batch, tick: Callable[[], None]) -> Batch:
        """Returns the batch with its unnamed replicates joined."""
        self.scales = fit_scales(batch)
        signals = self.scales.signals(batch.values)
        self.encoder = fit_encoder(signals, batch.lengths, self.seed)
        if (batch.units.unique(return_counts=True)[1] == 1).any():
            whole = self.encoder.start(signals)
            self.encoder.advance(whole, signals, batch.lengths, 0, int(batch.lengths.max()))
            batch = replace(batch, units=with_replicates(batch.units, batch.labels, whole))
        some = batch.rows(rows := readout.sample(batch))
        self.parts, scores = readout.fit(self.encoder, signals[..., rows], some, self.seed, tick)
        self.scored = {
            example.key: (own, unit, example.values.shape[1])
            for example, own, unit in zip(some.examples, scores, some.units, strict=True)
        }
        return batch

    def _scores(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Runs that the read-outs have not seen, or not for so long, are scored by them now."""
        examples, scored = batch.examples, self.scored
        had = [scored[e.key][2] if e.key in scored else 0 for e in examples]
        if rows := [i for i, example in enumerate(examples) if example.values.shape[1] > had[i]]:
            signals = self.scales.signals(batch.values[rows])
            found = readout.score(
                self.parts, self.encoder, signals, batch.lengths[rows], batch.points
            )
            for i, own in zip(rows, found, strict=True):
                old, unit, _ = scored.get(examples[i].key, (own, batch.units[i], 0))
                known = int(np.searchsorted(batch.points, had[i], "right"))
                own[:known] = old[:known]
                scored[examples[i].key] = own, unit, examples[i].values.shape[1]
        scores, units, _ = zip(*(scored[example.key] for example in examples), strict=True)
        return torch.stack(scores), torch.stack(units)

    def read(self, batch: Batch) -> Reading:
        weights = {name: tensor.cpu().numpy() for name, tensor in self.tensors().items()}
        classifier, state, seen = Classifier(weights, self.task, batch.points), None, []
        values, lengths = batch.values.cpu().numpy(), batch.lengths.cpu().numpy()
        facts = [example.facts for example in batch.examples]
        for point, step in enumerate(batch.points):
            beliefs, state = classifier.look(
                point, Prefixes(values[..., :step], lengths, facts), state
            )
            seen.append(beliefs)
        return Reading(batch, torch.from_numpy(np.stack(seen, 1)).to(batch.values))

    def tensors(self) -> dict[str, Tensor]:
        parts = {"scales": vars(self.scales), "encoder": vars(self.encoder)}
        for p, own in enumerate(self.parts):
            parts[f"readout.{p}"] = own.blended(self.shares[p, :-1], self.bias[p])
        named = {f"{part}.{k}": v for part, tensors in parts.items() for k, v in tensors.items()}
        return named | self.committee.tensors() | {"summary.share": self.shares[:, -1]}

    def resume(self, weights: Weights) -> None:
        self.committee.resume(weights)
