"""The sandbox beside a fresh interpreter, the grader beside Math-Verify, and the server under load."""

import random
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from math_verify import parse, verify

from arlenvs.envs.math import grade
from arlenvs.sandbox import open_sandbox
from benchmarks.measure import Figure, python, seconds, speedup

_SYMPY = "import sympy\nx = sympy.Symbol('x')\nprint(sympy.expand((x + 1) ** 3), sympy.factorint(360))"
_CALLS, _CLIENTS = 2000, 200


def run() -> Iterator[Figure]:
    sandbox = open_sandbox()
    assert sandbox.run(_SYMPY).stdout == python(_SYMPY)
    yield speedup(
        "a sympy call, beside a fresh python",
        seconds(lambda: sandbox.run(_SYMPY), 51),
        seconds(lambda: python(_SYMPY), 9),
        15,
    )
    sandbox.close()
    rng = random.Random(0)
    numbers = [rng.randrange(10**6) for _ in range(500)]
    pairs = [(rng.choice([f"{n}", f"{n}.0", f"{n + 1}", f"{n}.5"]), f"{n}") for n in numbers]
    verify(parse("\\boxed{1}"), parse("\\boxed{2.5}"))
    ours = seconds(lambda: [grade(*pair) for pair in pairs], 1)
    peer = seconds(
        lambda: [verify(parse(f"\\boxed{{{gold}}}"), parse(f"\\boxed{{{answer}}}")) for answer, gold in pairs], 1
    )
    yield speedup("a plain numeric answer, beside Math-Verify", ours / len(pairs), peer / len(pairs), 20)
    yield from _load()


def _load() -> Iterator[Figure]:
    before = _workers()
    with subprocess.Popen(
        [sys.executable, "-m", "arlenvs", "serve", "sandbox", "--port", "0"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stdout
            remote, started = open_sandbox(server.stdout.readline().split()[-1]), time.perf_counter()
            with ThreadPoolExecutor(_CLIENTS) as pool:
                lost = sum(pool.map(lambda n: remote.run(f"print({n})").stdout != f"{n}\n", range(_CALLS)))
            rate = _CALLS / (time.perf_counter() - started)
        finally:
            server.kill()
    time.sleep(2)
    yield Figure(
        f"calls lost of {_CALLS} from {_CLIENTS} clients", lost, f"{rate:.0f} calls a second", at_most=0, unit=""
    )
    yield Figure(
        "processes left", len(_workers() - before), "two seconds after kill -9 of the server", at_most=0, unit=""
    )


def _workers() -> set[str]:
    listed = subprocess.run(["ps", "-eww", "-o", "pid=,args="], capture_output=True, text=True, check=True).stdout
    return {line.split()[0] for line in listed.splitlines() if f"{Path(sys.executable)} -S -P" in line}
