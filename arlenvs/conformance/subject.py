"""The environment under test, and seeded play on it."""

import json
import os
import random
import subprocess
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

from arlenvs.core import registry
from arlenvs.core.env import Env

_TURNS = 12
_CHILD_SECONDS = 600
_CHILD = "from arlenvs.conformance.subject import serve_child; serve_child()"


@dataclass(frozen=True)
class Subject:
    name: str
    options: Mapping[str, Any]

    def make(self) -> Env[Any]:
        env_id = registry.resolve(self.name)
        builtin = {"data": "builtin"} if registry.env_class(env_id).stands_in else {}
        return registry.make(env_id, **{**builtin, **self.options})

    def in_another_process(self, hash_seed: int, seeds: list[int], snapshots: list[Any]) -> Any:
        """The episodes of `seeds`, and how play goes on from each snapshot, in a new interpreter."""
        env_id = registry.resolve(self.name)
        module = registry.env_class(env_id).__module__
        name = self.name if ":" in self.name else f"{module}:{registry.env_class(env_id).__name__}"
        request = {"name": name, "options": dict(self.options), "seeds": seeds, "snapshots": snapshots}
        environment = os.environ | {"PYTHONHASHSEED": str(hash_seed), "PYTHONPATH": os.pathsep.join(sys.path)}
        child = subprocess.run(
            [sys.executable, "-c", _CHILD],
            input=json.dumps(request, default=str),
            env=environment,
            capture_output=True,
            text=True,
            timeout=_CHILD_SECONDS,
        )
        if child.returncode:
            raise AssertionError(f"Another process could not play it: {child.stderr.strip().splitlines()[-1:]}")
        return json.loads(child.stdout.splitlines()[-1])


def serve_child() -> None:
    request = json.load(sys.stdin)
    subject = Subject(request["name"], request["options"])
    episodes = [episode(subject.make(), seed) for seed in request["seeds"]]
    continued = []
    for snapshot in request["snapshots"]:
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
