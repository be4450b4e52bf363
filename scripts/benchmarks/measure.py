"""What the benchmarks share: timing, peers' venvs and the form of a result."""

import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_PEERS = Path(__file__).parents[2] / ".venv-peers"
# Linux carries ru_maxrss over from the parent, so there the figure comes from /proc.
_PRINT_PEAK = """
import pathlib, re, resource
status = pathlib.Path("/proc/self/status")
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(int(re.search(r"VmHWM:\\s*(\\d+)", status.read_text())[1]) / 1024 if status.exists() else peak / 1024)
"""


class SkippedError(Exception):
    pass


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    detail: str
    at_least: float = -math.inf
    at_most: float = math.inf
    unit: str = "x"

    @property
    def met(self) -> bool:
        return self.at_least <= self.value <= self.at_most

    def __str__(self) -> str:
        bounds = (("at least", self.at_least), ("at most", self.at_most))
        target = "".join(f"; target {word} {bound:g}{self.unit}" for word, bound in bounds if math.isfinite(bound))
        verdict = "" if self.met else "  MISSED"
        return f"{self.name}: {self.value:,.2f}{self.unit} ({self.detail}{target}){verdict}"


def speedup(name: str, ours: float, peer: float, at_least: float = -math.inf) -> Figure:
    return Figure(name, peer / ours, f"{duration(ours)} against {duration(peer)}", at_least)


def duration(seconds: float) -> str:
    unit, scale = next(
        (unit, scale) for unit, scale in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)) if seconds >= scale or unit == "µs"
    )
    return f"{seconds / scale:.3g} {unit}"


def seconds(work: Callable[[], object], repeats: int = 5) -> float:
    """The median time of `work`."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def python(code: str) -> str:
    """Run `code` in a new interpreter, and return what it prints."""
    return subprocess.run([sys.executable, "-c", code], check=True, stdout=subprocess.PIPE, text=True).stdout


def startup_seconds(*programs: str, repeats: int = 15) -> list[float]:
    """The median time of each program in a new interpreter, without the interpreter's own start."""
    timed = [f"import time; _t = time.perf_counter()\n{code}\nprint(time.perf_counter() - _t)" for code in programs]
    rounds = [[float(python(code).split()[-1]) for code in timed] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def peak_megabytes(code: str) -> float:
    return float(python(f"{code}\n{_PRINT_PEAK}").split()[-1])


def peer_python(name: str, requirements: list[str]) -> Path:
    """The interpreter of a peer's own venv, which is made on first use."""
    venv = _PEERS / name
    if not (venv / "ready").exists():
        print(f"  installing {' '.join(requirements)} ...", flush=True)
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        # ALFWorld's planner is compiled for minutes, in part for debugging symbols. This flag undoes its own -g.
        variables = os.environ | {"CXXFLAGS": "-gtoggle"}
        install = ["-m", "pip", "install", "--quiet", "--no-compile", *requirements]
        subprocess.run([venv / "bin/python", *install], check=True, env=variables)
        (venv / "ready").touch()
    return venv / "bin/python"


def ask_peer(name: str, requirements: list[str], request: Any) -> Any:
    """Run `peers/NAME.py` in its venv."""
    command: list[str | Path] = [
        peer_python(name, requirements),
        "-P",
        Path(__file__).with_name("peers") / f"{name}.py",
    ]
    done = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{name} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def reference_data(name: str) -> Path:
    folder = os.environ.get("ARLENVS_REFERENCE_DATA")
    if not folder:
        raise SkippedError("it needs the benchmark's real files: set ARLENVS_REFERENCE_DATA")
    return Path(folder, name)
