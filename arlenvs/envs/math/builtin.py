"""Generated problems, and the expert that reads them. A hash of a problem's text decides its split."""

import random
import re
from functools import cache
from itertools import product

from arlenvs.core.hashing import stable_hash
from arlenvs.core.tasks import Tasks
from arlenvs.envs.math.families import FAMILIES
from arlenvs.envs.math.problem_files import Problem

SPLIT_SIZES = {"train": 21_000, "validation": 420, "test": 420}

_KINDS = list(product((1, 2, 3), FAMILIES))
_SPLIT_OF_HASH = ("test", "validation", *["train"] * 4)


def builtin_tasks(split: str) -> Tasks:
    def describe(number: int) -> tuple[dict[str, str], tuple[str, int]]:
        level, family = _KINDS[number % len(_KINDS)]
        return {"subject": FAMILIES[family].subject, "family": family, "level": str(level)}, (split, number)

    return Tasks.numbered(f"builtin/{split}/", SPLIT_SIZES[split], describe)


def builtin_problem(split: str, number: int) -> Problem:
    level, name = _KINDS[number % len(_KINDS)]
    family, rng = FAMILIES[name], random.Random(stable_hash(split, number))
    while True:
        numbers = dict(zip("abc", (rng.randint(*span) for span in family.ranges(10 ** (level - 1))), strict=False))
        text = family.text.format(**numbers)
        if _SPLIT_OF_HASH[stable_hash(text) % len(_SPLIT_OF_HASH)] == split:
            return Problem(text, str(family.gold(*numbers.values())))


def program_for(text: str) -> tuple[str, str] | None:
    """A plan and a program that sets `answer`, from a problem's text alone."""
    for family in FAMILIES.values():
        if numbers := _pattern(family.text).fullmatch(text):
            return family.plan, family.program.format(**numbers.groupdict())
    return None


@cache
def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"\\\{(\w)\\\}", r"(?P<\1>\\d+)", re.escape(text)))
