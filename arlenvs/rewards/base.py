"""What every reward is."""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple

from pydantic import Field, model_validator

from arlenvs._support.settings import Settings
from arlenvs.core.env import Env
from arlenvs.core.types import Episode, Role
from arlenvs.errors import BackendError, OptionError


class Part(NamedTuple):
    """What one reward gives for one episode."""

    values: list[float] | None  # one for each turn; None if there is no verdict, which is not 0
    counts: Mapping[str, int] = {}  # of events that a report adds up, such as unreadable verdicts


class Reward(Settings):
    """A function of a finished episode: `await reward(episode)`. A subclass writes `score`."""

    name: str = Field("", pattern=r"^[\w.:-]{1,100}$")
    weight: float = 1.0
    role: Role = "return"

    needs_env: ClassVar[bool] = False
    # Whether equal settings may give other values, so that scoring a run again cannot keep the stored ones.
    may_change: ClassVar[bool] = False

    @model_validator(mode="before")
    @classmethod
    def _named(cls, values: Any) -> Any:
        return {"name": cls.kind()} | values if isinstance(values, dict) else values

    @classmethod
    def kind(cls) -> str:
        """The name by which `--reward` knows this class, such as `tool_calls`."""
        return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", cls.__name__).lower()

    @abstractmethod
    async def score(self, episode: Episode, env: Env[Any] | None) -> Part:
        """Work out the reward, before `weight`. This is what a subclass writes.

        Args:
            episode: A finished episode with at least one turn.
            env: Its environment. It is sure to be given only where `needs_env` is set.

        Returns:
            A value for each turn.
        """

    def settings(self) -> dict[str, Any]:
        """What can change its values, as JSON without secrets."""
        return {"kind": self.kind()} | self.model_dump(mode="json", exclude={"name", "role"})

    def check(self, env: Env[Any] | None) -> None:
        """Refuse an environment that this reward cannot serve."""

    async def aclose(self) -> None:
        """Release what was opened on the running event loop."""

    async def part(self, episode: Episode, env: Env[Any] | None = None) -> Part:
        """`score` times `weight`, for any finished episode.

        Args:
            episode: It may have no turn.
            env: Its environment, where `needs_env` is set.

        Raises:
            OptionError: The episode ended in an error, or this reward cannot serve the environment.
        """
        if episode.stop_reason == "error":
            raise OptionError("An episode that ended in an error is never scored.")
        self.check(env)
        values, counts = await self.score(episode, env) if episode.turns else Part([])
        return Part(values and [self.weight * value + 0.0 for value in values], counts)  # no -0.0

    async def __call__(self, episode: Episode, env: Env[Any] | None = None) -> list[float] | None:
        return (await self.part(episode, env)).values


async def apply(
    rewards: Sequence[Reward], episode: Episode, env: Env[Any] | None = None, *, strict: bool = False
) -> Episode:
    """Score one episode.

    Args:
        rewards: What `parse` gives.
        episode: A finished episode.
        env: Its environment, which shaping needs.
        strict: Raise where a reward gives no verdict. Otherwise that reward is left out.

    Returns:
        A copy of the episode, with each reward among its turns' `parts`.

    Raises:
        BackendError: A judge failed or, with `strict`, gave no verdict.
    """
    parts = {reward.name: await reward(episode, env) for reward in rewards}
    if strict and (silent := [name for name, values in parts.items() if values is None]):
        raise BackendError(f"The reward {silent[0]} gave no verdict on {episode.task_id}.")
    return with_parts(episode, {reward.name: reward.role for reward in rewards}, parts)


def with_parts(episode: Episode, roles: Mapping[str, Role], parts: Mapping[str, Sequence[float] | None]) -> Episode:
    known = {name: values for name, values in parts.items() if values and len(values) == len(episode.turns)}
    turns = [
        replace(
            turn,
            parts={name: value for name, value in turn.parts.items() if name not in roles}
            | {name: values[number] for name, values in known.items()},
        )
        for number, turn in enumerate(episode.turns)
    ]
    return replace(episode, turns=turns, roles={**episode.roles, **roles})


def on_last_turn(episode: Episode, value: float) -> list[float]:
    return [0.0] * (len(episode.turns) - 1) + [value]
