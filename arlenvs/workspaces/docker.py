"""A workspace that is a Docker container, and images that are built from a Dockerfile."""

import selectors
import socket
import time
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from arlenvs._support.progress import logged_if_slow
from arlenvs.errors import BackendError, FatalBackendError, MissingExtraError
from arlenvs.workspaces.interface import (
    MOST_OUTPUT_BYTES,
    PROCESS_HEADROOM,
    CommandResult,
    Stop,
    Workspace,
    WorkspaceLimits,
)

try:
    import docker
except ImportError:
    raise MissingExtraError("workspace='docker'", "docker") from None

_POLL_SECONDS = 0.5
_API_SECONDS = 600
_KILL_SECONDS = 10
_KILLED = 128 + 9
# Process 1. It needs no new process to end a flood of them. Its input closes with this process, however that ends, and
# the container then removes itself.
_KEEPER = "trap 'kill -KILL -1; sleep 0.1; echo' USR1; while read -r -t 3600 || [ $? -gt 128 ]; do :; done 2>/dev/null"


class DockerWorkspace(Workspace):
    """Each command is a `docker exec`. The image is pulled if the daemon lacks it."""

    def __init__(self, image: str, limits: WorkspaceLimits) -> None:
        self._limits = limits
        self._held = ExitStack()
        self._finalize = weakref.finalize(self, self._held.close)
        try:
            with _reported(f"start a container of {image}"):
                self._start(image)
        except BaseException:
            self.close()
            raise

    def run(self, script: str, *, stdin: bytes, seconds: float) -> CommandResult:
        """Run `bash -c script`, and end every process of the container if it meets a limit."""
        with _reported("run a command in the container"):
            command = ["bash", "-c", f"exec 2>&1; {script}"]
            execution = self._api.exec_create(self._id, command, stdin=True)["Id"]
            deadline = time.monotonic() + seconds
            with _socket_of(self._api.exec_start(execution, socket=True)) as stream:
                output, stop = self._exchange(stream, stdin, seconds)
            while not stop and (ending := self._api.exec_inspect(execution))["Running"]:
                time.sleep(0.005)
                stop = "time" if time.monotonic() > deadline else None
            if stop:
                self._api.kill(self._id, "SIGUSR1")
                with suppress(TimeoutError):  # a command may have spoilt the answer, which only saves waiting
                    self._keeper.recv(1 << 16)
                return CommandResult(None, output, stop)
            if ending["ExitCode"] == _KILLED and not self._api.inspect_container(self._id)["State"]["Running"]:
                raise BackendError("The workspace's container was stopped from outside.")
            return CommandResult(ending["ExitCode"], output)

    def close(self) -> None:
        """Remove the container."""
        self._finalize()

    def _start(self, image: str) -> None:
        self._api = api = self._held.enter_context(_connect())
        if not api.images(name=image):
            with logged_if_slow(f"Pulling {image}"):
                _follow(api.pull(image, stream=True, decode=True), f"pull {image}")
        limits = self._limits
        walls = api.create_host_config(
            auto_remove=True,
            network_mode=None if limits.network else "none",
            security_opt=["no-new-privileges"],
            mem_limit=limits.memory_mb << 20,
            memswap_limit=limits.memory_mb << 20,
            pids_limit=PROCESS_HEADROOM * limits.processes,
            ulimits=[docker.types.Ulimit(name="fsize", soft=limits.disk_mb << 20, hard=limits.disk_mb << 20)],
            log_config={"type": "none"},
        )
        labels = {"arlenvs": "workspace"}
        self._id = api.create_container(
            image, ["bash", "-c", _KEEPER], entrypoint=[], stdin_open=True, host_config=walls, labels=labels
        )["Id"]
        self._held.callback(_remove, api, self._id)
        attached = api.attach_socket(self._id, {"stdin": 1, "stdout": 1, "stream": 1})
        self._keeper = self._held.enter_context(_socket_of(attached))
        self._keeper.settimeout(_KILL_SECONDS)
        api.start(self._id)

    def _exchange(self, stream: socket.socket, stdin: bytes, seconds: float) -> tuple[bytes, Stop | None]:
        """Write the input while reading the output, since either may wait for the other."""
        unsent = memoryview(stdin)
        frames = bytearray()
        started = looked = time.monotonic()
        stream.setblocking(False)
        with selectors.DefaultSelector() as selector:
            selector.register(stream, selectors.EVENT_READ | selectors.EVENT_WRITE)
            while True:
                events = sum(events for _, events in selector.select(_POLL_SECONDS))
                if events & selectors.EVENT_WRITE:
                    unsent = _send(stream, unsent)
                    if not unsent:
                        selector.modify(stream, selectors.EVENT_READ)
                if events & selectors.EVENT_READ:
                    if not (received := _receive(stream)):
                        return _unframed(frames), None
                    frames += received
                if len(frames) > MOST_OUTPUT_BYTES:
                    return _unframed(frames), "output"
                if time.monotonic() - looked >= _POLL_SECONDS:
                    looked = time.monotonic()
                    if stop := self._passed_limit(seconds_left=started + seconds - looked):
                        return _unframed(frames), stop

    def _passed_limit(self, seconds_left: float) -> Stop | None:
        usage = self._api.stats(self._id, stream=False, one_shot=True)
        if usage["pids_stats"].get("current", 0) > self._limits.processes:
            return "processes"
        return "time" if seconds_left <= 0 else None


def build_image(folder: Path, tag: str) -> None:
    """Build the Dockerfile in `folder`, unless the daemon has `tag` already."""
    with _reported(f"build {folder}"), _connect() as api:
        if not api.images(name=tag):
            with logged_if_slow(f"Building {folder}"):
                progress = api.build(str(folder), tag=tag, forcerm=True, rm=True, decode=True)
                _follow(progress, f"build {folder}")


def check_daemon() -> None:
    """Raise `FatalBackendError` if it does not answer."""
    _connect().close()


def _connect() -> Any:
    try:
        return docker.from_env(timeout=_API_SECONDS).api
    except docker.errors.DockerException as error:
        raise FatalBackendError(
            f"Docker does not answer ({error}). Start it or set DOCKER_HOST. To install it: apt-get install docker.io"
        ) from None


@contextmanager
def _reported(purpose: str) -> Iterator[None]:
    try:
        yield
    except (docker.errors.DockerException, OSError) as error:
        raise BackendError(f"Docker cannot {purpose}: {getattr(error, 'explanation', None) or error}") from None


def _follow(progress: Iterator[dict[str, Any]], purpose: str) -> None:
    for event in progress:
        if "error" in event:
            raise BackendError(f"Docker cannot {purpose}: {event['error']}")


@contextmanager
def _socket_of(attached: Any) -> Iterator[socket.socket]:
    raw = getattr(attached, "_sock", attached)
    try:
        yield raw
    finally:
        attached._response.close()
        raw.close()


def _send(stream: socket.socket, unsent: memoryview) -> memoryview:
    """What is still unsent afterwards. With the last byte, the input is closed."""
    try:
        unsent = unsent[stream.send(unsent) :]
        if not unsent:
            stream.shutdown(socket.SHUT_WR)
    except ConnectionError:  # the command has ended without reading it all
        return memoryview(b"")
    return unsent


def _receive(stream: socket.socket) -> bytes:
    with suppress(ConnectionResetError):
        return stream.recv(1 << 20)
    return b""


def _unframed(frames: bytearray) -> bytes:
    """Docker puts eight bytes before each piece of output, of which the last four are its length."""
    pieces = []
    start = 0
    while start < len(frames):
        end = start + 8 + int.from_bytes(frames[start + 4 : start + 8])
        pieces.append(frames[start + 8 : end])
        start = end
    return b"".join(pieces)


def _remove(api: Any, container: str) -> None:
    with suppress(docker.errors.DockerException, OSError):
        api.remove_container(container, force=True, v=True)
