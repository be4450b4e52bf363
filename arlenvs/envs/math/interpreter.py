"""From a block of code to the text that the model reads back."""

import re
from collections.abc import Sequence
from itertools import dropwhile

from arlenvs.sandbox import Limits, Result

_SHOWN_CHARS = 512
_ADDRESS = re.compile(r"(?<= at )0x[0-9a-f]{6,}")

# It is plain Python, so that any Sandbox Fusion server can run it. Seeding makes a replayed block
# give what it gave before.
_DRIVER = """
import contextlib, io, itertools, random, sys
def run(blocks):
    random.seed(0)
    if any("random" in block for block in blocks) and any("numpy" in block or "scipy" in block for block in blocks):
        import numpy.random
        numpy.random.seed(0)
        make, seeds = numpy.random.default_rng, itertools.count()
        numpy.random.default_rng = lambda seed=None: make(next(seeds) if seed is None else seed)
    if "sympy.core.random" in sys.modules:
        sys.modules["sympy.core.random"].seed(0)
    scope = sys.modules["__main__"] = type(sys)("__main__")
    scope.final_answer = lambda value: print("\\\\boxed{" + str(value) + "}")
    for block in blocks[:-1]:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            with contextlib.suppress(SystemExit):
                exec(compile(block, "<earlier>", "exec"), vars(scope))
    exec(compile(blocks[-1], "<block>", "exec"), vars(scope))
"""


def program(blocks: Sequence[str]) -> str:
    """A program that runs the earlier blocks in silence, and then the last."""
    return f"{_DRIVER}run({list(blocks)!a})\n"


def _last_error(stderr: str) -> str:
    """The exception that ends the last traceback, with all of its message; or else the last line."""
    _, found, traceback = stderr.rpartition("Traceback (most recent call last):\n")
    lines = list(dropwhile(lambda line: line.startswith(" "), traceback.splitlines()))
    return "\n".join(lines).strip() if found and lines else stderr.strip().rpartition("\n")[2]


def observation(result: Result, limits: Limits) -> str:
    """`output`, as Math shows it."""
    text = output(result, limits)
    if len(text) > _SHOWN_CHARS:
        text = f"{text[: _SHOWN_CHARS // 2]}\n[... output cut ...]\n{text[-_SHOWN_CHARS // 2 :]}"
    return f"\nCode execution result: {text}\n"


def output(result: Result, limits: Limits) -> str:
    """What the program printed, and how it failed."""
    last_error = _last_error(result.stderr)
    problem = {
        "ok": "" if result.stdout else last_error,  # a warning must not hide the output
        "error": last_error or f"The code ended with status {result.exit_code}.",
        "timeout": "TimeoutError: the code ran out of time.",
        "memory": f"MemoryError: the code needed over {limits.memory_mb} MB.",
    }[result.status]
    separator = "\n" if problem and result.stdout and not result.stdout.endswith("\n") else ""
    # An object's address differs from run to run, and says nothing.
    return _ADDRESS.sub("0x...", f"{result.stdout}{separator}{problem}")
