"""Starts the service's parts behind one HTTP port, waits out bus failures, and stops cleanly."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from importlib import import_module

import structlog
from filelock import FileLock, Timeout
from threadpoolctl import threadpool_limits

from streamagent.bus import BusError, ReassignedError
from streamagent.bus.connect import connect
from streamagent.config import Role
from streamagent.errors import InputError
from streamagent.service import systemd
from streamagent.service.bench import Part, configured_parts, run_part
from streamagent.service.bus_check import BusCheck
from streamagent.service.decider.loop import Decider
from streamagent.service.reload import Reloader
from streamagent.service.state import ServiceState
from streamagent.service.web import page
from streamagent.service.web.server import probe, scrape, serving

SHUTDOWN_SECONDS = 8
BUSY_LAG = 1_000  # messages; a decider that keeps up has fewer waiting at any moment

log = structlog.get_logger()


class Service:
    def __init__(
        self, settings: Reloader, role: Role, stop: threading.Event, *, quiet: bool = False
    ) -> None:
        self.settings, self.role, self.stop, self.quiet = settings, role, stop, quiet
        self.failure: Exception | None = None
        self.state = ServiceState(settings, role, stop)
        self.bus_check = BusCheck(lambda: settings.config, lambda: self.state.models.history)

    @contextmanager
    def running(self) -> Iterator[str]:
        """Yields the HTTP address. If a part fails it sets `stop`, and its error is raised here."""
        threadpool_limits(1, "blas")
        parts = [self._check, self._follow, self._reload, self._report, self._remember]
        parts += [self._decide] * (self.role is not Role.LEARNER)
        parts += [self._learn] * (self.role is not Role.DECIDER)
        if self.role is not Role.DECIDER:
            bench = configured_parts(self.settings.config)
            parts += [partial(self._bench, key, part) for key, part in bench.items()]
        threads = [threading.Thread(target=self._persist, args=[p], daemon=True) for p in parts]
        routes = page.routes(self.state) | {
            "/metrics": lambda _: scrape(self.state.metrics),
            "/-/healthy": probe("healthy", self.state.healthy),
            "/-/ready": probe("ready", self.state.ready),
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
                self.state.bus_errors.inc()
                self.stop.wait(1)
            except Exception as error:
                self.failure = self.failure or error
                self.stop.set()

    def _reached(self, stage: threading.Event) -> bool:
        while not (stage.wait(0.1) or self.stop.is_set()):
            pass
        return not self.stop.is_set()

    def _loaded(self) -> bool:
        return self._reached(self.state.models.loaded)

    def _check(self) -> None:
        self.bus_check.watch(self.stop)

    def _follow(self) -> None:
        if self._reached(self.bus_check.passed):
            self.state.models.follow(self.stop)

    def _reload(self) -> None:
        if self._loaded():
            self.settings.watch(self.stop)

    def _report(self) -> None:
        while not self.stop.wait(1):
            if not self.state.healthy():
                systemd.notify("STATUS=stuck")
            elif self.state.ready():
                systemd.notify("STATUS=ready", "READY=1", "WATCHDOG=1")
            else:
                systemd.notify("STATUS=waiting for the bus", "WATCHDOG=1")
        systemd.notify("STOPPING=1")

    def _remember(self) -> None:
        def busy() -> bool:
            return self.state.deciding and self.state.lag() > BUSY_LAG

        if self._loaded():
            self.state.historian.run(self.settings.config, self.stop, busy)

    def _learn(self) -> None:
        if self._loaded():
            self.state.learner.supervise(lambda: self.settings.config, self.stop, self.quiet)

    def _bench(self, key: str, part: Part) -> None:
        """Rests while this process's learner stands by, since the other's process then does it."""

        def going(seconds: float) -> bool:
            return not (self.stop.wait(seconds) or self.state.learner.superseded)

        while self._loaded():
            if going(0):
                run_part(key, part, self.settings.config, self.state.bench_metrics, going)
            else:
                self.state.bench_metrics.clear()
                self.stop.wait(1)

    def _decide(self) -> None:
        if not self._loaded():
            return
        config = self.settings.config
        with closing(connect(config)) as bus, closing(bus.claim()) as claim:
            while not self.stop.is_set():
                with suppress(ReassignedError):
                    self._serve(
                        Decider(
                            self.state.setup(),
                            claim,
                            self.state.decider_metrics,
                            self.state.activity,
                        )
                    )

    def _serve(self, decider: Decider) -> None:
        log.info("deciding", open_runs=decider.agent.open, partitions=[*decider.claim.positions()])
        try:
            while not self.stop.is_set():
                _keep_torch_to_one_thread()
                decider.step(self.state.setup)
                # Not before a step has worked: a bus that can be read may refuse every write.
                self.state.stepped, self.state.deciding = time.monotonic(), True
            decider.step(self.state.setup, closing=True)
        finally:
            self.state.deciding = False


def _keep_torch_to_one_thread() -> None:
    """A model of another network than the default may bring torch in at any time."""
    if "torch" in sys.modules and (torch := import_module("torch")).get_num_threads() > 1:
        torch.set_num_threads(1)
