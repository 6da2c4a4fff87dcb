"""A lab's plates in their real order from a cold start, and a model trained on the earlier ones."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from benchmarks.sets import DataSet, data_sets, parser
from benchmarks.trees import Trees
from streamagent.config import Config
from streamagent.deciding.recorded import Followed, follow
from streamagent.formats.config_file import load_config
from streamagent.offline.evaluate import evaluate
from streamagent.offline.replay import Replay
from streamagent.online.learner import Learner


def show(title: str, config: Config, followed: Sequence[Followed]) -> None:
    result = evaluate(config, followed)
    print(f"\n{title}\n{result.as_text()}")
    plates = {one.plate.plate: one.plate.step for one in followed if one.plate}
    used = sum(plates.values()) / len(plates) / config.task.max_steps
    cost = 1 - result.accuracy + config.reward.delay_cost * used
    print(f"error plus the delay cost of the plates' time: {cost:.4f}")
    wrong = Counter((one.run.label, one.decision.label) for one in followed if one.decision.early)
    for (true, said), runs in sorted(wrong.items()):
        if true != said:
            print(
                f"{true} called {said} early: {runs / result.classes[str(true)].runs:.1%}",
                flush=True,
            )


def show_trees(data: DataSet, config: Config) -> None:
    started, labels = time.process_time(), np.array([run.label for run in data.test])
    trees = Trees(data.task, data.train)
    print(f"\n{data.name}: boosted trees fitted in {time.process_time() - started:.1f} CPU seconds")
    answers, steps, wholes = trees.decide(data.test, config.reward.delay_cost)
    used = steps.mean() / data.task.max_steps
    cost = (answers != labels).mean() + config.reward.delay_cost * used
    print(
        f"cost {cost:.4f}, {1 - used:.1%} sooner, whole runs {(wholes == labels).mean():.1%} right"
    )
    for name in data.task.classes:
        right, whole = (found[labels == name] == name for found in (answers, wholes))
        print(f"{name}: {whole.mean():.1%} from the whole run, {(whole & ~right).mean():.1%} lost")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--mode", choices=["in-order", "batch"], default="in-order")
    options.add_argument("--train-only", action="store_true", help="For choosing defaults.")
    options.add_argument("--set", action="append", metavar="KEY=VALUE")
    arguments = options.parse_args()
    given = load_config(None, arguments.set)
    for data in data_sets(arguments, given):
        config, started = replace(given, task=data.task), time.process_time()
        if arguments.mode == "in-order":
            replay = Replay(config, 0)
            runs = data.train if arguments.train_only else data.train + data.test
            show(f"{data.name}, in order", config, list(replay.play(runs)))
            print(f"{replay.loop.alarms} drift alarms and {replay.pauses} pauses")
            seconds = (time.process_time() - started) / len({run.plate for run in runs})
            print(f"{seconds:.1f} CPU seconds a plate")
            continue
        show_trees(data, config)
        started = time.process_time()
        model = Learner(config).fit(data.train)
        print(f"\n{data.name}: trained in {time.process_time() - started:.1f} CPU seconds")
        for title, changes in (
            ("with the limit", {}),
            ("without the limit", {"max_early_loss": None}),
            ("without it, each well by itself", {"max_early_loss": None, "stop_plates": False}),
        ):
            own = replace(config, policy=replace(config.policy, **changes))
            show(f"{data.name}, {title}", own, list(follow(own, model, data.test)))


if __name__ == "__main__":
    main()
