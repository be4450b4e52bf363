"""Questions and their accepted answers from any table."""

from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from arlenvs._support.hashing import fingerprint
from arlenvs._support.threads import shared
from arlenvs.core.tasks import Tasks
from arlenvs.core.types import Task
from arlenvs.datasets.columns import (
    SplitFiles,
    TaskTable,
    column_names,
    find_column,
    scalar,
    split_files,
    table_names,
    tags_of,
    user_text,
)
from arlenvs.datasets.files import stamp
from arlenvs.datasets.tables import read_rows
from arlenvs.envs.question_tables import Asked, Layout, asked_in, index_base, is_total, letter_at, unpacked
from arlenvs.envs.search.beir import beir_files, is_judgments, is_query, judged_queries, read_queries
from arlenvs.errors import DataError, OptionError, unknown

_QUESTION_COLUMNS = ("question", "env_kwargs", "query", "problem", "prompt", "text")
_ANSWER_COLUMNS = ("golden_answers", "answers", "answer", "gold", "ground_truth", "reward_model", "target", "answerkey")
_OPENING_COLUMNS = ("body",)  # not `context`, which in these sets holds what a search should find
_ANSWER_KEYS = ("ground_truth", "target", "value", "aliases", "text")
_TAG_COLUMNS = ("data_source", "type", "level")
_GIVEN_KEYS = ("question", "answers", "tags")
_MOST_NESTING = 16  # real files have 3 levels, and a few hundred would overflow the stack


class Question(NamedTuple):
    text: str
    golds: tuple[str, ...]


def question_files(path: Path) -> SplitFiles:
    """In a folder: its `questions*` files, or if there are none, every table but the corpus."""
    if files := beir_files(path):
        return files
    names = [name for name in table_names(path) if not name.lower().startswith("corpus")]
    names = [name for name in names if name.lower().startswith("questions")] or names
    if not names:
        raise DataError(f"{path} holds no questions. Add a table named like questions.jsonl or questions.csv.")
    return split_files(path, names)


def load_questions(files: tuple[Path, ...], prefix: str, source: str | None, layout: Layout) -> TaskTable:
    """`source` names the data set of rows that do not name their own."""
    return _load(files, prefix, source, layout, tuple(map(stamp, files)))


@shared(keep=16)
def _load(files: tuple[Path, ...], prefix: str, source: str | None, layout: Layout, _stamps: object) -> TaskTable:
    tags: dict[tuple[str, Question], dict[str, str]] = {}  # with the row's id, since benchmarks do repeat questions
    skipped: Counter[str] = Counter()
    judgments = tuple(filter(is_judgments, files[1:]))
    files = files[: len(files) - len(judgments)]
    in_folders = len({file.parent for file in files}) > 1  # as FlashRAG lays its sets out
    for file in files:
        name = file.parent.name if in_folders else source
        rows = list(_rows(file, layout, judgments))
        base = index_base(file, ((row.asked, row.golds[0]) for row in rows if row.golds))
        for row in rows:
            question = _question(row.asked, row.golds, base)
            if is_total(question.text):
                skipped["row of totals"] += 1
            elif not all(question):
                skipped["empty gold" if question.text else "empty question"] += 1
            elif (row.id, question) in tags:
                skipped["repeated row"] += 1
            else:
                tags[row.id, question] = ({"data_source": name} if name else {}) | row.tags
    tasks = [(own_tags, question) for (_, question), own_tags in tags.items()]
    return TaskTable(Tasks.numbered(prefix, len(tasks), tasks.__getitem__), dict(skipped), fingerprint(tasks))


class _Row(NamedTuple):
    id: str
    asked: Asked
    golds: tuple[str, ...]
    tags: dict[str, str]


def _rows(file: Path, layout: Layout, judgments: tuple[Path, ...]) -> Iterator[_Row]:
    rows = read_rows(file, column_names(layout.question_column, _QUESTION_COLUMNS), layout.encoding)
    first = list(islice(rows, 1))
    if any(map(is_query, first)) and not (layout.question_column or layout.answer_column):
        for query in read_queries(file, chain(first, rows), judgments):
            yield _Row(query.id, Asked(query.text, {}), tuple(dict.fromkeys(_golds(query.golds))), {})
        return
    columns, judged = None, judged_queries(judgments)
    for row in chain(first, rows):
        if judged and scalar(row.values.get("_id")) not in judged:
            continue
        columns = columns or (
            find_column(row, "question", layout.question_column, _QUESTION_COLUMNS),
            find_column(row, "answer", layout.answer_column, _ANSWER_COLUMNS),
        )
        text = _text(row.values.get(columns[0]), columns[0])
        golds = tuple(dict.fromkeys(_golds(row.values.get(columns[1]))))
        yield _Row(
            id=scalar(row.values.get("id")),
            asked=asked_in(row, text, () if layout.question_column else _OPENING_COLUMNS, gold="".join(golds[:1])),
            golds=golds,
            tags=tags_of(row, _TAG_COLUMNS),
        )


def _question(asked: Asked, golds: tuple[str, ...], base: int | None) -> Question:
    """Answers are matched without articles, so that "A" would equal nothing. A choice is asked for by its text."""
    if not (asked.choices and golds):
        return Question(asked.text, golds)
    letter = letter_at(golds[0], base, asked).strip("()").upper()
    is_text = base is None and golds[0] in asked.choices.values()
    golds = (asked.choices[letter],) if letter in asked.choices and not is_text else golds
    return Question(f"{asked.text}\n\nThe answer is one of: {'; '.join(asked.choices.values())}", golds)


def given_question(options: Mapping[str, Any]) -> Task:
    """The task that the reset options `question`, `answers` and `tags` describe."""
    for key in options.keys() - _GIVEN_KEYS:
        raise OptionError(unknown("reset option", key, _GIVEN_KEYS))
    question = Question(_text(options["question"], "question"), tuple(dict.fromkeys(_golds(options.get("answers")))))
    if not all(question):
        raise OptionError("A question of your own needs its text, and at least one gold in answers.")
    tags = options.get("tags") or {}
    if not isinstance(tags, Mapping) or any(isinstance(value, dict | list) for value in tags.values()):
        raise OptionError('tags are names with a text each, as in {"data_source": "nq"}.')
    return Task(f"given/{fingerprint(question)}", dict(tags), question)


def _text(value: Any, column: str) -> str:
    text = user_text(value.get("question") if isinstance(value, dict) else value)
    # Search-R1 puts its instructions before the question.
    return (text.rpartition("Question:")[2] if column == "prompt" else text).strip()


def _golds(value: Any, depth: int = 0) -> list[str]:
    if depth > _MOST_NESTING:
        return []
    value = value.tolist() if hasattr(value, "tolist") else list(value) if isinstance(value, tuple) else value
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        value = unpacked(value.strip())
    if isinstance(value, dict):
        return [gold for key in _ANSWER_KEYS for gold in _golds(value.get(key), depth + 1)]
    items = value if isinstance(value, list) else [value]
    nested = (_golds(item, depth + 1) if isinstance(item, list | dict) else [scalar(item)] for item in items)
    return [gold for golds in nested for gold in golds if gold]
