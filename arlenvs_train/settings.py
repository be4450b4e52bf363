"""Frozen settings in which a misspelt key is an error with a suggestion."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from arlenvs import OptionError


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(unknown("key", key, cls.model_fields))
        return values

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as failure:
            error = max(failure.errors(), key=lambda error: error["type"] == "value_error")
            where = ".".join(str(part) for part in error["loc"] if "[" not in str(part))
            value = "" if isinstance(error["input"], Mapping) else f"={error['input']!r:.80}"
            reason = error["msg"].removeprefix("Value error, ").rstrip(".")
            raise OptionError(f"{where}{value}: {reason}." if where else f"{reason}.") from None


def unknown(kind: str, given: object, valid: Iterable[str]) -> str:
    names = list(valid)
    hint = "".join(f" Did you mean {name!r}?" for name in get_close_matches(str(given), names, n=1))
    return f"Unknown {kind} {given!r}.{hint} Choose from: {', '.join(names)}."
