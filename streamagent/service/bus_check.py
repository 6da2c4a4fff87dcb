"""Holds the service back until its bus has been checked, and stops it if the bus loses a topic."""

from collections.abc import Callable
from contextlib import closing
from threading import Event

import structlog

from streamagent.bus import Bus, DeniedError, installation
from streamagent.bus.connect import connect
from streamagent.bus.registry import History
from streamagent.config import Config
from streamagent.errors import InputError

WATCH_SECONDS = 5

log = structlog.get_logger()


class BusCheck:
    def __init__(self, config: Callable[[], Config], history: Callable[[], History]) -> None:
        self.config, self.history = config, history
        self.passed = Event()
        self.identities: list[str] = []
        self.known_events = 0

    def watch(self, stop: Event) -> None:
        """Runs until `stop` is set or the bus fails. An `InputError` ends the service."""
        try:
            with closing(connect(self.config())) as bus:
                installation.check_whole(bus)
                if not self.passed.is_set():
                    self._admit(bus)
                while not stop.wait(WATCH_SECONDS):
                    self._compare(bus)
        except DeniedError as error:
            if self.passed.is_set():
                raise
            raise InputError(str(error)) from None  # it has never worked, so waiting will not help

    def _admit(self, bus: Bus) -> None:
        installation.stamp_inputs(bus)
        for fault in installation.check_fit(bus):
            log.warning("a topic needs mending", cause=fault.problem, remedy=fault.remedy)
        self.known_events = installation.check_task(bus, self.config())
        installation.note_topics(bus)
        self.identities = installation.identities(bus)
        self.passed.set()

    def _compare(self, bus: Bus) -> None:
        for then, now in zip(self.identities, installation.identities(bus), strict=True):
            if now != then:
                installation.check_whole(bus)  # which says more, if it can tell
                raise InputError(f"{now.split()[0]} was deleted and made again under this service")
        # Two assays that start at the same moment each find the topics unclaimed.
        config = self.config()
        for task in installation.tasks_in(self.history().events[self.known_events :]):
            installation.check_same_task(config, vars(config.task), task, fewer_classes=True)
