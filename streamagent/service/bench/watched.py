"""One file in `input.folder`: an export with its label files, or a file of labels alone.

Its progress is saved only after its messages are stored, so a restart may repeat a measurement,
which changes nothing, and never loses one.
"""

import hashlib
import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Literal

import msgspec
from filelock import FileLock
from polars.exceptions import PanicException

from streamagent.bus import Bus
from streamagent.bus.follow import Notes, Sent, first_altered, new_labels, new_steps
from streamagent.bus.late_labels import late_labels
from streamagent.bus.sending import Sender
from streamagent.config import Config
from streamagent.errors import InputError
from streamagent.formats.files import write_atomically
from streamagent.formats.topics import Outgoing
from streamagent.messages import Label
from streamagent.recordings import NoRowsError, OnlyLabelsError, Recording, read_quietly
from streamagent.recordings.export import stem
from streamagent.runs.example import Example
from streamagent.service.bench import finishing
from streamagent.service.bench.parts import load_progress, progress_folder

SETTLE_SECONDS = 5  # a file that never stops changing is read this often
RETRY_SECONDS = 30  # for a file that could not be read, since it may only have been locked
SENT_AT_ONCE = 5_000

Stamp = list[tuple[int, int] | None]  # size and time of the file, its marker and its label files


class Progress(msgspec.Struct):
    format: Literal[1]
    stamp: Stamp = msgspec.field(default_factory=list)
    changed_at: float = 0.0  # by our clock, since a file's own time may come from another
    due: float | None = None  # when to read it again, even if it has not changed
    runs: dict[str, Sent] = msgspec.field(default_factory=dict)
    ended: set[str] = msgspec.field(default_factory=set)
    refused: set[str] = msgspec.field(default_factory=set)  # get no label: the id may be another's
    rejection: str = ""
    problem: str = ""


def forget_in_files(config: Config, run_ids: Collection[str]) -> None:
    """Takes the runs out of every file's progress. The service may be using it."""
    for saved in (progress_folder(config) / "files").glob("*.json"):
        with _turn(config):
            if _forget(progress := load_progress(saved, Progress(1)), run_ids):
                write_atomically(saved, msgspec.json.encode(progress))


def _forget(progress: Progress, run_ids: Collection[str]) -> bool:
    gone = {run_id for run_id in (*progress.runs, *progress.ended) if run_id in run_ids}
    progress.runs = {run_id: sent for run_id, sent in progress.runs.items() if run_id not in gone}
    progress.ended -= gone
    return bool(gone)


def _turn(config: Config) -> FileLock:
    return FileLock(progress_folder(config) / "files.lock")


class WatchedFile:
    def __init__(self, path: Path, config: Config, forgotten: Collection[str]) -> None:
        """`forgotten` may grow. Nothing is sent of those runs."""
        self.path, self.config, self._notes = path, config, Notes(path)
        self._forgotten = forgotten
        name = hashlib.sha256(os.fsencode(path.name)).hexdigest()[:32]
        self._saved = progress_folder(config) / "files" / f"{name}.json"
        self._keep(load_progress(self._saved, Progress(1)))
        self._seen: Stamp = []
        self._changing_since: float | None = None

    def _keep(self, progress: Progress) -> None:
        """Its runs stay on disk, since a folder may hold thousands of finished plates."""
        self._stamp, self._due = progress.stamp, progress.due
        self.problem = progress.problem or progress.rejection

    def look(self, bus: Bus, labels: Sequence[Path], now: float) -> bool:
        """Sends what is new. Returns whether the file is changing or was read."""
        stamp = [_stamp(file) for file in (self.path, finishing.marker(self.path), *labels)]
        if stamp == self._stamp and (self._due is None or now < self._due):
            return False
        since = now if self._changing_since is None else self._changing_since
        if stamp != self._seen and now - since < SETTLE_SECONDS:  # as while it is being copied
            self._seen, self._changing_since = stamp, since
            return True
        self._changing_since = None
        with _turn(self.config):
            self._send_news(bus, stamp, now, has_labels=bool(labels))
        return True

    def _send_news(self, bus: Bus, stamp: Stamp, now: float, *, has_labels: bool) -> None:
        _forget(progress := load_progress(self._saved, Progress(1)), self._forgotten)
        if stamp[:1] != progress.stamp[:1]:
            progress.changed_at = now
        progress.stamp, progress.due, progress.problem = stamp, None, ""
        try:
            steps, found = self._news(progress, now, has_labels=has_labels)
        except (Exception, PanicException) as error:  # nothing in a file may stop the others
            progress.problem = str(error) if isinstance(error, InputError) else repr(error)
        else:
            wanted = [label for label in found if label.run_id not in self._forgotten]
            _send(bus, progress, steps, wanted)
        if progress.problem:
            progress.due = min(progress.due or now + RETRY_SECONDS, now + RETRY_SECONDS)
        write_atomically(self._saved, msgspec.json.encode(progress))
        self._keep(progress)

    def _news(
        self, progress: Progress, now: float, *, has_labels: bool
    ) -> tuple[Iterable[Outgoing], list[Label]]:
        config, path, rested = self.config, self.path, now - progress.changed_at
        try:
            recording, whole = self._versions(progress, has_labels)
        except OnlyLabelsError as found:
            return [], late_labels(found.files, config, None)
        rest = finishing.longest_rest(path, recording, config)
        gap = finishing.channel_wait(recording, config)
        limit, marked = config.task.max_steps, progress.stamp[1] is not None
        if finishing.completes(recording, whole, limit):  # many exports lack the last line's end
            rest = min(rest, config.stream.gap_seconds)
            if rested < rest and not (progress.runs or marked):
                progress.due = progress.changed_at + rest
                return [], []  # since that line may be a whole well
        ending = marked or rested >= rest
        if ending and _stamp(path) != progress.stamp[0]:
            return [], []  # it changed while it was read
        recording = whole if ending else recording
        labels = [Label(e.run_id, e.label, e.group) for e in recording.examples if e.label]
        going = self._going_on(recording.examples, progress)
        if ending:
            progress.ended |= {example.run_id for example in going}
        elif going:
            progress.due = progress.changed_at + (min(rest, gap) if rested < gap else rest)
            if rested >= gap and any(example.values.shape[1] < limit for example in going):
                self._notes.tell(
                    f"its runs are shorter than task.max_steps, and end once it has rested for"
                    f" {rest:,.0f} s or there is a file {finishing.marker(path).name}"
                )
        recording, quiet = replace(recording, examples=going), ending or rested >= gap
        return new_steps(recording, progress.runs, limit, quiet=quiet, ending=ending), labels

    def _going_on(self, examples: list[Example], progress: Progress) -> list[Example]:
        """The runs that have not been ended, if the file is still the one that was sent."""
        examples = [example for example in examples if example.run_id not in self._forgotten]
        if run_id := first_altered(examples, progress.runs):
            raise InputError(
                f"run {run_id} is no longer what was sent, so nothing more is sent from this file;"
                " if this is a new plate, give its file a new name"
            )
        if not progress.runs:
            self._claim_name()
        limit, ended = self.config.task.max_steps, progress.ended
        if any(
            e.run_id in ended and min(limit, e.values.shape[1]) > progress.runs[e.run_id].steps
            for e in examples
        ):
            progress.problem = (
                "it grew after it was taken to be finished, and its runs have ended. Copy it to a"
                " new name to have it decided again (input.finished_after_seconds)"
            )
        return [example for example in examples if example.run_id not in ended]

    def _versions(self, progress: Progress, has_labels: bool) -> tuple[Recording, Recording]:
        """The file without a line that may be half written, and with it if that can be read."""
        packed = finishing.is_packed(self.path)
        try:
            recording = self._read(progress, has_labels, growing=not packed)
        except NoRowsError:
            self._read(progress, has_labels, growing=False)  # which tells if it holds labels
            raise
        if not packed and finishing.ends_within_a_line(self.path):
            with suppress(InputError):
                return recording, self._read(progress, has_labels, growing=False)
        return recording, recording

    def _read(self, progress: Progress, has_labels: bool, *, growing: bool) -> Recording:
        """A bad label file does not hold up the answers, unless they depend on its facts."""
        config = replace(self.config, task=replace(self.config.task, max_steps=0))
        read = partial(read_quietly, self.path, config, growing=growing, by_file=True, live=True)
        try:
            recording, notes = read()
        except InputError as error:
            if config.task.facts or not has_labels:
                raise
            recording, notes = read(label_files=False)
            progress.problem = f"its labels were not sent: {error}"
        self._notes.tell(*notes)
        return recording

    def _claim_name(self) -> None:
        """Two exports such as plate7.csv and plate7.xlsx would give their wells the same ids."""
        name = hashlib.sha256(os.fsencode(stem(self.path))).hexdigest()[:32]
        claim, ours = self._saved.with_name(f"{name}.name"), os.fsencode(self.path.name)
        if not claim.exists():
            write_atomically(claim, ours)
        elif (theirs := claim.read_bytes()) != ours:
            raise InputError(
                f"{os.fsdecode(theirs)} has been read under this name; if this is another plate,"
                " give its file a new name"
            )


def _send(bus: Bus, progress: Progress, steps: Iterable[Outgoing], labels: list[Label]) -> None:
    steps = iter(steps)
    if batch := list(islice(steps, SENT_AT_ONCE)):
        with closing(Sender(bus)) as sender:
            while batch:
                sender.send(batch, guard_labels=False)
                batch = list(islice(steps, SENT_AT_ONCE))
            sender.listen(patient=True)
        progress.refused |= {run_id.decode() for run_id in sender.refused}
        for cause in sender.causes[:1]:
            progress.rejection = f"the service rejected measurements: {cause}"
    wanted = (label for label in labels if label.run_id not in progress.refused)
    if messages := list(new_labels(wanted, progress.runs)):
        with closing(bus.writer()) as writer:
            writer.write(messages)


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_size, found.st_mtime_ns
