"""An agent at work: a function on a thread, a coroutine on the agents' event loop, or a program.

None of them runs on the gateway's loop, so an agent that blocks is still served, and can still be ended.
"""

import asyncio
import inspect
import os
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from arlenvs._support.files import write_json
from arlenvs._support.keeper import kept
from arlenvs._support.threads import BackgroundLoop, interrupt
from arlenvs.agents.session import AgentExitError
from arlenvs.agents.task import AgentTask

_KEPT_OUTPUT_BYTES = 2000
_STOP_SECONDS = 5

# One for all async agents, so that they can share a client.
_agents_loop = BackgroundLoop("arlenvs-agents")
_owner: ContextVar["_Function | None"] = ContextVar("owner", default=None)


class Running(ABC):
    """An agent in one episode.

    Attributes:
        ended: Its result is the agent's exception, or None.
        result: What the agent returned.
    """

    ended: asyncio.Future[BaseException | None]
    result: object = None

    @abstractmethod
    async def stop(self) -> None:
        """End the agent and all that it has started, if that is still running."""

    def is_held_up(self) -> bool:
        """Whether another agent has blocked this one since it was last asked."""
        return False

    def give_up_loop(self) -> None:  # noqa: B027
        """Let later agents start on another event loop than the one that is blocked."""


def start_function(function: Callable[[AgentTask], Any], task: AgentTask) -> Running:
    """Call an agent, which may be sync or async."""
    return _Function(function, task)


async def start_program(command: list[str], task: AgentTask, *, secrets: Collection[str]) -> Running:
    """Start an agent's program. It inherits no environment variable that holds one of the `secrets`."""
    folder = tempfile.TemporaryDirectory(prefix="arlenvs-agent-")
    file = Path(folder.name, "task.json")
    write_json(file, {"instruction": task.instruction, "observation": task.observation, "info": task.info})
    inherited = {name: value for name, value in os.environ.items() if not any(each in value for each in secrets)}
    no_proxy = ",".join(filter(None, ("127.0.0.1", os.environ.get("no_proxy") or os.environ.get("NO_PROXY"))))
    own = {
        **dict.fromkeys(("OPENAI_BASE_URL", "OPENAI_API_BASE"), task.base_url),  # LangChain prefers the second
        **dict.fromkeys(("OPENAI_API_KEY", "ANTHROPIC_API_KEY"), task.api_key),
        **dict.fromkeys(("no_proxy", "NO_PROXY"), no_proxy),
        "ANTHROPIC_BASE_URL": task.anthropic_base_url,
        "ARLENVS_MCP_URL": task.mcp_url,
        "ARLENVS_MODEL": task.model,
        "ARLENVS_TASK_FILE": str(file),
    }
    inherited.pop("ANTHROPIC_AUTH_TOKEN", None)
    process = await asyncio.create_subprocess_exec(
        *kept(command),
        env=inherited | own,
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        start_new_session=True,
    )
    return _Program(process, folder)


class _Program(Running):
    def __init__(self, process: asyncio.subprocess.Process, folder: tempfile.TemporaryDirectory[str]) -> None:
        self._process = process
        self._folder = folder
        self.ended = asyncio.ensure_future(self._run())

    async def stop(self) -> None:
        with self._folder:
            with suppress(ProcessLookupError):
                self._process.terminate()  # the keeper, which kills the rest
            await asyncio.wait([self.ended], timeout=_STOP_SECONDS)

    async def _run(self) -> BaseException | None:
        """Only the end of its output is kept, since it may print without end."""
        assert self._process.stdout
        printed = b""
        while chunk := await self._process.stdout.read(1 << 16):
            printed = (printed + chunk)[-_KEPT_OUTPUT_BYTES:]
        code = await self._process.wait()
        last_words = printed.decode(errors="replace").strip()
        return AgentExitError(f"The agent's program ended with the exit code {code}.\n{last_words}") if code else None


class _Function(Running):
    def __init__(self, function: Callable[[AgentTask], Any], task: AgentTask) -> None:
        self._home = asyncio.get_running_loop()
        self.ended = self._home.create_future()
        self._thread: threading.Thread | None = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._tasks: weakref.WeakSet[asyncio.Task[Any]] = weakref.WeakSet()  # that it has started, and its own
        self._blocker: asyncio.Task[Any] | None = None
        if inspect.iscoroutinefunction(function):
            self._start_on_loop(lambda: function(task))
        else:
            # A daemon, so that one which cannot be interrupted does not keep the process alive.
            self._thread = threading.Thread(target=self._call, args=(function, task), name="arlenvs-agent", daemon=True)
            self._thread.start()

    async def stop(self) -> None:
        if self._thread and not self.ended.done():
            interrupt(self._thread)
        if self._loop:
            if not self.ended.done() and asyncio.current_task(self._loop) in self._tasks:
                _agents_loop.interrupt(self._loop, asyncio.CancelledError)
            self._loop.call_soon_threadsafe(self._cancel_tasks)

    def is_held_up(self) -> bool:
        before = self._blocker
        self._blocker = asyncio.current_task(self._loop) if self._loop else None
        return self._blocker is not None and self._blocker is before and self._blocker not in self._tasks

    def give_up_loop(self) -> None:
        if self._loop:
            _agents_loop.give_up(self._loop)

    def _call(self, function: Callable[[AgentTask], Any], task: AgentTask) -> None:
        try:
            result = function(task)
        except BaseException as error:
            return self._end(None, error)
        finally:
            self._thread = None
        return self._start_on_loop(lambda: result) if inspect.isawaitable(result) else self._end(result, None)

    def _start_on_loop(self, call: Callable[[], Awaitable[Any]]) -> None:
        async def run() -> None:
            _owner.set(self)
            self._tasks.add(asyncio.current_task())  # type: ignore[arg-type]
            try:
                self._end(await call(), None)
            except BaseException as error:
                self._end(None, error)

        self._loop = _agents_loop.get()
        self._loop.set_task_factory(_owned_task)
        self._running = asyncio.run_coroutine_threadsafe(run(), self._loop)

    def _end(self, result: object, error: BaseException | None) -> None:
        def tell() -> None:
            self.result = result
            self.ended.set_result(error)

        if isinstance(error, SystemExit) and not error.code:
            error = None
        elif error and not isinstance(error, Exception):  # it must not pass for our own exit or cancellation
            error = RuntimeError(repr(error))
        with suppress(RuntimeError):  # the run has ended, and its loop with it
            self._home.call_soon_threadsafe(tell)

    def _cancel_tasks(self) -> None:
        """An agent that ends by itself may leave tasks that it shares with others, such as a client's."""
        if not self._running.done():
            for task in list(self._tasks):
                task.cancel()


def _owned_task(loop: asyncio.AbstractEventLoop, coroutine: Any, **more: Any) -> asyncio.Task[Any]:
    task = asyncio.Task(coroutine, loop=loop, **more)
    if owner := _owner.get():
        owner._tasks.add(task)
    return task
