"""Finding the way across a map of rows, in which # is a wall."""

Cell = tuple[int, int]


def is_free(rows: list[str], cell: Cell) -> bool:
    row, column = cell
    is_inside = 0 <= row < len(rows) and 0 <= column < len(rows[row])
    return is_inside and rows[row][column] != "#"


def neighbours(rows: list[str], cell: Cell) -> list[Cell]:
    row, column = cell
    around = [(row - 1, column), (row + 1, column), (row, column - 1), (row, column + 1)]
    return [other for other in around if is_free(rows, other)]


def distances(rows: list[str], start: Cell) -> dict[Cell, int]:
    """The fewest steps to each cell that can be reached."""
    steps = {start: 0}
    queue = [start]
    while queue:
        cell = queue.pop(0)
        for other in neighbours(rows, cell):
            if other not in steps:
                steps[other] = steps[cell] + 1
                queue.append(other)
    return steps


def route(rows: list[str], start: Cell, goal: Cell) -> list[Cell] | None:
    steps = distances(rows, goal)
    if start not in steps:
        return None
    cells = [start]
    for _ in range(steps[start]):
        cells.append(min(neighbours(rows, cells[-1]), key=steps.__getitem__))
    return cells


def count_rooms(rows: list[str]) -> int:
    seen: set[Cell] = set()
    rooms = 0
    for row, line in enumerate(rows):
        for column in range(len(line)):
            if is_free(rows, (row, column)) and (row, column) not in seen:
                seen.update(distances(rows, (row, column)))
                rooms += 1
    return rooms


def city_blocks(first: Cell, second: Cell) -> int:
    return abs(first[0] - second[0]) + abs(first[1] - second[1])
