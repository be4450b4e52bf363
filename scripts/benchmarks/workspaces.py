"""Code's local workspace beside its Docker one, on a repository of 5,000 files."""

import json
import os
import random
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import gymnasium as gym
import psutil

from arlenvs.core.calls import call, calls_command
from arlenvs.envs.code.patches import patch_between
from arlenvs.workspaces.docker import DockerWorkspace
from arlenvs.workspaces.interface import WorkspaceLimits
from benchmarks import daemon
from benchmarks.measure import Figure, SkippedError, seconds, speedup

_FILES = 5000
_FILE_BYTES = 8000
_LIVE = 256
_TEST = "import unittest, one\nclass T(unittest.TestCase):\n    def test_it(self): assert one.ONE == 1\n"
_ROW = {
    "instance_id": "big",
    "repo": "me/big",
    "problem_statement": "ONE is 2.",
    "patch": patch_between("one.py", "ONE = 2\n", "ONE = 1\n"),
    "FAIL_TO_PASS": ["test_it (test_one.T.test_it)"],
    "environment": {"test": "python -m unittest -v test_one"},
}


def run() -> Iterator[Figure]:
    if not daemon.can_start():
        raise SkippedError("it needs dockerd, root and the system's Python 3.11")
    with tempfile.TemporaryDirectory() as name, mock.patch.dict(os.environ, ARLENVS_HOME=f"{name}/home"):
        folder = Path(name)
        _write_repository(folder / "repos/big")
        (folder / "rows.jsonl").write_text(json.dumps(_ROW))
        local = gym.make(
            "arlenvs/Code-v0", data=folder / "rows.jsonl", repos=folder / "repos", max_turns=1000
        ).unwrapped
        yield from _beside_docker(local, folder)
        yield _fork(local, folder)
        yield from _many_live(local, folder)


def _write_repository(top: Path) -> None:
    rng = random.Random(0)
    for number in range(_FILES):
        path = top / f"part{number % 100}/file{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(rng.randbytes(_FILE_BYTES // 2).hex())
    (top / "one.py").write_text("ONE = 2\n")
    (top / "test_one.py").write_text(_TEST)


def _bash(env: Any, command: str = "cat one.py") -> None:
    observation = env.step(calls_command([call("bash", command=command)]))[0]
    assert "ONE = 2" in observation, observation


def _first_command_seconds(begin: Callable[[], Any], repeats: int) -> float:
    """Without the time to release the workspace."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        env = begin()
        _bash(env)
        times.append(time.perf_counter() - started)
        env.release_episode()
    return median(times)


def _beside_docker(local: Any, folder: Path) -> Iterator[Figure]:
    """An episode on Docker also makes the one commit, and lists the files after each command.

    So the bare container is timed too: one start and one exec, with none of that.
    """
    with daemon.own_daemon() as client:
        daemon.add_shell_image(client, "shell")
        (folder / "repos/Dockerfile").write_text("FROM shell\nCOPY big /testbed")
        client.images.build(path=str(folder / "repos"), tag="big", rm=True)
        docker: Any = gym.make("arlenvs/Code-v0", data=folder / "rows.jsonl", workspace="docker", image="big").unwrapped
        starts = []
        commands = []
        for env, repeats in ((local, 51), (docker, 5)):
            env.reset()
            starts.append(_first_command_seconds(lambda env=env: env.reset() and env, repeats))  # type: ignore[misc]
            commands.append(seconds(lambda env=env: _bash(env), 4 * repeats))  # type: ignore[misc]
            env.release_episode()
        yield speedup("a reset with its first command, beside Docker", starts[0], starts[1], at_least=30)
        yield speedup("a command, beside Docker", commands[0], commands[1], at_least=15)

        started: list[DockerWorkspace] = []

        def execute() -> None:
            started[-1].run("cat /testbed/one.py", stdin=b"", seconds=60)

        def start() -> None:
            started.append(DockerWorkspace("big", WorkspaceLimits()))
            execute()

        yield speedup("the same reset, beside a bare container's start and exec", starts[0], seconds(start))
        yield speedup("the same command, beside a bare exec", commands[0], seconds(execute, 21))
        for container in started:
            container.close()


def _fork(env: Any, folder: Path) -> Figure:
    env.reset()
    _bash(env, "for i in {0..19}; do echo more >>part$i/file$i.txt; done; cat one.py")
    ours = _first_command_seconds(env.fork, 51)
    copies = (["cp", "-a", str(folder / "repos/big"), str(folder / f"copy{number}")] for number in range(5))
    copy = seconds(lambda: subprocess.run(next(copies), check=True))
    return speedup("a fork of 20 changed files with its first command, beside cp -a", ours, copy, at_least=20)


def _many_live(env: Any, folder: Path) -> Iterator[Figure]:
    os.sync()
    disk = shutil.disk_usage(folder).used
    memory = psutil.virtual_memory().available
    twins = [env.fork() for _ in range(_LIVE)]
    for twin in twins:
        _bash(twin)
    os.sync()
    each = max(shutil.disk_usage(folder).used - disk, 0) / _LIVE / 1e6
    detail = f"and {(memory - psutil.virtual_memory().available) / _LIVE / 1e6:.1f} MB of memory, its files included"
    yield Figure("disk for each live episode", each, detail, at_most=1, unit=" MB")
    live = sum(child.name() == "bash" for child in psutil.Process().children(recursive=True)) - 1
    yield Figure("episodes live at once", live, "each with its own shell", at_least=_LIVE, unit="")
    for twin in (env, *twins):
        twin.release_episode()
