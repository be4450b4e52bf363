"""The checks. Each takes the environment under test, and raises `AssertionError` with what it found."""

import asyncio
import gc
import json
import os
import pickle
import random
import subprocess
import sys
import threading
import tracemalloc
import warnings
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import cloudpickle
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env

from arlenvs._support.settings import pickle_files_by_value
from arlenvs._support.threads import run_to_end
from arlenvs.chat.chat import Chat
from arlenvs.core.env import Env
from arlenvs.rollout.rollout import run_episode
from arlenvs.rollout.spec import EnvSource
from arlenvs.tools.sources import ClassStateWarning

_TURNS = 12
_CHILD_SECONDS = 600
_CHILD = "from arlenvs.conformance.checks import serve_child; serve_child()"
_SEEDS = list(range(6))
_ODD_COMMANDS = (
    *("", " ", "\n", "\0", "\ud800", "💥 上", "-1", "1e999", "²", "{x} %s \\", "[]", "a[b]", "'\"; --"),
    *("<action>up</action>", "../..", "x" * 100_000, "9" * 5000, "([{" * 10_000),
)
_GROWTH_BYTES = 256 << 10


@dataclass(frozen=True)
class Subject:
    source: EnvSource
    options: Mapping[str, Any]

    def make(self) -> Env[Any]:
        has_own_data = self.source.registration and "data" in self.source.registration.kwargs
        builtin = {"data": "builtin"} if self.source.env_class.stands_in and not has_own_data else {}
        return self.source.make(**{**builtin, **self.options})

    def in_another_process(self, hash_seed: int, seeds: list[int], snapshots: list[Any]) -> Any:
        """The episodes of `seeds`, and how play goes on from each snapshot, in a new interpreter."""
        # By value where it must be, since the options may hold functions of a notebook or a script.
        pickle_files_by_value(cloudpickle)
        request = cloudpickle.dumps((self.source, self.options, seeds, snapshots))
        environment = os.environ | {"PYTHONHASHSEED": str(hash_seed), "PYTHONPATH": os.pathsep.join(sys.path)}
        child = subprocess.run(
            [sys.executable, "-c", _CHILD],
            input=request.hex(),
            env=environment,
            capture_output=True,
            text=True,
            timeout=_CHILD_SECONDS,
        )
        _require(child.returncode == 0, f"Another process could not play it: {child.stderr.strip().splitlines()[-1:]}")
        return json.loads(child.stdout.splitlines()[-1])


def serve_child() -> None:
    source, options, seeds, snapshots = pickle.loads(bytes.fromhex(sys.stdin.read()))
    subject = Subject(source, options)
    episodes = [episode(subject.make(), seed) for seed in seeds]
    continued = []
    for snapshot in snapshots:
        env = subject.make()
        env.restore(snapshot)
        continued.append(play(env))
    print(f"\n{json.dumps([episodes, continued])}")


def steps(env: Env[Any], seed: int) -> Iterator[list[Any]]:
    """Play on from where `env` is, with admissible commands, some of the solver's and some nonsense."""
    rng = random.Random(seed)
    while "stop_reason" not in (info := env.info):
        roll = rng.random()
        plan = env.solve() if roll < 0.2 else None
        choices = plan[:1] if plan else info.get("actions") if roll < 0.9 else None
        command = rng.choice(choices or ["", "wait", str(rng.randrange(100))])
        yield [command, *env.step(command)]


def play(env: Env[Any], seed: int = 0, turns: int = _TURNS) -> list[list[Any]]:
    return list(islice(steps(env, seed), turns))


def episode(env: Env[Any], seed: int) -> list[list[Any]]:
    return [list(env.reset(seed=seed)), *play(env, seed)]


def midway(env: Env[Any], seed: int) -> Env[Any]:
    """A fork of `env` a few turns into an episode that has not ended."""
    env.reset(seed=seed)
    last = env.fork()
    for *_, info in islice(steps(env, seed), 3):
        if "stop_reason" not in info:
            last = env.fork()
    return last


class NotApplicableError(Exception):
    pass


def gymnasium_api(subject: Subject) -> None:
    """Gymnasium's check_env accepts it, bare and in Chat."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*different from the unwrapped version")
        warnings.filterwarnings("ignore", ".*not having a spec")  # a served environment has none
        check_env(subject.make(), skip_close_check=True)
        check_env(Chat(subject.make()), skip_render_check=True, skip_close_check=True)


def episode_rules(subject: Subject) -> None:
    """Task ids are unique, info is strict JSON, and an ended episode takes no more steps."""
    env = subject.make()
    ids = [task.id for task in env.tasks[:2000]]
    _require(all(isinstance(task_id, str) for task_id in ids), "A task id is not a string.")
    _require(len(set(ids)) == len(ids), "Two tasks have the same id.")
    _same(env.reset(options={"task": len(ids) - 1}), env.reset(options={"task": ids[-1]}), "by index and by id")
    for seed in _SEEDS:
        env.reset(seed=seed)
        for turn in play(env, seed, env.max_turns):
            _check_turn(*turn)
        try:
            env.step("")
        except ResetNeeded:
            continue
        raise AssertionError("A step after the end did not raise ResetNeeded.")


def processes(subject: Subject) -> None:
    """Other processes, with other hash seeds, play the same episodes and continue from snapshots."""
    envs = [midway(subject.make(), seed) for seed in _SEEDS]
    snapshots = [env.snapshot() for env in envs]
    here = [[episode(subject.make(), seed) for seed in _SEEDS], [play(env) for env in envs]]
    for hash_seed in (1, 2):
        _same(here, subject.in_another_process(hash_seed, _SEEDS, snapshots), "here and in another process")


def forks(subject: Subject) -> None:
    """A fork plays as its original would, and neither disturbs the other, also by releasing its episode."""
    with warnings.catch_warnings():
        # Play below calls no tool, since it cannot make up their arguments.
        warnings.simplefilter("error", ClassStateWarning)
        try:
            subject.make()
        except ClassStateWarning as warning:
            raise AssertionError(str(warning)) from None
    for seed in _SEEDS:
        env = midway(subject.make(), seed)
        expected = play(midway(subject.make(), seed))
        twin = env.fork()
        detour = env.fork()
        play(detour, seed + 1)
        episode(detour, seed + 1)
        detour.release_episode()
        _same(expected, play(env), "with and without a fork beside it")
        env.release_episode()
        _same(expected, play(twin), "on the original and on its fork")
        twin.release_episode()


def snapshots(subject: Subject) -> None:
    """Play goes on unchanged after a snapshot through JSON or pickle."""
    for seed in _SEEDS:
        env = midway(subject.make(), seed)
        stored = json.loads(json.dumps(env.snapshot(), allow_nan=False))
        _require(stored == env.snapshot(), "The snapshot changes on its way through JSON.")
        from_json = subject.make()
        from_pickle = subject.make()
        pickled = pickle.loads(pickle.dumps(env))
        from_json.restore(stored)
        from_pickle.restore(pickle.loads(pickle.dumps(env.snapshot())))
        _require(from_json.state == env.state, f"{env.state!r} came back from JSON as {from_json.state!r}.")
        expected = play(env)
        for copy in (from_json, from_pickle, pickled):
            _same(expected, play(copy), "before and after a snapshot")


def solver(subject: Subject) -> None:
    """solve() wins, from the start and from mid-episode, and changes nothing."""
    if not subject.make().has("solve"):
        raise NotApplicableError("It has no solve().")
    patient = Subject(subject.source, {**subject.options, "max_turns": 1000})
    fresh = [patient.make() for _ in _SEEDS]
    for seed, env in zip(_SEEDS, fresh, strict=True):
        env.reset(seed=seed)
    _require(sum(map(_plan_wins, fresh)) > 0, "solve() found no way from the start of any task.")
    later = (midway(patient.make(), seed) for seed in range(3 * len(_SEEDS)))
    _require(sum(map(_plan_wins, later)) > 0, "solve() found no way from the middle of any episode.")


def threads(subject: Subject) -> None:
    """Eight threads, and the async twins, match serial play."""
    parent = subject.make()
    seeds = range(24)
    serial = [episode(subject.make(), seed) for seed in seeds]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # so that threads meet inside a step
    try:
        with ThreadPoolExecutor(8) as pool:
            threaded = list(pool.map(lambda seed: episode(parent.fork() if seed % 2 else subject.make(), seed), seeds))
    finally:
        sys.setswitchinterval(interval)
    _same(serial, threaded, "in turn and in threads")

    async def replay(seed: int) -> list[Any]:
        env = parent.fork()
        return [await env.areset(seed=seed), *[[turn[0], *await env.astep(turn[0])] for turn in serial[seed][1:]]]

    async def replay_all() -> list[Any]:
        return list(await asyncio.gather(*map(replay, seeds)))

    _same(serial, run_to_end(replay_all()), "through step and through astep")


def any_string(subject: Subject) -> None:
    """Any string is a command, and any reply a turn."""
    env = subject.make()
    chat = Chat(subject.make())
    for command in _ODD_COMMANDS:
        env.reset(seed=0)
        chat.reset(seed=0)
        try:
            _check_turn(command, *env.step(command))
            subject.make().restore(json.loads(json.dumps(env.snapshot())))
            chat.fork().step(command)
            chat.step(chat.prompt.write_command(command))
        except Exception as error:
            raise AssertionError(f"The command {command[:40]!a} raised {type(error).__name__}: {error}"[:300]) from None
    run_to_end(run_episode(chat, "random", 0))


def memory(subject: Subject) -> None:
    """Memory, open files and threads stay level over 1,000 resets."""
    env = subject.make()

    def after_resets(count: int) -> tuple[int, int, int]:
        for reset in range(count):
            env.reset(seed=reset % 100)  # the same tasks again, so that a cache does not look like a leak
            env.step((env.info.get("actions") or [""])[0])
        gc.collect()
        files = len(os.listdir("/dev/fd")) if Path("/dev/fd").exists() else 0  # noqa: PTH208
        return tracemalloc.get_traced_memory()[0], files, threading.active_count()

    was_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        before = after_resets(200)
        after = after_resets(1000)
    finally:
        if not was_tracing:
            tracemalloc.stop()
    for what, first, last, slack in zip(
        ("bytes", "open files", "threads"), before, after, (_GROWTH_BYTES, 4, 4), strict=True
    ):
        _require(last - first <= slack, f"1,000 resets added {last - first:,} {what}.")


CHECKS: dict[str, Callable[[Subject], None]] = {
    check.__name__: check
    for check in (gymnasium_api, episode_rules, processes, forks, snapshots, solver, threads, any_string, memory)
}


def _plan_wins(env: Env[Any]) -> bool:
    """False if there is no plan. A plan that does not win fails the check."""
    before = env.snapshot()
    plan = env.solve()
    distance = env.distance()
    _require(env.snapshot() == before, "solve() or distance() changed the state.")
    if plan is None:
        return False
    _require(distance is not None and distance <= len(plan), f"distance() is {distance} for a plan of {len(plan)}.")
    for command in plan:
        _require("stop_reason" not in env.info, f"The episode on {env.task.id} ended before solve()'s plan did.")
        env.step(command)
    _require(env.info["success"], f"solve()'s plan for {env.task.id} does not win: {plan}")
    return True


def _check_turn(command: str, observation: Any, reward: float, terminated: bool, truncated: bool, info: Any) -> None:
    _require(isinstance(observation, str), f"An observation is a {type(observation).__name__}, not a string.")
    json.dumps([reward, info], allow_nan=False)
    _require(0 <= info["score"] <= 1, f"The score is {info['score']}, outside 0 to 1.")
    _require(terminated or not info["success"], "A step was a success but did not end the episode.")


def _same(expected: Any, actual: Any, how: str) -> None:
    one = json.dumps(expected)
    other = json.dumps(actual)
    at = max(len(os.path.commonprefix([one, other])) - 40, 0)  # noqa: RUF071
    _require(one == other, f"Play differs {how}: ...{one[at : at + 100]}... against ...{other[at : at + 100]}...")


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise AssertionError(problem)
