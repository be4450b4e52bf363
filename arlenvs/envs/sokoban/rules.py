"""Levels, moves and the text grid. Cells are numbered row by row."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

COMMANDS = ("up", "down", "left", "right")

# The symbols of level files, and those of observations in the same order.
XSB_SYMBOLS = "# .$*@+"
WALL, FLOOR, TARGET, BOX, PLACED_BOX, PLAYER, PLAYER_ON_TARGET = range(7)
_CELL_TEXT = [f" {symbol} \t" for symbol in "#_OX√PS"]


class Position(NamedTuple):
    player: int
    boxes: tuple[int, ...]  # sorted


@dataclass(frozen=True)
class Level:
    height: int
    width: int
    walls: frozenset[int]
    targets: frozenset[int]
    start: Position

    @classmethod
    def from_rows(cls, rows: Sequence[str]) -> "Level":
        """A level from checked rows of XSB symbols, which may be ragged."""
        width = max(map(len, rows))
        cells = "".join(row.ljust(width) for row in rows)

        def holding(symbols: str) -> tuple[int, ...]:
            return tuple(cell for cell, symbol in enumerate(cells) if symbol in symbols)

        start = Position(holding("@+")[0], holding("$*"))
        return cls(len(rows), width, frozenset(holding("#")), frozenset(holding(".*+")), start)

    @cached_property
    def neighbours(self) -> dict[str, list[int]]:
        """For each command, the cell that it leads to from each cell: -1 at a wall or the edge."""
        cells = range(self.height * self.width)

        def beside(cell: int, offset: int) -> int:
            other = cell + offset
            wraps = abs(offset) == 1 and other // self.width != cell // self.width
            return -1 if wraps or other not in cells or other in self.walls else other

        offsets = zip(COMMANDS, (-self.width, self.width, -1, 1), strict=True)
        return {command: [beside(cell, offset) for cell in cells] for command, offset in offsets}

    @cached_property
    def ground(self) -> list[int]:
        """The kind of each cell, without the player and the boxes."""
        cells = range(self.height * self.width)
        return [WALL if cell in self.walls else TARGET if cell in self.targets else FLOOR for cell in cells]

    @cached_property
    def _ground_text(self) -> str:
        cells = [_CELL_TEXT[kind] for kind in self.ground]
        return "\n".join("".join(cells[at : at + self.width]) for at in range(0, len(cells), self.width))

    @cached_property
    def placed_at_start(self) -> int:
        return self.placed(self.start)

    def move(self, position: Position, command: str) -> Position:
        """The position after one of `COMMANDS`. A blocked move changes nothing."""
        leads_to = self.neighbours[command]
        ahead = leads_to[position.player]
        if ahead < 0:
            return position
        boxes = position.boxes
        if ahead not in boxes:
            return Position(ahead, boxes)
        beyond = leads_to[ahead]
        if beyond < 0 or beyond in boxes:
            return position
        return Position(ahead, tuple(sorted([beyond if box == ahead else box for box in boxes])))

    def placed(self, position: Position) -> int:
        return len(self.targets.intersection(position.boxes))

    def pieces(self, position: Position) -> list[tuple[int, int]]:
        """The cell and kind of each box and of the player."""
        targets = self.targets
        pieces = [(box, PLACED_BOX if box in targets else BOX) for box in position.boxes]
        pieces.append((position.player, PLAYER_ON_TARGET if position.player in targets else PLAYER))
        return pieces

    def text(self, position: Position) -> str:
        text = self._ground_text
        for cell, kind in self.pieces(position):
            at = 4 * cell + cell // self.width
            text = f"{text[:at]}{_CELL_TEXT[kind]}{text[at + 4 :]}"
        return text
