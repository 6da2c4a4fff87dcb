"""The core knows a class by its name, which is text. Callers get back what they gave."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from numbers import Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamagent.formats.python_values import as_name
from streamagent.messages import Correction, Decision, PlateDecision

# Metrics refuse None and NaN, and -1 as an index would pass for the last class.
NO_NUMBER = -999

Message = TypeVar("Message", bound=Decision | PlateDecision | Correction)


def _is_number(label: object) -> bool:
    return isinstance(label, Real | np.bool_)


def _number(name: str) -> float | None:
    with suppress(ValueError):
        return float({"True": "1", "False": "0"}.get(name, name))
    return None


class Labels:
    def __init__(self, names: Sequence[str], given: Iterable[object] = ()) -> None:
        self.by_name: dict[str, Any] = {name: name for name in names}
        for label in given:
            self.note(label)

    def name(self, label: Any) -> str | None:
        """A number also finds a class that a file spells otherwise, such as `1.0` for 1."""
        name = as_name(label)
        if name not in self.by_name and _is_number(label):
            return next((known for known in self.by_name if _number(known) == label), name)
        return name

    def note(self, label: Any) -> None:
        """Takes over a label's type. One number speaks for all the classes that are numbers."""
        name = self.name(label)
        if name not in self.by_name or type(self.by_name[name]) is not str:
            return
        if _is_number(label):
            for other, value in self.by_name.items():
                if isinstance(value, str) and (number := _number(other)) is not None:
                    alike = np.array(number).astype(np.asarray(label).dtype)[()]
                    self.by_name[other] = alike if alike == number else number
        self.by_name[name] = str(label) if isinstance(label, np.str_) else label

    @property
    def numeric(self) -> bool:
        return all(map(_is_number, self.by_name.values()))

    def in_order(self) -> list[str]:
        """The names, in the order of scikit-learn's `classes_`."""
        return sorted(self.by_name, key=self.by_name.__getitem__ if self.numeric else None)

    @property
    def no_answer(self) -> Any:
        """It is no class, but can be sorted with them, which metrics need."""
        return min(NO_NUMBER, int(min(self.by_name.values())) - 1) if self.numeric else ""

    def array(self, names: Iterable[str | None]) -> NDArray[Any]:
        none = self.no_answer
        labels = (none if name is None else self.by_name[name] for name in names)
        if not self.numeric:
            return np.fromiter(labels, object)
        found, dtype = list(labels), np.array(list(self.by_name.values())).dtype
        return np.array(found, np.promote_types(dtype, np.int32) if none in found else dtype)

    def one(self, name: str | None) -> Any:
        label = None if name is None else self.by_name[name]
        return label.item() if isinstance(label, np.generic) else label

    def restored(self, message: Message) -> Message:
        """With the caller's labels in place of their names."""
        if all(type(label) is str for label in self.by_name.values()):
            return message
        changes: dict[str, Any] = {}
        if isinstance(message, PlateDecision):
            for key in ("failed_controls", "groups"):
                changes[key] = {k: self.one(name) for k, name in getattr(message, key).items()}
        else:
            changes["label"] = self.one(message.label)
            changes["probabilities"] = {self.one(k): p for k, p in message.probabilities.items()}
            if isinstance(message, Correction):
                changes["early_label"] = self.one(message.early_label)
        return replace(message, **changes)
