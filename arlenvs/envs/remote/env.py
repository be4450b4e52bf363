"""A served environment as an ordinary one."""

import copy
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np

from arlenvs._support.files import dumps
from arlenvs.chat.messages import open_picture
from arlenvs.core import registry
from arlenvs.core.env import Env, Hook, Options, Pixels, env_class
from arlenvs.core.prompt import Prompt
from arlenvs.core.tasks import Tasks, UnknownSplitError, choose_split
from arlenvs.core.types import Advice, Info, Start, Step, Task, without_classic
from arlenvs.envs.remote.link import Json, Link, Position, Socket
from arlenvs.errors import OptionError

_USUAL_KEYS = {
    "task_id",
    "instruction",
    "turn",
    "success",
    "score",
    "valid",
    "actions",
    "stop_reason",
    "metrics",
    "submitted",
}


def connect(url: str, **options: Any) -> Env[Any]:
    """The environment that `arlenvs serve env` runs elsewhere.

    Args:
        url: The server's address, with its token if it has one.
        **options: The server fixes the environment's options, so any that are given must agree with its own.

    Returns:
        An environment that plays, forks and restores like a local one.

    Raises:
        BackendError: The server does not answer.
        OptionError: An option differs from the server's.
    """
    return RemoteEnv(url, **options)


class State(NamedTuple):
    position: Position
    metrics: Mapping[str, float] = {}
    more_info: str = ""  # the keys that the server's environment adds to this step's info, as JSON


class RemoteEnv(Env[State]):
    """Its state is the commands so far, so a fork, a snapshot or a lost connection needs nothing hidden."""

    reads_data = True

    def __init__(self, url: str, *, render_mode: str | None = None, **expected: Any) -> None:
        self._link = Link(url)
        self._socket: Socket | None = None
        self._seed: int | None = None
        served = self._served = self._link.description
        local = env_class(gym.registry[served.id]) if served.id in registry.registered() else None
        if local is None and served.has_own_prompt:
            raise OptionError(f"{served.id} has a prompt of its own. Import its module first, or write module:URL.")
        options_type = local.options_type if local else Options
        # These belong to a class, and here differ from server to server.
        vars(self).update(served.model_dump(include={"stands_in", "calls_tools", "fixed_info", "grader_version"}))
        vars(self).update(options_type=options_type, prompt=local.prompt if local else Prompt)
        self.metadata = self.metadata | {"render_modes": ["ansi", "rgb_array"] if self.has("picture") else ["ansi"]}
        super().__init__(**{key: value for key, value in served.options.items() if key in options_type.model_fields})
        self._check({key: value for key, value in expected.items() if value is not None})
        self._set_render_mode(render_mode)

    @property
    def id(self) -> str:
        return self._served.id

    def list_splits(self) -> Sequence[str]:
        return self._served.splits

    def load_tasks(self, split: str) -> Tasks:
        return self._link.tasks

    _tasks_of = load_tasks

    def default_max_turns(self) -> int:
        return self._served.default_max_turns

    def skipped(self) -> Mapping[str, int]:
        return self._served.skipped

    def data_fingerprint(self) -> str:
        return self._served.fingerprint

    def rule_options(self) -> dict[str, Any]:
        return self._served.rule_options

    def has(self, hook: Hook) -> bool:
        return hook in self._served.hooks

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, Info]:
        self._seed = seed
        return super().reset(seed=seed, options=options)

    def choose_task(self, options: Mapping[str, Any]) -> Task:
        """The server draws, and reads an environment's own options, so both go as they would locally."""
        if options.get("task") is not None and len(options) == 1:
            return super().choose_task(options)
        wanted = json.loads(dumps(options))
        connection, answer = self._link.ask(None, None, "reset", wanted | {"seed": self._own_seed()})
        self._link.release(connection)
        return Task(answer["observation"]["info"]["task_id"], answer["metadata"]["tags"], wanted)

    def start(self, task: Task) -> Start[State]:
        reset = ({"task": task.id} if task.data is None else task.data) | {"seed": self._own_seed()}
        seen = self._ask(None, "reset", reset)["observation"]
        return Start(
            State(Position(reset), {}, self._more_info(seen["info"])),
            seen["text"],
            seen["info"]["instruction"],
            seen["info"].get("actions"),
        )

    def transition(self, state: State, command: str) -> Step[State]:
        answer = self._ask(state.position, "step", {"command": command})
        info = answer["observation"]["info"]
        position = Position(state.position.reset, (*state.position.commands, command))
        metrics = {name: value for name, value in info.get("metrics", {}).items() if value is not None}
        return Step(
            State(position, metrics, self._more_info(info)),
            answer["observation"]["text"],
            answer["reward"],
            done=answer["done"] and not answer["metadata"]["truncated"],
            stop_reason="void" if info.get("stop_reason") == "void" else "done",
            **{key: info.get(key) for key in ("success", "score", "valid", "actions", "submitted")},
        )

    def metrics(self) -> Mapping[str, float]:
        return self.state.metrics

    def picture(self) -> Pixels | None:
        return None if (url := self._hook("picture")) is None else np.array(open_picture(url))

    def solve(self) -> list[str] | None:
        return self._hook("solve")  # type: ignore[no-any-return]

    def _is_dead_end(self) -> bool:
        """The server would play the episode again for it. `arlenvs diagnose` is the place for that."""
        return False

    def distance(self) -> float | None:
        return math.inf if (distance := self._hook("distance")) == "inf" else distance

    def expert(self) -> Advice | None:
        return Advice(*advice) if (advice := self._hook("expert")) else None

    def fork(self) -> Self:
        twin = super().fork()
        twin._socket = None
        return twin

    def release_episode(self) -> None:
        # An episode that ran to its end has already given its socket back.
        if self._socket:
            self._socket.close()

    def close(self) -> None:
        self.release_episode()
        self._link.close()

    def __reduce__(self) -> tuple[Any, ...]:
        rebuild, (cls, _, *episode) = super().__reduce__()
        return rebuild, (cls, {"url": self._link.url, "render_mode": self.render_mode}, *episode)

    def _fixed_tools(self) -> list[dict[str, Any]]:
        return copy.deepcopy(self._served.tools)

    def _step_info(self, step: Step[State], *, has_ended: bool) -> Mapping[str, Any]:
        more: Json = json.loads(step.state.more_info or "{}")
        return more

    def _more_info(self, info: Info) -> str:
        more = {key: value for key, value in info.items() if key not in _USUAL_KEYS and key not in self.fixed_info}
        return json.dumps(more) if more else ""

    def _own_seed(self) -> int:
        self._seed = int(self.np_random.integers(2**32) if self._seed is None else self._seed)
        return self._seed

    def _hook(self, name: Hook) -> Any:
        return self._ask(self.state.position, name, {})["value"] if self.has(name) else None

    def _ask(self, position: Position | None, kind: str, data: Json) -> Json:
        held = self._socket
        self._socket = None
        connection, answer = self._link.ask(held, position, kind, data)
        if answer.get("done"):
            self._link.release(connection)
        else:
            self._socket = connection
        return answer

    def _check(self, expected: dict[str, Any]) -> None:
        split = expected.pop("split", self.split)
        try:
            is_served = choose_split(split, self.splits, self.data) == self.split
        except UnknownSplitError:
            is_served = False
        if not is_served:
            raise UnknownSplitError(f"The server has the split {self.split!r}, not {split!r}.", [self.split])
        if "reading" not in self._served.options:  # a server of the first release
            expected = without_classic(expected)
        for key, value in json.loads(dumps(expected)).items():
            if key not in self._served.options:
                raise OptionError(f"{key} is not an option that a client can set. Give it to 'arlenvs serve env'.")
            if value != self._served.options[key]:
                raise OptionError(
                    f"The server has {key}={self._served.options[key]!r}, not {value!r}. "
                    "Start it with that option or protocol, or ask for what it has."
                )
