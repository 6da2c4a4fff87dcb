"""A trained Q-network, with the task and the costs that it was trained for."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamagent.config import Policy, Reward, Task
from streamagent.deciding.evidence import Evidence
from streamagent.deciding.guard import Guard
from streamagent.learning.policy import choices, threshold_values
from streamagent.learning.reward import error_matrix
from streamagent.networks import Network, Prefixes, State, Weights, network_class
from streamagent.runs.example import Example, padded, reach, usable_units

AT_ONCE = 96  # runs looked at together; more would not stay in the processor's cache


class Look(NamedTuple):
    """What the network makes of some runs at one decision point."""

    probabilities: NDArray[np.float64]  # runs x classes
    q: NDArray[np.float64]  # runs x (classes, then waiting)
    states: State


@dataclass(frozen=True, eq=False)
class Model:
    task: Task
    reward: Reward
    points: tuple[int, ...]
    kind: str  # as in `model.network`
    weights: Weights = field(repr=False)
    guard: Guard = field(repr=False)
    runs: int  # that it has learned from
    interval: float | None = None  # seconds a step, if its runs were placed by time
    policy: Policy = field(default_factory=Policy)  # that it was made or saved under
    version: int = 0  # the learner numbers its models from 1
    examples: Sequence[Example] = field(default=(), repr=False)  # to go on learning from
    evidence: Evidence | None = field(default=None, repr=False)  # on its recent training runs
    since: int | None = None  # the key of its first run, if those before were dropped after drift
    erased: frozenset[int] = frozenset()  # digests of forgotten runs' ids, of which it has no trace
    # A file of format 1 has no evidence, but these margins for its guarantees.
    margins: Mapping[str, Sequence[float]] = field(default_factory=dict, repr=False)

    @cached_property
    def network(self) -> Network:
        return network_class(self.kind)(self.weights, self.task, self.reward, self.points)

    @cached_property
    def errors(self) -> NDArray[np.float64]:
        return error_matrix(self.reward, self.task.classes)

    def outdated(self, keys: Sequence[int]) -> int:
        """How many of the first of these runs are from before a drift, and so were dropped.

        The run that `since` names may have been forgotten. Its evidence is all from after it.
        """
        if self.since is None:
            return 0
        later = {self.since, *(self.evidence.keys.tolist() if self.evidence else ())}
        return next((place for place, key in enumerate(keys) if key in later), 0)

    @cached_property
    def encoding(self) -> bytes:
        """A model with the same one can go on from this one's states."""
        names = sorted(name for name in self.weights if name.startswith(self.network.BEHIND_STATE))
        parts = np.array(self.points), self.guard.used, self.guard.steady
        arrays = *parts, *(self.weights[name] for name in names)
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()

    def look(self, point: int, runs: Prefixes, states: State | None = None) -> Look:
        """Judges runs at `points[point]`. See `Network.look` for `states`."""
        mended = runs._replace(values=self.guard.mend(runs.values))
        beliefs, q, states = self.network.look(point, mended, states)
        probabilities = np.exp(beliefs)
        if self.reward.objective == "throughput":
            q = threshold_values(probabilities, self.errors, self.weights["thresholds"][point])
        return Look(probabilities, q, states)

    def judge(self, examples: Sequence[Example]) -> Evidence:
        """Its evidence on labelled runs that it has not learned from."""
        values, lengths = padded(examples, self.task.max_steps)
        shape = len(examples), len(self.points)
        probabilities, q = (np.empty((*shape, len(self.task.classes) + n)) for n in (0, 1))
        for start in range(0, len(examples), AT_ONCE):
            rows, states = slice(start, start + AT_ONCE), None
            facts = [example.facts for example in examples[rows]]
            for point, step in enumerate(self.points):
                runs = Prefixes(values[rows, :, :step], lengths[rows], facts)
                probabilities[rows, point], q[rows, point], states = self.look(point, runs, states)
        return self.tabulate(examples, probabilities, q)

    def tabulate(
        self,
        examples: Sequence[Example],
        probabilities: NDArray[np.floating],
        q: NDArray[np.floating],
        wells: Mapping[str | None, int] | None = None,
    ) -> Evidence:
        """`wells` counts each plate's labelled runs, where `examples` may lack some of them."""
        values, lengths = padded(examples, self.task.max_steps)
        complete = np.array([example.complete for example in examples])
        unbiased = np.array([example.unbiased for example in examples])
        last, (answers, eager) = reach(self.points, lengths, complete), choices(q)
        eager &= np.arange(len(self.points)) < (last + ~complete)[:, None]
        for point, step in enumerate(self.points):
            eager[:, point] &= ~self.guard.unread(values[..., :step])
        here = Counter(example.plate for example in examples)
        whole = {p: i for i, p in enumerate(here) if p and here[p] == (wells or here).get(p)}
        # A well that was measured for about as long as its plate was not cut off by its own answer.
        longest: Counter[str | None] = Counter()
        for example, length in zip(examples, lengths.tolist(), strict=True):
            longest[example.plate] = max(longest[example.plate], length)
        ends = np.array(
            [longest[e.plate] if e.plate and here[e.plate] > 1 else np.inf for e in examples]
        )
        units = zip(examples, usable_units(examples), strict=True)
        index = {name: i for i, name in enumerate(self.task.classes)}
        return Evidence(
            keys=np.array([example.key for example in examples]),
            labels=np.array([index.get(str(example.label), -1) for example in examples]),
            lengths=lengths,
            reach=last,
            complete=complete,
            unbiased=unbiased,
            apart=np.array([example.unit == unit for example, unit in units]),
            fair=(unbiased & complete) | (lengths >= ends - 1),
            plates=np.array([whole.get(str(example.plate), -1) for example in examples]),
            probabilities=probabilities.astype(np.float32),
            answers=answers.astype(np.int16),
            eager=eager,
        )
