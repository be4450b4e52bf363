"""A worker that is a process of this machine."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from arlenvs.sandbox.pool import BOOTSTRAP, ENVIRONMENT, Worker

_LIBRARIES = ("numpy", "sympy", "mpmath", "math_verify")


class LocalWorker(Worker):
    def __init__(self) -> None:
        specs = filter(None, map(find_spec, _LIBRARIES))
        packages = dict.fromkeys(str(Path(spec.origin).parents[1]) for spec in specs if spec.origin)
        # This package can make the built-in problems again, answers and all, so the code must not read it.
        self.settings = {
            "packages": list(packages),
            "hidden": str(Path(__file__).parents[1]),
            "temporary": tempfile.gettempdir(),
        }
        loader = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
        # Without `site`, since a .pth file may put the user's own project on the path.
        self._process = subprocess.Popen(
            [sys.executable, "-S", "-P", "-c", BOOTSTRAP],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            cwd="/",
            env=ENVIRONMENT | loader,
            start_new_session=True,  # Ctrl-C is for us; the worker ends when its input does
        )
        assert self._process.stdin
        assert self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout

    def fileno(self) -> int:
        return self._output.fileno()

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._input.write(rest) :]

    def receive(self) -> bytes:
        return self._output.read(1 << 16)

    def disown(self) -> None:
        self._input.close()
        self._output.close()

    def stop(self) -> None:
        self.disown()
        try:
            self._process.wait(5)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
