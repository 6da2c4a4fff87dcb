"""Reloads the configuration when its file changes or on SIGHUP, all or nothing."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from queue import SimpleQueue
from threading import Event
from typing import Any

import structlog

from streamagent.config import Config, needs_restart
from streamagent.errors import InputError
from streamagent.io.config_file import config_from, load_config, read_settings
from streamagent.io.formats import Configured

POLL_SECONDS = 0.3

log = structlog.get_logger()


class Reloader:
    """Holds the running configuration."""

    def __init__(
        self, config: Config, path: Path | None = None, overrides: Sequence[str] | None = None
    ) -> None:
        self.config, self.path, self.overrides = config, path, overrides
        self.error = ""  # why the last reload failed
        self.requested = False  # a signal handler may set this
        self.events: SimpleQueue[Configured] = SimpleQueue()  # for the audit trail
        self._as_written, self._content = config, self._read()

    @classmethod
    def of_file(cls, path: Path | None, overrides: Sequence[str] | None) -> "Reloader":
        return cls(load_config(path, overrides), path, overrides)

    def start_with(self, config: Config) -> None:
        """Takes the first configuration, once its task has been completed from the model."""
        self.config = config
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
            if self.path and not read_settings(self.path, None):
                raise InputError(f"{self.path} is empty")
            written = config_from(read_settings(self.path, self.overrides))
            changed = list(_differences(self._as_written, written))
            if fixed := [key for key in changed if needs_restart(key)]:
                raise InputError(f"changing {', '.join(fixed)} needs a restart")
            config = replace(written, task=self.config.task).with_whole_task()
        except InputError as error:
            self.error = str(error)
            log.error("the configuration was not reloaded; the old one stays", cause=self.error)
        else:
            self._as_written, self.config, self.error = written, config, ""
            log.info("reloaded the configuration", changed=changed, config_hash=config.digest())
        self._record()

    def _record(self) -> None:
        config = self.config
        self.events.put(Configured(time.time(), config.digest(), config.audited(), self.error))

    def _read(self) -> bytes | None:
        try:
            return self.path.read_bytes() if self.path else None
        except OSError:
            return None


def _differences(old: Any, new: Any, prefix: str = "") -> Iterator[str]:
    for field in fields(old):
        ours, theirs = getattr(old, field.name), getattr(new, field.name)
        if is_dataclass(ours) and is_dataclass(theirs):
            yield from _differences(ours, theirs, f"{prefix}{field.name}.")
        elif ours != theirs:
            yield prefix + field.name
