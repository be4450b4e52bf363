"""A multi-turn BFCL episode beside the original's code, a fork beside an episode, and our cost of a function call."""

import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from arlenvs.core.calls import call, calls_command
from arlenvs.datasets.catalogue import locate
from arlenvs.rollout.spec import EnvSource
from benchmarks.measure import Figure, duration, speedup

_REPEATS = 7


def run() -> Iterator[Figure]:
    for category in ("multi_turn_base", "multi_turn_long_context"):
        yield from _bfcl(category)
    yield from _function_call()


def original_bfcl(**request: Any) -> Any:
    """What `peers/bfcl.py` answers."""
    wheel = next(locate("bfcl", "official")[0].glob("*.whl"))
    command = [sys.executable, "-P", str(Path(__file__).with_name("peers") / "bfcl.py")]
    done = subprocess.run(command, input=json.dumps(request | {"wheel": str(wheel)}), capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"BFCL's own code failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def _cpu_seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(_REPEATS):
        started = time.process_time()
        work()
        times.append(time.process_time() - started)
    return statistics.median(times)


def _bfcl(category: str) -> Iterator[Figure]:
    env = EnvSource.find("bfcl").make(data="official", split="all", categories=category)
    plans = {}
    halfway = []
    for task in env.tasks:
        env.reset(options={"task": task.id})
        plan = plans[task.id] = env.solve() or []
        middle = len(plan) // 4 * 2  # a turn is a reply with calls and one without
        for command in plan[:middle]:
            env.step(command)
        halfway.append((env.fork(), plan[middle]))

    def play_all() -> None:
        for task_id, plan in plans.items():
            env.reset(options={"task": task_id})
            for command in plan:
                env.step(command)
            assert env.info["success"]

    episode = _cpu_seconds(play_all) / len(plans)
    peer = statistics.median(original_bfcl(timed=list(plans), repeats=_REPEATS)) / len(plans)
    yield speedup(f"{category}: an episode, played and checked", episode, peer, at_least=1)
    fork = _cpu_seconds(lambda: [state.fork() for state, _ in halfway]) / len(plans)
    yield Figure(f"{category}: a fork, as a share of an episode", fork / episode, duration(fork), at_most=0.1)
    # A back end is copied when it is first called, so that is where a fork pays.
    with_step = _cpu_seconds(lambda: [state.fork().step(command) for state, command in halfway]) / len(plans)
    yield Figure(f"{category}: a fork and its next calls", with_step / episode, duration(with_step))


def _add(first: int, second: int) -> int:
    """Add two numbers."""
    return first + second


def _function_call() -> Iterator[Figure]:
    env = EnvSource.find("tools").make(tools=[_add], data=[{"question": "What is 1 + 2?", "answer": "3"}])
    command = calls_command([call("_add", first=1, second=2)])
    episodes = 200
    steps = 10

    def play_all() -> None:
        for _ in range(episodes):
            env.reset(options={"task": 0})
            for _ in range(steps):
                env.step(command)

    step = _cpu_seconds(play_all) / (episodes * steps)
    yield Figure("a step with one function call", step * 1e6, "CPU time of all threads", at_most=100, unit=" µs")
