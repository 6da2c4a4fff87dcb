"""How a setting is declared."""

from dataclasses import field
from typing import Any, ClassVar, TypeVar

T = TypeVar("T")


def setting(default: T, description: str, **bounds: object) -> T:
    """A field whose description and bounds (`ge`, `pattern`, ...) become part of the schema."""
    return field(default=default, metadata={"description": description, **bounds})


class Section:
    """Makes unknown keys and non-finite numbers errors."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}
