"""The warm parent. It never reads a call, so no program can find an earlier one in its memory."""

import gc
import json
import os
import site
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from arlenvs.sandbox.guest.call import Call
from arlenvs.sandbox.guest.files import Landlocked, PrivateRoot, Scratch
from arlenvs.sandbox.guest.kernel import IS_LINUX, die_with, drop_privileges, forbid_inspection
from arlenvs.sandbox.guest.seccomp import install

_CHOICES = "Choose sandbox='docker', the URL of a sandbox server, or sandbox='unsafe' to run code without isolation."


def main(setup: dict[str, Any]) -> None:
    site.setquit()
    isolation = setup["isolation"]
    filtered = isolation != "none" and IS_LINUX and _works(_filter)
    scratch = _best_scratch(setup) if filtered else Scratch(setup["temporary"])
    try:
        is_enough = {"required": filtered and type(scratch) is not Scratch, "container": filtered}.get(isolation, True)
        if not is_enough:
            needs = "Linux with seccomp, and with user namespaces or Landlock"
            return _send({"refusal": f"This system cannot isolate code: that takes {needs}. {_CHOICES}"})
        try:
            exec(setup["warm_up"], {})
        except ImportError as error:
            return _send({"refusal": f"The sandbox's Python lacks a package: {error}."})
        if filtered:
            forbid_inspection()
        gc.freeze()  # or each child's collector would copy every page
        _send({})
        while _works(partial(_serve_one, scratch, filtered, setup["scratch_mb"], os.getpid())):
            pass
    finally:
        scratch.remove()
        os._exit(0)


def _best_scratch(setup: dict[str, Any]) -> Scratch:
    private = partial(PrivateRoot, setup["hidden"], setup["scratch_mb"])
    # Tried in a child first, since a namespace cannot be left if a later step fails.
    if setup["isolation"] != "container" and _works(private):
        return private()
    with suppress(OSError):
        return Landlocked(setup["temporary"], setup["hidden"])
    return Scratch(setup["temporary"])


def _serve_one(scratch: Scratch, filtered: bool, scratch_mb: int, parent: int) -> None:
    die_with(parent)
    line = bytearray()
    while not line.endswith(b"\n"):
        line += os.read(0, 1 << 16) or sys.exit()
    try:
        answer = Call(json.loads(line) | {"scratch_mb": scratch_mb}, scratch, filtered).finish()
    except Exception:
        answer = {"fault": traceback.format_exc(limit=-1)}
    _send(answer)
    scratch.empty()


def _filter() -> None:
    drop_privileges()
    install()


def _works(work: Callable[[], object]) -> bool:
    """Do `work` in a child, and say whether it succeeded."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        work()
    except BaseException:
        os._exit(1)
    os._exit(0)


def _send(answer: object) -> None:
    rest = memoryview(json.dumps(answer).encode() + b"\n")
    while rest:
        rest = rest[os.write(1, rest) :]
