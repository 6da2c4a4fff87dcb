"""What prioritized storing, prioritized sampling and the learned waiting each bring.

A tight memory meets the training plates in order, each seen to its end. The model that it ends
with is scored on the test plates.
"""

from collections import Counter
from dataclasses import replace

import numpy as np

from benchmarks.sets import DataSet, data_sets, parser
from streamagent.config import Config, Learning, MemorySettings, Policy, Reward
from streamagent.deciding.evidence import Evidence, Index
from streamagent.deciding.model import Model
from streamagent.deciding.rules import Rules
from streamagent.learning.policy import first_stop
from streamagent.online.learner import Learner
from streamagent.runs.example import by_plate

TIGHT = MemorySettings(runs=400, interactions=5_000)
PLATES_A_ROUND = 5
MISS = 5.0  # the cost of missing a rarer class; at 1, giving that class up is the best policy


def learned(data: DataSet, config: Config) -> Model:
    learner, plates, census = Learner(config), by_plate(data.train, 96), Counter()
    for i, plate in enumerate(plates, 1):
        census.update(run.label for run in plate if learner.remember(run))
        if (len(plates) - i) % PLATES_A_ROUND == 0 and learner.ready():
            model = learner.learn(census, last=True)
    return model


def cost(model: Model, runs: Evidence, stops: Index, shares: np.ndarray | None = None) -> float:
    """With each class's `shares` in the lab, where the runs are no fair sample of it."""
    weights = None if shares is None else (shares / np.bincount(runs.labels).clip(1))[runs.labels]
    steps = np.minimum(np.array(model.points)[stops], runs.lengths) / model.task.max_steps
    errors = model.errors[runs.labels, runs.answers_at(stops)]
    return float(np.average(errors + model.reward.delay_cost * steps, weights=weights))


def by_threshold(model: Model, test: Evidence, shares: np.ndarray) -> Index:
    """Stops once the risk is under a threshold, which is tuned on the held-out training runs."""

    def stops(runs: Evidence, most: float) -> Index:
        return first_stop((runs.probabilities @ model.errors).min(2) <= most, runs.reach)

    own = model.evidence
    assert own
    return stops(
        test, min(np.geomspace(0.005, 2, 60), key=lambda t: cost(model, own, stops(own, t), shares))
    )


def scores(model: Model, test: Evidence, stops: Index) -> list[float]:
    """The cost, the mean recall of whole runs, and how much sooner answers come under the limit."""
    whole = test.answers_at(test.reach)
    recall = np.mean([(whole[test.labels == c] == c).mean() for c in np.unique(test.labels)])
    limited = Rules(Policy(stop_plates=False), model, model.task.classes).stops(test)
    sooner = 1 - np.array(model.points)[limited].mean() / model.task.max_steps
    return [cost(model, test, stops), float(recall), float(sooner)]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--seeds", type=int, default=3)
    arguments = options.parse_args()
    for data in data_sets(arguments):
        counts = Counter(str(run.label) for run in data.train)
        shares = np.array([counts[name] for name in data.task.classes])
        common, *rarer = (name for name, _ in counts.most_common())
        reward = Reward(error_costs={name: {common: MISS} for name in rarer})
        print(f"{data.name:32}cost   whole-run mean recall   sooner under the limit")
        for name, changes in (
            ("as it is", {}),
            ("without prioritized storing", {"prioritized_storing": False}),
            ("without prioritized sampling", {"prioritized_sampling": False}),
        ):
            rows: dict[str, list[list[float]]] = {}
            for seed in range(arguments.seeds):
                learning = replace(Learning(seed=seed, memory=TIGHT), **changes)
                model = learned(data, Config(data.task, reward, learning=learning))
                test = model.judge(data.test)
                rows.setdefault(name, []).append(scores(model, test, test.stops()))
                if not changes:
                    plain = scores(model, test, by_threshold(model, test, shares))
                    rows.setdefault("a threshold for the waiting", []).append(plain)
            for title, own in rows.items():
                spans = zip(np.mean(own, 0), np.ptp(own, 0), strict=True)
                print(f"{title:32}", *(f"{m:.3f} (range {r:.3f})" for m, r in spans), flush=True)


if __name__ == "__main__":
    main()
