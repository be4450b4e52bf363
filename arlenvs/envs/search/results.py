"""Search results as text: a line for each passage, in Search-R1's form."""

import re
from collections.abc import Iterator, Sequence

from arlenvs.retrieval import Passage

NOTHING_FOUND = "No passage matches that query."

_LINE = re.compile(r'^Doc \d+\(Title: "(.*?)"\) ?(.*)$', re.MULTILINE)
_TAG = re.compile(r"<( ?/? ?(?:[^\W\d]|[|\uff5c])[^<>]{0,80})>")
_TITLE_CHARS = 200


def write_results(passages: Sequence[Passage], passage_chars: int) -> str:
    lines = (
        f'Doc {number}(Title: "{_shown(passage.title, _TITLE_CHARS)}") {_shown(passage.text, passage_chars)}'
        for number, passage in enumerate(passages, 1)
    )
    return "\n".join(lines) or NOTHING_FOUND


def read_results(observation: str) -> Iterator[tuple[str, str]]:
    """The title and text of each passage."""
    return ((line[1], line[2]) for line in _LINE.finditer(observation))


def _shown(text: str, limit: int) -> str:
    """On one line, with tags and chat markers made harmless, and cut between words."""
    flat = _TAG.sub("\u2039\\1\u203a", " ".join(text.split()))
    if len(flat) <= limit:
        return flat
    kept = flat[: limit + 1].rpartition(" ")[0]
    kept = kept if 2 * len(kept) > limit else flat[:limit]
    opened = kept.rfind("\u2039", max(len(kept) - 84, 0))
    return f"{kept[:opened].rstrip() if opened > kept.rfind(chr(0x203A)) else kept} ..."
