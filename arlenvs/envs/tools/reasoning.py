"""The generators of reasoning-gym, with their own checkers.

Both run in a sandbox. Some checkers hand the answer to `eval`, and some generators draw from a global generator or go
through a set, so that a task would differ from process to process.
"""

import json
import re
from collections.abc import Mapping
from functools import lru_cache, partial
from importlib import metadata
from typing import Any

from arlenvs._support.hashing import fingerprint
from arlenvs._support.threads import shared
from arlenvs.core.tasks import Tasks
from arlenvs.core.types import Task
from arlenvs.datasets.columns import TaskTable
from arlenvs.envs.tools.checks import Case, Check, Verdict, stated_answer
from arlenvs.envs.tools.questions import Question, QuestionSet
from arlenvs.errors import BackendError, MissingExtraError, OptionError, unknown
from arlenvs.sandbox import Limits, Result
from arlenvs.sandbox.pool import LocalWorker, Pool

PREFIX = "reasoning-gym:"

# The first seed and the size of each split. A generator adds a task's number to the seed.
_SPLITS = {"train": (710_000_000, 100_000), "validation": (720_000_000, 500), "test": (730_000_000, 500)}
_LIMITS = Limits(cpu_seconds=60, sleep_seconds=10, memory_mb=2048)
_WARM_UP = "import reasoning_gym, reasoning_gym.factory"
_PROGRAM = """
import dataclasses, json, random, sys, numpy
from reasoning_gym.factory import CURRICULA, DATASETS

name, difficulty, settings, seed, size, index, answer = json.load(sys.stdin)

def tell(**values):
    print("\\n" + json.dumps(values, default=str), flush=True)

if name not in DATASETS:
    sys.exit(tell(names=sorted(DATASETS)))
kind, config = DATASETS[name]
if difficulty is not None:
    if name not in CURRICULA:
        sys.exit("It has no levels of difficulty.")
    curriculum = CURRICULA[name]()
    curriculum.set_global_level(difficulty)
    level = curriculum.generate_configuration()
    settings = {field.name: getattr(level, field.name) for field in dataclasses.fields(level) if field.init} | settings
dataset = kind(config=config(**settings | {"seed": seed, "size": size}))
random.seed(seed + index)
numpy.random.seed(seed + index)
entry = dataset[index]
tell(question=entry["question"], answer=entry["answer"])

def accepts_nonsense():
    try:
        return dataset.score_answer("No such answer.", entry) >= 1
    except Exception:
        return False

if answer is not None:
    score = dataset.score_answer(answer, entry)
    if score >= 1 and accepts_nonsense():
        score = float(answer.lower().rstrip(".") == str(entry["answer"]).lower())
    tell(score=score)
"""


class Generator(QuestionSet):
    """The tasks of `reasoning-gym:NAME`, at a level of its curriculum or with its own `settings`.

    Raises:
        OptionError: There is no such generator, or it refuses the settings.
    """

    splits = tuple(_SPLITS)

    def __init__(self, data: str, *, difficulty: int | None, settings: Mapping[str, Any]) -> None:
        try:
            version = metadata.version("reasoning-gym")
        except metadata.PackageNotFoundError:
            raise MissingExtraError("reasoning-gym", "reasoning") from None
        self._name = data.removeprefix(PREFIX).strip().lower()
        self._setup = json.dumps([self._name, difficulty, settings], sort_keys=True)
        self._fingerprint = fingerprint([version, self._setup])
        result = _run(self._setup, "test", 0, None)
        told = _told(result)
        if "names" in told:
            raise OptionError(unknown("generator", self._name, told["names"]))
        if "question" not in told:
            raise OptionError(f"{data} cannot make a task with these settings: {_last_words(result)}")

    def table(self, split: str) -> TaskTable:
        names = list(_SPLITS) if split == "all" else [split]
        tasks = Tasks.chain([Tasks.numbered(f"{name}/", _SPLITS[name][1], partial(_describe, name)) for name in names])
        return TaskTable(tasks, {}, self._fingerprint)

    def question(self, task: Task) -> Question:
        result = _run(self._setup, *task.data, None)
        told = _told(result)
        if "question" not in told:
            raise BackendError(f"The generator {self._name} did not make {task.id}: {_last_words(result)}")
        golds = () if told["answer"] is None else (str(told["answer"]),)
        return Question(told["question"].strip(), golds, told, Check(self._name, partial(self._judge, task)))

    def _judge(self, task: Task, reply: str, case: Case) -> Verdict:
        """An answer on which the checker fails or runs out of time is wrong."""
        answer = stated_answer(reply)
        answer = answer[2:-2] if re.fullmatch(r"\*\*[^*]+\*\*", answer) else answer
        result = _run(self._setup, *task.data, answer)
        told = _told(result)
        if "question" not in told:
            raise BackendError(f"The generator {self._name} did not make {task.id} again: {_last_words(result)}")
        score = told.get("score")
        return Verdict(min(float(score), 1.0) if isinstance(score, int | float) and score > 0 else 0.0, answer)


def _describe(split: str, index: int) -> tuple[dict[str, str], tuple[str, int]]:
    return {}, (split, index)


@lru_cache(4096)
def _run(setup: str, split: str, index: int, answer: str | None) -> Result:
    return _workers().run(_PROGRAM, _LIMITS, stdin=json.dumps([*json.loads(setup), *_SPLITS[split], index, answer]))


def _told(result: Result) -> dict[str, Any]:
    """What the program said. A score counts only as the last line of a program that ended well."""
    lines = result.stdout.splitlines()
    first = next((line for line in lines if line.startswith(('{"names"', '{"question"'))), "{}")
    has_score = result.status == "ok" and lines and lines[-1].startswith('{"score"')
    told: dict[str, Any] = json.loads(first)
    return told | (json.loads(lines[-1]) if has_score else {})


def _last_words(result: Result) -> str:
    return result.stderr.strip().rpartition("\n")[2] or f"it ended with the status {result.status}."


@shared(keep=1)
def _workers() -> Pool:
    return Pool(LocalWorker, "required", _WARM_UP)
