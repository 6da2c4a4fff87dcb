"""The classifier, with its methods for whole runs as scikit-learn has them."""

import warnings
from collections import Counter
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import ClassifierMixin  # type: ignore[import-untyped]

from streamagent.api.data import PerRun, Runs, read
from streamagent.api.labels import Labels
from streamagent.api.online import Online
from streamagent.config import Task
from streamagent.errors import InputError
from streamagent.formats.config_file import config_from
from streamagent.formats.python_values import as_name
from streamagent.messages import Decision, PlateDecision
from streamagent.offline.labels import for_learning

NO_LABELS = "the classifier requires y to be passed, but the target y is None and X has no labels"
WANTED = {"plates": True, "facts": True}


class EarlyClassifier(ClassifierMixin, Online):  # type: ignore[misc]
    """Decides each run as early as is worth it.

    Keyword arguments are the sections of the configuration file. X is runs x channels x steps,
    a list of runs of any lengths, each an array, a dict or a frame, or one long frame.

    >>> import numpy as np
    >>> slopes = np.repeat([-1.0, 1.0], 30)[:, None, None]
    >>> X = slopes * np.arange(10) + np.random.default_rng(0).normal(size=(60, 1, 10))
    >>> y = ["falling"] * 30 + ["rising"] * 30
    >>> classifier = EarlyClassifier(reward={"delay_cost": 0.5}).fit(X, y)
    >>> for value in range(10):
    ...     if decision := classifier.observe_one("A1", [value]):
    ...         break
    >>> decision.label, decision.step < 10
    ('rising', True)
    """

    # With scikit-learn's metadata routing, it takes these without being asked.
    __metadata_request__fit: ClassVar = WANTED | {"groups": True}
    __metadata_request__predict: ClassVar = WANTED
    __metadata_request__predict_proba: ClassVar = WANTED
    __metadata_request__score: ClassVar = WANTED

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        return tags

    def fit(
        self,
        X: Runs,
        y: PerRun = None,
        groups: PerRun = None,
        *,
        plates: PerRun = None,
        facts: PerRun = None,
    ) -> Self:
        """Learns afresh. A run whose label is None or NaN is left out.

        Runs of one plate, or else of one group of replicates, are held out together. `facts` has
        a dict for each run.
        """
        from streamagent.online.learner import Learner  # which loads torch

        given = config_from(self._settings())
        data = read(X, given, y, groups, plates, facts)
        if not data.labels:
            raise InputError(NO_LABELS)
        distinct = [label for label in dict.fromkeys(data.labels) if as_name(label)]
        if not distinct:
            raise InputError("no run has a label")
        classes = given.task.classes or tuple(sorted({str(as_name(one)) for one in distinct}))
        if len(classes) == 1:
            raise InputError(
                f"two classes or more are needed, but there is one class: {classes[0]}"
            )
        steps = max(example.values.shape[1] for example in data.examples)
        task = given.task.filled_from(Task(data.channels, classes, steps, data.facts))
        config, labels = given.for_task(task, data.interval), Labels(classes, distinct)
        examples = [
            replace(example, label=labels.name(label))
            for example, label in zip(data.examples, data.labels, strict=True)
        ]
        self._start(config, Learner(config).fit(for_learning(examples, config.task)), labels)
        return self

    def decide(self, X: Runs, *, plates: PerRun = None, facts: PerRun = None) -> list[Decision]:
        """Each whole run's decision. It changes nothing, and no decision reads past its step."""
        return [self._labels.restored(decision) for decision in self._decide(X, plates, facts)]

    def decide_plates(
        self, X: Runs, plates: PerRun = None, *, groups: PerRun = None, facts: PerRun = None
    ) -> list[PlateDecision]:
        """When each plate can be taken out."""
        live, _ = self._trained()
        examples = read(X, live.config, None, groups, plates, facts).examples
        found = {one.plate.plate: one.plate for one in live.follow(examples) if one.plate}
        if not found:
            raise InputError("no run has a plate: pass plates, or give X a column `plate`")
        return [self._labels.restored(plate) for plate in found.values()]

    def predict(self, X: Runs, *, plates: PerRun = None, facts: PerRun = None) -> NDArray[Any]:
        """Each run's label, in the type that it was given, or else `no_answer_`."""
        decisions = self._decide(X, plates, facts)
        _warn_of_unanswered(decisions, f"the label {self.no_answer_!r}")
        return self._labels.array(decision.label for decision in decisions)

    def predict_proba(
        self, X: Runs, *, plates: PerRun = None, facts: PerRun = None
    ) -> NDArray[np.float64]:
        """Runs x `classes_`, at the step at which each run was decided."""
        decisions = self._decide(X, plates, facts)
        _warn_of_unanswered(decisions, "the same probability for each class")
        return np.asarray(self._probabilities(decisions))

    def score(
        self,
        X: Runs,
        y: PerRun = None,
        sample_weight: ArrayLike | None = None,
        *,
        plates: PerRun = None,
        facts: PerRun = None,
    ) -> float:
        """The accuracy. A run without an answer counts as wrong."""
        pairs = self._scored(X, y, plates, facts)
        right = [pair[0] == pair[1].label for pair in pairs if pair]
        weights = np.ones(len(pairs)) if sample_weight is None else np.asarray(sample_weight)
        return float(np.average(right, weights=weights[list(map(bool, pairs))]))

    def _decide(self, X: Runs, plates: PerRun, facts: PerRun) -> list[Decision]:
        live, _ = self._trained()
        return live.decide_all(read(X, live.config, None, None, plates, facts).examples)

    def _scored(
        self, X: Runs, y: PerRun, plates: PerRun, facts: PerRun
    ) -> list[tuple[str, Decision] | None]:
        """Each run's true class and decision. None for a control well or an unlabelled run."""
        live, _ = self._trained()
        data = read(X, live.config, y, None, plates, facts)
        names = map(self._labels.name, data.labels)
        pairs = [
            (name, decision) if name and not live.config.task.expected(decision.facts) else None
            for name, decision in zip(names, live.decide_all(data.examples), strict=False)
        ]
        if not any(pairs):
            raise InputError("no run has a label, apart from blanks and control wells")
        return pairs


def _warn_of_unanswered(decisions: list[Decision], instead: str) -> None:
    if reasons := Counter(str(d.reason) for d in decisions if d.label is None):
        warnings.warn(f"runs without an answer get {instead}: {dict(reasons)}", stacklevel=3)
