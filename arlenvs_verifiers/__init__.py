"""The plugin for verifiers, which takes only a top-level module: `vf-eval arlenvs_verifiers`."""

import sys
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

import verifiers.v1 as vf

from arlenvs import BackendError, ContextOverflowError, Message, Reply
from arlenvs._support.threads import in_thread
from arlenvs.adapters.base import Adapter, Choices

__all__ = ["ArlenvsEnv", "ArlenvsTaskset"]


class ArlenvsData(vf.TaskData):
    task_id: str


class ArlenvsTask(vf.Task[ArlenvsData]):
    pass


class ArlenvsTasksetConfig(vf.TasksetConfig):
    env: str = "sokoban"
    protocol: str | None = None
    rewards: list[str] = []  # noqa: RUF012
    data: str | None = None
    split: str | None = None
    options: dict[str, Any] = {}  # noqa: RUF012
    chat: dict[str, Any] = {}  # noqa: RUF012
    task_file: str | None = None


class ArlenvsTaskset(vf.Taskset[ArlenvsTask, ArlenvsTasksetConfig]):
    @cached_property
    def adapter(self) -> Adapter:
        if ":" in self.config.env:
            sys.path.append("")  # as on our command line, module:Id may mean a file in the working folder
        choices = self.config.model_dump(include=set(Choices.model_fields))
        return Adapter("verifiers", self.config.env, choices, history="all", actions="tags")

    def load(self) -> Iterator[ArlenvsTask]:
        for task in self.adapter.spec().tasks:
            yield ArlenvsTask(ArlenvsData(id=task.id, task_id=task.id), self.config.task)


class ArlenvsEnvConfig(vf.EnvConfig):
    # The model only talks, so it needs no tools and no container.
    player: vf.AgentConfig = vf.AgentConfig(harness={"id": "null"}, runtime={"type": "subprocess"})


class ArlenvsEnv(vf.Env[ArlenvsEnvConfig]):
    async def run(self, task: ArlenvsTask, agents: Any) -> None:
        adapter = self.taskset.adapter
        spec = await in_thread(adapter.spec)
        async with agents.player.interaction(task) as interaction:
            episode, total = await adapter.play(spec, partial(_ask, interaction), task.data.task_id)
            interaction.trace.record_reward("return", total)
            outcome = {"success": episode.success, "score": episode.score}
            interaction.trace.record_metrics(outcome | episode.info.get("metrics", {}))


async def _ask(interaction: Any, messages: list[Message]) -> Reply:
    """verifiers keeps the conversation and its tokens, so it is sent only what is new."""
    is_opening = not interaction.trace.nodes and len(messages) > 1  # a task may open with several messages
    segment = await interaction.turn(messages if is_opening else messages[-1]["content"])
    if segment.terminated and interaction.trace.errors:
        raise BackendError(interaction.trace.errors[-1].message)
    if segment.terminated:
        raise ContextOverflowError(f"verifiers ended the exchange: {interaction.trace.stop_condition}.")
    return Reply(segment.last_reply, getattr(segment.messages[-1], "reasoning_content", None))
