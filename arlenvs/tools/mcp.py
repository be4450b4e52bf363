"""An MCP server as a source of tools, over stdio or HTTP. Importing this loads the SDK.

A tool that the server marks read-only runs on any connection that nothing has changed. An episode that calls another
takes a connection for itself, which over stdio is a process, so that no episode sees what another has done.
"""

import asyncio
import atexit
import json
import os
import shlex
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import AsyncExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TextIO

import mcp
from jsonschema import Draft202012Validator
from mcp.shared.exceptions import MCPError
from referencing import Registry

from arlenvs._support.keeper import kept
from arlenvs._support.privacy import without_secrets
from arlenvs._support.progress import logged_if_slow
from arlenvs._support.settings import find_program
from arlenvs.errors import BackendError, FatalBackendError, OptionError
from arlenvs.tools.sources import Context, Result, Source
from arlenvs.tools.time_limit import TimeLimitError, ToolLoop

_START_SECONDS = 60
_STOP_SECONDS = 10
# A call has its connection to itself, so that waiting behind others does not count against its time.
_MOST_SHARED = {"stdio": 4, "http": 64}
_MOST_PAGES = 1000
_KEPT_ERROR_BYTES = 500
# The codes with which a server that is alive refuses a call: bad JSON-RPC, an unknown name, or bad arguments.
_REFUSALS = (mcp.types.INVALID_REQUEST, mcp.types.METHOD_NOT_FOUND, mcp.types.INVALID_PARAMS)

_loop = ToolLoop("arlenvs-mcp")
# Starting is mostly CPU, so more at a time would only bring each nearer to its deadline.
_starting = threading.Semaphore(os.cpu_count() or 1)
_open: dict[Future[None], "_Stop"] = {}


class McpSource(Source):
    """The server at a URL, or the one that a command line starts.

    Raises:
        FatalBackendError: It does not start, or does not answer as an MCP server.
    """

    def __init__(self, target: str, *, can_replay: bool) -> None:
        self.can_replay = can_replay
        self._target = target if target.startswith(("http://", "https://")) else _command(target)
        self._shared = threading.Semaphore(_MOST_SHARED["http" if isinstance(self._target, str) else "stdio"])
        self._idle: list[_Connection] = []
        self._opened: weakref.WeakSet[_Connection] = weakref.WeakSet()
        try:
            with self._unchanged() as connection:
                tools = connection.tools()
                self.name = f"mcp:{connection.server_name}"
        except BackendError as error:
            self.close()
            raise FatalBackendError(str(error)) from None
        self.specs = [
            {"name": tool.name, "description": tool.description or "", "parameters": tool.input_schema}
            for tool in tools
        ]
        self._read_only = {tool.name for tool in tools if tool.annotations and tool.annotations.read_only_hint}

    def call(self, holder: "_Connection | None", tool: str, arguments: dict[str, Any], context: Context) -> Result:
        with nullcontext(holder) if holder else self._unchanged() as connection:
            result = connection.call(tool, arguments, context.seconds)
        return result._replace(valid=self._fit(tool, arguments)) if result.failed else result

    def keeps(self, tool: str) -> bool:
        return tool not in self._read_only

    def open(self, context: Context | None = None) -> "_Connection":
        with suppress(IndexError):
            while (connection := self._idle.pop()).process != os.getpid():
                pass
            return connection
        connection = _Connection(self._target)
        self._opened.add(connection)
        return connection

    def release(self, holder: "_Connection") -> None:
        holder.close()

    def close(self) -> None:
        self._idle.clear()
        wait([connection.close() for connection in list(self._opened)], _STOP_SECONDS)

    def _fit(self, tool: str, arguments: dict[str, Any]) -> bool:
        """The protocol does not say whether a call failed for its arguments. No reference in a schema is fetched."""
        schema = next(spec["parameters"] for spec in self.specs if spec["name"] == tool)
        with suppress(Exception):  # the schema is broken
            return bool(Draft202012Validator(schema, registry=Registry()).is_valid(arguments))
        return True

    @contextmanager
    def _unchanged(self) -> Iterator["_Connection"]:
        with self._shared:
            connection = self.open()
            try:
                yield connection
            except BaseException:  # it may be dead, or stuck in that call
                connection.close()
                raise
            self._idle.append(connection)


class _Stop:
    """Ends the task that holds a client open, from any thread. The SDK must be left in the task that entered it."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.event = asyncio.Event()
        self.process = os.getpid()
        self._loop = loop

    def __call__(self) -> None:
        if self.process == os.getpid():
            self._loop.call_soon_threadsafe(self.event.set)


class _Connection:
    """A client on the background loop. One that is dropped closes itself."""

    def __init__(self, target: str | mcp.StdioServerParameters) -> None:
        self.process = os.getpid()
        self._label = "at the given address" if isinstance(target, str) else Path(target.command).name
        self._errors: deque[int] = deque(maxlen=_KEPT_ERROR_BYTES)
        loop = _loop.get()
        stop = _Stop(loop)
        ready: Future[mcp.Client] = Future()
        with _starting, logged_if_slow(f"Starting the MCP server {self._label}"):
            self._ended = asyncio.run_coroutine_threadsafe(_hold(target, self._errors, ready=ready, stop=stop), loop)
            _open[self._ended] = stop
            self._ended.add_done_callback(_open.pop)
            self._stop = weakref.finalize(self, stop)
            try:
                self._client = ready.result()
            except Exception as error:
                raise self._fault("did not start", error) from None

    @property
    def server_name(self) -> str:
        """What it calls itself. Its address and its arguments may hold a secret."""
        about = self._client.server_info
        return about.name if about else "server"

    def tools(self) -> list[Any]:
        tools = []
        cursor = None
        try:
            for _ in range(_MOST_PAGES):
                page = _loop.run(self._client.list_tools(cursor=cursor), _START_SECONDS)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    break
        except Exception as error:
            raise self._fault("did not list its tools", error) from None
        return tools

    def call(self, tool: str, arguments: dict[str, Any], seconds: float) -> Result:
        # What UTF-8 cannot carry would break the connection, and a model must not be able to void its episode.
        sent = json.loads(json.dumps(arguments, ensure_ascii=False).encode(errors="replace"))
        try:
            answer = _loop.run(self._client.call_tool(tool, sent), seconds)
        except TimeLimitError:
            raise
        except Exception as error:
            # The SDK's subclasses, and its internal error over HTTP, mean that no answer came.
            is_answer = type(error) is MCPError and (error.code in _REFUSALS or self._is_alive())
            if not is_answer:
                raise self._fault("has stopped answering", error) from None
            return Result(f"Error: {error}", failed=True)
        parts = [_text_of(block) for block in answer.content]
        structured = answer.structured_content
        text = "\n".join(parts) if parts or structured is None else json.dumps(structured, ensure_ascii=False)
        return Result(text, failed=answer.is_error)

    def close(self) -> Future[None]:
        """Begin to close. The result is there once the server's process has gone."""
        self._stop()
        return self._ended

    def _is_alive(self) -> bool:
        with suppress(Exception):
            return bool(_loop.run(self._client.list_tools(cache_mode="refresh"), _STOP_SECONDS))
        return False

    def _fault(self, what: str, error: BaseException) -> BackendError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        reason = f"no answer in {_START_SECONDS} s" if isinstance(error, TimeoutError | TimeLimitError) else error
        printed = bytes(self._errors).decode(errors="replace").strip().rpartition("\n")[2]
        last_words = f" It last printed: {printed}" if printed else ""
        message = f"The MCP server {self._label} {what}: {str(reason).rstrip('.') or type(error).__name__}.{last_words}"
        return BackendError(without_secrets(message))


async def _hold(
    target: str | mcp.StdioServerParameters, errors: deque[int], *, ready: Future[mcp.Client], stop: _Stop
) -> None:
    try:
        async with asyncio.timeout(_START_SECONDS) as deadline, AsyncExitStack() as opened:
            if isinstance(target, str):
                client = mcp.Client(target)
            else:
                client = mcp.Client(mcp.stdio_client(_kept(target), opened.enter_context(_keeping_the_end(errors))))
            await opened.enter_async_context(client)
            deadline.reschedule(None)
            ready.set_result(client)
            await stop.event.wait()
    except Exception as error:  # once it is ready, its calls say what went wrong
        if not ready.done():
            ready.set_exception(error)


@contextmanager
def _keeping_the_end(errors: deque[int]) -> Iterator[TextIO]:
    """A stream for a server's log. Only its end is kept, since a server may print without end."""
    reading, writing = os.pipe()

    def drain() -> None:
        with os.fdopen(reading, "rb", buffering=0) as stream:
            while chunk := stream.read(1 << 16):
                errors.extend(chunk[-_KEPT_ERROR_BYTES:])

    reader = threading.Thread(target=drain, name="arlenvs-mcp-log", daemon=True)
    reader.start()
    try:
        with os.fdopen(writing, "w") as stream:
            yield stream
    finally:
        reader.join(0.1)


def _command(line: str) -> mcp.StdioServerParameters:
    try:
        program, *arguments = shlex.split(line)
    except ValueError:
        raise OptionError("After mcp: comes a URL or a command line, in which every quote is closed.") from None
    if "=" in program:  # its value may be a secret
        raise OptionError("To give an MCP server a variable, write mcp:env KEY=VALUE COMMAND.")
    found = find_program(program)
    if found is None:
        raise OptionError(f"The MCP server {program} did not start: there is no such program on PATH.")
    return mcp.StdioServerParameters(command=found, args=arguments)


def _kept(server: mcp.StdioServerParameters) -> mcp.StdioServerParameters:
    """The same server, which ends with this process."""
    program, *arguments = kept([server.command, *server.args])
    return mcp.StdioServerParameters(command=program, args=arguments)


def _text_of(block: Any) -> str:
    text = getattr(getattr(block, "resource", block), "text", None)
    return str(getattr(block, "uri", f"[{block.type} content, which is not shown]")) if text is None else text


@atexit.register
def _close_all() -> None:
    own = {ended: stop for ended, stop in _open.copy().items() if stop.process == os.getpid()}
    for stop in own.values():
        stop()
    wait(own, _STOP_SECONDS)
