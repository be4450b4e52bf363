"""An environment as a trainer takes it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from arlenvs.core import registry
from arlenvs.core.env import Env
from arlenvs.core.tasks import Task
from arlenvs.rollout.chat import Chat
from arlenvs.rollout.protocol import Protocol
from arlenvs.runs.task_file import TaskFile


class TaskPool(NamedTuple):
    chat: Chat  # `run_episode` plays any number of episodes on it at once
    tasks: Sequence[Task]


def task_pool(
    env: str,
    *,
    protocol: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    chat: Mapping[str, Any] | None = None,
    task_file: str | Path | None = None,
) -> TaskPool:
    """An environment under a protocol, with its tasks to train on. A protocol's split is for scores, and is ignored."""
    env_id, rules = registry.resolve(env), Protocol.load(protocol)
    listed = TaskFile(task_file).listed(env_id) if task_file else None
    made = training_env(env_id, rules, (listed.options if listed else {}) | dict(options or {}))
    tasks = [made.tasks[index] for index in listed.indices(made)] if listed else made.tasks
    return TaskPool(Chat(made, protocol=rules, **(chat or {})), tasks)


def training_env(env_id: str, protocol: str | Path | Protocol | None, options: Mapping[str, Any]) -> Env[Any]:
    return registry.make(env_id, **Protocol.load(protocol).part(env_id).options | {"split": None} | dict(options))
