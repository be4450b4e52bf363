"""The reason behind each move of a solution. The whole board is in view, so it uses nothing hidden."""

from collections.abc import Sequence

from arlenvs.core.steps import Advice
from arlenvs.envs.sokoban.rules import COMMANDS, Level, Position


def advise(level: Level, position: Position, plan: Sequence[str]) -> Advice:
    """The first command of `plan`, explained by the push that it makes or prepares."""
    for walked, command in enumerate(plan):
        after = level.move(position, command) if command in COMMANDS else position
        if after.boxes != position.boxes:
            row, column = divmod(after.player, level.width)
            onto = " onto a target" if level.neighbours[command][after.player] in level.targets else ""
            push = f"push the box at row {row + 1}, column {column + 1} {command}{onto}"
            if walked == 0:
                return Advice(command, f"From here I can {push}.")
            steps = "1 step" if walked == 1 else f"{walked} steps"
            return Advice(plan[0], f"I want to {push}. The cell behind it is {steps} away, starting {plan[0]}.")
        position = after
    return Advice(plan[0], "Every box is on a target already, so I leave them there.")
