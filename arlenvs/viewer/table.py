"""Episodes as CSV."""

import csv
import io
from collections.abc import Iterable

from arlenvs.datasets.writing import as_cell
from arlenvs.viewer.index import Index, Row

_COLUMNS = ("env", "task_id", "sample", "outcome", "score", "reward", "turns", "stop_reason", "instruction")


def as_csv(index: Index, rows: Iterable[Row]) -> bytes:
    tags = sorted({tag for tags in index.tag_sets for tag, _ in tags})
    text = io.StringIO()
    writer = csv.writer(text)
    rewards = (f"reward:{name}" for name in index.manifest.rewards)
    writer.writerow(map(as_cell, (*_COLUMNS, *(f"tag:{tag}" for tag in tags), *rewards)))
    for row in rows:
        totals = (None if values is None else sum(values) for values in index.parts(row).values())
        cells = (*row[: len(_COLUMNS)], *map(dict(row.tags).get, tags), *totals)
        writer.writerow(map(_cell, cells))
    # The mark at the start tells a spreadsheet that this is UTF-8.
    return text.getvalue().encode("utf-8-sig")


def _cell(value: object) -> str:
    return as_cell(round(value, 9) if isinstance(value, float) else value)
