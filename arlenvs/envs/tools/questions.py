"""The questions of Tools: rows, any table, multiple choice as GPQA is published, GAIA's folder and the catalogue."""

import json
import string
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from arlenvs._support.hashing import fingerprint, stable_hash
from arlenvs.core.tasks import Tasks
from arlenvs.core.types import Task
from arlenvs.datasets.catalogue import locate, names_for
from arlenvs.datasets.columns import SplitFiles, TaskTable, column_names, find_column, scalar, split_files, user_text
from arlenvs.datasets.csv_rows import column_key
from arlenvs.datasets.files import list_folder
from arlenvs.datasets.tables import Row, read_rows
from arlenvs.envs.math.problem_files import check_decimal_mark, gold_in, load_problems
from arlenvs.envs.question_tables import Asked, Layout, asked_in, index_base, is_total, letter_at, unpacked
from arlenvs.envs.search.question_files import load_questions, question_files
from arlenvs.envs.tools.checks import NAMED, Check
from arlenvs.envs.tools.own_tools import ATTACHMENT, ReadFileTool
from arlenvs.errors import DataError

_QUESTION_COLUMNS = ("question", "problem", "prompt", "query", "instruction", "task", "input")
_ANY_OF_COLUMNS = ("answers", "golden_answers")  # only these list alternatives: elsewhere a list is the answer
_ANSWER_COLUMNS = (
    *("answer", "final_answer", "correct_answer", *_ANY_OF_COLUMNS),
    *("gold", "ground_truth", "reward_model", "target", "expected", "answerkey", "label", "solution"),
)
_OPENING_COLUMNS = ("body", "context", "passage")
_TAG_COLUMNS = ("category", "type", "subject", "level", "high_level_domain", "data_source")
_GAIA_TABLES = ("metadata.parquet", "metadata.jsonl")
_GAIA_COLUMNS = {"task_id", "final_answer", "file_name"}
_GAIA_EXAMPLE = "0-0-0-0-0"
_GAIA_FORM = (
    "Answer with a number, as few words as you can, or a list of these with commas. Leave out units and articles."
)
_LARGEST_ATTACHMENT = 48 << 20  # the sandbox's folder holds little more


class Question(NamedTuple):
    text: str
    golds: tuple[str, ...]
    row: Mapping[str, Any]  # for a user's classes and check
    check: Check = NAMED["exact"]  # unless the user gives another
    choices: Mapping[str, str] = {}  # by their letters


class QuestionSet(ABC):
    """Where the tasks come from.

    Attributes:
        splits: Their names, if there are any.
        tools: Those that the tasks bring along, as entries of the option `tools`.
        has_golds: Whether the tasks have right answers.
    """

    splits: Sequence[str] = ()
    tools: Sequence[Any] = ()
    has_golds = True

    @abstractmethod
    def table(self, split: str) -> TaskTable:
        """The tasks of a split."""

    def question(self, task: Task) -> Question:
        """What one of those tasks asks."""
        question: Question = task.data
        return question


class _DataOptions(Protocol):
    data: Any
    question_column: str | None
    answer_column: str | None
    encoding: str | None


def open_questions(options: _DataOptions, *, check: Check | None) -> QuestionSet:
    """The set that `options.data` names or holds. With a `check` of the user's own, rows need no answer."""
    layout = Layout(options.question_column, options.answer_column, options.encoding)
    if not isinstance(options.data, str):
        return _Rows(options.data, layout, check)
    for env in ("math", "search"):
        if options.data in names_for(env) and not options.data.startswith("official"):
            return _Catalogued(env, options.data, layout)
    path = locate("tools", options.data)[0] if options.data != "official" else None
    if path is None:
        raise DataError("Tools has no official data. Give your own, or a math or search set from 'arlenvs data list'.")
    return _Files(path, layout, check)


class _Catalogued(QuestionSet):
    """One of Math's or Search's sets, as that environment reads it."""

    def __init__(self, env: str, name: str, layout: Layout) -> None:
        path = locate(env, name)[0]
        self._is_math = env == "math"
        self._files = split_files(path) if self._is_math else question_files(path)
        self._name = name
        self._layout = layout
        self.splits = list(self._files)

    def table(self, split: str) -> TaskTable:
        prefix = "question/" if split == "all" else f"{split}/"
        if self._is_math:
            return load_problems(self._files[split], prefix, self._layout)
        return load_questions(self._files[split], prefix, self._name, self._layout)

    def question(self, task: Task) -> Question:
        text, gold = task.data
        if self._is_math:
            return Question(text, (gold,), {"question": text, "answer": gold}, NAMED["math"])
        return Question(text, gold, {"question": text, "answers": list(gold)})


class _Rows(QuestionSet):
    """Rows that were given in Python."""

    def __init__(self, rows: Sequence[Any], layout: Layout, check: Check | None) -> None:
        for number, row in enumerate(rows, 1):
            if not (isinstance(row, Mapping) and all(isinstance(key, str) for key in row)):
                raise DataError(
                    f"Row {number} is {row!r:.60}. A row is a dict like {{'question': ..., 'answer': ...}}."
                )
        if not rows:
            raise DataError("data has no rows.")
        numbered = (Row("The given data", number, dict(row)) for number, row in enumerate(rows, 1))
        self._table = _read([(numbered, None)], "question/", layout=layout, check=check)
        self.has_golds = any(task.data.golds for task in self._table.tasks)

    def table(self, split: str) -> TaskTable:
        return self._table


class _Files(QuestionSet):
    """A table or a folder of tables, of which GAIA's is one kind."""

    def __init__(self, path: Path, layout: Layout, check: Check | None) -> None:
        self._layout = layout
        self._check = check
        self._cached_table = cache(self._load)
        gaia = _gaia_files(path)
        self._files = gaia or question_files(path)
        # The answers of GAIA's test split are hidden, so it has no tasks.
        self.splits = [split for split in self._files if not gaia or split == "all" or self.table(split).tasks]
        if gaia and any(ATTACHMENT in task.data.row for task in self.table("all").tasks):
            self.tools = (ReadFileTool(),)
        self.has_golds = (
            check is None or check.name in NAMED or any(task.data.golds for task in self.table("all").tasks)
        )

    def table(self, split: str) -> TaskTable:
        return self._cached_table(split)

    def _load(self, split: str) -> TaskTable:
        expected = column_names(self._layout.question_column, _QUESTION_COLUMNS)
        files = ((read_rows(file, expected, self._layout.encoding), file.parent) for file in self._files[split])
        return _read(files, "question/" if split == "all" else f"{split}/", layout=self._layout, check=self._check)


def _gaia_files(path: Path) -> SplitFiles | None:
    """One table for each of its folders. It also publishes each level apart, and older copies have both formats."""
    names = [Path(name) for name in list_folder(path)] if path.is_dir() else []
    tables = {name.parent: name for table in _GAIA_TABLES for name in names if name.name.lower() == table}
    if path.name.lower() in _GAIA_TABLES:
        return {"all": (path,)}
    first_rows = (row for name in tables.values() for row in islice(read_rows(path / name, _QUESTION_COLUMNS, None), 1))
    is_gaia = any(set(map(column_key, row.values)) >= _GAIA_COLUMNS for row in first_rows)
    return split_files(path, sorted(map(str, tables.values()))) if is_gaia else None


def _read(
    files: Iterable[tuple[Iterable[Row], Path | None]], prefix: str, *, layout: Layout, check: Check | None
) -> TaskTable:
    """`files` gives the rows of each file, and the folder of its attachments."""
    tasks: list[Task] = []
    skipped: Counter[str] = Counter()
    for rows, folder in files:
        read = [_read_row(row, layout, check) for row in rows]
        answered = [(each.with_every_choice, each.golds[0]) for each in read if each.golds]
        base = index_base(Path(read[0].row.origin), answered) if answered else None
        for each in read:
            if reason := _why_no_task(each, check, is_file=folder is not None):
                skipped[reason] += 1
                continue
            question = _gaia_question(each, folder) if each.is_gaia else _question(each, base, check)
            tags = {tag: text for tag in _TAG_COLUMNS if (text := scalar(each.cells.get(tag)))}
            task_id = scalar(each.cells["task_id"]) if each.is_gaia else f"{prefix}{len(tasks)}"
            tasks.append(Task(task_id, tags, question))
    return TaskTable(Tasks.of(tasks), dict(skipped), fingerprint(map(_content, tasks)))


class _ReadRow(NamedTuple):
    row: Row
    cells: dict[str, Any]  # by the keys of their columns
    asked: Asked
    golds: tuple[str, ...]

    @property
    def with_every_choice(self) -> Asked:
        return Asked(self.asked.text, self.asked.choices or dict(self.asked.listed))

    @property
    def is_gaia(self) -> bool:
        return self.cells.keys() >= _GAIA_COLUMNS


def _read_row(row: Row, layout: Layout, check: Check | None) -> _ReadRow:
    cells = {column_key(name).replace("-", "_"): value for name, value in row.values.items()}
    text = _question_text(row, cells, layout)
    needs_gold = check is None or check.name in NAMED or layout.answer_column
    golds: tuple[str, ...] = ()
    if needs_gold or cells.keys() & _ANSWER_COLUMNS:
        column = find_column(row, "answer", layout.answer_column, _ANSWER_COLUMNS)
        golds = tuple(filter(None, _golds(row, column, is_math=check is NAMED["math"])))
    wrong = [scalar(cell) for key, cell in cells.items() if key.startswith("incorrect_answer") and scalar(cell)]
    if not (wrong and golds):
        before = () if layout.question_column else _OPENING_COLUMNS
        return _ReadRow(row, cells, asked_in(row, text, before, gold="".join(golds[:1])), golds)
    # GPQA has the right answer in a column of its own. The order follows from the question, so it never changes.
    order = list(range(len(wrong) + 1))
    order.sort(key=lambda place: stable_hash(text, place))
    choices = {letter: (golds[0], *wrong)[place] for letter, place in zip(string.ascii_uppercase, order, strict=False)}
    return _ReadRow(row, cells, Asked(text, choices), (string.ascii_uppercase[order.index(0)],))


def _question_text(row: Row, cells: Mapping[str, Any], layout: Layout) -> str:
    """With the system message of a conversation, and the `input` that goes with an `instruction`."""
    column = find_column(row, "question", layout.question_column, _QUESTION_COLUMNS)
    cell = row.values[column]
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    messages = [message for message in cell if isinstance(message, dict)] if isinstance(cell, list) else []
    system = [scalar(message.get("content")) for message in messages if message.get("role") == "system"]
    given = scalar(cells.get("input")) if column_key(column) == "instruction" and not layout.question_column else ""
    asked = user_text(cell)
    return asked and "\n\n".join(filter(None, (*system, asked, given)))


def _golds(row: Row, column: str, *, is_math: bool) -> Iterator[str]:
    cell = row.values[column]
    cell = cell.tolist() if hasattr(cell, "tolist") else cell
    if column_key(column) in _ANY_OF_COLUMNS:
        listed = unpacked(cell.strip()) if isinstance(cell, str) and cell.lstrip().startswith("[") else cell
        yield from map(scalar, listed if isinstance(listed, list | tuple) else [listed])
    elif is_math:
        gold = gold_in(cell, column)
        check_decimal_mark(row, gold)
        yield gold
    else:
        cell = cell.get("ground_truth", cell) if isinstance(cell, dict) else cell
        yield json.dumps(cell, ensure_ascii=False, default=str) if isinstance(cell, list | dict) else scalar(cell)


def _why_no_task(read: _ReadRow, check: Check | None, *, is_file: bool) -> str | None:
    if not read.asked.text:
        return "empty question"
    if is_file and is_total(read.asked.text):
        return "row of totals"
    if read.is_gaia and (read.cells["task_id"] == _GAIA_EXAMPLE or read.golds == ("?",)):
        return "hidden answer"
    return None if read.golds or (check and check.name not in NAMED) else "empty gold"


def _question(read: _ReadRow, base: int | None, check: Check | None) -> Question:
    choices = read.with_every_choice.choices
    golds = read.golds
    if golds and choices:
        golds = (letter_at(golds[0], base, read.with_every_choice), *golds[1:])
    if not (golds and (check is NAMED["choice"] or (choices and check is None))):
        return Question(read.asked.shown("".join(golds[:1])), golds, read.row.values, choices=choices)
    letters = tuple(_letter_of(gold, choices, read.row) for gold in golds)
    return Question(read.asked.shown(letters[0]), letters, read.row.values, NAMED["choice"], choices)


def _letter_of(gold: str, choices: Mapping[str, str], row: Row) -> str:
    """A gold names a choice by its letter or by its text. Choices that stand only in the question have any letter."""
    letter = gold.strip("(). ").upper()
    if letter in (choices or list(string.ascii_uppercase)):
        return letter
    for letter, text in choices.items():
        if text == gold:
            return letter
    raise DataError(f"{row.where}: the answer {gold!r:.60} is none of the choices, by letter or by text.")


def _gaia_question(read: _ReadRow, folder: Path | None) -> Question:
    name = scalar(read.cells["file_name"])
    row = dict(read.row.values)
    attached = ""
    if name and folder:
        file = folder / name
        if Path(name).name != name or not file.is_file():
            raise DataError(f"{read.row.where}: the attachment {name!r} is not a file in {folder}.")
        if file.stat().st_size > _LARGEST_ATTACHMENT:
            raise DataError(f"{file} is over the limit of {_LARGEST_ATTACHMENT >> 20} MB for an attachment.")
        row[ATTACHMENT] = file
        attached = f"The file {name} is attached."
    return Question("\n\n".join(filter(None, (read.asked.text, attached, _GAIA_FORM))), read.golds, row, NAMED["gaia"])


def _content(task: Task) -> object:
    """Without the place of an attachment, so that the data may move."""
    row = task.data.row
    cells = {
        key: value.stat().st_size if key == ATTACHMENT and isinstance(value, Path) else value
        for key, value in row.items()
    }
    return [task.id, task.data.text, task.data.golds, cells]
