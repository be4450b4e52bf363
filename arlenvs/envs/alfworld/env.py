"""ALFWorld as an environment."""

import random
import re
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from math import inf
from typing import Any, Literal

from pydantic import Field, field_validator

from arlenvs._support.hashing import fingerprint
from arlenvs.core.env import Env, Options
from arlenvs.core.tasks import Tasks
from arlenvs.core.types import Advice, Start, Step, Task
from arlenvs.datasets.catalogue import locate
from arlenvs.envs.alfworld import replies, rules, variants
from arlenvs.envs.alfworld.dialects import DIALECTS
from arlenvs.envs.alfworld.expert import advise
from arlenvs.envs.alfworld.game import Game
from arlenvs.envs.alfworld.game_files import GameFile, Library, load_library
from arlenvs.envs.alfworld.generator import SPLIT_SIZES, Blueprint, generate
from arlenvs.envs.alfworld.pddl import GOALS, read_problem
from arlenvs.envs.alfworld.prompt import AlfworldPrompt
from arlenvs.envs.alfworld.rules import State
from arlenvs.envs.alfworld.solver import solve
from arlenvs.errors import unknown

_CACHED_GAMES = 512
# The column names of papers.
_SHORT_TYPES = dict(zip(("pick", "look", "clean", "heat", "cool", "pick2"), GOALS, strict=True))
_EITHER_PLACING = re.compile(r"move (\w+ \d+) to (\w+ \d+)|put (\w+ \d+) in/on (\w+ \d+)")


class AlfworldOptions(Options):
    lenient: bool = Field(
        False, description="also accept the other dialect's placing command, any case and extra spaces"
    )
    task_types: tuple[str, ...] = Field(
        tuple(GOALS), min_length=1, description="any of pick,look,clean,heat,cool,pick2"
    )
    receptacles: int = Field(16, ge=8, le=40, description="receptacles in a generated room")
    distractors: int = Field(20, ge=0, le=200, description="other objects in a generated room")
    dialect: Literal["current", "legacy"] = Field("current", description="the commands of generated games")

    builtin_only = ("receptacles", "distractors", "dialect")

    @field_validator("task_types", mode="before")
    @classmethod
    def _name_task_types(cls, given: Any) -> Any:
        listed = (
            given.split(",") if isinstance(given, str) else given if isinstance(given, list | tuple | set) else [given]
        )
        names = [str(name).strip().lower() for name in listed]
        for name in names:
            if name not in GOALS and name not in _SHORT_TYPES:
                raise ValueError(unknown("task type", name, [*_SHORT_TYPES, *GOALS]))
        return [full for short, full in _SHORT_TYPES.items() if short in names or full in names]


class AlfworldEnv(Env[State]):
    """Household tasks in text: find things, clean, heat or cool them, and put them in their place."""

    options_type = AlfworldOptions
    options: AlfworldOptions
    prompt = AlfworldPrompt
    blocks = False
    stands_in = reads_data = True

    @cached_property
    def _library(self) -> Library | None:
        return None if self.data == "builtin" else load_library(locate("alfworld", self.data)[0])

    def list_splits(self) -> Sequence[str]:
        return self._library.splits if self._library else list(SPLIT_SIZES)

    def load_tasks(self, split: str) -> Sequence[Task]:
        task_types = self.options.task_types
        if self._library:
            return [task for task in self._library.split(split).tasks if task.tags["task_type"] in task_types]
        receptacles, distractors = self.options.receptacles, self.options.distractors

        def describe(number: int) -> tuple[dict[str, str], Blueprint]:
            task_type = task_types[number % len(task_types)]
            return {"task_type": task_type}, Blueprint(split, number, task_type, receptacles, distractors)

        return Tasks.numbered(f"builtin/{split}/", SPLIT_SIZES[split], describe)

    def skipped(self) -> Mapping[str, int]:
        if not self._library:
            return {}
        split = self._library.split(self.split)
        filtered = len(split.tasks) - len(self.tasks)
        return dict(split.skipped) | ({"not among task_types": filtered} if filtered else {})

    def data_fingerprint(self) -> str:
        if self._library:
            return fingerprint((task.id, task.data.digest.hex()) for task in self.tasks)
        options = self.options
        return fingerprint(["builtin", options.task_types, options.receptacles, options.distractors])

    def find_task(self, task_id: str) -> Task | None:
        return super().find_task(task_id) or self._find_variant(task_id)

    def vary_task(self, task: Task, *, harder: bool, seed: int = 0) -> Task | None:
        """The same room and type of task, with another object or place. A rarer object is harder."""
        game = self._game_of(task)
        goal = variants.other_goal(game, harder=harder, max_turns=self.max_turns, rng=random.Random(seed))
        original = task.id.rsplit("~", 2)[0] if isinstance(task.data, Game) else task.id
        return self._find_variant(f"{original}~{goal.thing}~{goal.place}") if goal else None

    def start(self, task: Task) -> Start[State]:
        game = self._game = self._game_of(task)
        state = rules.first_state(game)
        return Start(state, replies.opening(game, state), game.task, rules.admissible(game, state))

    def transition(self, state: State, command: str) -> Step[State]:
        game = self._game
        action = rules.action_for(game, state, self._mended(command) if self.options.lenient else command.strip())
        if action is not None:
            state = rules.apply(game, state, action)
        observation = replies.reply(game, state, action) if action else replies.NOT_UNDERSTOOD
        won = rules.is_won(game, state)
        return Step(
            state, observation, float(won), won, won, valid=action is not None, actions=rules.admissible(game, state)
        )

    def solve(self) -> list[str] | None:
        return [] if self.info["success"] else solve(self._game, self.state)

    def distance(self) -> float:
        plan = self.solve()
        return inf if plan is None else len(plan)

    def expert(self) -> Advice | None:
        return None if self.info["success"] else advise(self._game, self.state)

    def _find_variant(self, task_id: str) -> Task | None:
        """Its id is a task's, and then the types of the goal's object and place."""
        original_id, *goal = task_id.rsplit("~", 2)
        original = super().find_task(original_id) if len(goal) == 2 else None
        game = variants.with_goal(self._game_of(original), *goal) if original else None
        return Task(task_id, original.tags, game) if original and game else None

    def _game_of(self, task: Task) -> Game:
        return task.data if isinstance(task.data, Game) else _load(task.data, self.options.dialect)

    def _mended(self, command: str) -> str:
        command = " ".join(command.lower().split())
        placing = _EITHER_PLACING.fullmatch(command)
        return rules.PLACING[self._game.dialect.name].format(*filter(None, placing.groups())) if placing else command


@lru_cache(maxsize=_CACHED_GAMES)
def _load(source: GameFile | Blueprint, dialect: str) -> Game:
    if isinstance(source, GameFile):
        return source.load()
    problem, task = generate(source)
    return Game(read_problem(problem), DIALECTS[dialect], task)
