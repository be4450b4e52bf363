"""A workspace on this machine: one shell inside bubblewrap, which starts each command and is watched meanwhile."""

import os
import re
import selectors
import socket
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from arlenvs.errors import BackendError, FatalBackendError
from arlenvs.net.client import allow_many_connections
from arlenvs.workspaces import bubblewrap
from arlenvs.workspaces.changes import Changes, UpperFolder
from arlenvs.workspaces.interface import MOST_OUTPUT_BYTES, PROCESS_HEADROOM, CommandResult, Stop, WorkspaceLimits

_POLL_SECONDS = 0.1
_START_SECONDS = 300
# In a container, the count of running processes is the whole host's.
_LEAST_SHARE = 0.02
_STATUS_LINE = re.compile(rb"^(State|Threads|RssAnon|RssShmem):\s*(\w+)", re.MULTILINE)

# It is process 1, so no command can kill it. Its input and output are one socket, and $1 is the commands' input.
# Its answer is an exit code, which ends in + if a process is left. That runs on until it is told to pause.
_SHELL = """
echo 1000 >/proc/self/oom_score_adj
ulimit -c 0 -u "$2" -d "$3" -f "$4"
input=$1
exec {output}>&2 2>/dev/null
echo 0
while IFS= read -r -d '' script; do
  if [ -z "$script" ]; then kill -STOP -1; echo 0; continue; fi
  kill -CONT -1
  (exec bash -c "$script" </proc/self/fd/"$input" >&"$output" 2>&1 {input}<&- {output}>&-)
  if code=$?; kill -0 -1; then echo "$code+"; else echo "$code"; fi
done
"""


class _Usage(NamedTuple):
    threads: int
    running: int
    memory_mb: float


class LocalShell:
    """It serves one thread at a time. Between commands nothing runs in it, so its files can be read safely.

    Args:
        layers: The image's folders, from the bottom up.
        limits: A command that passes one is stopped, and that ends this shell. Its files can still be read.
        keep_in: Where the changes are to stay, as for `bubblewrap.command_line`.

    Raises:
        BackendError: It does not start.
    """

    def __init__(self, layers: Sequence[Path], limits: WorkspaceLimits, keep_in: Path | None = None) -> None:
        self._limits = limits
        self._held = ExitStack()
        self.close = weakref.finalize(self, _release, self._held, os.getpid())
        try:
            self._start(layers, keep_in)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError | psutil.Error):
                raise BackendError(f"Cannot start a workspace: {error}.") from None
            raise

    def run(self, script: str, *, stdin: bytes, seconds: float) -> CommandResult:
        """Run `bash -c script`. Time in which it waits for a busy machine does not count."""
        self._input.seek(0)
        self._input.truncate()
        self._input.write(stdin)
        self._input.flush()
        output = bytearray()
        answer, stop = self._ask(script, output, seconds)
        if answer.endswith(b"+"):  # what is left may be the beginning of a flood
            time.sleep(_POLL_SECONDS)
            stop = self._passed_limit(self._usage()) or self._ask("", output, _START_SECONDS)[1]
        if stop:
            _end_first(self._first_process, self._process)
        with suppress(BlockingIOError):
            output += os.read(self._output, 1 << 20)
        return CommandResult(None if stop else int(answer.rstrip(b"+")), bytes(output), stop)

    def changes(self) -> Changes:
        """Raises `NotKeptError` if they are past the limit on disk."""
        return self._upper.changes()

    @property
    def has_ended(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            return not self._first_process.is_running() or self._first_process.status() == psutil.STATUS_ZOMBIE
        return True

    def _start(self, layers: Sequence[Path], keep_in: Path | None) -> None:
        limits = self._limits
        self._socket, theirs = socket.socketpair()
        self._held.enter_context(self._socket)
        self._input = self._held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        os.fchmod(self._input.fileno(), 0o444)  # it has no name, and another user opens it through /proc
        self._output, printed = os.pipe()
        self._held.callback(os.close, self._output)
        os.set_blocking(self._output, False)
        os.fchmod(printed, 0o666)  # so that another user can open it as /dev/stderr
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, True)
        with theirs, os.fdopen(printed, "wb"):
            command = bubblewrap.command_line(layers, limits, keep_in=keep_in)
            processes = PROCESS_HEADROOM * limits.processes
            arguments = (self._input.fileno(), processes, limits.memory_mb << 10, limits.disk_mb << 10)
            self._process = _launch(
                [*command, "/bin/bash", "-c", _SHELL, "shell", *map(str, arguments)],
                stdin=theirs.fileno(),
                stdout=theirs.fileno(),
                stderr=printed,
                pass_fds=[self._input.fileno()],
                env=bubblewrap.variables(limits),
            )
        self._held.callback(_end, self._process)
        self._socket.settimeout(_START_SECONDS)
        greeting, credentials, *_ = self._socket.recvmsg(16, 64)
        if not greeting:
            self._process.wait()
            raise _failure_to_start(os.read(self._output, 4096).decode(errors="replace").strip())
        self._pid = int.from_bytes(credentials[0][2][:4], sys.byteorder)
        # As long as it is open, the tmpfs outlives the processes.
        inner = Path(f"/proc/{self._pid}/stat").read_bytes().rpartition(b")")[2].split()[1].decode()
        upper = os.open(f"/proc/{inner}/root{bubblewrap.UPPER}", os.O_RDONLY)
        self._held.callback(os.close, upper)
        self._upper = UpperFolder(upper, limits.disk_mb << 20)
        self._first_process = psutil.Process(self._pid)  # which never signals another process that took its id
        self._held.callback(_end_first, self._first_process, self._process)

    def _ask(self, script: str, output: bytearray, seconds: float) -> tuple[bytes, Stop | None]:
        """The shell's answer, or why there is none."""
        with suppress(ConnectionError), selectors.PollSelector() as selector:
            self._socket.sendall(script.encode(errors="replace") + b"\0")
            selector.register(self._socket, selectors.EVENT_READ)
            selector.register(self._output, selectors.EVENT_READ)
            looked = time.monotonic()
            while True:
                ready = [key.fd for key, _ in selector.select(_POLL_SECONDS)]
                if self._output in ready:
                    output += os.read(self._output, 1 << 20)
                if self._socket.fileno() in ready:
                    answer = self._socket.recv(16).strip()
                    return answer, None if answer.rstrip(b"+").isdigit() else "death"
                if len(output) > MOST_OUTPUT_BYTES:
                    return b"", "output"
                if (waited := time.monotonic() - looked) >= _POLL_SECONDS:
                    looked += waited
                    usage = self._usage()
                    seconds -= waited * _share_of_a_core(usage.running)
                    if stop := self._passed_limit(usage) or ("time" if seconds <= 0 else None):
                        return b"", stop
        return b"", "death"

    def _usage(self) -> _Usage:
        threads = running = kilobytes = 0
        with suppress(OSError):
            for process in Path(f"/proc/{self._pid}/root/proc").glob("[0-9]*"):
                with suppress(OSError):
                    status = dict(_STATUS_LINE.findall((process / "status").read_bytes()))
                    running += status.get(b"State") == b"R"
                    threads += int(status.get(b"Threads", 0))
                    kilobytes += int(status.get(b"RssAnon", 0)) + int(status.get(b"RssShmem", 0))
        return _Usage(threads, running, kilobytes / 1024)

    def _passed_limit(self, usage: _Usage) -> Stop | None:
        if usage.memory_mb > self._limits.memory_mb:
            return "memory"
        return "processes" if usage.threads > self._limits.processes else None


def _share_of_a_core(running: int) -> float:
    """How fast a workspace with this many running processes gets on. One that sleeps loses nothing to others."""
    everyones = int(Path("/proc/loadavg").read_text().split()[3].partition("/")[0]) - 1  # without this thread
    share = len(os.sched_getaffinity(0)) * running / max(everyones, 1)
    return min(max(share, _LEAST_SHARE), 1) if running else 1


def _launch(command: list[str], **how: Any) -> "subprocess.Popen[bytes]":
    """A workspace dies with the thread that started it, so one thread, which lasts, starts them all."""
    launching = _launcher(os.getpid()).submit(lambda: subprocess.Popen(command, cwd="/", start_new_session=True, **how))
    return launching.result()


@cache
def _launcher(process: int) -> ThreadPoolExecutor:
    allow_many_connections()
    return ThreadPoolExecutor(1, thread_name_prefix="arlenvs-workspaces")


def _release(held: ExitStack, process: int) -> None:
    if os.getpid() == process:  # a forked process leaves its parent's workspaces alone
        held.close()


def _end_first(first: psutil.Process, outermost: "subprocess.Popen[bytes]") -> None:
    with suppress(psutil.NoSuchProcess):
        first.kill()
    outermost.wait()  # which ends only after every process inside has


def _end(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    process.wait()


def _failure_to_start(said: str) -> BackendError:
    if "Operation not permitted" in said or "Permission denied" in said or "No permissions" in said:
        return FatalBackendError(
            f"This machine refuses the local workspace ({said}). It needs user namespaces, which a container or "
            "AppArmor may forbid, and Linux 6.6 or newer. Allow them, or set workspace=docker."
        )
    return BackendError(f"Cannot start a workspace: {said or 'bubblewrap was killed'}.")
