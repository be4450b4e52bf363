"""An episode for a trainer that owns the loop, and hands over one reply at a time."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from arlenvs.adapters.setup import Setup
from arlenvs.core.messages import Message, Reply
from arlenvs.core.steps import Info, StopReason
from arlenvs.rollout.chat import Chat, Transition
from arlenvs.rollout.recorder import Recorder, blank_episode


class Play:
    """Its rewards add up to `Setup.total`: the environment's are paid as they come, and the rest at the end."""

    def __init__(self, setup: Setup, chat: Chat, options: Mapping[str, Any]) -> None:
        """`options` are those of `reset`."""
        self.chat, self.total, self.done = chat.fork(), 0.0, False
        self._setup = setup
        begun, _ = blank_episode(chat, chat.unwrapped.choose_task(options))
        begun = replace(begun, reset=begun.reset | {"options": dict(options)})
        self._recorder = Recorder(begun)
        self._recorder.see(*self.chat.reset(**begun.reset))

    @property
    def info(self) -> Info:
        return self._recorder.info

    @property
    def new_messages(self) -> list[Message]:
        """What the model has not seen yet, without its own last reply."""
        return [dict(message) for message in self._recorder.new_messages if message["role"] != "assistant"]

    async def step(self, reply: str | Reply) -> float:
        """The reward of this turn. After the end it changes nothing, and gives 0."""
        if self.done:
            return 0.0
        reply = Reply.of(reply)
        result: Transition = await self.chat.astep(reply)
        self._recorder.add(reply, self._setup.peer, result)
        if "stop_reason" in self.info:
            return await self.finish(self.info["stop_reason"])
        self.total += (reward := result[1] * self._setup.keeps_env_reward)
        return reward

    async def finish(self, stop_reason: StopReason) -> float:
        """End here, and give what is still to be paid."""
        if self.done:
            return 0.0
        paid, self.total = self.total, await self._setup.total(self._recorder.episode(stop_reason), self.chat)
        self.done = True
        return self.total - paid
