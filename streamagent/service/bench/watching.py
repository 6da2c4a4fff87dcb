"""Watches `input.folder`, and sends what is new in each file. A bad file holds up no other."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import closing, suppress
from pathlib import Path

import structlog

from streamagent.bus import Bus, BusError
from streamagent.bus.registry import Registry
from streamagent.config import Config
from streamagent.errors import InputError
from streamagent.formats.files import write_atomically
from streamagent.recordings.export import stem
from streamagent.recordings.paths import files_in, labelled_plate
from streamagent.service.bench.parts import BenchMetrics, Going
from streamagent.service.bench.watched import WatchedFile

LOOK_SECONDS = 0.5
IDLE_SHARE = 0.02  # of a core, at most, for looking through a large folder in which nothing changes
PROBLEMS = "problems.txt"

log = structlog.get_logger()


def watch(folder: Path, config: Config, bus: Bus, metrics: BenchMetrics, going: Going) -> None:
    log.info("watching a folder", folder=str(folder.resolve()))
    with closing(Registry(bus)) as registry:
        _watch(Watcher(folder, config, bus, registry.history.forgotten), registry, metrics, going)


def _watch(watcher: "Watcher", registry: Registry, metrics: BenchMetrics, going: Going) -> None:
    config, pause, shown = watcher.config, 0.0, None
    while going(pause):
        registry.poll(0)
        started = time.thread_time()
        busy = watcher.look(time.time(), going)
        pause = max(LOOK_SECONDS, 0 if busy else (time.thread_time() - started) / IDLE_SHARE)
        metrics.bad_files.set(len(watcher.problems))
        if config.output.folder and watcher.problems != shown:
            with suppress(InputError, OSError):  # the log has them too, and this is tried again
                _show(watcher.problems, config.output.folder / PROBLEMS)
                shown = watcher.problems


class Watcher:
    def __init__(self, folder: Path, config: Config, bus: Bus, forgotten: Collection[str]) -> None:
        self.folder, self.config, self.bus, self.forgotten = folder, config, bus, forgotten
        self.files: dict[Path, WatchedFile] = {}
        self.problems: dict[str, str] = {}  # by the file's name

    def look(self, now: float, going: Going) -> bool:
        """Returns whether any file is changing or was read."""
        problems, busy = {}, False
        try:
            found = _with_labels(files_in(self.folder), self.config.input.file.labels)
        except InputError as error:
            found, problems["input.folder"] = {}, str(error)
        self.files = {path: self.files[path] for path in found if path in self.files}
        for path, labels in found.items():
            if not going(0):
                return busy
            try:
                if path not in self.files:
                    self.files[path] = WatchedFile(path, self.config, self.forgotten)
                busy |= self.files[path].look(self.bus, labels, now)
                problem = self.files[path].problem
            except InputError as error:  # with its progress
                if isinstance(error, BusError):
                    raise
                self.files.pop(path, None)
                problem = str(error)
            if problem:
                problems[path.name] = problem
        for name, problem in problems.items():
            if problem != self.problems.get(name):
                log.warning("a file in input.folder has a problem", file=name, cause=problem)
        self.problems = problems
        return busy


def _with_labels(files: Sequence[Path], configured: Path | None) -> dict[Path, list[Path]]:
    """Each file with the label files that are read with it, and so are not followed themselves."""
    named = defaultdict(list)
    for path in files:
        named[labelled_plate(path)].append(path)
    found = {path: list(dict.fromkeys(named[stem(path)] + named[path.name])) for path in files}
    taken = {file for labels in found.values() for file in labels}
    if configured:
        taken |= {path for path in files if path.resolve() == configured.resolve()}
        found = {path: [*labels, configured] for path, labels in found.items()}
    return {path: labels for path, labels in found.items() if path not in taken}


def _show(problems: dict[str, str], path: Path) -> None:
    if problems:
        text = "".join(f"{name}: {problem}\n" for name, problem in problems.items())
        write_atomically(path, text.encode(errors="replace"))
    else:
        path.unlink(missing_ok=True)
