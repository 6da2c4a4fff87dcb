"""Keeps the history for the page and `report`, without taking time that the decider needs."""

import sqlite3
import time
from collections.abc import Callable, Collection
from contextlib import closing
from threading import Event

import structlog
from filelock import Timeout

from streamagent.bus.connect import connect
from streamagent.bus.history import index
from streamagent.bus.history.keeping import keep, keepers_lock
from streamagent.bus.registry import forgotten_runs
from streamagent.bus.sqlite import explain, is_damage
from streamagent.config import Config

RETRY_SECONDS = 2
BUSY_SHARE = 0.05  # of a core, while measurements wait: threads take turns at the interpreter

log = structlog.get_logger()


class Historian:
    def __init__(self, forgotten: Callable[[], Collection[str]]) -> None:
        self.forgotten = forgotten
        self.deleted = 0  # so many of the forgotten runs
        self.error = ""  # why the history cannot be kept
        self.damaged = False  # as a reader has found

    def run(self, config: Config, stop: Event, busy: Callable[[], bool]) -> None:
        """Until `stop` is set or the bus fails. No fault of the history ends the service."""
        while not stop.is_set():
            try:
                with keepers_lock(config):
                    self._keep(config, stop, busy)
            except Timeout:
                self.error = ""  # another process on this state_dir keeps it
            except (sqlite3.Error, OSError) as error:
                if explain(error) != self.error:
                    log.error("the history cannot be kept; deciding goes on", cause=explain(error))
                self.error, self.damaged = explain(error), is_damage(error)
            stop.wait(RETRY_SECONDS)

    def _keep(self, config: Config, stop: Event, busy: Callable[[], bool]) -> None:
        if self.damaged:
            index.remove(config)
            self.damaged = False
        with closing(connect(config)) as bus:
            with closing(keep(bus, config, self._forgotten)) as work:
                started = time.thread_time()
                for rest in work:
                    self.error, used = "", time.thread_time() - started
                    if stop.wait(max(rest, used / BUSY_SHARE if busy() else 0)) or self.damaged:
                        break
                    started = time.thread_time()
            if len(forgotten_runs(bus)) > self.deleted:  # in the service's last moment
                index.remove(config)

    def _forgotten(self) -> Collection[str]:
        self.deleted = len(found := self.forgotten())
        return found
