"""Gymnasium environments for evaluating and training multi-turn LLM agents.

Importing the package registers the environments. Every other name loads on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from arlenvs.core.registry import register as register

if TYPE_CHECKING:
    from arlenvs import rewards as rewards
    from arlenvs.adapters.openenv.client import connect as connect
    from arlenvs.conformance import check as check
    from arlenvs.core.env import Env as Env
    from arlenvs.core.errors import BackendError as BackendError
    from arlenvs.core.errors import BuiltinDataWarning as BuiltinDataWarning
    from arlenvs.core.errors import ContextOverflowError as ContextOverflowError
    from arlenvs.core.errors import DataError as DataError
    from arlenvs.core.errors import FatalBackendError as FatalBackendError
    from arlenvs.core.errors import MissingExtraError as MissingExtraError
    from arlenvs.core.errors import OptionError as OptionError
    from arlenvs.core.messages import Message as Message
    from arlenvs.core.messages import Reply as Reply
    from arlenvs.core.messages import ToolCall as ToolCall
    from arlenvs.core.messages import Usage as Usage
    from arlenvs.core.options import Options as Options
    from arlenvs.core.prompt import Exchange as Exchange
    from arlenvs.core.prompt import Parsed as Parsed
    from arlenvs.core.prompt import Prompt as Prompt
    from arlenvs.core.prompt import View as View
    from arlenvs.core.steps import Advice as Advice
    from arlenvs.core.steps import Start as Start
    from arlenvs.core.steps import Step as Step
    from arlenvs.core.tasks import Task as Task
    from arlenvs.core.tools import Tool as Tool
    from arlenvs.datasets.tables import read_table as read_table
    from arlenvs.rollout.chat import Chat as Chat
    from arlenvs.rollout.endpoint import Endpoint as Endpoint
    from arlenvs.rollout.episode import Episode as Episode
    from arlenvs.rollout.episode import Turn as Turn
    from arlenvs.rollout.policies import Expert as Expert
    from arlenvs.rollout.policies import Policy as Policy
    from arlenvs.rollout.runner import run_episode as run_episode
    from arlenvs.runs.branching import branch as branch
    from arlenvs.runs.compare import compare as compare
    from arlenvs.runs.evaluate import collect as collect
    from arlenvs.runs.evaluate import evaluate as evaluate
    from arlenvs.runs.export import export as export
    from arlenvs.runs.pool import task_pool as task_pool
    from arlenvs.runs.replaying import replay as replay
    from arlenvs.runs.run import Run as Run
    from arlenvs.runs.scoring import score as score
    from arlenvs.runs.statistics import mean_interval as mean_interval
    from arlenvs.runs.task_list import write_tasks as write_tasks

__version__ = "0.1.0"

_HOMES = {
    "Advice": "core.steps",
    "BackendError": "core.errors",
    "BuiltinDataWarning": "core.errors",
    "Chat": "rollout.chat",
    "ContextOverflowError": "core.errors",
    "DataError": "core.errors",
    "Endpoint": "rollout.endpoint",
    "Env": "core.env",
    "Episode": "rollout.episode",
    "Exchange": "core.prompt",
    "Expert": "rollout.policies",
    "FatalBackendError": "core.errors",
    "Message": "core.messages",
    "MissingExtraError": "core.errors",
    "OptionError": "core.errors",
    "Options": "core.options",
    "Parsed": "core.prompt",
    "Policy": "rollout.policies",
    "Prompt": "core.prompt",
    "Reply": "core.messages",
    "Run": "runs.run",
    "Start": "core.steps",
    "Step": "core.steps",
    "Task": "core.tasks",
    "Tool": "core.tools",
    "ToolCall": "core.messages",
    "Turn": "rollout.episode",
    "Usage": "core.messages",
    "View": "core.prompt",
    "branch": "runs.branching",
    "check": "conformance",
    "collect": "runs.evaluate",
    "compare": "runs.compare",
    "connect": "adapters.openenv.client",
    "evaluate": "runs.evaluate",
    "export": "runs.export",
    "mean_interval": "runs.statistics",
    "read_table": "datasets.tables",
    "register": "core.registry",
    "replay": "runs.replaying",
    "run_episode": "rollout.runner",
    "score": "runs.scoring",
    "task_pool": "runs.pool",
    "write_tasks": "runs.task_list",
}
__all__ = [*_HOMES, "rewards"]


def __getattr__(name: str) -> Any:
    if name == "rewards":
        return import_module("arlenvs.rewards")
    if name not in _HOMES:
        raise AttributeError(f"module 'arlenvs' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"arlenvs.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


register("arlenvs/Sokoban-v0", "arlenvs.envs.sokoban:SokobanEnv")
register("arlenvs/ALFWorld-v0", "arlenvs.envs.alfworld:AlfworldEnv")
register("arlenvs/WebShop-v0", "arlenvs.envs.webshop:WebshopEnv")
register("arlenvs/Math-v0", "arlenvs.envs.math:MathEnv")
register("arlenvs/Search-v0", "arlenvs.envs.search:SearchEnv")
