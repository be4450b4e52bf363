"""What Math, Search and Tools read alike in a table: a question that is spread over columns, and its choices."""

import ast
import json
import re
import string
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from arlenvs.datasets.columns import scalar
from arlenvs.datasets.csv_rows import column_key
from arlenvs.datasets.tables import Row

_CHOICE_COLUMNS = ("choices", "options", "answer_choices", "answer_options")
_ONE_CHOICE_COLUMN = re.compile(r"(?:(?:option|choice)_?)?([a-j])|(?:option|choice)_?(\d\d?)")
_NUMBER = re.compile(r"\W*\d.*", re.DOTALL)
_PLACES = tuple(map(str, range(11)))
_OWN_LABEL = re.compile(r"\s*\(?([A-Za-z]) ?[).:]")
_TOTAL = re.compile(
    r"((grand|sub) ?)?(totals?|sum|summe|gesamt|average|\u5408[\u8ba1\u8a08])\s*(\([\w ]*\))?:?", re.IGNORECASE
)
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_PRINTED_LIST = re.compile(rf"\[\s*(?:(?:{_QUOTED})[\s,]*)*\]")
_ASK_FOR_THE_LETTER = "Answer with the letter of the right choice."


class Layout(NamedTuple):
    """What a user has said about a table, where the usual names and the guessed encoding do not fit."""

    question_column: str | None
    answer_column: str | None
    encoding: str | None


class Asked(NamedTuple):
    """A question as a row has it."""

    text: str
    choices: dict[str, str]  # by their letters
    listed: Mapping[str, str] = {}  # those that the text itself lists, and so are not among `choices`

    def shown(self, gold: str) -> str:
        """With its choices. Where the gold is a letter, an answer must be one too."""
        listed = "\n".join(f"({letter}) {text}" for letter, text in self.choices.items())
        wants_letter = gold.strip("()").upper() in self.choices
        return "\n\n".join(filter(None, (self.text, listed, _ASK_FOR_THE_LETTER if wants_letter else "")))


def asked_in(row: Row, question: str, before: tuple[str, ...], *, gold: str) -> Asked:
    """`question`, after the text of any of the columns `before`, with the row's choices. No part is said twice."""
    cells = {key: _as_list(row.values[name]) for name, key in _extra_columns(tuple(row.values), before)}
    if not cells:
        return Asked(question, {})
    texts = (_prose(cells.get(name)) for name in before)
    text = "\n\n".join([*(part for part in texts if part not in question), question]).strip()
    listed = next((cells[name] for name in _CHOICE_COLUMNS if cells.get(name) and scalar(cells[name])), None)
    if isinstance(listed, str):
        listed = unpacked(listed.strip()) if listed.lstrip().startswith(("[", "{")) else listed.strip()
    if isinstance(listed, str):  # already written out, with labels of its own
        return Asked(text if listed in text else f"{text}\n\n{listed}", {})
    choices = _lettered(listed or _choices_in_columns(cells, gold))
    is_listed = len(choices) > 1 and all(
        re.search(rf"\b{re.escape(letter)}\W{{1,12}}{re.escape(choice)}", text) for letter, choice in choices.items()
    )
    return Asked(text, {}, listed=choices) if is_listed else Asked(text, choices if text else {})


def index_base(file: Path, questions: Iterable[tuple[Asked, str]]) -> int | None:
    """The number of the first choice, if a file's golds are the places of their choices and not their text."""
    pairs = [(asked.choices, gold) for asked, gold in questions if asked.choices and gold]
    if not all(gold.isdecimal() and len(gold) < 3 and int(gold) <= len(choices) for choices, gold in pairs):
        return None
    if all(gold in choices.values() for choices, gold in pairs):
        return None
    base = int(any(int(gold) == len(choices) for choices, gold in pairs))
    has_zero = any(int(gold) == 0 for _, gold in pairs)
    if base and has_zero:
        return None
    if not (base or has_zero):
        warnings.warn(
            f"{file}: the golds are read as places among the choices, from 0. Or write letters.", stacklevel=1
        )
    return base


def letter_at(gold: str, base: int | None, asked: Asked) -> str:
    """`gold` as a letter, if it is the place of a choice."""
    return gold if base is None or not (asked.choices and gold) else list(asked.choices)[int(gold) - base]


def is_total(question: str) -> bool:
    """Whether the row is one of the sums that a spreadsheet has under its table."""
    return len(question) < 20 and bool(_TOTAL.fullmatch(question))


def unpacked(cell: str) -> Any:
    """A list in a CSV cell, as JSON, Python or NumPy prints it."""
    with suppress(ValueError, RecursionError):
        return json.loads(cell)
    with suppress(ValueError, SyntaxError, RecursionError, MemoryError, TypeError):
        if _PRINTED_LIST.fullmatch(cell):  # NumPy puts no commas between the items
            return [ast.literal_eval(item) for item in re.findall(_QUOTED, cell)]
        if isinstance(value := ast.literal_eval(cell), dict):
            return value
    return cell


@lru_cache(64)
def _extra_columns(names: tuple[str, ...], before: tuple[str, ...]) -> list[tuple[str, str]]:
    keys = ((name, column_key(name)) for name in names)
    return [(name, key) for name, key in keys if key in before + _CHOICE_COLUMNS or _ONE_CHOICE_COLUMN.fullmatch(key)]


def _as_list(cell: Any) -> Any:
    """Rows that were made in Python may hold a tuple or an array in place of a list."""
    return cell.tolist() if hasattr(cell, "tolist") else list(cell) if isinstance(cell, tuple) else cell


def _prose(cell: Any) -> str:
    """A cell's text, or its sentences."""
    return "\n".join(part.strip() for part in (cell if isinstance(cell, list) else [cell]) if isinstance(part, str))


def _choices_in_columns(cells: dict[str, Any], gold: str) -> list[Any]:
    """Columns called A, B and so on might be a problem's own quantities, unless the gold names one of them."""
    names = sorted(filter(_ONE_CHOICE_COLUMN.fullmatch, cells), key=lambda name: (len(name), name))
    texts = [text for name in names if (text := scalar(cells[name]))]
    are_words = not any(_NUMBER.fullmatch(text) for text in texts)
    is_named = gold.strip("()").lower() in names or (are_words and (gold in texts or gold in _PLACES[: len(texts) + 1]))
    is_enough = len(names) > 1 and (len(names[0]) > 1 or is_named)
    return [cells[name] for name in names if scalar(cells[name])] if is_enough else []


def _lettered(listed: Any) -> dict[str, str]:
    if isinstance(listed, dict):  # as in ARC, or by their labels
        texts = listed.get("text")
        labels = listed.get("label") or string.ascii_uppercase
        pairs = zip(labels, texts, strict=False) if isinstance(texts, list) else listed.items()
        return {
            scalar(label).upper(): scalar(text) for label, text in pairs if len(scalar(label)) == 1 and scalar(text)
        }
    items = listed if isinstance(listed, list) else [listed]
    choices = {}
    for letter, item in zip(string.ascii_uppercase, items, strict=False):
        text = scalar(item.get("text", item) if isinstance(item, dict) else item)
        label = _OWN_LABEL.match(text)
        choices[letter] = text[label.end() :].strip() if label and label[1].upper() == letter else text
    return choices
