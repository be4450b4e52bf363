"""Harder and easier starts in the same room, each with a solution that the solver has found."""

import random
from dataclasses import replace

from arlenvs.envs.sokoban.rules import COMMANDS, Level, Position
from arlenvs.envs.sokoban.solver import solve

_OPPOSITE = {"up": "down", "down": "up", "left": "right", "right": "left"}
_TRIES = 12
_MOVES_BACK = 4  # in the first try; each later one walks further


def starting_at(level: Level, position: Position) -> Level | None:
    """The same room with another start, or None if the pieces do not fit it."""
    cells = (position.player, *position.boxes)
    are_free = all(cell < level.height * level.width and cell not in level.walls for cell in cells)
    fits = are_free and len(set(cells)) == len(cells) == len(level.targets) + 1
    return replace(level, start=position) if fits else None


def easier_start(level: Level, *, max_turns: int, budget: int) -> Position | None:
    """A position a third of the way along the solution, or further if the rest would take too many turns."""
    plan = solve(level, level.start, budget).commands or ()
    if len(plan) < 2:
        return None
    position = level.start
    for command in plan[: max(len(plan) // 3, len(plan) - max_turns, 1)]:
        position = level.move(position, command)
    return position


def harder_start(level: Level, *, max_turns: int, budget: int, rng: random.Random) -> Position | None:
    """A position whose solution is longer and still fits the turns. It is found by playing backwards."""
    plan = solve(level, level.start, budget).commands
    for attempt in range(_TRIES if plan else 0):
        position = level.start
        for _ in range(_MOVES_BACK + 2 * attempt):
            position = _move_back(level, position, rng.choice(COMMANDS))
        if len(plan or ()) < len(solve(level, position, budget).commands or ()) <= max_turns:
            return position
    return None


def _move_back(level: Level, position: Position, command: str) -> Position:
    """The player steps away, and pulls the box behind, if there is one."""
    ahead = level.neighbours[command][position.player]
    if ahead < 0 or ahead in position.boxes:
        return position
    behind = level.neighbours[_OPPOSITE[command]][position.player]
    return Position(ahead, tuple(sorted(position.player if box == behind else box for box in position.boxes)))
