"""Printing. Results go to standard output, and everything else to standard error."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

# Text from a model, a server or a file must not be able to drive the terminal.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_UNLIMITED_WIDTH = 1000
_REPORT_WIDTH = 100


def plain(text: object, style: str = "") -> Text:
    return Text(_CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text)), style)


def show(text: object = "", style: str = "") -> None:
    Console(soft_wrap=True).print(plain(text, style))


def say(text: object, style: str = "") -> None:
    Console(stderr=True, soft_wrap=True).print(plain(text, style))


def fitted_width() -> int:
    """That of a report: no wider than the terminal, or than is easy to read."""
    console = Console()
    return min(console.width, _REPORT_WIDTH) if console.is_terminal else _REPORT_WIDTH


def show_wrapped(text: object, style: str = "") -> None:
    """A paragraph of a report."""
    Console(width=fitted_width()).print(plain(text, style))


def show_fitted_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A table of a report."""
    Console(width=fitted_width()).print(_table(headings, rows))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A table whose lines stay whole in a pipe."""
    console = Console()
    (console if console.is_terminal else Console(width=_UNLIMITED_WIDTH)).print(_table(headings, rows))


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_header=any(headings), show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(plain(heading), overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return table


def show_json(value: Any) -> None:
    from arlenvs._support.files import dumps

    print(dumps(value, indent=2))
