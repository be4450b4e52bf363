"""A program that runs a command, and kills all that the command started once it or its owner has ended.

The SDK gives a server a session of its own, so neither Ctrl-C nor our death would reach one that is stuck in a call.
The arguments are the owner's process id and the command.
"""

import os
import signal
import subprocess
import sys
import threading
import time

_POLL_SECONDS = 0.2


def _kill_the_group() -> None:
    os.killpg(os.getpid(), signal.SIGKILL)


def _watch(owner: int) -> None:
    while os.getppid() == owner:
        time.sleep(_POLL_SECONDS)
    _kill_the_group()


if __name__ == "__main__":
    threading.Thread(target=_watch, args=(int(sys.argv[1]),), daemon=True).start()
    subprocess.run(sys.argv[2:])
    _kill_the_group()
