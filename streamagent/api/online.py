"""The classifier's methods for streams: reading by reading, and run by run as river has it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from river.base import Classifier

from streamagent.api.base import Base
from streamagent.api.data import read
from streamagent.errors import InputError
from streamagent.formats.python_values import Reading, as_row
from streamagent.messages import Correction, Decision, PlateDecision
from streamagent.runs.example import Example


@Classifier.register  # as a base class, it would bring tags that scikit-learn refuses
class Online(Base):
    _supervised = _multiclass = True
    clone, _raw_memory_usage = Classifier.clone, Classifier._raw_memory_usage

    def observe_one(
        self,
        run_id: str,
        values: Reading,
        step: int | None = None,
        *,
        last: bool = False,
        group: object = None,
        facts: Mapping[str, object] | None = None,
    ) -> Decision | None:
        """Takes a run's next measurement. Returns the run's decision once, and otherwise None."""
        live = self._started()
        episode = live.observe(str(run_id), values, step, last, None, group, facts)
        if episode in live.decide().decided and episode.decision:
            return self._labels.restored(episode.decision)
        return None

    def observe_plate(
        self,
        plate: str,
        readings: Mapping[str, Reading],
        *,
        last: bool = False,
        groups: Mapping[str, object] | None = None,
        facts: Mapping[str, Mapping[str, object]] | None = None,
    ) -> list[Decision | PlateDecision | Correction]:
        """Takes a plate's next reading of each well, by run id, and returns what that has decided.

        The first call names all the wells. One that is left out later lacks that reading.
        """
        live, plate = self._started(), str(plate)
        known = live.agent.plates.get(plate)
        # Every value is checked before any is taken, so that a failed call can be repeated.
        rows = {str(well): as_row(values, live.config.task) for well, values in readings.items()}
        group = {str(well): own for well, own in ({} if groups is None else groups).items()}
        about = {str(well): own for well, own in (facts or {}).items()}
        for well in dict.fromkeys([*(known.wells if known else ()), *rows]):
            row: Reading = rows.get(well, {})
            live.observe(well, row, None, last, plate, group.get(well), about.get(well))
        if known := live.agent.plates.get(plate):
            known.expected = len(known.wells)
        news = live.decide()
        decided = [one.decision for one in news.decided] + [one.decision for one in news.plates]
        found: list[Decision | PlateDecision | Correction] = [*filter(None, decided)]
        return [self._labels.restored(message) for message in (*found, *news.corrections)]

    def learn_one(self, x: Any, y: object) -> None:
        """Takes the label of `x`, which is an observed run's id, or else a whole run.

        An id's label may come before or after its decision. Now and then this trains a model.
        """
        live = self._started()
        if (name := self._labels.name(y)) is None or name not in live.config.task.classes:
            raise InputError(f"{y!r} is not in task.classes {list(live.config.task.classes)}")
        self._labels.note(y)
        if isinstance(x, str | bytes | tuple) or not np.iterable(x):
            live.label(str(x), name)
        else:
            live.learn_whole(replace(self._one(x), label=name))

    def predict_one(self, x: Any) -> Any:
        """A whole run's label or `no_answer_`. Until there is a model it is None, as in river."""
        if (decision := self._decide_one(x)) is None:
            return None
        return self.no_answer_ if decision.label is None else self._labels.one(decision.label)

    def predict_proba_one(self, x: Any) -> dict[Any, float]:
        """As in `predict_proba`. Until there is a model it is empty."""
        if (decision := self._decide_one(x)) is None:
            return {}
        labels = map(self._labels.one, self._labels.in_order())
        return dict(zip(labels, self._probabilities([decision])[0].tolist(), strict=True))

    def _one(self, x: Any) -> Example:
        return read([x], self._started().config).examples[0]

    def _decide_one(self, x: Any) -> Decision | None:
        """A well that comes without the rest of its plate is decided as a run by itself."""
        if self.model is None:
            return None
        return self._started().decide_all([replace(self._one(x), plate=None)])[0]

    def _probabilities(self, decisions: list[Decision]) -> Any:
        """Even for a run without an answer, since metrics need rows that sum to 1."""
        names = self._labels.in_order()
        rows = np.array([[d.probabilities.get(name, 0.0) for name in names] for d in decisions])
        rows[[decision.label is None for decision in decisions]] = 1
        return rows / rows.sum(1, keepdims=True)

    def _get_params(self) -> dict[str, Any]:
        """For river's `clone`."""
        return self.get_params(deep=False)
