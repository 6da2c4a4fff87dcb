"""Starts the service's parts behind one HTTP port, waits out bus failures, and stops cleanly."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

import structlog
import torch
from filelock import FileLock, Timeout
from threadpoolctl import threadpool_limits

from streamagent.config import Role
from streamagent.core.learner import choose_device
from streamagent.errors import InputError
from streamagent.io.bus import BusError, ReassignedError
from streamagent.io.connect import connect
from streamagent.service import page, systemd
from streamagent.service.decider import Decider
from streamagent.service.learner_process import LearnerProcess
from streamagent.service.metrics import (
    DeciderMetrics,
    LearnerMetrics,
    Metrics,
    ModelMetrics,
    PolicyMetrics,
)
from streamagent.service.models import LiveModel
from streamagent.service.page.trend import Trend
from streamagent.service.reload import Reloader
from streamagent.service.setup import Setup, Watch
from streamagent.service.web import probe, serving

SHUTDOWN_SECONDS = 8
STUCK_SECONDS = 300  # in one micro-batch; a bus that fails says so much sooner

log = structlog.get_logger()


class Service:
    def __init__(
        self, settings: Reloader, role: Role, stop: threading.Event, *, quiet: bool = False
    ) -> None:
        self.settings, self.role, self.stop, self.quiet = settings, role, stop, quiet
        self.failure: Exception | None = None
        self.deciding = False
        self.started, self.stepped = time.time(), time.monotonic()
        self.watch, self.trend = Watch(), Trend()
        self.metrics = Metrics()
        self.models = LiveModel(settings, ModelMetrics(self.metrics))
        self.learner = LearnerProcess()
        self.bus_errors = self.metrics.counter("bus_errors", "Failures of the bus, waited out.")
        self.metrics.gauge("ready", "What /-/ready says.").set_function(self.ready)
        reloaded = self.metrics.gauge("config_last_reload_successful", "0 if a reload failed.")
        reloaded.set_function(lambda: not settings.error)
        self.metrics.register(PolicyMetrics(self.setup, lambda: self.models.history))
        if role is not Role.LEARNER:
            self.decider_metrics = DeciderMetrics(self.metrics)
        if role is not Role.DECIDER:
            choose_device(settings.config.learning.device)
            self.metrics.register(LearnerMetrics(self.learner))

    def setup(self) -> Setup:
        config = self.settings.config
        recovering = self.models.history.recovering and config.learning.enabled
        return Setup(config, self.models.model, recovering)

    def ready(self) -> bool:
        working = self.learner.status.connected if self.role is Role.LEARNER else self.deciding
        return working and not self.stop.is_set()

    def healthy(self) -> bool:
        """False only if a restart would help: waiting for the bus is healthy."""
        return not self.deciding or time.monotonic() - self.stepped < STUCK_SECONDS

    @contextmanager
    def running(self) -> Iterator[str]:
        """Yields the HTTP address. If a part fails it sets `stop`, and its error is raised here."""
        torch.set_num_threads(1)
        threadpool_limits(1, "blas")
        parts = [self._follow, self._reload, self._report]
        parts += [self._decide] * (self.role is not Role.LEARNER)
        parts += [self._learn] * (self.role is not Role.DECIDER)
        threads = [threading.Thread(target=self._persist, args=[p], daemon=True) for p in parts]
        routes = page.routes(self) | {
            "/metrics": lambda _: self.metrics.scrape(),
            "/-/healthy": probe("healthy", self.healthy),
            "/-/ready": probe("ready", self.ready),
        }
        with self._owning_state(), serving(self.settings.config.http, routes) as address:
            log.info("started", address=address, role=self.role)
            for thread in threads:
                thread.start()
            try:
                yield address
            finally:
                self.stop.set()
                deadline = time.monotonic() + SHUTDOWN_SECONDS
                for thread in threads:
                    thread.join(max(0, deadline - time.monotonic()))
        if self.failure:
            raise self.failure
        log.info("stopped")

    @contextmanager
    def _owning_state(self) -> Iterator[None]:
        folder = self.settings.config.state_dir
        with ExitStack() as locks:
            for role in (Role.DECIDER, Role.LEARNER) if self.role is Role.ALL else (self.role,):
                try:
                    locks.enter_context(FileLock(folder / f"{role}.lock", timeout=0))
                except Timeout:
                    raise InputError(f"another {role} is using the state_dir {folder}") from None
                except OSError as error:
                    raise InputError(f"cannot use the state_dir {folder}: {error}") from None
            yield

    def _persist(self, part: Callable[[], None]) -> None:
        while not self.stop.is_set():
            try:
                part()
                return
            except BusError as error:
                log.warning("waiting for the bus", cause=str(error))
                self.bus_errors.inc()
                self.stop.wait(1)
            except Exception as error:
                self.failure = error
                self.stop.set()

    def _loaded(self) -> bool:
        while not (self.models.loaded.wait(0.1) or self.stop.is_set()):
            pass
        return not self.stop.is_set()

    def _follow(self) -> None:
        self.models.follow(self.stop)

    def _reload(self) -> None:
        if self._loaded():
            self.settings.watch(self.stop)

    def _report(self) -> None:
        while not self.stop.wait(1):
            if not self.healthy():
                systemd.notify("STATUS=stuck")
            elif self.ready():
                systemd.notify("STATUS=ready", "READY=1", "WATCHDOG=1")
            else:
                systemd.notify("STATUS=waiting for the bus", "WATCHDOG=1")
            self.trend.add(time.time(), self.learner.status.live, self.learner.status.control)
        systemd.notify("STOPPING=1")

    def _learn(self) -> None:
        if self._loaded():
            self.learner.supervise(lambda: self.settings.config, self.stop, self.quiet)
        if self.learner.superseded and self.role is Role.LEARNER:
            raise InputError("another learner is running on these topics")

    def _decide(self) -> None:
        if not self._loaded():
            return
        config = self.settings.config
        with closing(connect(config)) as bus, closing(bus.claim()) as claim:
            while not self.stop.is_set():
                with suppress(ReassignedError):
                    self._serve(Decider(self.setup(), claim, self.decider_metrics, self.watch))

    def _serve(self, decider: Decider) -> None:
        log.info("deciding", open_runs=decider.agent.open, partitions=[*decider.claim.positions()])
        self.stepped, self.deciding = time.monotonic(), True
        try:
            while not self.stop.is_set():
                decider.step(self.setup)
                self.stepped = time.monotonic()
            decider.step(self.setup, closing=True)
        finally:
            self.deciding = False
