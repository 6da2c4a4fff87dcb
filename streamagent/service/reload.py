"""Reloads the configuration when its file changes or on SIGHUP, all or nothing."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from queue import SimpleQueue
from threading import Event
from typing import Any

import structlog

from streamagent.config import Policy, Reward, needs_restart
from streamagent.deciding.model import Model
from streamagent.errors import InputError
from streamagent.formats.config_file import config_for, config_from, read_settings
from streamagent.formats.records import Configured
from streamagent.formats.topics import NEW_TASK

POLL_SECONDS = 0.3

log = structlog.get_logger()


class Reloader:
    """Holds the running configuration: the written one, with what its owner has filled in."""

    def __init__(self, path: Path | None, overrides: Sequence[str] | None) -> None:
        self.path, self.overrides = path, overrides
        self.error = ""  # why the last reload failed
        self.initial_sha256: str | None = None
        self.requested = False  # a signal handler may set this
        self.events: SimpleQueue[Configured] = SimpleQueue()  # for the audit trail
        self._content = self._read()  # first, so that a save just now is not missed
        self._settings, self._inherited = read_settings(path, overrides), (Reward(), Policy())
        self.config = self._written = config_from(self._settings)

    def start_with(self, model: Model | None, parent: Model | None) -> None:
        """Completes the task from `model`, and takes from `parent` each key of `reward` and
        `policy` that the file does not name.
        """
        if parent:
            self._inherited = parent.reward, parent.policy
        written = config_for(*self._inherited, self._settings)
        config = _with(self.config, dict(_changes(self._written, written)))
        self.config = (
            config.for_task(model.task, model.interval) if model else config.with_whole_task()
        )
        self._written = written
        self._record()

    def watch(self, stop: Event) -> None:
        """Compares content, so a rename or a swapped link is noticed like any other save."""
        previous = self._content
        while not stop.wait(POLL_SECONDS):
            content = self._read()
            settled = content == previous  # and not an editor's half-written file
            if self.requested or (settled and content != self._content):
                self.requested, self._content = False, content
                self.reload()
            previous = content

    def reload(self) -> None:
        try:
            written = config_for(*self._inherited, read_settings(self.path, self.overrides))
            changes = dict(_changes(self._written, written))
            if changes and not read_settings(self.path, None):
                raise InputError(f"{self.path} is empty")
            if fixed := [key for key in changes if needs_restart(key)]:
                shape = {"task.channels", "task.max_steps"}.intersection(fixed)
                more = f"; {NEW_TASK}" if shape else ""
                raise InputError(f"changing {', '.join(fixed)} needs a restart{more}")
            config = _with(self.config, changes).with_whole_task()
        except Exception as error:  # nothing that a file holds may stop the service
            self.error = str(error) if isinstance(error, InputError) else f"{self.path}: {error!r}"
            log.error("the configuration was not reloaded; the old one stays", cause=self.error)
        else:
            self._written, self.config, self.error = written, config, ""
            log.info("reloaded the configuration", changed=[*changes], config_hash=config.digest())
        self._record()

    def _record(self) -> None:
        config = self.config
        about = config.digest(), config.audited(), self.error, self.initial_sha256
        self.events.put(Configured(time.time(), *about))

    def _read(self) -> bytes | None:
        try:
            return self.path.read_bytes() if self.path else None
        except OSError:
            return None


def _changes(old: Any, new: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each dotted key that differs, with its new value."""
    for field in fields(old):
        ours, theirs = getattr(old, field.name), getattr(new, field.name)
        if is_dataclass(ours) and is_dataclass(theirs):
            yield from _changes(ours, theirs, f"{prefix}{field.name}.")
        elif ours != theirs:
            yield prefix + field.name, theirs


def _with(section: Any, changes: Mapping[str, Any], prefix: str = "") -> Any:
    values = {}
    for field in fields(section):
        key, value = prefix + field.name, getattr(section, field.name)
        if key in changes:
            values[field.name] = changes[key]
        elif is_dataclass(value):
            values[field.name] = _with(value, changes, f"{key}.")
    return replace(section, **values)
