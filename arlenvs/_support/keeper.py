"""A program that runs a command, and kills all that the command started once it or its owner has ended.

A process in a session of its own gets neither Ctrl-C nor any sign of our death, and one that is stuck would stay for
ever. The arguments are the owner's process id and the command. It imports nothing of ours, so that it starts quickly.
"""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

_POLL_SECONDS = 0.2
_PR_SET_CHILD_SUBREAPER = 36


def kept(command: list[str]) -> list[str]:
    """The command line that runs `command` under a keeper. Windows has no process groups, and so no keeper."""
    return command if os.name == "nt" else [sys.executable, "-I", "-S", __file__, str(os.getpid()), *command]


def _keep(owner: int, command: list[str]) -> int:
    if sys.platform == "linux":  # so that a descendant which has left the group still comes to us
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    is_asked_to_end = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: is_asked_to_end.set())
    try:
        child = subprocess.Popen(command, process_group=0)
    except OSError as error:
        sys.exit(f"{Path(command[0]).name} cannot be run: {error.strerror}.")

    def kill_the_group() -> None:
        with suppress(OSError):
            os.killpg(child.pid, signal.SIGKILL)

    def watch() -> None:
        while os.getppid() == owner and not is_asked_to_end.wait(_POLL_SECONDS):
            pass
        kill_the_group()

    threading.Thread(target=watch, daemon=True).start()
    code = child.wait()
    kill_the_group()
    _kill_orphans()
    return code if code >= 0 else 128 - code


def _kill_orphans() -> None:
    with suppress(ChildProcessError):  # there are none left
        while True:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                for stat in Path("/proc").glob("[0-9]*/stat"):
                    with suppress(OSError):
                        if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                            os.kill(int(stat.parent.name), signal.SIGKILL)
                time.sleep(0.01)


if __name__ == "__main__":
    sys.exit(_keep(int(sys.argv[1]), sys.argv[2:]))
