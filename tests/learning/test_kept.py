from dataclasses import replace

import numpy as np
import torch

from streamagent.learning.kept import Kept


def test_each_row_is_its_runs_own_and_only_new_readings_are_worked_on(runs):
    random, kept, last, pool = np.random.default_rng(0), Kept(), set(), list(runs[:30])
    for turn in range(20):
        longer, relabelled = random.choice(30, 2, replace=False)
        pool[longer] = replace(pool[longer], values=pool[longer].values + 1)
        pool[relabelled] = replace(pool[relabelled], label=str(turn))
        places, asked = random.permutation(30)[: random.integers(1, 30)], []
        chosen = [pool[place] for place in places]
        truth = torch.tensor(np.array([run.values[:, 0] for run in chosen]))

        def work(rows, truth=truth, asked=asked):
            asked.extend(rows)
            return truth[rows]

        assert torch.equal(kept.rows(chosen, work), truth)
        assert set(places[asked]) == set(places) - (last - {longer})
        last = set(places)
