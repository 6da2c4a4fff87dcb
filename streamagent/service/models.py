"""Keeps the live model loaded, away from the decider's loop."""

from contextlib import closing
from dataclasses import replace
from threading import Event

import structlog

from streamagent.config import Config
from streamagent.core.model import Model
from streamagent.errors import InputError
from streamagent.io import model_file
from streamagent.io.connect import connect
from streamagent.io.registry import Registry
from streamagent.service.metrics import ModelMetrics
from streamagent.service.setup import Setup

log = structlog.get_logger()


class LiveModel:
    def __init__(self, config: Config, metrics: ModelMetrics) -> None:
        self.config, self.metrics = config, metrics
        self.model: Model | None = None
        self.loaded = Event()  # the bus has been asked, and `config.task` is whole
        self._wanted: int | None = None
        self._initial = model_file.load_model(path) if (path := config.model.initial) else None

    def follow(self, stop: Event) -> None:
        """Runs until `stop` is set or the bus fails."""
        with closing(connect(self.config)) as bus, closing(Registry(bus)) as registry:
            if not self.loaded.is_set():
                self._start(registry)
            while not stop.is_set():
                registry.poll(0)
                if (live := registry.live) is not None and live != self._wanted:
                    if model := self._load(registry, live):
                        self._serve(model)
                    self._wanted = live
                stop.wait(0.1)

    def _start(self, registry: Registry) -> None:
        stored = (self._load(registry, version) for version in reversed(registry.promotions))
        model = next(filter(None, stored), None)
        if model is None and self._initial is not None:
            model = replace(self._initial, version=0, examples=())
        elif self._initial is not None:
            log.info("a stored model is live, so model.initial is not used to decide")
        self._wanted = registry.live
        self.config = self.config.for_task(model.task) if model else self.config.with_whole_task()
        if model is None:
            log.info("no model yet: runs will finish undecided until one has been learned")
        else:
            self._serve(model)
        self.setup = Setup(self.config, model)
        self.loaded.set()

    def _load(self, registry: Registry, version: int) -> Model | None:
        try:
            model = model_file.from_bytes(registry.fetch(version), f"model version {version}")
            if self.loaded.is_set():
                self.config.task.check_same_shape(model.task)
        except InputError as error:
            log.error("cannot use a model; the last good one stays", cause=str(error))
            self.metrics.failures.inc()
            return None
        return model

    def _serve(self, model: Model) -> None:
        model.network  # noqa: B018 - built here, so that the decider never waits for it
        self.model, self.setup = model, Setup(self.config, model)
        self.metrics.version.set(model.version)
        log.info("deciding with a new model", version=model.version)
        if model.reward != self.config.reward:
            log.warning("the model was trained for other costs than `reward` gives")
