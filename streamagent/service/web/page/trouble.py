"""Signs in the latest of the history that the service works in vain."""

import sqlite3
import time
from collections import Counter
from collections.abc import Container

from streamagent.bus.history.questions import Row, Runs, named

LATEST = 20  # decisions or labels: one odd run is no trouble, and a mended fault soon drops out
FEWEST = 3
STOPS = 200  # latest decisions, which is enough to hold a stopped plate
RECENT_SECONDS = 600  # a rejection needs a look for this long, and until something gets through
REJECTED = 6
EXPECTED = "no_model", "indeterminate"  # reasons for no answer that are no fault of the run


def trouble(runs: Runs, in_hand: Container[str]) -> Row:
    """`in_hand` has the ids of the runs that this process's decider holds."""
    latest = runs.rows(f"SELECT * FROM decided WHERE sample ORDER BY at DESC LIMIT {LATEST}")
    return {
        "unanswered": _unanswered(latest),
        "unmatched": _unmatched(runs.db, latest, in_hand),
        "rejecting": _rejecting(runs.db),
        "overrun": _overrun(runs),
    }


def rejected(db: sqlite3.Connection) -> list[Row]:
    """The latest of each kind, so that a flood of one does not hide the other."""
    query = f"SELECT * FROM rejected WHERE kind = ? ORDER BY at DESC LIMIT {REJECTED // 2}"
    found = [row for kind in ("measurement", "label") for row in named(db.execute(query, (kind,)))]
    return sorted(found, key=lambda row: -row["at"])


def _unanswered(latest: list[Row]) -> Row | None:
    reasons = Counter(
        run["reason"] for run in latest if run["answer"] is None and run["reason"] not in EXPECTED
    )
    if reasons.total() < FEWEST or 2 * reasons.total() <= len(latest):
        return None
    return {"runs": reasons.total(), "of": len(latest), "reason": reasons.most_common(1)[0][0]}


def _unmatched(db: sqlite3.Connection, latest: list[Row], in_hand: Container[str]) -> Row | None:
    """A label may come before its run, so this also needs a decided run that lacks one."""
    query = """SELECT run_id, coalesce(at, recorded) FROM runs WHERE labelled IS NOT NULL
        ORDER BY labelled DESC LIMIT ?"""
    labels = db.execute(query, (LATEST,)).fetchall()
    bare = [run["run_id"] for run in latest if run["label"] is None]
    if not (labels and bare) or any(at or run_id in in_hand for run_id, at in labels):
        return None
    return {"labels": len(labels), "label_for": labels[0][0], "run_id": bare[0]}


def _rejecting(db: sqlite3.Connection) -> list[Row]:
    through = {
        kind: db.execute(f"SELECT max({column}) FROM runs").fetchone()[0] or 0
        for kind, column in (("measurement", "at"), ("label", "labelled"))
    }
    latest = named(db.execute("SELECT kind, run_id, cause, max(at) AS at FROM rejected GROUP BY 1"))
    recent = time.time() - RECENT_SECONDS
    return [row for row in latest if row["at"] > min(recent, through[row["kind"]])]


def _overrun(runs: Runs) -> int:
    """The steps that were measured after a stop, if they took most of what it should have freed.
    One step is on its way in any case."""
    query = f"""SELECT total(max(0, needed - told - 1)), total(length - told)
        FROM (SELECT * FROM decided ORDER BY at DESC LIMIT {STOPS}) WHERE told AND NOT shadow"""
    late, due = runs.ask(query).fetchone()
    return int(late) if 2 * late > due else 0
