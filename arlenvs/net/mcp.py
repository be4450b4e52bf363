"""Tools as MCP's streamable HTTP, for a server that stands behind the guard. Importing this loads the SDK."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from importlib import metadata
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings

from arlenvs._support.files import dumps
from arlenvs.errors import BackendError, DataError, OptionError
from arlenvs.net.guard import Event, Receive, Send

Json = dict[str, Any]


class McpApp:
    """An ASGI app without sessions.

    Args:
        name: What the server calls itself.
        instructions: What it tells a client about its tools.
        list_tools: From a request's ASGI scope to the `name`, `description` and `parameters` of each tool.
        call_tool: From the scope, a name and arguments to a text or a JSON object. The client is told the message of
            an `OptionError`, a `BackendError` or a `DataError`.
    """

    def __init__(
        self,
        name: str,
        instructions: str,
        *,
        list_tools: Callable[[Event], list[Json]],
        call_tool: Callable[[Event, str, Json], Awaitable[str | Json]],
    ) -> None:
        async def on_list(context: Any, parameters: Any) -> types.ListToolsResult:
            return types.ListToolsResult(tools=list(map(_tool, list_tools(context.request.scope))))

        async def on_call(context: Any, parameters: types.CallToolRequestParams) -> types.CallToolResult:
            try:
                told = await call_tool(context.request.scope, parameters.name, dict(parameters.arguments or {}))
            except (OptionError, BackendError, DataError) as error:
                return _result(str(error), is_error=True)
            if isinstance(told, str):
                return _result(told)
            text = _sendable(json.dumps(json.loads(dumps(told)), ensure_ascii=False))
            return _result(text, structured_content=json.loads(text))

        server = Server(
            name,
            version=metadata.version("arlenvs"),
            instructions=instructions,
            on_list_tools=on_list,
            on_call_tool=on_call,
        )
        guard_does_that = TransportSecuritySettings(enable_dns_rebinding_protection=False)
        self._manager = StreamableHTTPSessionManager(
            server, json_response=True, stateless=True, security_settings=guard_does_that
        )
        self._is_running = asyncio.Event()
        self._running: asyncio.Task[None] | None = None

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        self._running = self._running or asyncio.create_task(self._run())  # our servers have no lifespan events
        await self._is_running.wait()
        await self._manager.handle_request(scope, receive, send)

    def close(self) -> None:
        """End the requests that are in progress."""
        if self._running:
            self._running.cancel()

    async def _run(self) -> None:
        async with self._manager.run():
            self._is_running.set()
            await asyncio.Future()


def _tool(spec: Json) -> types.Tool:
    return types.Tool(name=spec["name"], description=spec["description"], input_schema=spec["parameters"])


def _result(text: str, **more: Any) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(type="text", text=_sendable(text))], **more)


def _sendable(text: str) -> str:
    """Without lone surrogates."""
    return text.encode(errors="replace").decode()
