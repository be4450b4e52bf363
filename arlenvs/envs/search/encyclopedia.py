"""An encyclopedia of invented towns, people, ships and books. Each has a namesake, as a near miss for a search."""

import random
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from arlenvs.core.hashing import stable_hash
from arlenvs.retrieval import Passage

# The entries of each kind that belong to a split. None links to another split's, so no fact is shared.
REGIONS = {"test": range(200), "validation": range(200, 400), "train": range(400, 2000)}

_SIZE = 2000
_SYLLABLES = ["".join(letters) for letters in product("bdfgklmnprstvz", "aeiou", ("", "l", "r", "n"))]
_ENDINGS = {"town": ("wick", "holm", "ford"), "person": ("ov", "ak", "im"), "ship": ("a", "ix"), "book": ("iad", "um")}
_TRADES = "cartographer glassblower astronomer botanist clockmaker physician engraver surveyor composer jurist"
_GOODS = "amber barley copper flax honey indigo marble pepper salt timber walnuts wool"
_SUBJECTS = "beekeeping bridges comets dyes ferns glaciers grammar harbours mosses tides windmills wolves"


class Fact(NamedTuple):
    """One thing that every entry of a kind states."""

    sentence: str
    question: str
    values: str  # "year", "river", a kind of entry, or a list of words
    phrase: str = ""  # how a question names the entry that it leads to


FACTS = {
    "town": {
        "founding year": Fact("It was founded in {}.", "In what year was {} founded?", "year"),
        "river": Fact("It stands on the river {}.", "On which river does {} stand?", "river"),
        "export": Fact("Its chief export is {}.", "What is the chief export of {}?", _GOODS),
    },
    "person": {
        "birth year": Fact("The year of birth was {}.", "In what year was {} born?", "year"),
        "birthplace": Fact("The place of birth was {}.", "Where was {} born?", "town", "the birthplace of {}"),
        "trade": Fact("The trade of a lifetime was that of {}.", "What was the trade of {}?", _TRADES),
        "teacher": Fact("The teacher was {}.", "Who taught {}?", "person", "the teacher of {}"),
    },
    "ship": {
        "launch year": Fact("She was launched in {}.", "In what year was {} launched?", "year"),
        "home port": Fact("Her home port is {}.", "What is the home port of {}?", "town", "the home port of {}"),
        "builder": Fact("She was built by {}.", "Who built {}?", "person", "the builder of {}"),
    },
    "book": {
        "printing year": Fact("It was first printed in {}.", "In what year was {} first printed?", "year"),
        "author": Fact("It was written by {}.", "Who wrote {}?", "person", "the author of {}"),
        "subject": Fact("Its subject is {}.", "What is the subject of {}?", _SUBJECTS),
    },
}


class Entry(NamedTuple):
    kind: str
    number: int

    @property
    def name(self) -> str:
        return _name(*self)

    def fact(self, label: str) -> "Entry | str":
        values, draw = FACTS[self.kind][label].values, stable_hash(*self, label)
        if values in FACTS:
            region = next(region for region in REGIONS.values() if self.number in region)
            return Entry(values, region[(self.number - region.start + 1 + draw % (len(region) - 1)) % len(region)])
        if values == "year":
            return str(1400 + draw % 500)
        return _word(draw % 50_000) if values == "river" else values.split()[draw % len(values.split())]

    def stated(self, label: str) -> str:
        value = self.fact(label)
        return value if isinstance(value, str) else value.name


def passages() -> Iterator[Passage]:
    for number, kind in product(range(_SIZE), FACTS):
        entry = Entry(kind, number)
        sentences = [fact.sentence.format(entry.stated(label)) for label, fact in FACTS[kind].items()]
        random.Random(stable_hash(*entry)).shuffle(sentences)
        yield Passage.titled(f"{kind}-{number}", entry.name, " ".join([f"{entry.name} is a {kind}.", *sentences]))


@lru_cache(4 * _SIZE)
def _name(kind: str, number: int) -> str:
    pair, is_namesake = divmod(number, 2)
    endings = _ENDINGS[kind]
    word = _word(pair * len(FACTS) + list(FACTS).index(kind)) + endings[pair % len(endings)]
    if kind == "person":
        return f"{_word(10_000 + number)} {word}"
    return {"town": f"New {word}", "ship": f"{word} II", "book": f"Lesser {word}"}[kind] if is_namesake else word


def _word(number: int) -> str:
    """Another pair of syllables for each number, since the factor shares no divisor with their count."""
    first, second = divmod((number + 1) * 48_271 % len(_SYLLABLES) ** 2, len(_SYLLABLES))
    return (_SYLLABLES[first] + _SYLLABLES[second]).capitalize()
