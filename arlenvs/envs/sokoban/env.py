"""Sokoban as an environment."""

import random
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from numbers import Integral
from typing import Any, NamedTuple, Self

from pydantic import Field, model_validator

from arlenvs._support.hashing import fingerprint
from arlenvs.core.env import Env, Options, Pixels
from arlenvs.core.tasks import Tasks
from arlenvs.core.types import Advice, Start, Step, Task
from arlenvs.datasets.catalogue import locate
from arlenvs.envs.sokoban import sprites, variants
from arlenvs.envs.sokoban.generator import SPLIT_SIZES, Blueprint, builtin_level, level_for_seed
from arlenvs.envs.sokoban.level_files import LevelSet, load_levels
from arlenvs.envs.sokoban.prompt import SokobanPrompt
from arlenvs.envs.sokoban.rules import COMMANDS, Level, Position
from arlenvs.envs.sokoban.solver import Solution, advise, solve
from arlenvs.errors import OptionError

_STEP_REWARD = -0.1
_WIN_REWARD = 10
# With more, the generator almost never gets every box off its target.
_MOST_BOXES = {5: 2, 6: 4}
_SEEDED_ID = re.compile(r"builtin/seed/([0-9]{1,10})")
_QUICK_NODES = 400
_VARIANT_ID = re.compile(r"(.+)~([0-9]{1,6}(?:\.[0-9]{1,6})+)")  # a task, and the cells of the player and the boxes


class SokobanOptions(Options):
    size: int = Field(6, ge=5, le=10, description="side of a generated room, with its border")
    boxes: int = Field(1, ge=1, le=4, description="boxes in a generated room")
    search_depth: int = Field(30, ge=20, le=300, description="how far the generator plays backwards")
    solver_nodes: int = Field(200_000, ge=2, description="the solver's budget")

    builtin_only = ("size", "boxes", "search_depth")

    @model_validator(mode="after")
    def _check_room(self) -> Self:
        if self.boxes > _MOST_BOXES.get(self.size, self.boxes):
            raise ValueError(f"size={self.size} has room for at most {_MOST_BOXES[self.size]} boxes")
        return self


class State(NamedTuple):
    position: Position
    counted: int  # boxes on targets at the last count, which the original starts at 0


class SokobanEnv(Env[State]):
    """Push every box onto a target. The rules and rewards are gym-sokoban's, and the text ARLArena's."""

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012
    options_type = SokobanOptions
    options: SokobanOptions
    prompt = SokobanPrompt
    blocks = False
    stands_in = reads_data = True

    @cached_property
    def _files(self) -> LevelSet | None:
        if self.data == "builtin":
            return None
        path, dataset = locate("sokoban", self.data)
        return load_levels(path, dataset.inside if dataset else "")

    @cached_property
    def _recipe(self) -> Blueprint:
        return Blueprint(self.options.size, self.options.boxes, self.options.search_depth)

    def default_max_turns(self) -> int:
        return 120 if self._files else 50

    def list_splits(self) -> Sequence[str]:
        return self._files.splits if self._files else list(SPLIT_SIZES)

    def load_tasks(self, split: str) -> Sequence[Task]:
        if self._files:
            return self._files.tasks(split)
        return Tasks.numbered(f"builtin/{split}/", SPLIT_SIZES[split], lambda index: ({}, (split, index)))

    def find_task(self, task_id: str) -> Task | None:
        seeded = None if self._files else _SEEDED_ID.fullmatch(task_id)
        if seeded:
            return self.choose_task({"level_seed": int(seeded[1])})
        return super().find_task(task_id) or self._find_variant(task_id)

    def vary_task(self, task: Task, *, harder: bool, seed: int = 0) -> Task | None:
        """The same room with another start, whose solution is longer or shorter."""
        level = self._level_of(task)
        limits = {"max_turns": self.max_turns, "budget": self.options.solver_nodes}
        if harder:
            position = variants.harder_start(level, rng=random.Random(seed), **limits)
        else:
            position = variants.easier_start(level, **limits)
        if position is None:
            return None
        original = task.id.rpartition("~")[0] if isinstance(task.data, Level) else task.id
        return self._find_variant(f"{original}~{'.'.join(map(str, (position.player, *position.boxes)))}")

    def data_fingerprint(self) -> str:
        return self._files.fingerprint(self.split) if self._files else fingerprint(["builtin", self._recipe])

    def choose_task(self, options: Mapping[str, Any]) -> Task:
        if "level_seed" not in options:
            return super().choose_task(options)
        seed = options["level_seed"]
        if self._files or len(options) > 1:
            raise OptionError("level_seed generates a level, so it goes with neither level files nor a task.")
        if not isinstance(seed, Integral) or not 0 <= int(seed) < 2**32:
            raise OptionError(f"level_seed is a whole number from 0 to 2**32 - 1, not {seed!r}.")
        return Task(f"builtin/seed/{seed}", {}, ("seed", int(seed)))

    def start(self, task: Task) -> Start[State]:
        level = self._level = self._level_of(task)
        self._ground: Pixels | None = None
        self._solutions: Mapping[Position, Solution] = {}
        return Start(State(level.start, 0), level.text(level.start), "Push every box onto a target.", COMMANDS)

    def transition(self, state: State, command: str) -> Step[State]:
        level = self._level
        valid = command in COMMANDS
        position = level.move(state.position, command) if valid else state.position
        placed, boxes = level.placed(position), len(position.boxes)
        won = placed == boxes
        reward = _STEP_REWARD + ((placed > state.counted) - (placed < state.counted)) + _WIN_REWARD * won
        given = level.placed_at_start
        score = 1.0 if won else max(placed - given, 0) / max(boxes - given, 1)
        return Step(State(position, placed), level.text(position), reward, won, won, score, valid, COMMANDS)

    def picture(self) -> Pixels:
        position = self.state.position
        if self._ground is None:
            self._ground = sprites.draw_ground(self._level)
        return sprites.draw(self._level, self._ground, position)

    def solve(self) -> list[str] | None:
        commands = self._solution().commands
        return None if commands is None else list(commands)

    def _is_dead_end(self) -> bool:
        return solve(self._level, self.state.position, min(self.options.solver_nodes, _QUICK_NODES)).lost

    def distance(self) -> float | None:
        return self._solution().distance

    def expert(self) -> Advice | None:
        plan = self._solution().commands
        return advise(self._level, self.state.position, plan) if plan else None

    def _find_variant(self, task_id: str) -> Task | None:
        parts = _VARIANT_ID.fullmatch(task_id)
        original = self.find_task(parts[1]) if parts and not _VARIANT_ID.fullmatch(parts[1]) else None
        if not (parts and original):
            return None
        player, *boxes = map(int, parts[2].split("."))
        level = variants.starting_at(self._level_of(original), Position(player, tuple(sorted(boxes))))
        return Task(task_id, original.tags, level) if level else None

    def _level_of(self, task: Task) -> Level:
        if isinstance(task.data, Level):  # a variant
            return task.data
        if self._files:
            return Level.from_rows(task.data.split("\n"))
        split, number = task.data
        return level_for_seed(self._recipe, number) if split == "seed" else builtin_level(self._recipe, split, number)

    def _solution(self) -> Solution:
        """The last solution serves every position along it, so following it costs one search."""
        position, counted = self.state
        if counted == len(position.boxes):
            return Solution(())
        if position not in self._solutions:
            solution = solve(self._level, position, self.options.solver_nodes)
            solutions, along, commands = {position: solution}, position, solution.commands or ()
            for made, command in enumerate(commands[:-1], 1):
                along = self._level.move(along, command)
                solutions[along] = Solution(commands[made:])
            self._solutions = solutions  # replaced, never changed: forks share it
        return self._solutions[position]
