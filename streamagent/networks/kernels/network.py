"""The default Q-network at work, on numpy's arrays."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from streamagent.config import Reward, Task
from streamagent.learning.arrays import Numbers, log_softmax
from streamagent.learning.reward import waiting
from streamagent.networks import Prefixes, State, Weights
from streamagent.networks.kernels.encoder import Encoder
from streamagent.networks.kernels.head import Layers, Observer
from streamagent.networks.kernels.readout import Readout, as_score
from streamagent.networks.kernels.signals import Scales, segments
from streamagent.networks.kernels.summary import Inputs, Members, faded, summarise
from streamagent.networks.kernels.views import Views


def timing(reward: Reward, points: tuple[int, ...]) -> tuple[Numbers, Numbers]:
    """For each decision point, the share of the time gone and the cost of the next wait."""
    steps = np.array(points, float)
    delay, _ = waiting(reward, points[-1], steps, np.append(steps[1:], steps[-1]))
    return steps / points[-1], delay


class Classifier:
    """All that comes before the head: from measurements to class probabilities."""

    def __init__(self, weights: Weights, task: Task, points: tuple[int, ...]) -> None:
        def part(prefix: str, names: tuple[str, ...], kind: type | None = None) -> list[Numbers]:
            return [np.asarray(weights[f"{prefix}.{name}"], kind) for name in names]

        self.edges, self.facts = np.array((0, *points)), task.facts
        self.scales = Scales(*part("scales", Scales.__match_args__, float))
        encoder = Encoder(*part("encoder", Encoder.__match_args__))
        self.encoder = replace(encoder, weights=encoder.weights.astype(float))
        self.readouts = []
        for name in (f"readout.{p}" for p in range(len(points))):
            views = Views(*part(name, Views.__match_args__))
            views = views.with_references(views.references.astype(np.float32))
            self.readouts.append(Readout(views, *part(name, ("weights", "bias"))))
        self.summary = None  # model files of format 1 have none
        if "summary.share" in weights:
            inputs, members = (
                part("summary", Inputs.__match_args__),
                part("summary", Members.__match_args__, float),
            )
            self.summary = Inputs(*inputs), Members(*members), weights["summary.share"].tolist()

    def look(self, point: int, runs: Prefixes, state: State | None) -> tuple[Numbers, State]:
        """Log-probabilities and the state. A run that has ended is judged as at the last point."""
        signals, steps = self.scales.signals(runs.values), self.edges.tolist()
        first, state = (0, self.encoder.start(signals)) if state is None else (point, state)
        for p in range(first, point + 1):
            self.encoder.advance(state, signals, runs.lengths, steps[p], steps[p + 1])
        beliefs = self._judge(point, state, signals, runs)
        if len(ended := (runs.lengths < steps[point + 1]).nonzero()[0]):
            missing = (0, 0), (0, 0), (0, steps[-1] - steps[point + 1])
            whole = self.scales.signals(np.pad(runs.values[ended], missing, constant_values=np.nan))
            own = runs._replace(facts=[runs.facts[i] for i in ended])
            beliefs[ended] = self._judge(len(steps) - 2, state[ended], whole, own)
        return beliefs, state

    def _judge(self, point: int, state: State, signals: Numbers, runs: Prefixes) -> Numbers:
        scores = self.readouts[point].scores(state, segments(signals, self.edges[: point + 2]))
        if self.summary:
            (inputs, members, share), max_steps = self.summary, int(self.edges[-1])
            time = (len(signals) - 1) / max_steps
            facts = None
            if self.facts:
                rows, shares = inputs.facts(self.facts, runs.facts)
                facts = faded((members.embedding[:, rows] * shares[..., None]).sum((2, 3)), time)
            curve = inputs.curve(summarise(self.scales.levels_of(signals), max_steps), time)
            scores += share[point] * as_score(members.logits(curve, facts).mean(0))
        return log_softmax(scores)


class Network:
    BEHIND_STATE = "scales.", "encoder."

    def __init__(self, weights: Weights, task: Task, reward: Reward, points: tuple[int, ...]):
        self.classifier = Classifier(weights, task, points)
        time, delay = timing(reward, points)
        self.times = np.stack([time, delay * float(weights["head.heed"])], 1).tolist()
        self.errors = weights["head.errors"].astype(float)
        layers = (weights[f"head.layers.{i}"] for i in range(len(Layers.__match_args__)))
        self.head = Layers(*(layer.astype(float) for layer in layers))
        self.observer = Observer(self.errors)

    def look(
        self, point: int, runs: Prefixes, state: State | None
    ) -> tuple[NDArray[np.float64], NDArray[np.float64], State]:
        beliefs, state = self.classifier.look(point, runs, state)
        time, delay = self.times[point]
        seen = self.observer.observe(beliefs, time, delay)
        return beliefs, self.head.q(seen, self.errors), state
