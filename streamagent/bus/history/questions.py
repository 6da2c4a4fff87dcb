"""What the history is asked. `report` and the page take their runs from the one query here."""

import sqlite3
from collections.abc import Iterator
from typing import Any

from streamagent.bus.period import Period

Row = dict[str, Any]

# `counted` runs are samples that a model decided, and whose id names one run; with a label they
# are `scored`. A stopped run's `length` is that of the usual whole run. `told` is the step of its
# stop or its plate's, and it `needed` the instrument beyond that if it was measured all the same.
RUNS = """
WITH placed AS (
    SELECT runs.*, runs.rowid AS number,
        coalesce(sample AND version IS NOT NULL AND NOT reused
            AND (reused_at IS NULL OR reused_at < recorded), 0) AS counted,
        iif(complete, measured, max(:usual, measured)) AS length,
        iif(runs.plate IS NULL, runs.stops, (SELECT stops FROM plates WHERE plate = runs.plate))
            AS told
    FROM runs WHERE at >= :start AND at < :end
), decided AS (
    SELECT *, counted AND label IS NOT NULL AS scored,
        counted AND label IS NOT NULL AND answer IS NOT label AS wrong,
        max(0, length - step) AS saved,
        min(length, coalesce(iif(shadow, told, max(told, measured)), length)) AS needed
    FROM placed
)
"""


class Runs:
    """The decided runs of a period. Queries read them from the table `decided`."""

    def __init__(self, db: sqlite3.Connection, max_steps: int, period: Period) -> None:
        whole = "FROM runs WHERE complete AND unbiased"
        middle = f"(SELECT (count(*) - 1) / 2 {whole})"
        found = db.execute(f"SELECT measured {whole} ORDER BY measured LIMIT 1 OFFSET {middle}")
        (usual,) = found.fetchone() or (max_steps,)
        self.db, self.given = db, {"usual": usual, "start": period.start, "end": period.end}

    def ask(self, query: str, **given: Any) -> sqlite3.Cursor:
        return self.db.execute(RUNS + query, self.given | given)

    def rows(self, query: str, **given: Any) -> list[Row]:
        return list(named(self.ask(query, **given)))


def named(cursor: sqlite3.Cursor) -> Iterator[Row]:
    names = [column[0] for column in cursor.description]
    return (dict(zip(names, row, strict=True)) for row in cursor)
