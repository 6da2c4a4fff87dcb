"""Every setting, with its default, bounds and meaning.

These are plain dataclasses, so that the core can take them without a validation library.
`streamagent.formats.config_file` checks users' YAML against the bounds given here.
"""

import hashlib
import json
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any

from streamagent.config.base import Section, setting
from streamagent.config.bus import Kafka, Stream, Topics
from streamagent.config.input import Input
from streamagent.config.learning import Learning, MemorySettings, ModelSettings
from streamagent.config.output import Output
from streamagent.config.policy import Policy
from streamagent.config.reward import Reward
from streamagent.config.task import Task
from streamagent.errors import InputError, OtherTaskError

__all__ = [
    "Config",
    "Http",
    "Input",
    "Kafka",
    "Learning",
    "MemorySettings",
    "ModelSettings",
    "Output",
    "Policy",
    "Reward",
    "Role",
    "Stream",
    "Task",
    "Topics",
    "needs_restart",
]


class Role(StrEnum):
    ALL = "all"
    DECIDER = "decider"
    LEARNER = "learner"


@dataclass(frozen=True)
class Http(Section):
    """Where the page, metrics and probes are served."""

    host: str = setting("127.0.0.1", "The address to listen on.")
    port: int = setting(9464, "The port. With 0, any free one is taken.", ge=0, le=65_535)


@dataclass(frozen=True)
class Config(Section):
    """streamagent's configuration."""

    task: Task = Task()
    reward: Reward = Reward()
    model: ModelSettings = ModelSettings()
    learning: Learning = Learning()
    policy: Policy = Policy()
    stream: Stream = Stream()
    input: Input = Input()
    output: Output = Output()
    kafka: Kafka = Kafka()
    topics: Topics = Topics()
    http: Http = Http()
    state_dir: Path = setting(
        Path("state"),
        "The folder for the service's own files. Without Kafka, it holds the whole record.",
    )

    def __post_init__(self) -> None:
        exports, results = self.input.folder, self.output.folder
        if exports and results and exports.resolve() == results.resolve():
            raise InputError("output.folder must not be input.folder, but may lie inside it")

    def for_task(self, trained: Task, interval: float | None) -> "Config":
        """With a model's interval and task filled in. It may only add classes to that task."""
        if (ours := self.input.interval_seconds) and interval and ours != interval:
            raise OtherTaskError(
                f"input.interval_seconds is {ours:g}, but the model was trained on {interval:g}"
            )
        task = self.task.filled_from(trained)
        task.check_same_shape(trained)
        if dropped := [name for name in trained.classes if name not in task.classes]:
            raise OtherTaskError(f"task.classes lacks {dropped}, which the model can decide")
        classes = tuple(dict.fromkeys(trained.classes + task.classes))  # new ones come last
        timing = replace(self.input, interval_seconds=ours or interval)
        return replace(self, task=replace(task, classes=classes), input=timing).with_whole_task()

    def with_whole_task(self) -> "Config":
        """Itself, once it is clear that nothing more is needed to decide and learn."""
        if absent := self.task.lacking():
            raise InputError(f"set {', '.join(absent)}, or give a trained model as model.initial")
        if len(self.task.classes) < 2:
            raise InputError(f"two classes or more are needed, not {list(self.task.classes)}")
        costs, controls = self.reward.error_costs, self.task.controls
        if unknown := [name for name in controls if name not in self.task.facts]:
            raise InputError(f"task.controls names {unknown}, which task.facts lacks")
        if self.policy.min_step > self.task.max_steps:
            raise InputError(
                f"policy.min_step is {self.policy.min_step},"
                f" but task.max_steps is {self.task.max_steps}"
            )
        for key, names in (
            ("reward.error_costs", [name for true in costs for name in (true, *costs[true])]),
            ("policy.max_errors", [name for *pair, _ in self.policy.error_limits for name in pair]),
            ("policy.never_early", self.policy.never_early),
            ("policy.guarantees", self.policy.guarantees),
            (
                "task.controls",
                [name for roles in controls.values() for name in roles.values() if name],
            ),
        ):
            if unknown := [name for name in names if name not in self.task.classes]:
                raise InputError(f"{key} names {unknown}, which task.classes lacks")
        return self

    def audited(self) -> dict[str, Any]:
        """The settings that bear on decisions. They hold no address or secret."""
        sections = ("task", "reward", "learning", "policy", "stream")
        of_files = "file", "folder", "finished_after_seconds"
        mapping = {key: value for key, value in asdict(self.input).items() if key not in of_files}
        return {name: asdict(getattr(self, name)) for name in sections} | {"input": mapping}

    def digest(self) -> str:
        return hashlib.sha256(json.dumps(self.audited(), sort_keys=True).encode()).hexdigest()[:12]


def needs_restart(key: str) -> bool:
    """Whether a dotted key is fixed while the service runs."""
    live = key.split(".")[0] in ("reward", "learning", "policy", "stream")
    return not live or key in ("learning.device", "stream.retention_days")
