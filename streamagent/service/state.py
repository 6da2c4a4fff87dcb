"""What a running service holds. The supervisor's threads change it; the HTTP port shows it."""

import threading
import time

from prometheus_client.registry import Collector

from streamagent.config import Role
from streamagent.service.bench.parts import BenchMetrics
from streamagent.service.decider.setup import Activity, Setup
from streamagent.service.historian import Historian
from streamagent.service.learner.process import LearnerProcess, check_device
from streamagent.service.metrics import (
    DeciderMetrics,
    LearnerMetrics,
    Metrics,
    ModelMetrics,
    PolicyMetrics,
)
from streamagent.service.models import LiveModel
from streamagent.service.reload import Reloader

STUCK_SECONDS = 300  # in one micro-batch; a bus that fails says so much sooner


class ServiceState:
    def __init__(self, settings: Reloader, role: Role, stop: threading.Event) -> None:
        self.settings, self.role, self.stop = settings, role, stop
        self.deciding = False
        self.started, self.stepped = time.time(), time.monotonic()
        self.activity = Activity()
        self.historian = Historian(lambda: self.models.history.forgotten)
        self.metrics = Metrics()
        self.models = LiveModel(settings, ModelMetrics(self.metrics))
        self.learner, self.bench_metrics = LearnerProcess(), BenchMetrics(self.metrics)
        self.bus_errors = self.metrics.counter("bus_errors", "Failures of the bus, waited out.")
        self.metrics.gauge("ready", "What /-/ready says.").set_function(self.ready)
        reloaded = self.metrics.gauge("config_last_reload_successful", "0 if a reload failed.")
        reloaded.set_function(lambda: not settings.error)
        self.metrics.register(PolicyMetrics(self.setup, lambda: self.models.history))
        if role is not Role.LEARNER:
            self.decider_metrics = DeciderMetrics(self.metrics)
        if role is not Role.DECIDER:
            check_device(settings.config.learning.device)
            self.metrics.register(LearnerMetrics(self.learner))

    def setup(self) -> Setup:
        config = self.settings.config
        recovering = self.models.history.recovering and config.learning.enabled
        paused = bool(self.models.history.pause.broken and config.policy.max_early_loss)
        return Setup(config, self.models.model, recovering, paused)

    def ready(self) -> bool:
        learning = self.learner.status.connected or self.learner.superseded  # it stands by
        working = learning if self.role is Role.LEARNER else self.deciding
        return working and not self.stop.is_set()

    def lag(self) -> float:
        """Messages that wait for this process's decider."""
        return 0 if self.role is Role.LEARNER else total(self.decider_metrics.lag)

    def healthy(self) -> bool:
        """False only if a restart would help: waiting for the bus is healthy."""
        return not self.deciding or time.monotonic() - self.stepped < STUCK_SECONDS


def total(metric: Collector) -> float:
    return sum(sample.value for family in metric.collect() for sample in family.samples)
