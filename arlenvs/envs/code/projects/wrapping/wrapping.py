"""Fitting text into a fixed width."""


def wrap(text: str, width: int) -> list[str]:
    """A word that is too long gets a line of its own."""
    lines: list[str] = []
    for word in text.split():
        if lines and len(lines[-1]) + 1 + len(word) <= width:
            lines[-1] += f" {word}"
        else:
            lines.append(word)
    return lines


def centre(text: str, width: int) -> str:
    """An odd space goes to the right."""
    spare = max(width - len(text), 0)
    left = spare // 2
    return " " * left + text + " " * (spare - left)


def shorten(text: str, width: int, mark: str = "...") -> str:
    if len(text) <= width:
        return text
    return text[: width - len(mark)].rstrip() + mark


def justify(line: str, width: int) -> str:
    """Widen the gaps between words, the first ones most."""
    words = line.split()
    gaps = len(words) - 1
    if gaps < 1:
        return line
    spaces = width - sum(map(len, words))
    text = ""
    for index, word in enumerate(words[:-1]):
        extra = 1 if index < spaces % gaps else 0
        text += word + " " * (spaces // gaps + extra)
    return text + words[-1]


def dedent(lines: list[str]) -> list[str]:
    indents = [len(line) - len(line.lstrip()) for line in lines if line.strip()]
    common = min(indents, default=0)
    return [line[common:] for line in lines]


def expand_tabs(line: str, size: int = 4) -> str:
    text = ""
    for character in line:
        text += " " * (size - len(text) % size) if character == "\t" else character
    return text
