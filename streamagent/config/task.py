"""What a run looks like, and the limits on that."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from streamagent.config.base import Section, setting
from streamagent.errors import InputError, OtherTaskError

MAX_CHANNELS = 1_000
MAX_CLASSES = 200
MAX_FACTS = 50
MAX_STEPS = 100_000
MAX_VALUES_PER_RUN = 1_000_000


@dataclass(frozen=True)
class Task(Section):
    """What a run looks like. Whatever is left out is taken from the model or the data."""

    channels: tuple[str, ...] = setting(
        (), "The names of the quantities that are measured.", max_length=MAX_CHANNELS
    )
    classes: tuple[str, ...] = setting(
        (), "The answers that a run can get.", max_length=MAX_CLASSES
    )
    max_steps: int = setting(0, "The number of steps in the longest run.", ge=1, le=MAX_STEPS)
    facts: tuple[str, ...] = setting(
        (),
        "The names of what is known of a run before it starts, such as its species.",
        max_length=MAX_FACTS,
    )
    controls: dict[str, dict[str, str | None]] = field(
        default_factory=dict,
        metadata={
            "description": "Marks blanks and control wells. Name a fact, then its value, then the"
            " expected class or `null`."
        },
    )

    def __post_init__(self) -> None:
        for key, names in (
            ("channels", self.channels),
            ("classes", self.classes),
            ("facts", self.facts),
        ):
            if "" in names or len(set(names)) < len(names):
                raise InputError(f"task.{key} has an empty or repeated name: {list(names)}")
        for what, size, limit in (
            ("channels", len(self.channels), MAX_CHANNELS),
            ("classes", len(self.classes), MAX_CLASSES),
            ("steps", self.max_steps, MAX_STEPS),
            ("values in a run", len(self.channels) * self.max_steps, MAX_VALUES_PER_RUN),
        ):
            if size > limit:
                raise InputError(f"{size:,} {what} is more than the limit of {limit:,}")

    def lacking(self) -> list[str]:
        """The keys that must still be filled in."""
        return [f"task.{k}" for k in ("channels", "classes", "max_steps") if not getattr(self, k)]

    def expected(self, facts: Mapping[str, object]) -> list[str | None]:
        """What is expected of a blank or a control well with these facts. Empty for a sample."""
        if not self.controls:
            return []
        values = ((roles, facts.get(name)) for name, roles in self.controls.items())
        return [
            roles[value] for roles, value in values if value in roles and isinstance(value, str)
        ]

    def ends_at(self, step: int) -> bool:
        """Whether no run goes on after this step, which must be a possible one."""
        if not 1 <= step <= self.max_steps:
            raise InputError(f"step {step} is outside 1 to {self.max_steps} (task.max_steps)")
        return step == self.max_steps

    def check_width(self, values: int) -> None:
        if values != len(self.channels):
            raise InputError(f"{values} values a step, but the channels are {list(self.channels)}")

    def check_same_shape(self, trained: "Task") -> None:
        for key in ("channels", "max_steps"):
            if (ours := getattr(self, key)) != (theirs := getattr(trained, key)):
                raise OtherTaskError(f"task.{key} is {ours}, but the model was trained on {theirs}")

    def filled_from(self, other: "Task") -> "Task":
        return Task(
            self.channels or other.channels,
            self.classes or other.classes,
            self.max_steps or other.max_steps,
            self.facts or other.facts,
            self.controls or other.controls,
        )
