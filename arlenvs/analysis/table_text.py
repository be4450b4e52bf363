"""A table as Markdown, LaTeX or CSV. A name from a model, a user or a data set stays text in each."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator

from arlenvs.analysis.table import Cell, Row, Table
from arlenvs.datasets.writing import as_cell

_MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|&~$@]|:(?=//)")
# The rest of ASCII stands for itself in any font encoding.
_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': "''",
    # At the start of a row, these would be read as a part of the line break before it.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
_LATEX_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308", "`'^~\"", strict=True))


def spending_headings(table: Table) -> list[str]:
    """Those of the last columns, which stand only where some run has them."""
    has = {
        "Tokens": any(row.tokens is not None for row in table.rows),
        "Cost": any(r.cost is not None for r in table.rows),
    }
    return [heading for heading, is_there in has.items() if is_there]


def spending(table: Table, row: Row) -> list[str]:
    """A row's cells under `spending_headings`."""
    cost = "" if row.cost is None else f"{row.cost:,.2f}" if row.cost >= 0.1 else f"{row.cost:.4f}"
    cells = {"Tokens": "" if row.tokens is None else f"{row.tokens:,}", "Cost": cost}
    return [cells[heading] for heading in spending_headings(table)]


def percents(cell: Cell) -> list[str]:
    """Its mean and the two ends of its interval."""
    return [f"{100 * value:.1f}" for value in (cell.mean, cell.low, cell.high)]


def markdown(table: Table) -> str:
    """With the notes under it."""

    def text(name: str) -> str:
        return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", _one_line(name))

    def shown(cell: Cell) -> str:
        return "{} [{}, {}]".format(*percents(cell)) + (f"<sup>{cell.marks}</sup>" if cell.marks else "")

    head, *rows = _cells(table, text, shown)
    lines = [f"| {' | '.join(row)} |" for row in (head, [":--", ":--", *["--:"] * (len(head) - 2)], *rows)]
    notes = (f"<sup>{mark}</sup> {text(note)}" for mark, note in table.notes.items())
    return "\n\n".join(["\n".join(lines), table.caption, *notes]) + "\n"


def latex(table: Table) -> str:
    """A `table` that needs the package booktabs."""

    def shown(cell: Cell) -> str:
        mean, low, high = percents(cell)
        marks = f"\\textsuperscript{{{cell.marks}}}" if cell.marks else ""
        return f"{mean}{marks} {{\\scriptsize [{low}, {high}]}}"

    head, *rows = (f"{' & '.join(row)} \\\\" for row in _cells(table, _latex_text, shown))
    notes = (f"\\textsuperscript{{{mark}}}{_latex_text(note)}" for mark, note in table.notes.items())
    lines = [
        "% It needs \\usepackage{booktabs}.",
        "\\begin{table}",
        "\\centering",
        f"\\caption{{{' '.join([_latex_text(table.caption), *notes])}}}",
        f"\\begin{{tabular}}{{ll{'r' * (len(table.headings) + len(spending_headings(table)))}}}",
        *("\\toprule", head, "\\midrule", *rows, "\\bottomrule"),
        "\\end{tabular}",
        "\\end{table}",
    ]
    return "\n".join(lines) + "\n"


def as_csv(table: Table) -> str:
    """Each estimate takes three columns of plain numbers, and the notes come last."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    ends = (heading + end for heading in table.headings for end in ("", " low", " high"))
    writer.writerow(map(as_cell, ("run", "policy", *ends, "tokens", "cost", "notes")))
    for row in table.rows:
        numbers = (value for cell in row.cells for value in (map(float, percents(cell)) if cell else [None] * 3))
        notes = " ".join(_notes_of(table, row))
        cost = row.cost and round(row.cost, 6)
        writer.writerow(map(as_cell, (row.name, row.policy, *numbers, row.tokens, cost, notes)))
    return text.getvalue()


FORMATS = {"markdown": markdown, "latex": latex, "csv": as_csv}


def _cells(table: Table, text: Callable[[str], str], shown: Callable[[Cell], str]) -> Iterator[list[str]]:
    yield ["Run", "Policy", *map(text, table.headings), *spending_headings(table)]
    for row in table.rows:
        scores = (shown(cell) if cell else "" for cell in row.cells)
        yield [text(row.name), text(row.policy), *scores, *spending(table, row)]


def _notes_of(table: Table, row: Row) -> Iterator[str]:
    for mark, note in table.notes.items():
        where = [
            head for head, cell in zip(table.headings, row.cells, strict=True) if cell and mark in cell.marks.split(",")
        ]
        if where:
            yield f"{', '.join(where)}: {note}"


def _one_line(text: str) -> str:
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())


def _latex_text(text: str) -> str:
    """pdfLaTeX stops at a character that it has no glyph for, so any but an accented letter is spelt as its number."""

    def spelt(char: str) -> str:
        parts = unicodedata.normalize("NFD", char)
        base, accent = parts[0], parts[1:]
        if char.isascii():
            return _LATEX.get(char, char)
        if base.isascii() and base.isalpha() and accent in _LATEX_ACCENTS:
            return f"\\{_LATEX_ACCENTS[accent]}{{{base}}}"
        return f"(U+{ord(char):04X})"

    return "".join(map(spelt, unicodedata.normalize("NFC", _one_line(text))))
