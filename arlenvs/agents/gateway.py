"""The server through which agents reach their model and their tools. Each episode has its own address and key."""

import asyncio
import hashlib
import hmac
import json
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from http import HTTPStatus
from typing import Any

from gymnasium.error import ResetNeeded

from arlenvs.agents.anthropic_messages import AnthropicMessages
from arlenvs.agents.chat_completions import ChatCompletions
from arlenvs.agents.responses import Responses
from arlenvs.agents.session import Session
from arlenvs.agents.task import Address
from arlenvs.agents.wire import MALFORMED, Answer, Api, Json, Problem
from arlenvs.core.calls import ToolSpec
from arlenvs.errors import BackendError, ContextOverflowError, OptionError, unknown
from arlenvs.net.guard import Event, Receive, RequestLimits, Send
from arlenvs.net.server import EmbeddedServer
from arlenvs.policies.base import QueryError

_LIMITS = RequestLimits(body_bytes=32 << 20, requests=1 << 16)
_CHARS_PER_TOKEN = 4
_CLOSED = Problem(HTTPStatus.BAD_REQUEST, "The episode is closed.")
_STEP: ToolSpec = {
    "name": "step",
    "description": "Give the environment one bare command, or your final answer.",
    "parameters": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
}

_gateways: dict[asyncio.AbstractEventLoop, "_Gateway"] = {}


@asynccontextmanager
async def address_for(session: Session) -> AsyncIterator[Address]:
    """Serve one episode. All those of an event loop share a server, which runs for as long as there are any."""
    loop = asyncio.get_running_loop()
    gateway = _gateways[loop] = _gateways.get(loop) or _Gateway()
    name = secrets.token_hex(8)
    desk = gateway.desks[name] = _Desk(session)
    try:
        yield Address(f"{await gateway.server.url()}/{name}", desk.key)
        await desk.finish()
    finally:
        gateway.desks.pop(name).close()
        if not gateway.desks:
            _gateways.pop(loop).close()


class _Desk:
    """One episode's side of the gateway."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.key = f"sk-arlenvs-{secrets.token_hex(16)}"
        self.apis: dict[str, Api] = {
            "v1/chat/completions": ChatCompletions(),
            "v1/responses": Responses(),
            "v1/messages": AnthropicMessages(),
        }
        self._latest: dict[bytes, asyncio.Task[Answer]] = {}  # by the hash of the request
        self._in_progress: dict[asyncio.Task[Answer], bytes] = {}  # oldest first
        self._is_open = True

    async def answer(self, route: str, content: bytes, headers: dict[bytes, bytes]) -> Answer:
        """A retry joins the first try, which goes on whether or not its client still waits."""
        name = headers.get(b"idempotency-key", b"")
        key = hashlib.sha256(name + content).digest()
        if (name or headers.get(b"x-stainless-retry-count", b"0") != b"0") and key in self._latest:
            # Of several requests that are alike, it is the oldest one whose client has given up.
            task = next((each for each, own in self._in_progress.items() if own == key), self._latest[key])
        elif self._is_open:
            task = self._latest[key] = asyncio.create_task(self._answer(self.apis[route], content))
            self._in_progress[task] = key
            task.add_done_callback(self._in_progress.pop)
        else:
            return self.apis[route].refusal(_CLOSED)
        await asyncio.wait([task])
        return self.apis[route].refusal(_CLOSED) if task.cancelled() else task.result()

    async def finish(self) -> None:
        """Wait for the calls that the agent has given up. They count too, and one may turn out to be a fault."""
        self._is_open = False
        if self._in_progress:
            await asyncio.wait(self._in_progress)

    def close(self) -> None:
        for task in self._in_progress:
            task.cancel()

    async def _answer(self, api: Api, content: bytes) -> Answer:
        try:
            try:
                body = json.loads(content)
                queries = api.read(body)
            except MALFORMED as error:
                raise QueryError(f"The request cannot be read: {type(error).__name__}: {error!s:.300}") from None
            asking = list(map(self.session.ask, queries))
            calls = await asyncio.gather(*asking) if len(asking) > 1 else [await asking[0]]
        except QueryError as error:
            return api.refusal(Problem(HTTPStatus.BAD_REQUEST, str(error)))
        except ContextOverflowError as error:
            return api.refusal(Problem(HTTPStatus.BAD_REQUEST, str(error), is_overflow=True))
        except BackendError as error:
            return api.refusal(Problem(HTTPStatus.BAD_GATEWAY, str(error)))
        return api.write(body, calls)


class _Gateway:
    """An ASGI app. A path begins with an episode's name."""

    def __init__(self) -> None:
        self.desks: dict[str, _Desk] = {}
        self.server = EmbeddedServer(self, _LIMITS)

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        name, _, route = scope["path"].strip("/").partition("/")
        headers = dict(scope["headers"])
        desk = self.desks.get(name)
        is_mcp = route.endswith("/mcp")
        # An MCP client is given nothing but an address, so that holds the key.
        keys = [route.removesuffix("/mcp").encode(errors="replace")] if is_mcp else []
        keys += headers.get(b"x-api-key", b""), headers.get(b"authorization", b"").removeprefix(b"Bearer ")
        if not (desk and any(hmac.compare_digest(key, desk.key.encode()) for key in keys)):
            answer = _api_of(route).refusal(
                Problem(HTTPStatus.UNAUTHORIZED, "No episode in play has this address and key.")
            )
        elif is_mcp:
            await self._mcp({**scope, "session": desk.session}, receive, send)
            return
        else:
            answer = await _routed(desk, route, (await receive())["body"], headers)
        kind = b"text/event-stream" if answer.is_stream else b"application/json"
        # The model's side has made its own retries, and nothing else would go better on another try.
        own = {b"content-type": kind, b"content-length": b"%d" % len(answer.body), b"x-should-retry": b"false"}
        await send({"type": "http.response.start", "status": answer.status, "headers": list(own.items())})
        await send({"type": "http.response.body", "body": answer.body})

    def close(self) -> None:
        self.server.close()
        if "_mcp" in vars(self):
            self._mcp.close()

    @cached_property
    def _mcp(self) -> Any:
        from arlenvs.net.mcp import McpApp

        instructions = "Play one episode with these tools, until a result says that it has ended."
        return McpApp("arlenvs", instructions, list_tools=_mcp_tools, call_tool=_call_mcp_tool)


async def _routed(desk: _Desk, route: str, content: bytes, headers: dict[bytes, bytes]) -> Answer:
    if route in desk.apis:
        return await desk.answer(route, content, headers)
    if route == "v1/models":  # in the forms of OpenAI and Anthropic at once
        name = desk.session.model_name
        model = {"id": name, "object": "model", "type": "model", "display_name": name, "created": 0, "owned_by": ""}
        return Answer.of({"object": "list", "data": [model], "has_more": False})
    if route == "v1/messages/count_tokens":  # an estimate, since an endpoint has no tokenizer here
        return Answer.of({"input_tokens": len(content) // _CHARS_PER_TOKEN})
    return _api_of(route).refusal(Problem(HTTPStatus.NOT_FOUND, unknown("route", route[:100], desk.apis)))


def _api_of(route: str) -> Api:
    return AnthropicMessages() if route.startswith("v1/messages") else ChatCompletions()


def _mcp_tools(scope: Event) -> list[ToolSpec]:
    own: list[ToolSpec] = scope["session"].tools
    return own if any(tool["name"] == _STEP["name"] for tool in own) else [*own, _STEP]


async def _call_mcp_tool(scope: Event, name: str, arguments: Json) -> str | Json:
    session: Session = scope["session"]
    if name != _STEP["name"] or _STEP not in _mcp_tools(scope):
        return await asyncio.shield(session.call_tool(name, arguments))
    if not isinstance(command := arguments.get("command"), str):
        raise OptionError("step takes a command, which is a string.")
    try:
        observation, reward, terminated, truncated, info = await asyncio.shield(session.step(command))
    except ResetNeeded:
        raise OptionError("The episode has ended.") from None
    return {"observation": observation, "reward": reward, "done": terminated or truncated, "info": info}
