"""An environment as an MCP server. The protocol has no sessions, so each call names its episode."""

import asyncio
import json
import logging
import secrets
import time
from typing import Any

from arlenvs._support.threads import in_thread
from arlenvs.chat.chat import Chat
from arlenvs.chat.tool_prompt import ToolPrompt
from arlenvs.core.calls import ToolSpec
from arlenvs.core.env import Env
from arlenvs.core.types import Info, Reply, ToolCall
from arlenvs.errors import BackendError, DataError, OptionError, unknown
from arlenvs.net.guard import App, Event, Receive, Send
from arlenvs.net.mcp import McpApp

ROUTE = "/mcp"

_log = logging.getLogger(__name__)
_EPISODE = {"episode": {"type": "string", "description": "The episode's id, which reset gave."}}
_RESET = {
    "task": {"type": ["string", "integer"], "description": "A task's id or index. Without it, the seed picks one."},
    "seed": {"type": "integer", "minimum": 0},
}
_ABOUT_CALLS = (
    'A command that is a JSON array such as [{"name": "NAME", "arguments": {...}}] calls tools that info.tools lists. '
    "Any other command is a plain reply: the answer, or the end of your turn."
)


class _Episode:
    def __init__(self, chat: Chat) -> None:
        self.chat = chat
        self.lock = asyncio.Lock()  # a client may send its next call before the last is answered
        self.last_used = time.monotonic()


class Episodes:
    """The tools of one environment, and the episodes that clients are playing with them."""

    def __init__(self, env: Env[Any], *, max_episodes: int, idle_seconds: float, reveal: bool) -> None:
        self._chat = Chat(env, actions="tools")
        self._max_episodes = max_episodes
        self._idle_seconds = idle_seconds
        self._playing: dict[str, _Episode] = {}
        about_calls = f" {_ABOUT_CALLS}" if isinstance(self._chat.prompt, ToolPrompt) else ""
        self.tools = {
            "reset": _tool("reset", "Begin an episode. It gives the episode's id, the task and how to play.", _RESET),
            "step": _tool(
                "step", f"Give one command.{about_calls}", _EPISODE | {"command": {"type": "string"}}, ["command"]
            ),
        }
        if reveal and env.has("solve"):
            self.tools["solve"] = _tool("solve", "Give commands that win from here.", _EPISODE)
        self._own = set(self.tools)
        for function in (schema["function"] for schema in self._chat.tools or ()):
            schema = function["parameters"]
            # One whose name or parameter clashes with ours is still there through `step`.
            if function["name"] not in self.tools and "episode" not in schema.get("properties", {}):
                properties = _EPISODE | schema.get("properties", {})
                tool = _tool(function["name"], function["description"], properties, schema.get("required", []))
                self.tools[tool["name"]] = tool | {"parameters": schema | tool["parameters"]}

    async def call(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """The result of one tool.

        Raises:
            OptionError: The client has made a mistake, which the message names.
        """
        if name not in self.tools:
            raise OptionError(unknown("tool", name[:80], self.tools))
        if name == "reset":
            return await self._reset(**_only(arguments, _RESET))
        episode_id = arguments.pop("episode", None)
        episode = self._playing.get(episode_id) if isinstance(episode_id, str) else None
        if episode is None:
            raise OptionError("episode must be the id of an episode that is in play. Call reset to begin one.")
        async with episode.lock:
            env = episode.chat.unwrapped
            episode.last_used = time.monotonic()
            if "stop_reason" in env.info:
                raise OptionError("The episode has ended. Call reset to begin another.")
            if name == "solve" and name in self._own:
                return {"commands": await in_thread(env.solve, waits=env.blocks)}
            observation, reward, terminated, truncated, info = await env.astep(self._command(episode, name, arguments))
            if terminated or truncated:
                self._end(episode_id)
        return _told(observation, info) | {"reward": reward, "done": terminated or truncated}

    async def _reset(self, task: Any = None, seed: Any = None) -> dict[str, Any]:
        if not (seed is None or (type(seed) is int and seed >= 0)):
            raise OptionError("seed is a whole number from 0 up.")
        oldest = time.monotonic() - self._idle_seconds
        for episode_id in [key for key, episode in self._playing.items() if episode.last_used < oldest]:
            self._end(episode_id)
        if len(self._playing) >= self._max_episodes:
            raise BackendError(f"The server holds its {self._max_episodes} episodes. Try again later.")
        episode_id = secrets.token_hex(8)
        episode = self._playing[episode_id] = _Episode(self._chat.fork())
        try:
            seed = secrets.randbits(32) if seed is None else seed
            messages, _ = await episode.chat.areset(seed=seed, options={"task": task})
        except BaseException:
            self._end(episode_id)
            raise
        prompt = "\n\n".join(message["content"] for message in messages)
        told = _told(episode.chat.memory.info["observation"], episode.chat.unwrapped.info)
        return {"episode": episode_id, "prompt": prompt} | told

    def _command(self, episode: _Episode, name: str, arguments: dict[str, Any]) -> str:
        if name not in self._own:
            return episode.chat.prompt.parse(Reply(tool_calls=(ToolCall("", name, json.dumps(arguments)),))).command
        if not isinstance(command := _only(arguments, ["command"]).get("command"), str):
            raise OptionError("step takes a command, which is a string.")
        return command

    def _end(self, episode_id: str) -> None:
        if episode := self._playing.pop(episode_id, None):
            episode.chat.unwrapped.release_episode()


def with_mcp(app: App, episodes: Episodes, name: str) -> App:
    """`app`, with MCP's streamable HTTP at `ROUTE`."""

    async def call_tool(scope: Event, tool: str, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return await episodes.call(tool, arguments)
        except (OptionError, BackendError, DataError):
            raise
        except Exception as error:  # its text may quote hidden state
            _log.exception("%s failed", name)
            raise BackendError(f"The environment raised {type(error).__name__}. See the server's log.") from None

    instructions = "Call reset, and then play the episode with the other tools until a result says that it is done."
    mcp = McpApp(name, instructions, list_tools=lambda scope: list(episodes.tools.values()), call_tool=call_tool)

    async def routed(scope: Event, receive: Receive, send: Send) -> None:
        path = scope["path"].removeprefix(scope.get("root_path", "")).rstrip("/")
        await (mcp if scope["type"] == "http" and path == ROUTE else app)(scope, receive, send)

    return routed


def _tool(name: str, description: str, properties: dict[str, Any], required: list[str] | None = None) -> ToolSpec:
    needed = [*(["episode"] if "episode" in properties else []), *(required or ())]
    schema = {"type": "object", "properties": properties, "required": needed}
    return {"name": name, "description": description, "parameters": schema}


def _only(arguments: dict[str, Any], known: Any) -> dict[str, Any]:
    for name in arguments.keys() - set(known):
        raise OptionError(unknown("argument", name[:80], known))
    return arguments


def _told(observation: str, info: Info) -> dict[str, Any]:
    """Without what only BFCL's prompted form needs."""
    return {
        "observation": observation,
        "info": {key: info[key] for key in info if key not in ("new_functions", "system_prompt")},
    }
