"""Problems and gold answers from any table."""

import json
import re
import warnings
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from arlenvs._support.hashing import fingerprint
from arlenvs._support.threads import shared
from arlenvs.core.tasks import Tasks
from arlenvs.datasets.columns import TaskTable, column_names, find_column, scalar, tags_of, user_text
from arlenvs.datasets.files import stamp
from arlenvs.datasets.tables import Row, read_rows
from arlenvs.envs.math.latex import BOX, last_box
from arlenvs.envs.question_tables import Asked, Layout, asked_in, index_base, is_total, letter_at
from arlenvs.errors import DataError

_PROBLEM_COLUMNS = ("problem", "question", "prompt", "query", "input", "instruction")
# These hold the first part of a problem, as SVAMP's `Body` does.
_OPENING_COLUMNS = ("body", "context", "passage", "story", "premise", "background", "table", "instruction")
_ANSWER_COLUMNS = (
    "answer",
    "final_answer",
    "gold",
    "ground_truth",
    "reward_model",
    "gt_answer",
    "target",
    "label",
    "solution",
    "correct",
    "answerkey",
)
_TAG_COLUMNS = ("subject", "type", "level", "data_source")
_NUMBER_WITH_COMMA = re.compile(r"[-+\u2212]?\d[\d.\s]*,\d+(?:[eE][-+]?\d+|\s?(?:[%€]|[a-zA-Z]{1,9}))?")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+")
# What JSON makes of \frac, \boxed, \times, \right and \neq, where the backslash was not doubled.
_EATEN_BACKSLASH = re.compile(
    r"[\f\x08][a-z]|\t(?:imes|ext|heta|frac|riangle|ilde|an[ ({\\^]|o[ \\])"
    r"|\r(?:ight|angle|floor|ceil|ho\b)|\n(?:eq\b|abla)"
)
_CONTROL_AND_LETTER = re.compile(r"[\f\x08\t\r][a-z]|\n(?:e|eq|u|ot|otin|abla|mid)(?![a-z])")
_SHORT_GOLD = 60
# Published sets have such damage too: a tenth of one copy of AIME 2025. Past these shares it is a way of writing.
_MOST_DAMAGED_ROWS = 0.2
_MOST_DAMAGED_GOLDS = 0.01
_DAMAGED_GOLD = "damaged LaTeX in the gold"
_DEMYAGENT_WORDING = re.compile(
    r"\AAnalyze and solve the following [^\n]{1,40} problem step by step\."
    r"|(?:The tool could be used for more precise|\*\*Note: You should first analyze the problem"
    r"|Remember once you make sure the current answer is your final answer).*",
    re.DOTALL,
)
_WORD = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{3}")  # and not a LaTeX command


class Problem(NamedTuple):
    text: str
    gold: str


def load_problems(files: tuple[Path, ...], prefix: str, layout: Layout) -> TaskTable:
    return _load_problems(files, prefix, layout, tuple(map(stamp, files)))


@shared(keep=16)
def _load_problems(files: tuple[Path, ...], prefix: str, layout: Layout, _stamps: object) -> TaskTable:
    tags: dict[Problem, dict[str, str]] = {}
    skipped: Counter[str] = Counter()
    for file in files:
        rows = _distinct_rows(file, layout, skipped)
        base = index_base(file, ((asked, gold) for asked, gold, _ in rows))
        for asked, gold, own_tags in rows:
            letter_or_gold = letter_at(gold, base, asked)
            problem = Problem(asked.shown(letter_or_gold), letter_or_gold)
            if problem in tags:
                skipped["repeated row"] += 1
            tags.setdefault(problem, own_tags)
    problems = list(tags)
    tasks = Tasks.numbered(prefix, len(problems), lambda index: (tags[problems[index]], problems[index]))
    return TaskTable(tasks, dict(skipped), fingerprint(tags.items()))


def _distinct_rows(file: Path, layout: Layout, skipped: Counter[str]) -> list[tuple[Asked, str, dict[str, str]]]:
    """Each problem with its gold and its tags. The others are counted in `skipped`."""
    found: dict[object, tuple[Asked, str, dict[str, str]]] = {}
    damaged: list[str] = []
    columns = None
    for row in read_rows(file, column_names(layout.question_column, _PROBLEM_COLUMNS), layout.encoding):
        columns = columns or (
            find_column(row, "problem", layout.question_column, _PROBLEM_COLUMNS),
            find_column(row, "answer", layout.answer_column, _ANSWER_COLUMNS),
        )
        problem_cell, gold_cell = map(row.values.get, columns)
        gold = gold_in(gold_cell, columns[1])
        asked = asked_in(row, _text(problem_cell), () if layout.question_column else _OPENING_COLUMNS, gold=gold)
        key = (asked.text, *asked.choices.items(), gold)
        reason = "repeated row" if key in found else _why_no_task(row, asked.text, gold, gold_cell)
        if not reason and (_is_damaged(problem_cell) or _is_damaged(gold_cell, is_gold=True)):
            damaged.append(row.where)
            reason = _DAMAGED_GOLD if _is_damaged(gold_cell, is_gold=True) else None
        if reason:
            skipped[reason] += 1
        else:
            found[key] = (asked, gold, tags_of(row, _TAG_COLUMNS))
    if damaged:
        problem = (
            f"{damaged[0]}: a LaTeX command has lost its backslash and first letter, as \\frac does in JSON, where \\f "
            f"is a form feed. Write each backslash twice. Rows with this damage: {len(damaged)}."
        )
        if len(damaged) > _MOST_DAMAGED_ROWS * len(found) or skipped[_DAMAGED_GOLD] > _MOST_DAMAGED_GOLDS * len(found):
            raise DataError(problem)
        warnings.warn(problem, stacklevel=1)
    return list(found.values())


def _why_no_task(row: Row, text: str, gold: str, gold_cell: Any) -> str | None:
    if reason := _why_not_gradable(gold_cell, row.values.get("data_source")):
        return reason
    if is_total(text) or is_total(scalar(next(iter(row.values.values())))):
        return "row of totals"
    check_decimal_mark(row, gold)
    return None if text and gold else "empty gold" if text else "empty problem"


def check_decimal_mark(row: Row, gold: str) -> None:
    """Refuse a gold such as 9,5, which could be one number or two."""
    # Where the comma is the decimal mark, spreadsheets separate with semicolons, or with tabs in any country.
    is_thousands = row.separator != ";" and _THOUSANDS.fullmatch(gold)
    if row.separator not in ("", ",") and _NUMBER_WITH_COMMA.fullmatch(gold) and not is_thousands:
        raise DataError(
            f"{row.where}: the comma in the answer {gold!r:.40} may be a decimal mark. "
            "Write a number as 1234.5, and a list as 1, 2."
        )


def _is_damaged(cell: Any, is_gold: bool = False) -> bool:
    """A short gold has no use for tabs and line breaks, so there any that comes before a letter counts."""
    if isinstance(cell, dict):
        return _is_damaged(cell.get("ground_truth"), is_gold)
    if isinstance(cell, list):
        return any(_is_damaged(item, is_gold) for item in cell if isinstance(item, str))
    if not isinstance(cell, str):
        return False
    return bool((_CONTROL_AND_LETTER if is_gold and len(cell) < _SHORT_GOLD else _EATEN_BACKSLASH).search(cell))


def _text(value: Any) -> str:
    """A problem, without the instructions that a trainer's file has put around it."""
    text = user_text(value)
    if "tool" in text:  # spares a slow search in millions of rows
        text = _DEMYAGENT_WORDING.sub("", text).strip()
    paragraphs = text.split("\n\n")
    # DAPO-Math asks for an `Answer:` line, before the problem and after it.
    if len(paragraphs) > 2 and "Answer:" in paragraphs[0] and "Answer:" in paragraphs[-1]:
        text = "\n\n".join(paragraphs[1:-1])
    return text.strip()


def _why_not_gradable(value: Any, source: Any) -> str | None:
    """A file in verl's format may mix problems for several graders."""
    if not isinstance(value, dict):
        return None
    truth = scalar(value.get("ground_truth"))
    if re.match(r"""\{\s*["']\w+["']:""", truth):
        return "tests in place of a gold"
    if len(_listed(truth)) > 1:  # nothing says whether any of them will do, or all are needed
        return "several golds"
    return "gold in words" if source == "mega-science" and _WORD.search(truth) else None


def _listed(truth: Any) -> list[str]:
    """Skywork-OR1 writes its golds as the JSON text of a list of strings."""
    try:
        return json.loads(truth) if isinstance(truth, str) and truth.startswith('["') else []
    except ValueError:
        return []


def gold_in(value: Any, column: str) -> str:
    """The answer in a cell, which may hold a worked solution or a trainer's record."""
    if isinstance(value, dict):
        value = _listed(value.get("ground_truth")) or value.get("ground_truth")
    text = ", ".join(map(scalar, value)) if isinstance(value, list) else scalar(value)
    if "####" in text:
        return text.rpartition("####")[2].strip()
    text = re.sub(r"\\fbox\{|\\boxed +\{", lambda _: BOX, re.sub(r"\\boxed +(\w+)", r"\\boxed{\1}", text))
    if BOX in text:
        return (last_box(text) or "").strip()
    return "" if column == "solution" and len(text.split()) > 12 else text  # a worked solution with no marked answer
