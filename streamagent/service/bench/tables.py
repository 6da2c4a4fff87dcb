"""Keeps a CSV file for each plate in `output.folder`.

The results are kept in a database in `state_dir`, from which a file is written whole. So it does
not matter what people do to the files, and one that is locked holds up no other.
"""

import re
import sqlite3
from collections.abc import Collection, Sequence
from contextlib import ExitStack, closing
from itertools import count, islice
from pathlib import Path

import msgspec
import structlog

from streamagent.bus import Bus
from streamagent.bus.sqlite import among, open_database, scrub, transaction
from streamagent.config import Config
from streamagent.errors import InputError
from streamagent.formats.files import write_atomically
from streamagent.formats.topics import Topic
from streamagent.service.bench.parts import BenchMetrics, Going, progress_folder
from streamagent.service.bench.results import POLL_SECONDS, Result, Results, progress_file
from streamagent.service.bench.table import Message, table

FORMAT = 1
SCHEMA = """
CREATE TABLE files (
    name TEXT PRIMARY KEY, folded TEXT NOT NULL UNIQUE, plate TEXT UNIQUE, message BLOB,
    unwritten INTEGER NOT NULL DEFAULT 0, since INTEGER
);
CREATE INDEX behind ON files (since) WHERE unwritten;
CREATE TABLE runs (decision_id TEXT PRIMARY KEY, file TEXT NOT NULL, decision BLOB, corrected BLOB);
CREATE INDEX by_file ON runs (file);
"""
BATCH = 10_000
NAME_BYTES = 180  # leaves room for the endings within a file system's 255
# What Windows forbids in a name, and a dot that would hide the file.
UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^\.|^(?=(con|prn|aux|nul|com\d|lpt\d) *(\.|$))', re.I)

log = structlog.get_logger()


def keep_tables(
    folder: Path, config: Config, bus: Bus, metrics: BenchMetrics, going: Going
) -> None:
    path, undelivered = progress_file(config, folder), metrics.undelivered.labels("folder")
    with ExitStack() as stack:
        results = Results(bus, path, stack)
        db = stack.enter_context(
            closing(open_database(path.with_suffix(".sqlite"), SCHEMA, FORMAT))
        )
        tables = Tables(db, folder, config.task.classes)
        known = 0  # forgotten runs
        while going(POLL_SECONDS):
            news = results.poll()
            if len(results.forgotten) > known:
                known = len(results.forgotten)
                if _forget(db, results.forgotten):
                    scrub(db)
            while going(0) and (batch := list(islice(news, BATCH))):
                undelivered.set(tables.behind_since() or batch[0].record.timestamp / 1000)
                tables.add(batch)
                results.mark_done(batch)
            metrics.delivered.labels("folder").inc(tables.write())
            undelivered.set(tables.behind_since())


def forget_in_files(config: Config, run_ids: Collection[str]) -> None:
    """For every folder that there has been. The service may be using them."""
    for path in progress_folder(config).glob("folder-*.sqlite"):
        with closing(open_database(path, SCHEMA, FORMAT)) as db:
            _forget(db, run_ids)
            scrub(db)


def _forget(db: sqlite3.Connection, run_ids: Collection[str]) -> bool:
    """Has their files written again. Returns whether there was anything to delete."""
    run_id = "json_extract(CAST(coalesce(decision, corrected) AS TEXT), '$.run_id')"
    chosen, ids = among(run_ids)
    theirs = f"FROM runs WHERE {run_id} {chosen}"
    behind = "UPDATE files SET unwritten = unwritten + 1 WHERE name IN"
    with transaction(db):
        db.execute(f"{behind} (SELECT file {theirs})", ids)
        return db.execute(f"DELETE {theirs}", ids).rowcount > 0


class Tables:
    def __init__(self, db: sqlite3.Connection, folder: Path, classes: Sequence[str]) -> None:
        self.db, self.folder, self.classes = db, folder, classes
        self._failing: set[str] = set()

    def add(self, results: Sequence[Result]) -> None:
        """A result that is added again changes nothing."""
        with transaction(self.db):
            for result in results:
                self.db.execute(
                    "UPDATE files SET unwritten = unwritten + 1, since = coalesce(since, ?)"
                    " WHERE name = ?",
                    (result.record.timestamp, self._store(result)),
                )

    def _store(self, result: Result) -> str:
        """Returns the name of the file that it changes."""
        (topic, record, body), run = result, self.db.execute
        if topic is Topic.PLATES:
            name = self._file(body["plate"], "")
            message = msgspec.json.encode(body | {"groups": {}})  # which may name a donor
            run("UPDATE files SET message = ? WHERE name = ?", (message, name))
            return name
        key, column = body["decision_id"], "decision" if topic is Topic.DECISIONS else "corrected"
        known = run("SELECT file FROM runs WHERE decision_id = ?", (key,)).fetchone()
        day = (body.get("decided_at") or body["corrected_at"])[:10]
        name = str(known[0]) if known else self._file(body.get("plate"), day)
        run("INSERT OR IGNORE INTO runs (decision_id, file) VALUES (?, ?)", (key, name))
        run(f"UPDATE runs SET {column} = ? WHERE decision_id = ?", (record.value, key))
        return name

    def _file(self, plate: str | None, day: str) -> str:
        """Runs without a plate share a file for each day. Two plates never share one, even where
        letter case does not tell files apart."""
        run, insert = self.db.execute, "INSERT OR IGNORE INTO files (name, folded, plate) VALUES"
        if not plate:
            name = f"{UNSAFE.sub('_', day)}.runs.csv"
            run(f"{insert} (?, ?, NULL)", (name, name))
            return name
        stem = UNSAFE.sub("_", plate).encode()[:NAME_BYTES].decode(errors="ignore")
        names = (f"{stem}{f' ({n})' * (n > 1)}.results.csv" for n in count(1))
        while not (row := run("SELECT name FROM files WHERE plate = ?", (plate,)).fetchone()):
            name = next(names)
            run(f"{insert} (?, ?, ?)", (name, name.casefold(), plate))
        return str(row[0])

    def behind_since(self) -> float:
        (since,) = self.db.execute("SELECT min(since) FROM files WHERE unwritten").fetchone()
        return float(since or 0) / 1000

    def write(self) -> int:
        """Brings the files up to date, as far as it can. Returns how many results that adds."""
        written, query = 0, "SELECT name, message, unwritten FROM files WHERE unwritten"
        for name, message, unwritten in self.db.execute(query).fetchall():
            rows = self.db.execute("SELECT decision, corrected FROM runs WHERE file = ?", (name,))
            runs = [(_message(decision), _message(corrected)) for decision, corrected in rows]
            try:
                write_atomically(self.folder / name, table(self.classes, runs, _message(message)))
            except InputError as error:
                if name not in self._failing:
                    log.warning("results wait until their file can be written", cause=str(error))
                self._failing.add(name)
                continue
            self._failing.discard(name)
            with transaction(self.db):
                done = "UPDATE files SET unwritten = 0, since = NULL WHERE name = ?"
                self.db.execute(done, (name,))
            written += unwritten
        return written


def _message(data: bytes | None) -> Message:
    return msgspec.json.decode(data or b"{}", type=dict)
