"""The settings of the model's side, which a protocol may fix."""

from typing import Any, Literal

from pydantic import Field, field_validator

from arlenvs.core.options import Location, Settings


class ChatOptions(Settings):
    history: int | Literal["all"] | None = None
    think: Literal["optional", "required"] = "optional"
    actions: Literal["tags", "tools"] = "tags"
    images: bool = False
    show_actions: bool = True
    template: Location | None = None

    @field_validator("history", mode="before")
    @classmethod
    def _check_history(cls, value: Any) -> Any:
        if value not in (None, "all") and not str(value).isdecimal():
            raise ValueError("give a number of turns from 0 up, or 'all'")
        return value


class Sampling(Settings):
    """How replies are drawn. What is left unset is the server's own choice."""

    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=-1)
    max_tokens: int | None = Field(None, ge=1)
    stop: tuple[str, ...] | None = None
    api: Literal["chat", "completions"] | None = None

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    def given(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)
