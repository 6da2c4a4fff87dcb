"""The configuration's sections as scikit-learn's parameters, and their keys as nested ones."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator  # type: ignore[import-untyped]

from streamagent.config import Config
from streamagent.errors import InputError
from streamagent.formats.python_values import as_name

Section = Mapping[str, Any] | None
SECTIONS = tuple(field.name for field in fields(Config))
LISTS_OF_NAMES = ("channels", "classes", "never_early")


class Parameters(BaseEstimator):  # type: ignore[misc]
    """As scikit-learn asks, they are stored as given, and checked when they are first used."""

    def __init__(
        self,
        *,
        task: Section = None,
        reward: Section = None,
        policy: Section = None,
        model: Section = None,
        learning: Section = None,
        stream: Section = None,
        input: Section = None,
        output: Section = None,
        kafka: Section = None,
        topics: Section = None,
        http: Section = None,
        state_dir: object = None,
    ) -> None:
        self.task, self.reward, self.policy = task, reward, policy
        self._model = model  # the attribute `model` is the trained one
        self.learning, self.stream, self.input = learning, stream, input
        # These have no effect. They let a service's whole configuration be passed.
        self.output, self.kafka, self.topics = output, kafka, topics
        self.http, self.state_dir = http, state_dir

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """With `deep`, also each key that can be set, such as `reward__delay_cost`."""
        given = {name: getattr(self, _attribute(name)) for name in SECTIONS}
        return dict(_keys(Config(), given)) | given if deep else given

    def set_params(self, **params: Any) -> Self:
        """They take effect at the next `fit`. The dicts that were passed in are not changed."""
        for key in sorted(params, key=len):  # a section before its keys
            name, *path = key.split("__")
            if name not in SECTIONS:
                raise InputError(f"Invalid parameter {key!r}: it must start with one of {SECTIONS}")
            attribute = _attribute(name)
            setattr(self, attribute, _with(getattr(self, attribute), path, params[key]))
        return self

    def _settings(self) -> dict[str, Any]:
        given = self.get_params(deep=False)
        return {name: as_written(value) for name, value in given.items() if value is not None}


def _attribute(name: str) -> str:
    return "_model" if name == "model" else name


def _keys(defaults: Any, given: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for field in fields(defaults):
        default = getattr(defaults, field.name)
        value = given.get(field.name, default) if isinstance(given, Mapping) else default
        if is_dataclass(default):
            yield from _keys(default, value, f"{prefix}{field.name}__")
        elif not (prefix == "task__" and value is default):  # the data gives those
            yield prefix + field.name, value


def _with(section: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    section = section or {}
    return {**section, path[0]: _with(section.get(path[0]), path[1:], value)}


def as_written(value: Any, key: object = None) -> Any:
    """As a configuration file would have it: with classes as text, and without numpy's types."""
    if isinstance(value, Mapping):
        if key == "controls":
            return {
                fact: {role: as_name(wanted) for role, wanted in roles.items()}
                if isinstance(roles, Mapping)
                else roles
                for fact, roles in value.items()
            }
        return {as_name(name): as_written(inner, name) for name, inner in value.items()}
    if key in LISTS_OF_NAMES and isinstance(value, Iterable) and not isinstance(value, str):
        return list(map(as_name, value))
    return value.item() if isinstance(value, np.generic) else value
