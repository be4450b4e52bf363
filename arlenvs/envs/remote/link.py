"""What a server says of its environment, none of which is hidden state, and the client's connections to it.

A lost connection is opened again, and its episode played back up to where it stood.
"""

import json
import os
import socket
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from typing import Any, NamedTuple, Self, TypeVar

import tenacity
from pydantic import BaseModel

from arlenvs._support.hashing import fingerprint
from arlenvs.core import registry
from arlenvs.core.env import Env, Hook
from arlenvs.core.prompt import Prompt
from arlenvs.core.snapshots import check_format
from arlenvs.core.tasks import Tasks
from arlenvs.core.types import Task
from arlenvs.errors import BackendError, FatalBackendError, MissingExtraError, OptionError
from arlenvs.net.client import RESTART_RETRIES, Server, Service
from arlenvs.net.retry import RequestError, retry_rules

FORMAT = 1
ROUTE = "/describe"
T = TypeVar("T")
Json = dict[str, Any]
_PAGE = 5000  # tasks
_TIMEOUT = 600


class Description(BaseModel):
    format: int = FORMAT
    id: str
    splits: list[str]
    tasks: int
    default_max_turns: int
    skipped: dict[str, int]
    fingerprint: str
    options: dict[str, Any]  # without those that set up the server's machine
    rule_options: dict[str, Any]
    fixed_info: dict[str, Any]
    stands_in: bool
    calls_tools: bool
    has_own_prompt: bool
    hooks: list[str]  # that a client may call
    grader_version: int = 1
    tools: list[dict[str, Any]] = []  # where it is made of tools, and has the same in every turn

    @classmethod
    def of(cls, env: Env[Any], reveal: bool) -> Self:
        options = env.options.model_dump(mode="json", exclude={"data", "render_mode", *env.options.neutral})
        hooks: tuple[Hook, ...] = ("picture", "solve", "distance", "expert") if reveal else ("picture",)
        return cls(
            id=env.id,
            splits=list(env.splits),
            tasks=len(env.tasks),
            default_max_turns=env.default_max_turns(),
            skipped=dict(env.skipped()),
            fingerprint=env.fingerprint,
            options=options | {"data": env.data, "split": env.split, "max_turns": env.max_turns},
            rule_options=env.rule_options(),
            fixed_info=dict(env.fixed_info),
            stands_in=env.stands_in,
            calls_tools=env.calls_tools,
            grader_version=env.grader_version,
            tools=env._fixed_tools(),
            has_own_prompt=env.prompt is not Prompt,
            hooks=[hook for hook in hooks if env.has(hook)],
        )

    @property
    def name(self) -> str:
        return registry.short_name(self.id)

    def identity(self) -> str:
        """Comes with every reset, so that a client notices a server that was restarted with other rules."""
        return fingerprint([self.id, self.fingerprint, self.rule_options, self.options["max_turns"]])


class Position(NamedTuple):
    """An episode so far, as all that the server needs to get there again."""

    reset: Json
    commands: tuple[str, ...] = ()


class Socket:
    def __init__(self, url: str, proxy: str | None) -> None:
        from websockets.sync.client import connect

        self.position: Position | None = None
        self.process = os.getpid()
        opening = connect(url, proxy=proxy, compression=None, ping_interval=None, max_size=None, open_timeout=60)
        self._connection = ExitStack().enter_context(opening)
        # A fork that is dropped in mid-episode gives its session back.
        self.close = weakref.finalize(self, _hang_up, self._connection.socket, self.process)

    def ask(self, kind: str, data: Json) -> Json:
        from websockets.exceptions import WebSocketException

        with suppress(WebSocketException):  # a server that refuses says why before it closes
            self._connection.send(json.dumps({"type": kind, "data": data}))
        answer = json.loads(self._connection.recv(_TIMEOUT))
        found: Json = answer["data"]
        if answer["type"] != "error":
            return found
        kinds = {"VALIDATION_ERROR": OptionError, "CAPACITY_REACHED": ConnectionError, "SESSION_ERROR": ConnectionError}
        raise kinds.get(found["code"], BackendError)(found["message"])


def _hang_up(connection: socket.socket, process: int) -> None:
    """Without the closing handshake, which would wait inside the garbage collector."""
    with suppress(OSError):
        if process == os.getpid():
            connection.shutdown(socket.SHUT_RDWR)


class Link:
    """One server, shared by an environment and its forks."""

    def __init__(self, url: str) -> None:
        if not find_spec("websockets"):  # it is imported only where it is used, so that a core install can load this
            raise MissingExtraError("A remote environment", "serve")
        self._server = Server("environment server", f"http{url[2:]}" if url.startswith(("ws:", "wss:")) else url)
        server = self._server.url
        prefix = server.path.rstrip("/").removesuffix("/ws")
        self.url = str(server.copy_with(path=prefix or "/"))
        self._proxy = self._server.proxy
        self._socket_url = "ws" + str(server.copy_with(path=f"{prefix}/ws")).removeprefix("http")
        self._idle: list[Socket] = []
        self._service = cache(lambda route: Service("environment server", self.url, route))
        self.description = self._service(ROUTE).post({}, _read_description, _TIMEOUT)
        self._identity = self.description.identity()
        self._known: dict[str, Task] = {}
        page = cache(self._page)
        self.tasks = Tasks(self.description.tasks, lambda at: page(at // _PAGE)[at % _PAGE], self._find)

    def ask(self, held: Socket | None, position: Position | None, kind: str, data: Json) -> tuple[Socket, Json]:
        """Send a message from `position`, on `held` if there is one. Gives the socket that is there now."""
        from websockets.exceptions import WebSocketException

        def once(socket: Socket | None) -> tuple[Socket, Json]:
            try:
                with self._open(socket) as connection:
                    return connection, self._ask(connection, position, kind, data)
            except (OSError, WebSocketException) as error:
                self.close()  # the idle ones are as old, and would each cost a try
                raise self._server.unanswered(error) from None

        with suppress(RequestError):  # a socket that has gone stale is no reason to wait
            return once(held)
        return tenacity.Retrying(**retry_rules(RESTART_RETRIES))(once, None)

    def release(self, connection: Socket) -> None:
        self._idle.append(connection)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    @contextmanager
    def _open(self, connection: Socket | None) -> Iterator[Socket]:
        while not (connection and connection.process == os.getpid() and connection.close.alive):
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = Socket(self._socket_url, self._proxy)
        try:
            yield connection
        except BaseException:
            connection.close()  # an answer may still be on its way
            raise

    def _ask(self, connection: Socket, position: Position | None, kind: str, data: Json) -> Json:
        if position is not None and connection.position != position:
            self._ask(connection, None, "reset", position.reset)
            for command in position.commands:
                if connection.ask("step", {"command": command})["done"] and kind == "step":
                    raise BackendError("The episode ended early when the environment server played it again.")
            connection.position = position
        answer = connection.ask(kind, data)
        if kind == "reset":
            if answer["metadata"].get("identity") != self._identity:
                raise FatalBackendError("The environment server now serves other tasks or rules. Connect again.")
            connection.position = Position(data)
        elif kind == "step" and position:
            connection.position = Position(position.reset, (*position.commands, data["command"]))
        return answer

    def _page(self, number: int) -> list[Task]:
        bounds = {"start": number * _PAGE, "stop": (number + 1) * _PAGE}
        return self._post("task_range", bounds, lambda answer: list(map(self._task, answer["tasks"])))

    def _find(self, task_id: str) -> Task | None:
        return self._known.get(task_id) or self._post(
            "task", {"id": task_id}, lambda answer: answer["task"] and self._task(answer["task"])
        )

    def _task(self, public: Json) -> Task:
        return self._known.setdefault(public["id"], Task(public["id"], public["tags"]))

    def _post(self, question: str, body: Json, read: Callable[[Any], T]) -> T:
        return self._service(f"/{self.description.name}/{question}").post(body, read, _TIMEOUT)


def _read_description(answer: Any) -> Description:
    check_format(answer, FORMAT, "environment server")
    return Description.model_validate(answer)
