"""The outcome, the penalties and bonuses that a rule decides, and a user's own function as a reward."""

import inspect
import math
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from arlenvs._support.settings import load_object
from arlenvs._support.threads import in_thread
from arlenvs.core.calls import calls_in
from arlenvs.core.env import Env
from arlenvs.core.types import Episode, Reply, Role, replies_by_turn
from arlenvs.errors import BackendError, OptionError, unknown
from arlenvs.rewards.base import Part, Reward, on_last_turn

_CHARS_PER_TOKEN = 4


class Outcome(Reward):
    """Replaces the environment's reward in the return. ARLArena trains ALFWorld and WebShop on 10 and 0."""

    role: Role = "outcome"
    success: float = 10.0
    failure: float = 0.0

    async def score(self, episode: Episode, env: Env[Any] | None) -> Part:
        return Part(on_last_turn(episode, self.success if episode.success else self.failure))


class Metric(Reward):
    """One of the environment's own metrics of the episode, such as `choice_seen` in BFCL's pool."""

    key: str
    missing: float | None = None  # for an episode that lacks it; by default that is an error

    async def score(self, episode: Episode, env: Env[Any] | None) -> Part:
        metrics = episode.info.get("metrics", {})
        value = metrics.get(self.key, self.missing)
        if value is None:
            raise OptionError(f"{episode.task_id}: {unknown('metric', self.key, metrics)} Or set missing=0.")
        return Part(on_last_turn(episode, value))


class Invalid(Reward):
    """A penalty on each turn whose reply is badly formed, or whose command is not understood."""

    role: Role = "turn"
    penalty: float = Field(0.1, ge=0)
    format_only: bool = False

    async def score(self, episode: Episode, env: Env[Any] | None) -> Part:
        valid = (turn.format_valid and (turn.valid or self.format_only) for turn in episode.turns)
        return Part([0.0 if is_valid else -self.penalty for is_valid in valid])


class Length(Reward):
    """A penalty for each token of a reply beyond the first `free`."""

    penalty: float = Field(0.001, ge=0)
    free: int = Field(0, ge=0)

    async def score(self, episode: Episode, env: Env[Any] | None) -> Part:
        return Part([-self.penalty * max(length - self.free, 0) for length in _lengths(episode)])


class Overlong(Reward):
    """Falls from 0 to -1 over the last `buffer` tokens before `limit`: of each reply, or of all together."""

    limit: int = Field(ge=1)
    buffer: int | None = Field(None, ge=1)  # a fifth of the limit
    per: Literal["turn", "episode"] = "turn"

    @model_validator(mode="before")
    @classmethod
    def _stays_on_its_turn(cls, values: Any) -> Any:
        return {"role": "turn"} | values if isinstance(values, dict) and values.get("per") != "episode" else values

    @model_validator(mode="after")
    def _check_buffer(self) -> Self:
        if (self.buffer or 0) > self.limit:
            raise ValueError("buffer cannot be more than limit")
        return self

    async def score(self, episode: Episode, env: Env[Any] | None) -> Part:
        lengths = _lengths(episode)
        if self.per == "episode":
            return Part(on_last_turn(episode, self._penalty(sum(lengths))))
        return Part(list(map(self._penalty, lengths)))

    def _penalty(self, length: int) -> float:
        buffer = self.buffer or max(self.limit // 5, 1)
        return min(max((self.limit - buffer - length) / buffer, -1.0), 0.0)


class ToolCalls(Reward):
    """A bonus for each of the first `cap` calls: valid commands that did not end the task.

    In an environment that is made of tools, each call of such a command counts, and a plain reply does not.
    """

    bonus: float = 0.1
    cap: int = Field(4, ge=0)
    only_on_failure: bool = False

    async def score(self, episode: Episode, env: Env[Any] | None) -> Part:
        turns = episode.turns[:-1] if episode.stop_reason in ("done", "void") else episode.turns
        calls = [
            number
            for number, turn in enumerate(turns)
            for _ in (calls_in(turn.command) if "tools" in episode.info else [turn.command])
            if turn.valid
        ]
        paid = [] if self.only_on_failure and episode.success else calls[: self.cap]
        return Part([self.bonus * paid.count(number) for number in range(len(episode.turns))])


def _lengths(episode: Episode) -> list[int]:
    """The tokens that were written for each turn, in all of an agent's calls."""
    return [sum(map(_tokens, replies)) for replies in replies_by_turn(episode)]


def _tokens(reply: Reply) -> int:
    """As the policy counted them, or else an estimate."""
    if reply.token_ids is not None:
        return len(reply.token_ids)
    if reply.usage:
        return reply.usage.completion_tokens
    texts = (reply.text, reply.reasoning or "", *(call.arguments for call in reply.tool_calls))
    return -(-sum(map(len, texts)) // _CHARS_PER_TOKEN)


class Function(Reward):
    """`function(episode)`, sync or async, gives a number for the episode, one for each turn, or None for no verdict."""

    function: Callable[[Episode], Any] = Field(exclude=True)  # or "module:name"

    may_change = True

    @model_validator(mode="before")
    @classmethod
    def _named(cls, values: Any) -> Any:
        function = values.get("function")
        function = load_object(function) if isinstance(function, str) else function
        name = getattr(function, "__name__", "")
        return {"name": name if name.isidentifier() else "function"} | values | {"function": function}

    def settings(self) -> dict[str, Any]:
        named = self.function if hasattr(self.function, "__qualname__") else type(self.function)
        return super().settings() | {"function": f"{named.__module__}:{named.__qualname__}"}

    async def score(self, episode: Episode, env: Env[Any] | None) -> Part:
        try:
            result = await in_thread(partial(self.function, episode))
            result = await result if inspect.isawaitable(result) else result
        except BackendError:
            raise
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            where = f"{episode.task_id}, sample {episode.sample} ({frame.filename}, line {frame.lineno})"
            raise OptionError(f"The reward {self.name} raised {error!r} on {where}.") from error
        if result is None:
            return Part(None)
        try:
            values = on_last_turn(episode, float(result)) if np.ndim(result) == 0 else [float(v) for v in result]
        except (TypeError, ValueError):
            values = []
        if len(values) != len(episode.turns) or not all(map(math.isfinite, values)):
            raise OptionError(
                f"The reward {self.name} gave {result!r:.60} for {episode.task_id}. "
                f"It must give a finite number, or one for each of the {len(episode.turns)} turns."
            )
        return Part(values)
