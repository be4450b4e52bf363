"""Typed settings, whose errors name the key and the choices."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from arlenvs.core.errors import OptionError, unknown

# A name or a path, kept as text so that settings are JSON.
Location = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)]


class Settings(BaseModel):
    """Frozen settings in which an unknown key is an error."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], owner: str) -> Self:
        for key in values:
            if key not in cls.model_fields:
                raise OptionError(f"{owner}: {unknown('option', key, cls.model_fields)}")
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise OptionError(f"{owner}: {explain(error)}") from None


class Options(Settings):
    """The options that every environment takes. An environment subclasses it to add its own."""

    data: Location | None = Field(None, description="'builtin', a catalogue name or a path")
    split: str | None = Field(None, description="which tasks; 'all' always works")
    max_turns: int | None = Field(None, ge=1, description="commands before an episode is truncated")
    render_mode: str | None = Field(None, description="what render() returns")

    # Options that change no result, so that a snapshot or a resumed run may differ in them.
    neutral: ClassVar[tuple[str, ...]] = ()
    # Neutral options that set up this machine. A run folder never holds them, so a stranger's cannot set them.
    local: ClassVar[tuple[str, ...]] = ()
    # Options that stand in for a service where only the tasks are wanted.
    for_listing: ClassVar[Mapping[str, Any]] = {}
    # Options that shape the built-in data, and mean nothing with any other.
    builtin_only: ClassVar[tuple[str, ...]] = ()

    @model_validator(mode="after")
    def _check_builtin_only(self) -> Self:
        for key in self.builtin_only:
            if self.data not in (None, "builtin") and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} shapes the built-in data, so it cannot go with data={self.data!r}")
        return self


def explain(error: ValidationError) -> str:
    """Pydantic's first complaint, as one sentence."""
    first = error.errors()[0]
    reason = first["msg"].removeprefix("Value error, ").rstrip(".")
    where = ".".join(map(str, first["loc"]))
    if not where:
        return f"{reason}."
    if first["type"] in ("missing", "extra_forbidden"):
        return f"{where}: {reason}."
    return f"{where}={first['input']!r:.80}: {reason}."
