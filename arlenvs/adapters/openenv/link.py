"""The client's connections. A lost one is opened again, and its episode played back up to where it stood."""

import itertools
import json
import os
import socket
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple, TypeVar

from arlenvs.adapters.openenv.description import FORMAT, ROUTE, Description
from arlenvs.core.errors import BackendError, FatalBackendError, MissingExtraError, OptionError
from arlenvs.core.snapshots import check_format
from arlenvs.core.tasks import Task, Tasks
from arlenvs.net.client import Service, proxy_for
from arlenvs.net.retry import RequestError, Retries, checked_url

try:
    from websockets.exceptions import WebSocketException
    from websockets.sync.client import connect
except ImportError:
    raise MissingExtraError("A remote environment", "serve") from None

T = TypeVar("T")
Json = dict[str, Any]

_PAGE = 5000  # tasks
_TIMEOUT = 600
_RETRIES = Retries(8)  # about 70 s, which outlasts a restart


class Position(NamedTuple):
    """An episode so far, as all that the server needs to get there again."""

    reset: Json
    commands: tuple[str, ...] = ()


class Socket:
    def __init__(self, url: str, proxy: str | None) -> None:
        self.position: Position | None = None
        self.process = os.getpid()
        opening = connect(url, proxy=proxy, compression=None, ping_interval=None, max_size=None, open_timeout=60)
        self._connection = ExitStack().enter_context(opening)
        # A fork that is dropped in mid-episode gives its session back.
        self.close = weakref.finalize(self, _hang_up, self._connection.socket, self.process)

    def ask(self, kind: str, data: Json) -> Json:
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
        server = checked_url(f"http{url[2:]}" if url.startswith(("ws:", "wss:")) else url)
        prefix = server.path.rstrip("/").removesuffix("/ws")
        self.url, self._proxy = str(server.copy_with(path=prefix or "/")), proxy_for(server)
        self._socket_url = "ws" + str(server.copy_with(path=f"{prefix}/ws")).removeprefix("http")
        self._shown = str(server.copy_with(path="/..." * bool(prefix)))  # the prefix may be a token
        self._idle: list[Socket] = []
        self._service = cache(lambda route: Service("environment server", self.url, route))
        self.description = self._service(ROUTE).post({}, _read_description, _TIMEOUT)
        self._identity, self._known = self.description.identity(), dict[str, Task]()
        page = cache(self._page)
        self.tasks = Tasks(self.description.tasks, lambda at: page(at // _PAGE)[at % _PAGE], self._find)

    def ask(self, held: Socket | None, position: Position | None, kind: str, data: Json) -> tuple[Socket, Json]:
        """Send a message from `position`, on `held` if there is one. Gives the socket that is there now."""
        attempts = itertools.count(-1)
        while True:
            try:
                with self._open(held) as connection:
                    return connection, self._ask(connection, position, kind, data)
            except (OSError, WebSocketException) as error:
                held, attempt = None, next(attempts)
                self.close()  # the idle ones are as old, and would each cost a try
                failure = RequestError(self._shown, f"did not answer ({type(error).__name__}: {error})")
                time.sleep(0 if attempt < 0 else _RETRIES.wait_after(failure, attempt))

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
                    raise BackendError(f"The episode ended early when {self._shown} played it again.")
            connection.position = position
        answer = connection.ask(kind, data)
        if kind == "reset":
            if answer["metadata"].get("identity") != self._identity:
                raise FatalBackendError(f"{self._shown} now serves other tasks or rules. Connect again.")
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
