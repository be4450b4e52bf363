"""`Env` turns tasks, a start and a transition into a Gymnasium environment."""

import copy
import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache, partial
from numbers import Integral
from typing import Any, ClassVar, Generic, Literal, Self

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import load_env_creator
from gymnasium.error import ResetNeeded
from numpy.typing import NDArray
from pydantic import Field, model_validator

from arlenvs._support.hashing import fingerprint
from arlenvs._support.settings import Location, Settings
from arlenvs._support.threads import in_thread
from arlenvs.core import registry, snapshots
from arlenvs.core.prompt import Prompt
from arlenvs.core.spaces import TextSpace
from arlenvs.core.tasks import Tasks, choose_split
from arlenvs.core.types import Advice, Info, Start, StateT, Step, Task
from arlenvs.errors import BuiltinDataWarning, DataError, OptionError, unknown

Pixels = NDArray[np.uint8]
Hook = Literal["solve", "distance", "expert", "picture"]


class Options(Settings):
    """The options that every environment takes. An environment subclasses it to add its own."""

    data: Location | None = Field(None, description="'builtin', a catalogue name or a path")
    split: str | None = Field(None, description="which tasks; 'all' always works")
    max_turns: int | None = Field(None, ge=1, description="commands before an episode is truncated")
    render_mode: str | None = Field(None, description="what render() returns")

    # Options that change no result, so that a snapshot or a resumed run may differ in them.
    neutral: ClassVar[tuple[str, ...]] = ()
    # Neutral options that set up this machine. A run folder never holds them, so a stranger's cannot set them.
    local: ClassVar[tuple[str, ...]] = ()
    # Options that stand in for a service where only the tasks are wanted.
    for_listing: ClassVar[Mapping[str, Any]] = {}
    # Options that shape the built-in data, and mean nothing with any other.
    builtin_only: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def _safe_to_rebuild(cls, rule_options: Mapping[str, Any]) -> dict[str, Any]:
        """The `local` options that can be taken from a run's record, because they name only code of ours."""
        return {}

    def _data_name(self) -> str:
        """What reports and records call the data."""
        return self.data or "builtin"

    @model_validator(mode="after")
    def _check_builtin_only(self) -> Self:
        for key in self.builtin_only:
            if self.data not in (None, "builtin") and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} shapes the built-in data, so it cannot go with data={self.data!r}")
        return self


class Env(gym.Env[str, str], ABC, Generic[StateT]):
    """A benchmark: a command goes in, and the benchmark's own observation and reward come out.

    An author writes `load_tasks`, `start` and `transition`. The state that they pass along is small,
    immutable and JSON-able, which is what makes `fork`, `snapshot` and `restore` free.

    Args:
        **options: The fields of `options_type`, such as `data`, `split` and `max_turns`.

    Attributes:
        options_type: The subclass of `Options` that checks this environment's options.
        prompt: The subclass of `Prompt` that `Chat` uses for it.
        blocks: Whether `start` or `transition` may wait, as on a network. If so, `astep` uses a thread.
        stands_in: Whether generated tasks stand in for a published benchmark when `data` is left out.
        reads_data: Whether `load_tasks` reads `self.data`. If not, `data=` is refused, so that no report names data
            that was never read.
        calls_tools: Whether observations are a tool's output, which may change in a replay although no rule has.
        grader_version: Raise it when a correction changes which answers are right. A report then says if a run
            mixes two versions.

    Raises:
        OptionError: An option is unknown, or has a wrong value.
        DataError: The data cannot be read.
    """

    metadata: dict[str, Any] = {"render_modes": ["ansi"], "render_fps": 4}  # noqa: RUF012
    options_type: ClassVar[type[Options]] = Options
    prompt: ClassVar[type[Prompt]] = Prompt
    blocks: bool = True
    stands_in: ClassVar[bool] = False
    reads_data: ClassVar[bool] = False
    calls_tools: ClassVar[bool] = False
    grader_version: ClassVar[int] = 1
    # It needs programs that pip does not install, so `all` passes it over where they are missing.
    _needs_programs: ClassVar[bool] = False

    # Keys that join every info, for a prompt that must know how the environment was set up.
    fixed_info: Mapping[str, Any] = {}

    def __init__(self, **options: Any) -> None:
        self._class_id = registry.id_of(type(self))
        self.options = self.options_type.parse(options, self._class_id)
        self._set_render_mode(self.options.render_mode)
        self.observation_space = TextSpace()
        self.action_space = TextSpace()
        self.data = self.options._data_name()
        if self.data != "builtin" and not self.reads_data:
            raise OptionError(f"{self._class_id} takes no data. One that reads self.data sets reads_data = True.")
        self.splits = tuple(self.list_splits())
        self.split = choose_split(self.options.split, self.splits, self.data)
        self.tasks = self._tasks_of(self.split)
        if not self.tasks:
            skipped = "".join(f" Skipped as {why}: {count}." for why, count in self.skipped().items())
            raise DataError(
                f"{self.data} has no tasks in the split {self.split!r}.{skipped} Choose another split or other data."
            )
        self.max_turns = self.options.max_turns or self.default_max_turns()
        self._fingerprint = cache(self.data_fingerprint)
        self._task: Task | None = None
        self._last: Step[StateT] | None = None
        self._instruction = ""
        self._opening = ("", "")  # the episode's instruction and first observation, by which a task is known again
        self._turn = 0
        self._rng_is_shared = False
        if self.stands_in and self.options.data is None:
            _warn_builtin(self._class_id)

    # What an author writes.

    @abstractmethod
    def load_tasks(self, split: str) -> Sequence[Task]:
        """The tasks of one of `list_splits()` in a fixed order, or of `all` if there are no splits."""

    @abstractmethod
    def start(self, task: Task) -> Start[StateT]:
        """Begin a task. It may keep the task's loaded data on `self`, since `restore` calls it too."""

    @abstractmethod
    def transition(self, state: StateT, command: str) -> Step[StateT]:
        """Play any string as a command. It must not change `state`, which forks share.

        Args:
            state: The state before the command.
            command: What the player wrote.

        Returns:
            The next state with its observation and reward. A command that makes no sense gives `valid=False`.

        Raises:
            BackendError: A sandbox or another service broke. The episode is then not scored.
        """

    # What an author may add.

    def default_max_turns(self) -> int:
        """The turn limit, where the option `max_turns` is not set."""
        return 50

    def list_splits(self) -> Sequence[str]:
        """The names of the data's splits, such as `train` and `test`. It is empty if there are none."""
        return ()

    def skipped(self) -> Mapping[str, int]:
        """How many items of the split's data did not become tasks, by reason. Reports show it."""
        return {}

    def data_fingerprint(self) -> str:
        """A name for the content of the tasks. Snapshots and resumed runs must agree on it."""
        return fingerprint((task.id, dict(task.tags), task.data) for task in self.tasks)

    def metrics(self) -> Mapping[str, float]:
        """Named numbers about the episode that just ended, which reports average."""
        return {}

    def picture(self) -> Pixels | None:
        """The current state as an RGB array."""
        return None

    def solve(self) -> list[str] | None:
        """Commands that win from here, or None if no way is found. It may read hidden state."""
        return None

    def distance(self) -> float | None:
        """The number of turns to a win: infinite if provably lost, None if unknown."""
        plan = self.solve()
        return None if plan is None else len(plan)

    def expert(self) -> Advice | None:
        """The next command and a short true reason, from only what a player has seen."""
        return None

    def vary_task(self, task: Task, *, harder: bool, seed: int = 0) -> Task | None:
        """A harder or an easier form of a task, for a curriculum.

        Args:
            task: A task of this environment, which may itself be a variant.
            harder: Whether the variant is to be harder than `task`, or else easier.
            seed: Chooses among the possible variants.

        Returns:
            A task that can be won within `max_turns`, or None if none is found. Its id alone must be enough for
            `find_task` to make it again, in any process.
        """
        return None

    def check_services(self) -> None:
        """Raise `BackendError` if a sandbox, retriever or other service does not answer."""

    def _is_dead_end(self) -> bool:
        """Whether no number of turns could win from here. It is asked after many episodes, so it should be quick."""
        return type(self).distance is not Env.distance and self.distance() == math.inf

    def _service_facts(self) -> dict[str, Any]:
        """What its services say of themselves, for a run to record. Unlike `rule_options`, it may make a request."""
        return {}

    def release_episode(self) -> None:
        """Give back what this one episode holds, such as a connection or a folder of its own.

        It is called on the fork that played, however the episode ended, and maybe more than once. So `fork` must not
        hand the resource on, and a step that finds none makes it again from the state. `close` is for what all forks
        share.
        """

    def find_task(self, task_id: str) -> Task | None:
        """The task with this id, or None if there is none."""
        return self.tasks.find(task_id)

    def choose_task(self, options: Mapping[str, Any]) -> Task:
        """The task that the options of `reset` ask for."""
        if others := options.keys() - {"task"}:
            raise OptionError(unknown("reset option", others.pop(), ["task"]))
        wanted = options.get("task")
        if wanted is None:
            return self.tasks[int(self.np_random.integers(len(self.tasks)))]
        if isinstance(wanted, Integral) and 0 <= int(wanted) < len(self.tasks):
            return self.tasks[int(wanted)]
        wanted = wanted.id if isinstance(wanted, Task) else wanted
        if isinstance(wanted, str) and (task := self.find_task(wanted)):
            return task
        raise OptionError(
            f"The split {self.split!r} of {self.data} has no task {wanted!r}. "
            f"Give an index from 0 to {len(self.tasks) - 1}, or an id such as {self.tasks[0].id!r}."
        )

    # What follows from them.

    @property
    def id(self) -> str:
        """The id under which it is registered, such as `arlenvs/Sokoban-v0`."""
        return self.spec.id if self.spec else self._class_id

    @property
    def fingerprint(self) -> str:
        """The result of `data_fingerprint`, which is worked out once."""
        return self._fingerprint()

    @property
    def task(self) -> Task:
        """The task in play. Before the first `reset`, it raises `ResetNeeded`."""
        if self._task is None:
            raise ResetNeeded("Call reset() first.")
        return self._task

    @property
    def state(self) -> StateT:
        """The present state, which may hold what a player must not see."""
        return self._last_step().state

    @property
    def info(self) -> Info:
        """The info of the last reset or step."""
        return self._info(self._last_step())

    def has(self, hook: Hook) -> bool:
        """Whether an optional method works with these options.

        Args:
            hook: The method's name, such as "solve" or "expert". An environment with `solve` also has `distance`.
        """
        return getattr(type(self), hook) is not getattr(Env, hook) or (hook == "distance" and self.has("solve"))

    def rule_options(self) -> dict[str, Any]:
        """This environment's own options that can change a result, as JSON."""
        return self.options.model_dump(mode="json", exclude={*Options.model_fields, *self.options.neutral})

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, Info]:
        """Begin an episode.

        Args:
            seed: It picks the task, where `options` names none.
            options: `task` is a task's index in the split, or its id. Some environments take more keys.

        Returns:
            The first observation, and the info.

        Raises:
            OptionError: There is no such task, or an option is unknown.
        """
        if self._rng_is_shared and seed is None:
            self._np_random = copy.deepcopy(self._np_random)
        self._rng_is_shared = False
        super().reset(seed=int(seed) if isinstance(seed, Integral) else seed)
        task = self.choose_task(options or {})
        if self._last is not None:
            self.release_episode()
        step = self._begin(task)
        return step.observation, self._info(step)

    def step(self, action: str) -> tuple[str, float, bool, bool, Info]:
        """Play one command.

        Args:
            action: The command. Any string will do: one that makes no sense uses a turn, with `info["valid"]` false.

        Returns:
            The observation, the reward, whether the episode has ended by its rules (terminated), whether it has met
            the turn limit (truncated), and the info.

        Raises:
            ResetNeeded: No episode has begun, or it has ended.
            BackendError: A sandbox or another service broke.
        """
        last = self._last_step()
        if last.done or self._turn >= self.max_turns:
            raise ResetNeeded("The episode has ended. Call reset() to begin another.")
        if not isinstance(action, str):
            raise TypeError(f"A command is a str, not {type(action).__name__}.")
        step = self.transition(last.state, action)
        if step.score is not None and not 0 <= step.score <= 1:
            raise OptionError(f"{self.id} gave the score {step.score} on {self.task.id}. A score is from 0 to 1.")
        if not _is_finite(step.reward):
            raise OptionError(
                f"{self.id} gave the reward {step.reward!r:.40} on {self.task.id}. A reward is a finite number."
            )
        self._last = step
        self._turn += 1
        done = bool(step.done)
        truncated = not done and self._turn >= self.max_turns
        return step.observation, float(step.reward), done, truncated, self._info(step)

    async def areset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[str, Info]:
        """`reset`, on a thread."""
        reset = partial(self.reset, seed=seed, options=options)
        return await in_thread(reset, waits=self.blocks, if_cancelled=self.release_episode)

    async def astep(self, action: str) -> tuple[str, float, bool, bool, Info]:
        """`step`, on a thread if the environment `blocks`."""
        if not self.blocks:
            return self.step(action)
        return await in_thread(partial(self.step, action), if_cancelled=self.release_episode)

    def render(self) -> Any:
        """The last observation, or with `render_mode="rgb_array"` a picture. With no `render_mode` it is None."""
        if self.render_mode is None:
            return None
        return self.picture() if self.render_mode == "rgb_array" else self._last_step().observation

    def fork(self) -> Self:
        """An independent copy, mid-episode. Loaded data stays shared."""
        self._rng_is_shared = True  # copying it costs more than all the rest, so reset() does that
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def snapshot(self) -> dict[str, Any]:
        """The episode so far as plain JSON, valid in another process. It holds hidden state."""
        last = self._last_step()._asdict()
        return {
            "format": snapshots.FORMAT,
            "env": self.id,
            "fingerprint": self.fingerprint,
            "options": self.rule_options(),
            "task_id": self.task.id,
            "turn": self._turn,
            "state": snapshots.dump_state(type(self), last.pop("state")),
            "last": snapshots.StoredStep(**last).model_dump(),
        }

    def restore(self, snapshot: Mapping[str, Any]) -> tuple[str, Info]:
        """Continue from a snapshot. No reset is needed first.

        Args:
            snapshot: What `snapshot` gave, in this process or another.

        Returns:
            The observation and the info at that point.

        Raises:
            DataError: The snapshot is damaged, or is of another environment, other data or other options.
        """
        stored = snapshots.Snapshot.read(snapshot)
        stored.check_fits(self.id, self.fingerprint, self.rule_options())
        task = self.find_task(stored.task_id) or self._tasks_of("all").find(stored.task_id)
        if task is None:
            raise DataError(f"The snapshot's task {stored.task_id!r} is not in {self.data}.")
        twin = self._fork_to_reset()  # so that a damaged snapshot leaves this episode as it was
        state = snapshots.load_state(type(self), stored.state, twin._begin(task).state)
        step = twin._last = Step(state, **stored.last.model_dump())
        twin._turn = stored.turn
        self.release_episode()
        self.__dict__.update(twin.__dict__)
        return step.observation, self._info(step)

    def __copy__(self) -> Self:
        return self.fork()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.fork()

    def __reduce__(self) -> tuple[Any, ...]:
        options = {key: getattr(self.options, key) for key in self.options.model_fields_set}
        kept = {key: getattr(self, key) for key in ("spec", "_np_random", "_np_random_seed")}
        episode = None if self._last is None else self.snapshot()
        return _unpickle, (type(self), options | {"data": self.options.data or "builtin"}, kept, episode)

    def _fork_to_reset(self) -> Self:
        """A fork that will begin another episode, and so needs nothing of this one."""
        return self.fork()

    def _fixed_tools(self) -> list[dict[str, Any]]:
        """The `info["tools"]` of an environment that is made of tools, if they are the same in every turn and task."""
        return []

    def _step_info(self, step: Step[StateT], *, has_ended: bool) -> Mapping[str, Any]:
        """Keys that join the info of one step, as `fixed_info` joins them all."""
        return {}

    def _set_render_mode(self, mode: str | None) -> None:
        if mode not in (None, *self.metadata["render_modes"]):
            raise OptionError(unknown("render_mode", mode, self.metadata["render_modes"]))
        self.render_mode = mode

    def _tasks_of(self, split: str) -> Tasks:
        if self.splits and split not in self.splits:
            return Tasks.chain([self.load_tasks(name) for name in self.splits])
        return Tasks.of(self.load_tasks(split))

    def _begin(self, task: Task) -> Step[StateT]:
        start = self.start(task)
        self._task = task
        self._instruction = start.instruction
        self._opening = (start.instruction, start.observation)
        self._turn = 0
        self._last = Step(start.state, start.observation, actions=start.actions)
        return self._last

    def _last_step(self) -> Step[StateT]:
        if self._last is None:
            raise ResetNeeded("Call reset() first.")
        return self._last

    def _info(self, step: Step[StateT]) -> Info:
        has_ended = bool(step.done) or self._turn >= self.max_turns
        info: Info = {
            "task_id": self.task.id,
            "instruction": self._instruction,
            "turn": self._turn,
            "success": bool(step.success),
            "score": float(step.success if step.score is None else step.score),
            "valid": bool(step.valid),
            **self.fixed_info,
            **self._step_info(step, has_ended=has_ended),
        }
        if step.actions is not None:
            info["actions"] = list(step.actions)
        if has_ended:
            info["stop_reason"] = step.stop_reason if step.done else "max_turns"
            info["metrics"] = {name: float(value) for name, value in self.metrics().items()}
            if step.submitted is not None:
                info["submitted"] = step.submitted
        return info


def env_class(registration: gym.envs.registration.EnvSpec) -> type[Env[Any]]:
    """The class behind an entry of Gymnasium's registry, which is imported if need be."""
    entry_point = registration.entry_point
    creator = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    if not (isinstance(creator, type) and issubclass(creator, Env)):
        raise OptionError(f"{registration.id} is not an arlenvs.Env.")
    return creator


def _is_finite(reward: Any) -> bool:
    try:
        return math.isfinite(float(reward))
    except (TypeError, ValueError, OverflowError):
        return False


# Stored pickles name this function, so it stays in this module.
def _unpickle(
    cls: type[Env[Any]], options: dict[str, Any], kept: dict[str, Any], episode: dict[str, Any] | None
) -> Env[Any]:
    env = cls(**options)
    vars(env).update(kept)
    if episode is not None:
        env.restore(episode)
    return env


@cache
def _warn_builtin(env_id: str) -> None:
    message = (
        f"{env_id} is using built-in tasks, which are not the benchmark. "
        "Set data to a name from 'arlenvs list' for the benchmark, or to 'builtin' to silence this."
    )
    warnings.warn(message, BuiltinDataWarning, stacklevel=4)
