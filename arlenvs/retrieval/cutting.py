"""Cutting a document into passages, at the largest breaks that leave them short enough."""

import re
from collections.abc import Iterator

_PASSAGE_CHARS = 700  # about the 100 words of a wiki-18 passage
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(\S.*)")
_BREAKS = (re.compile(r"\n\s*\n"), re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])"), re.compile(r"\s+"))


def cut(text: str, title: str, has_headings: bool) -> Iterator[tuple[str, str]]:
    """Each passage with its title: the document's, and that of its Markdown section."""
    for section_title, body in _sections(text, title) if has_headings else [(title, text)]:
        passage = ""
        for piece in _pieces(body, 0):
            if passage and len(passage) + len(piece) >= _PASSAGE_CHARS:
                yield section_title, passage
                passage = ""
            passage = f"{passage} {piece}".lstrip()
        if passage:
            yield section_title, passage


def _sections(text: str, title: str) -> Iterator[tuple[str, str]]:
    """A heading with nothing under it is its own text, unless it lives on in the titles that follow."""
    current, words, is_top, in_code = title, "", False, False
    lines: list[str] = []
    for line in text.split("\n"):
        in_code ^= line.lstrip().startswith("```")
        heading = None if in_code else _HEADING.fullmatch(line)
        if heading is None:
            lines.append(line)
            continue
        yield current, "\n".join(lines).strip() or ("" if is_top and heading[1] != "#" else words)
        words, is_top = heading[2].rstrip("# \t"), heading[1] == "#"
        title = words if is_top else title
        current, lines = title if is_top else f"{title}: {words}", []
    yield current, "\n".join(lines).strip() or words


def _pieces(text: str, level: int) -> Iterator[str]:
    if len(flat := " ".join(text.split())) <= _PASSAGE_CHARS:
        yield from filter(None, [flat])
    elif level == len(_BREAKS):
        yield from (flat[start : start + _PASSAGE_CHARS] for start in range(0, len(flat), _PASSAGE_CHARS))
    else:
        for part in _BREAKS[level].split(text):
            yield from _pieces(part, level + 1)
