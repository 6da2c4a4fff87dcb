"""The replay memory.

Each run's measurements are stored once. An interaction only names a run, a decision point and an
action; its reward is worked out when it is drawn, so a corrected label counts at once.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor

from streamagent.config import MemorySettings
from streamagent.runs.example import Example

Kind = tuple[str | None, bool]  # a run's class, and whether it was bound to finish


def _kind(example: Example) -> Kind:
    return example.label, example.unbiased


class Memory:
    def __init__(self, settings: MemorySettings, classes: int, device: torch.device) -> None:
        self.settings = settings
        self.wait = classes
        self.runs: dict[str, Example] = {}  # oldest first
        self.seen = 0  # runs that it has ever held
        self.interactions = torch.empty(0, 3, dtype=torch.long, device=device)  # oldest first
        self._serials: dict[str, int] = {}  # interactions name runs by these numbers
        self._kinds: dict[Kind, OrderedDict[str, None]] = defaultdict(OrderedDict)

    def remember(self, example: Example, *, prioritized: bool = True) -> None:
        """Adds a labelled run, or replaces it after a correction or a longer tail.

        Prioritized storing: in a full memory, the oldest run goes whose kind has runs to spare.
        So rare classes and whole runs stay longest.
        """
        if (old := self.runs.get(example.run_id)) is None:
            self._serials[example.run_id] = self.seen
            self.seen += 1
        elif _kind(old) != _kind(example):
            del self._kinds[_kind(old)][old.run_id]
        self.runs[example.run_id] = example
        self._kinds[_kind(example)][example.run_id] = None
        reserve = self._reserve(self.settings.runs) if prioritized else 0
        while len(self.runs) > self.settings.runs:
            oldest = [next(iter(ids)) for ids in self._kinds.values() if len(ids) > reserve]
            if not oldest:
                break
            self.forget(min(oldest, key=self._serials.__getitem__))

    def forget(self, run_id: str) -> None:
        if example := self.runs.pop(run_id, None):
            del self._kinds[_kind(example)][run_id], self._serials[run_id]

    def place(self, run_id: str) -> int:
        """How many runs came before this one. One that it does not hold comes last."""
        return self._serials.get(run_id, self.seen)

    def classes(self) -> set[str | None]:
        return {label for (label, _), ids in self._kinds.items() if ids}

    def _reserve(self, runs: int) -> int:
        """Half of the room is shared out equally between the kinds."""
        return max(1, runs // (4 * self.wait))

    def recent(self, count: int, whole: Mapping[str, int] | None = None) -> list[Example]:
        """The latest `count` runs, with older ones of the kinds that are rare among those.

        `whole` asks for that many of each class that were bound to finish.
        Plates that were bound to finish come whole, since only they show when a plate can stop.
        """
        chosen = set(islice(reversed(self.runs), count))
        for ids in self._kinds.values():
            chosen.update(islice(reversed(ids), self._reserve(count // 2)))
        for name, wanted in (whole or {}).items():
            chosen.update(islice(reversed(self._kinds.get((name, True), {})), wanted))
        wells = (e for e in reversed(self.runs.values()) if e.unbiased and e.plate)
        chosen.update(example.run_id for example in islice(wells, count // 4))
        return [self.runs[run_id] for run_id in sorted(chosen, key=self._serials.__getitem__)]

    def sample_runs(self, count: int, random: torch.Generator) -> list[Example]:
        """Drawn from the whole memory, with each class as likely as any other while it lasts."""
        drawn = []
        for ids in map(list, self._kinds.values()):
            places = torch.randperm(len(ids), generator=random)[: count // len(self._kinds)]
            drawn += [self.runs[ids[place]] for place in places.tolist()]
        return drawn

    def make_room(self, runs: int, interactions: int) -> None:
        """Batch learning keeps everything that it is given."""
        reserved = self.settings.class_share
        slots = int(interactions / min(reserved, 1 - reserved)) + 1
        self.settings = replace(
            self.settings,
            runs=max(runs, self.settings.runs),
            interactions=max(slots, self.settings.interactions),
        )

    def store(
        self, runs: Sequence[Example], interactions: Tensor, *, prioritized: bool = True
    ) -> None:
        """Prioritized storing: class actions have slots of their own, which waits never take.

        Here and in `sample`, a run is named by its place in `runs`, which keep the memory's
        order. The interactions of other runs are dropped.
        """
        serials = self._serial_numbers(runs)
        new = torch.cat([serials[interactions[:, :1]], interactions[:, 1:]], 1)
        held = self.interactions[torch.isin(self.interactions[:, 0], serials)]
        both = torch.cat([held, new])
        if not prioritized:
            self.interactions = both[-self.settings.interactions :]
            return
        waits = both[:, 2] == self.wait
        reserved = max(1, round(self.settings.class_share * self.settings.interactions))
        others = max(1, self.settings.interactions - reserved)
        self.interactions = torch.cat([both[~waits][-reserved:], both[waits][-others:]])

    def sample(
        self,
        runs: Sequence[Example],
        labels: Tensor,
        shape: tuple[int, int],
        mu: float | None,
        random: torch.Generator,
    ) -> tuple[Tensor, Tensor]:
        """Prioritized sampling: a share `mu` of each batch is class actions, and the runs' classes
        are balanced. The weights that come with it give the classes their true shares back.
        Without `mu`, every interaction is as likely as any other.

        Call it after `store`, with the same `runs` and their labels.
        `shape` is batches x batch size.
        """
        rows = torch.searchsorted(self._serial_numbers(runs), self.interactions[:, 0].contiguous())
        named = torch.cat([rows[:, None], self.interactions[:, 1:]], 1)
        if mu is None:
            picked = torch.randint(len(rows), shape, generator=random).to(rows.device)
            return named[picked], torch.ones(shape, device=rows.device)
        waits = self.interactions[:, 2] == self.wait
        strata = waits * self.wait + labels[rows]
        order = strata.argsort(stable=True)
        sizes = strata.bincount(minlength=2 * self.wait).view(2, -1).cpu()

        batches, size = shape
        kind = (torch.arange(size) >= round(mu * size)).long().expand(batches, -1)
        kind = torch.where(sizes.sum(1)[kind] > 0, kind, 1 - kind)
        present = (sizes > 0).sum(1)
        which, place = torch.rand(2, *shape, generator=random, dtype=torch.float64)
        stocked = (sizes == 0).long().argsort(dim=1, stable=True)
        label = stocked[kind, (which * present[kind]).long()]
        first = sizes.flatten().cumsum(0).view(2, -1) - sizes
        drawn = first[kind, label] + (place * sizes[kind, label]).long()
        weights = sizes[kind, label] * present[kind] / sizes.sum(1)[kind]

        return named[order[drawn.to(order.device)]], weights.to(order.device)

    def fill(self) -> dict[str, int]:
        """How many interactions there are of each kind of action."""
        waits = int((self.interactions[:, 2] == self.wait).sum())
        return {"wait": waits, "class": len(self.interactions) - waits}

    def _serial_numbers(self, runs: Sequence[Example]) -> Tensor:
        return torch.tensor(
            [self._serials[run.run_id] for run in runs], device=self.interactions.device
        )
