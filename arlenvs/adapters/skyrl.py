"""Every environment in skyrl-gym's registry."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from arlenvs._support.threads import run_to_end
from arlenvs.adapters.base import PayingRollout
from arlenvs.adapters.task_rows import TaskRows
from arlenvs.core.types import Message

__all__ = ["register"]

_BROKEN_OFF = (
    "SkyRL ended an episode that was still in play, so its outcome was never paid. "
    "That happens when the prompt passes generator.max_input_length, so raise that."
)


def register(envs: Sequence[str] = (), **choices: Any) -> list[str]:
    """Register environments with SkyRL under their ids. A later call replaces an earlier one.

    Args:
        envs: Your own, as `module:Id` or a server's URL. Ours are always registered.
        **choices: Those that every adapter takes.

    Returns:
        The ids.
    """
    import skyrl_gym
    from skyrl_gym.envs.base_text_env import BaseTextEnv
    from skyrl_gym.envs.registration import registry

    rows = TaskRows("SkyRL", [envs] if isinstance(envs, str) else envs, choices, history="all", actions="tags")
    entry_point = type("ArlenvsEnv", (_TextEnv, BaseTextEnv), {"_rows": rows})
    for env_id in rows.sources:
        registry.pop(env_id, None)
        skyrl_gym.register(env_id, entry_point)
    return list(rows.sources)


class _TextEnv:
    """One episode."""

    _rows: TaskRows

    def __init__(self, env_config: Any = None, extras: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        self._extras = extras or {}

    def init(self, prompt: list[Message]) -> tuple[list[Message], dict[str, Any]]:
        """The row's prompt only names the task, so ours takes its place."""
        adapter, spec, task_id = self._rows.find(self._extras.get("extra_info"))
        self._rollout = PayingRollout(adapter, spec, {"task": task_id}, may_break_off=True)
        self.max_turns = min(self._extras.get("max_turns") or spec.env.max_turns, spec.env.max_turns)
        return self._rollout.new_messages, self._rollout.info

    def step(self, action: str) -> dict[str, Any]:
        rollout = self._rollout
        reward = run_to_end(self._step(action))
        self.turns = rollout.info["turn"]
        observations = [] if rollout.is_finished else rollout.new_messages
        return {"observations": observations, "reward": reward, "done": rollout.is_finished, "metadata": rollout.info}

    def get_metrics(self) -> dict[str, float]:
        info = self._rollout.info
        return {name: float(info[name]) for name in ("success", "score", "turn")} | dict(info.get("metrics", {}))

    def close(self) -> None:
        if hasattr(self, "_rollout"):
            self._rollout.close()
            if self._rollout.info["turn"] and not self._rollout.is_finished:
                warnings.warn(_BROKEN_OFF, stacklevel=1)

    async def _step(self, action: str) -> float:
        reward = await self._rollout.pay_for(action)
        is_out_of_turns = self._rollout.info["turn"] >= self.max_turns
        return reward + (await self._rollout.finish("max_turns") if is_out_of_turns else 0.0)
