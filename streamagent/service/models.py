"""Follows the events topic and keeps the live model loaded, away from the decider's loop."""

import gc
from contextlib import closing
from dataclasses import replace
from threading import Event

import structlog

from streamagent.bus import Bus, DeniedError
from streamagent.bus.connect import connect
from streamagent.bus.registry import INITIAL, History, Registry, event_message
from streamagent.bus.versions import load_live, load_usable
from streamagent.deciding.model import Model
from streamagent.deciding.rules import rules_for
from streamagent.errors import InputError, OtherTaskError
from streamagent.formats import model_file
from streamagent.formats.records import Configured
from streamagent.service.metrics import ModelMetrics
from streamagent.service.reload import Reloader

log = structlog.get_logger()


class LiveModel:
    def __init__(self, settings: Reloader, metrics: ModelMetrics) -> None:
        self.settings, self.metrics = settings, metrics
        self.model: Model | None = None
        self.history = History()
        self.loaded = Event()  # the bus has been asked, and the configuration's task is whole
        self._wanted: int | None = None
        self._unrecorded: list[Configured] = []
        self._initial = None
        if path := settings.config.model.initial:
            self._initial = replace(model_file.load_model(path), version=INITIAL, examples=())
            settings.initial_sha256 = model_file.sha256(path)

    def follow(self, stop: Event) -> None:
        """Runs until `stop` is set or the bus fails."""
        try:
            self._follow(stop)
        except DeniedError as error:
            if self.loaded.is_set():
                raise
            raise InputError(str(error)) from None  # it has never worked, so waiting will not help

    def _follow(self, stop: Event) -> None:
        with closing(connect(self.settings.config)) as bus, closing(Registry(bus)) as registry:
            self.history = registry.history
            if not self.loaded.is_set():
                self._start(registry)
            while not stop.is_set():
                self._record_reloads(bus)
                registry.poll(0)
                if (live := self.history.live) is not None and live != self._wanted:
                    self._load(registry, live)
                    self._wanted = live
                    gc.collect()  # the closed Kafka client that fetched it holds buffers in cycles
                stop.wait(0.3)

    def _start(self, registry: Registry) -> None:
        config, errors = self.settings.config, list[InputError]()
        self._wanted, model = self.history.live, load_live(config, registry, errors.append)
        for error in errors:
            if isinstance(error, OtherTaskError):
                raise OtherTaskError(
                    f"{error}: train model.initial again for this task, or leave it out"
                    " (docs/records.md, Changing the task)"
                )
            self._failed(error)
        self.settings.start_with(model, self._initial or model)
        if model is None:
            log.info("no model yet: runs will finish undecided until one has been learned")
        else:
            if self._initial and model.version != INITIAL:
                log.info("a stored model is live, so model.initial is not used to decide")
            self._serve(model)
        self.loaded.set()

    def _record_reloads(self, bus: Bus) -> None:
        while not self.settings.events.empty():
            self._unrecorded.append(self.settings.events.get())
        if self._unrecorded:
            with closing(bus.writer()) as writer:
                writer.write([event_message(event) for event in self._unrecorded])
            self._unrecorded = []

    def _load(self, registry: Registry, version: int) -> None:
        try:
            model = load_usable(self.settings.config, registry, version)
            if model.task.classes != self.settings.config.task.classes[: len(model.task.classes)]:
                raise InputError(
                    f"model version {version} has the classes {list(model.task.classes)}:"
                    " if they are this assay's, put them in task.classes and restart"
                )
        except DeniedError:
            raise
        except InputError as error:
            self._failed(error)
        else:
            self._serve(model)

    def _failed(self, error: InputError) -> None:
        log.error("cannot use a model; the last good one stays", cause=str(error))
        self.metrics.failures.inc()

    def _serve(self, model: Model) -> None:
        model.network  # noqa: B018 - built here, so that the decider never waits for it
        config = self.settings.config
        for name, runs in rules_for(config.policy, model, config.task.classes).lacking.items():
            log.info("no early answers yet: the limit needs more whole runs", label=name, runs=runs)
        self.model = model
        self.metrics.version.set(model.version)
        log.info("deciding with a new model", version=model.version)
        if model.reward != self.settings.config.reward:
            log.warning("the model was trained for other costs than `reward` gives")
