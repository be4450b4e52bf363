"""Questions about the invented encyclopedia: of one hop, of two, and comparisons."""

import json
from functools import cache
from pathlib import Path
from typing import Any

from arlenvs.core.shared import shared
from arlenvs.core.tasks import Tasks
from arlenvs.datasets.built import built
from arlenvs.datasets.cache import home
from arlenvs.envs.search.encyclopedia import FACTS, REGIONS, Entry, passages
from arlenvs.envs.search.question_files import Question

VERSION = 1
SPLIT_SIZES = {"train": 19_200, "validation": 600, "test": 600}

COMPARISONS = {
    "town": ("founding year", "Which was founded first, {} or {}?"),
    "person": ("birth year", "Who was born first, {} or {}?"),
    "ship": ("launch year", "Which was launched first, {} or {}?"),
    "book": ("printing year", "Which was printed first, {} or {}?"),
}

_TYPES = ("one-hop", "two-hop", "comparison")

Chain = tuple[str, ...]  # the labels of the facts that lead from an entry to the answer


def builtin_tasks(split: str) -> Tasks:
    return Tasks.numbered(f"builtin/{split}/", SPLIT_SIZES[split], lambda n: ({"type": _TYPES[n % 3]}, (split, n)))


def builtin_question(split: str, number: int) -> Question:
    region, (place, type_number) = REGIONS[split], divmod(number, len(_TYPES))
    if _TYPES[type_number] == "comparison":
        return _comparison(region, place)
    forms = [form for form in wordings().items() if len(form[0][1]) == type_number + 1]
    turn, form = divmod(place, len(forms))
    (kind, chain), wording = forms[form]
    first = entry = Entry(kind, region[(turn * 7 + form * 13) % len(region)])
    for label in chain[:-1]:
        entry = entry.fact(label)  # type: ignore[assignment]
    return Question(wording.format(first.name), (entry.stated(chain[-1]),))


@cache
def wordings() -> dict[tuple[str, Chain], str]:
    """The question for each kind of entry and chain, with a place for the entry's name. Longer chains come first."""
    facts = [(kind, label, fact) for kind in FACTS for label, fact in FACTS[kind].items()]
    two_hops: dict[tuple[str, Chain], str] = {
        (kind, (label, then)): next_fact.question.format(fact.phrase)
        for kind, label, fact in facts
        for then, next_fact in FACTS.get(fact.values, {}).items()
    }
    return two_hops | {(kind, (label,)): fact.question for kind, label, fact in facts}


def _comparison(region: range, place: int) -> Question:
    turn, kind_number = divmod(place, len(COMPARISONS))
    kind, (label, wording) = list(COMPARISONS.items())[kind_number]
    first = Entry(kind, region[turn * 7 % len(region)])
    others = (Entry(kind, region[(turn * 7 + step) % len(region)]) for step in range(2 + turn % 31, len(region)))
    second = next(other for other in others if other.stated(label) != first.stated(label))
    earlier = min(first, second, key=lambda entry: entry.stated(label))
    return Question(wording.format(first.name, second.name), (earlier.name,))


def builtin_corpus() -> Path:
    return _written(home())


@shared(keep=1)
def _written(_home: Path) -> Path:
    def write(folder: Path) -> dict[str, Any]:
        rows = (json.dumps({"id": passage.id, "contents": passage.contents}) for passage in passages())
        (folder / "corpus.jsonl").write_text("\n".join(rows))
        return {}

    return built("encyclopedia", VERSION, "builtin", write)[0] / "corpus.jsonl"
