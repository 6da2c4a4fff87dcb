"""The figures of a period, from the history."""

import math
import sqlite3
import time
from collections import deque
from collections.abc import Iterator
from functools import cache, partial
from itertools import pairwise
from statistics import fmean
from threading import Lock

from streamagent.bus.history.questions import Row, Runs
from streamagent.bus.period import Period
from streamagent.config import Config
from streamagent.formats.topics import DAY
from streamagent.learning.reward import run_cost

DAYS = {"all": math.inf, "month": 30, "week": 7, "day": 1}
SHARE = 0.05  # of a core, at most, for the figures of a history that keeps changing
FRESH_SECONDS = 60  # after which runs may have left a period, though the history is the same
POINTS = 40  # of a chart
WINDOW = 200  # labelled runs that a point of a chart is the mean of
WRONG_STOP = "wrong AND early AND NOT control"  # a control run finishes whatever its answer
SUMS = f"""
SELECT counted, label, answer, count(*) AS runs, min(at) AS first, max(at) AS last,
    total(early AND NOT control) AS early, total({WRONG_STOP}) AS wrong_stops,
    total(early AND whole != '' AND whole != answer) AS corrected, total(shadow) AS shadow,
    total(length) AS steps, total(saved) AS saved, total(length - needed) AS freed
FROM decided GROUP BY counted, label, answer
"""


def period_of(name: str | None) -> Period:
    return Period(time.time() - DAYS.get(name or "", math.inf) * DAY)


class Totals:
    """Each period's are worked out once for all who look."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._kept: dict[str, tuple[object, float, float, Row]] = {}

    def of(self, db: sqlite3.Connection, config: Config, name: str | None) -> Row:
        name = name if name and name in DAYS else "all"
        basis = db.execute("SELECT * FROM about").fetchone(), config
        with self._lock:
            if name in self._kept:
                then, made, rest, found = self._kept[name]
                if time.monotonic() - made < (max(rest, FRESH_SECONDS) if then == basis else rest):
                    return found
            started = time.thread_time()
            found = _figures(Runs(db, config.task.max_steps, period_of(name)), config)
            rest = (time.thread_time() - started) / SHARE
            self._kept[name] = basis, time.monotonic(), rest, found
            return found


def _figures(runs: Runs, config: Config) -> Row:
    cells = runs.rows(SUMS)
    counted = [cell for cell in cells if cell["counted"]]
    scored = [cell for cell in counted if cell["label"] is not None]
    sums = "early", "wrong_stops", "corrected", "shadow", "steps", "saved", "freed"
    return {key: sum(cell[key] for cell in counted) for key in sums} | {
        "decisions": sum(cell["runs"] for cell in cells),
        "first": min((cell["first"] for cell in cells), default=None),
        "counted": sum(cell["runs"] for cell in counted),
        "scored": sum(cell["runs"] for cell in scored),
        "confusion": [[cell["label"], cell["answer"], cell["runs"]] for cell in scored],
        "labelled": [[cell["label"], cell["runs"]] for cell in cells if cell["label"] is not None],
        "trend": list(_trend(runs, config, scored)),
    }


def _trend(runs: Runs, config: Config, scored: list[Row]) -> Iterator[list[float]]:
    """The time, then accuracy, earliness and cost: of all runs, and of control runs."""
    if not scored:
        return
    price = cache(partial(run_cost, config.reward, config.task.max_steps))
    first, last = min(cell["first"] for cell in scored), max(cell["last"] for cell in scored)
    edges = [first + (last - first) * i / POINTS for i in range(POINTS)] + [math.inf]
    windows = {kind: deque[tuple[float, ...]](maxlen=WINDOW) for kind in ("scored", "control")}
    for start, end in pairwise(edges):
        times = []
        for kind, window in windows.items():
            query = f"""SELECT at, label, answer, step, length FROM decided
                WHERE scored AND {kind} ORDER BY at DESC LIMIT {WINDOW}"""
            for at, label, answer, step, length in reversed(
                [*runs.ask(query, start=start, end=end)]
            ):
                window.append(
                    (label == answer, step / max(step, length, 1), price(label, answer, step))
                )
                times.append(at)
        if times:
            means = (fmean(column) for one in windows.values() for column in zip(*one, strict=True))
            yield [max(times), *means]
