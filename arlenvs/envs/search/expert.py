"""Answers a built-in question from its words and from the passages that searches have shown."""

import re
from collections.abc import Sequence

from arlenvs.core.steps import Advice
from arlenvs.envs.search.builtin import COMPARISONS, wordings
from arlenvs.envs.search.encyclopedia import FACTS
from arlenvs.envs.search.results import read_results


class _NotSeenError(Exception):
    def __init__(self, name: str, label: str) -> None:
        self.name, self.label = name, label


def advise(question: str, searches: Sequence[tuple[str, str]]) -> Advice | None:
    """`searches` holds each query so far with its results."""
    entries = {title: text for _, results in searches for title, text in read_results(results)}
    learnt: list[str] = []

    def look_up(kind: str, name: str, label: str) -> str:
        stated = re.search(_pattern(FACTS[kind][label].sentence, "([^.]+)"), entries.get(name, ""))
        if stated is None:
            raise _NotSeenError(name, label)
        learnt.append(f"The {label} of {name} is {stated[1]}.")
        return stated[1]

    try:
        for kind, (label, wording) in COMPARISONS.items():
            if names := re.fullmatch(_pattern(wording, "(.+)"), question):
                earlier = min(names.groups(), key=lambda name: look_up(kind, name, label))
                return Advice(f"answer[{earlier}]", f"{' '.join(learnt)} So {earlier} came first.")
        for (kind, chain), wording in wordings().items():
            if names := re.fullmatch(_pattern(wording, "(.+)"), question):
                value = names[1]
                for label in chain:
                    value, kind = look_up(kind, value, label), FACTS[kind][label].values
                return Advice(f"answer[{value}]", " ".join(learnt))
    except _NotSeenError as missing:
        asked = {query for query, _ in searches}
        for query in (missing.name, f"{missing.name} {missing.label}"):
            if query not in asked:
                return Advice(f"search[{query}]", " ".join([*learnt, f"I need the {missing.label} of {missing.name}."]))
    return None


def _pattern(wording: str, group: str) -> str:
    return re.escape(wording).replace(r"\{\}", group)
