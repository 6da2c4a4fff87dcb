"""What the classifier holds, and how that is saved and loaded."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import NotFittedError  # type: ignore[import-untyped]

from streamagent.api.labels import Labels
from streamagent.api.live import Live
from streamagent.api.parameters import Parameters
from streamagent.config import Config
from streamagent.deciding.model import Model
from streamagent.errors import InputError
from streamagent.formats.config_file import config_for, config_from
from streamagent.formats.model_file import load_model, save_model

NUMBERS = "labels"  # a model file's tensor of its classes, where they were given as numbers


class NoModelError(InputError, NotFittedError):  # type: ignore[misc]
    pass


class Base(Parameters):
    _live: Live | None = None
    _labels: Labels

    def _start(self, config: Config, model: Model | None, labels: Labels) -> Live:
        for label in (self.task or {}).get("classes", ()):
            labels.note(label)
        self._live, self._labels = Live(config, model), labels
        return self._live

    def _started(self) -> Live:
        """Without `fit` or `load` it starts from nothing, which takes a whole task."""
        if self._live:
            return self._live
        if absent := (config := self.config).task.lacking():
            raise InputError(f"call fit or load first, or set {', '.join(absent)}")
        return self._start(config.with_whole_task(), None, Labels(config.task.classes))

    def _trained(self) -> tuple[Live, Model]:
        if self._live is None or self._live.agent.model is None:
            raise NoModelError("there is no model yet: call fit or load, or give more labels")
        return self._live, self._live.agent.model

    def __sklearn_is_fitted__(self) -> bool:
        return self.model is not None

    @property
    def config(self) -> Config:
        """The settings in force, with the task that the data or the model file gave."""
        return self._live.config if self._live else config_from(self._settings())

    @property
    def model(self) -> Model | None:
        return self._live.agent.model if self._live else None

    @property
    def classes_(self) -> NDArray[Any]:
        self._trained()
        return self._labels.array(self._labels.in_order())

    @property
    def no_answer_(self) -> Any:
        """What `predict` gives for a run without an answer."""
        self._trained()
        return self._labels.no_answer

    def save(self, path: str | os.PathLike[str]) -> None:
        live, model = self._trained()
        if self._labels.numeric:
            numbers = np.array(list(self._labels.by_name.values()))
            model = replace(model, weights={**model.weights, NUMBERS: numbers})
        save_model(live.to_save(model), Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str], **settings: Any) -> Self:
        """Opens a model file. `reward` and `policy` default to those that it was saved with."""
        model, self = load_model(Path(path)), cls(**settings)
        given = config_for(model.reward, model.policy, self._settings())
        self.set_params(reward=asdict(given.reward), policy=asdict(given.policy))
        config, weights = given.for_task(model.task, model.interval), dict(model.weights)
        labels = Labels(config.task.classes, weights.pop(NUMBERS, ()))
        self._start(config, replace(model, policy=config.policy, weights=weights), labels)
        return self
