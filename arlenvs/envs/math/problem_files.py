"""Problems and gold answers from any table."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from arlenvs.core.errors import DataError
from arlenvs.core.hashing import fingerprint
from arlenvs.core.shared import shared
from arlenvs.core.tasks import Tasks
from arlenvs.datasets.files import list_folder, stamp
from arlenvs.datasets.tables import Row, is_table_name, read_rows
from arlenvs.envs.math.latex import BOX, last_box

_PROBLEM_COLUMNS = ("problem", "question", "prompt", "query", "input")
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
)
_TAG_COLUMNS = ("subject", "type", "level", "data_source")
_SPLIT_IN_NAME = re.compile(r"(?<![a-z])(train|validation|valid|dev|test)(?![a-z])", re.IGNORECASE)
_USER_TURN = re.compile(r"<\|im_start\|>user\n(.*?)<\|im_end\|>", re.DOTALL)


class Problem(NamedTuple):
    text: str
    gold: str


class ProblemSet(NamedTuple):
    tasks: Tasks
    skipped: Mapping[str, int]
    fingerprint: str


def split_files(path: Path) -> dict[str, tuple[Path, ...]]:
    """A folder's files by the split in their names, and all of them as `all`."""
    names = list(filter(is_table_name, list_folder(path))) if path.is_dir() else [""]
    splits: dict[str, tuple[Path, ...]] = {}
    for name in names:
        if split := _SPLIT_IN_NAME.search(name):
            splits[split[1].lower()] = (*splits.get(split[1].lower(), ()), path / name)
    return splits | {"all": tuple(path / name for name in names)}


def load_problems(
    files: tuple[Path, ...], prefix: str, problem_column: str | None, answer_column: str | None
) -> ProblemSet:
    return _load_problems(files, prefix, problem_column, answer_column, tuple(map(stamp, files)))


@shared(keep=16)
def _load_problems(
    files: tuple[Path, ...], prefix: str, problem_column: str | None, answer_column: str | None, _stamps: object
) -> ProblemSet:
    tags: dict[Problem, dict[str, str]] = {}
    skipped: Counter[str] = Counter()
    for file in files:
        columns = None
        for row in read_rows(file):
            columns = columns or (
                _column(row, "problem", problem_column, _PROBLEM_COLUMNS),
                _column(row, "answer", answer_column, _ANSWER_COLUMNS),
            )
            problem = Problem(_text(row.values.get(columns[0])), _gold(row.values.get(columns[1]), columns[1]))
            if not all(problem) or problem in tags:
                skipped["repeated row" if all(problem) else "empty gold" if problem.text else "empty problem"] += 1
            else:
                tags[problem] = {
                    name: _scalar(row.values[name]) for name in _TAG_COLUMNS if row.values.get(name) not in (None, "")
                }
    problems = list(tags)
    tasks = Tasks.numbered(prefix, len(problems), lambda index: (tags[problems[index]], problems[index]))
    return ProblemSet(tasks, dict(skipped), fingerprint(tags.items()))


def _column(row: Row, role: str, chosen: str | None, usual: tuple[str, ...]) -> str:
    columns = {re.sub(r"[\s-]", "_", name): name for name in row.values}
    for name in (re.sub(r"[\s-]", "_", chosen.strip().lower()),) if chosen else usual:
        if name in columns:
            return columns[name]
    missing = f"no column {chosen!r}" if chosen else f"no {role} column with a usual name"
    raise DataError(f"{row.origin} has {missing}. Its columns are: {', '.join(row.values)}. Set {role}_column to one.")


def _text(value: Any) -> str:
    """A problem, without the chat markup or the instructions that a trainer's file has put around it."""
    if isinstance(value, list):
        value = next((m.get("content") for m in reversed(value) if isinstance(m, dict) and m.get("role") == "user"), "")
    text = _scalar(value)
    text = (_USER_TURN.findall(text) or [text])[-1]
    paragraphs = text.split("\n\n")
    # DAPO-Math asks for an `Answer:` line, before the problem and after it.
    if len(paragraphs) > 2 and "Answer:" in paragraphs[0] and "Answer:" in paragraphs[-1]:
        text = "\n\n".join(paragraphs[1:-1])
    return text.strip()


def _gold(value: Any, column: str) -> str:
    if isinstance(value, dict):
        value = value.get("ground_truth")
    text = ", ".join(map(_scalar, value)) if isinstance(value, list) else _scalar(value)
    if "####" in text:
        return text.rpartition("####")[2].strip()
    text = re.sub(r"\\fbox\{|\\boxed +\{", lambda _: BOX, re.sub(r"\\boxed +(\w+)", r"\\boxed{\1}", text))
    if BOX in text:
        return (last_box(text) or "").strip()
    return "" if column == "solution" and len(text.split()) > 12 else text  # a worked solution with no marked answer


def _scalar(value: Any) -> str:
    if isinstance(value, float):
        return "" if value != value else repr(value).removesuffix(".0")
    return "" if value is None else str(value).strip()
