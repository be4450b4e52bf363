"""Every environment in skyrl-gym's registry."""

from collections.abc import Mapping, Sequence
from typing import Any

from arlenvs.adapters.play import Play
from arlenvs.adapters.rows import Rows
from arlenvs.core.messages import Message
from arlenvs.core.threads import run_to_end

__all__ = ["register"]


def register(envs: Sequence[str] = (), **choices: Any) -> list[str]:
    """Register ours and your own `envs` under their ids, which it returns. A later call replaces an earlier one."""
    import skyrl_gym
    from skyrl_gym.envs.base_text_env import BaseTextEnv
    from skyrl_gym.envs.registration import registry

    rows = Rows("SkyRL", [envs] if isinstance(envs, str) else envs, choices, history="all", actions="tags")
    entry_point = type("ArlenvsEnv", (_TextEnv, BaseTextEnv), {"_rows": rows})
    for env_id in rows.names:
        registry.pop(env_id, None)
        skyrl_gym.register(env_id, entry_point)
    return list(rows.names)


class _TextEnv:
    """One episode."""

    _rows: Rows

    def __init__(self, env_config: Any = None, extras: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self._extras = extras or {}

    def init(self, prompt: list[Message]) -> tuple[list[Message], dict[str, Any]]:
        """The row's prompt only names the task, so ours takes its place."""
        setup, chat, task_id = self._rows.find(self._extras.get("extra_info"))
        self._play = Play(setup, chat, {"task": task_id})
        self.max_turns = min(self._extras.get("max_turns") or chat.unwrapped.max_turns, chat.unwrapped.max_turns)
        return self._play.new_messages, dict(self._play.info)

    def step(self, action: str) -> dict[str, Any]:
        play, reward = self._play, run_to_end(self._step(action))
        self.turns = play.info["turn"]
        observations = [] if play.done else play.new_messages
        return {"observations": observations, "reward": reward, "done": play.done, "metadata": dict(play.info)}

    def get_metrics(self) -> dict[str, float]:
        info = self._play.info
        return {name: float(info[name]) for name in ("success", "score", "turn")} | dict(info.get("metrics", {}))

    async def _step(self, action: str) -> float:
        reward = await self._play.step(action)
        return reward + (await self._play.finish("max_turns") if self._play.info["turn"] >= self.max_turns else 0.0)
