"""A user's function as a reward."""

import inspect
import math
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pydantic import Field, model_validator

from arlenvs.core import registry
from arlenvs.core.env import Env
from arlenvs.core.errors import BackendError, OptionError
from arlenvs.core.threads import run_io
from arlenvs.rewards.base import Part, Reward, on_last_turn
from arlenvs.rollout.episode import Episode


class Function(Reward):
    """`function(episode)`, sync or async, gives a number for the episode, one for each turn, or None for no verdict."""

    function: Callable[[Episode], Any] = Field(exclude=True)  # or "module:name"

    may_change = True

    @model_validator(mode="before")
    @classmethod
    def _named(cls, values: Any) -> Any:
        function = values.get("function")
        function = registry.load_object(function) if isinstance(function, str) else function
        name = getattr(function, "__name__", "")
        return {"name": name if name.isidentifier() else "function"} | values | {"function": function}

    def settings(self) -> dict[str, Any]:
        named = self.function if hasattr(self.function, "__qualname__") else type(self.function)
        return super().settings() | {"function": f"{named.__module__}:{named.__qualname__}"}

    async def score(self, episode: Episode, env: Env[Any] | None) -> Part:
        try:
            result = await run_io(partial(self.function, episode))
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
