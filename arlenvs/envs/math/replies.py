"""Reading a Math reply: its first block of code, or else its boxed answer."""

import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

from arlenvs.envs.math.latex import BOX, last_box

# JSON and Python read the first letter of \boxed and \fbox as a control character, where nobody escaped it.
_BOX_NAME = r"(?:\\(?:[Bb]oxed|Aboxed|fbox|framebox)|\x08oxed|\x0cbox|(?<![\w\\])boxed(?=\{))"
_BRACED_BOX = re.compile(rf"{_BOX_NAME}\s{{0,8}}\{{")
_BARE_BOX = re.compile(rf"{_BOX_NAME}(?: {{1,8}}|(?=\d))(-?\d+(?:[.,/]\d+)*|[A-Z])(?=\$|\\[)\]]|\.?[ \t]*(?:\n|$)|\. )")
# What a model writes when it only speaks of the box.
_EMPTY_BOX = re.compile(
    r"\\boxed\{[\s{]{0,8}(?:\.{3}|…|\?|\\[lc]?dots|\\[ ,;]|\\q?quad"
    r"|(?:\\text\{)?[<\[]?(?:(?:your|the|final)[ _]){0,2}(?:answer|result)(?: here)?[>\]]?\}?)?\s{0,8}\}",
    re.IGNORECASE,
)
# A bare number, or a box outside a string or a comment, is a result that was put in a fence.
_NOT_CODE = re.compile(r"""\A[\s\d.,-]*\Z|^[^'"#\n]*\\boxed\{""", re.MULTILINE)

_NAMED_ANSWER = re.compile(r"(?:^#### |\banswer\W{0,3}(?:is\b|:))(?!.*\banswer\b)(.+)", re.IGNORECASE)
_CONCLUSION = re.compile(r"(?:So|Therefore|Thus|Hence), ([^.]{1,200}(?:\.\d[^.]{0,100})?)\.?")
_LONGEST_LAST_LINE = 400
_NUMBER = re.compile(r"-?\d(?:[\d,./]*\d)?(?: ?(?:%|(?:hundred|thousand|[mb]illion|dozen)\b))?")
_WORD = re.compile(r"(?<![\\\w])[A-Za-z]{2,}")
_HEDGE = re.compile(
    r"\b(?:not|no|or|than|maybe|twice|half|times|root|squared|negative|minus|plus|over)\b|n't", re.IGNORECASE
)
_SHORT_CLAUSE = re.compile(r"(?:s?he|it|they|we|there|[A-Z][a-z]+) (?:is|are|had|[a-z]+s) \\?\$?-?\d")

_OPENING = re.compile(r"(?<![`~])(`{3,8}|~{3,8})[ \t]{0,8}\{?\.?([\w+-]{0,20})([^`\n]{0,200})\n")
_PYTHON_LABEL = re.compile(r"(?:i?python|py)[23]?|tool_code", re.IGNORECASE)
_CLASSIC_OPENING = re.compile(r"```([\w+-]{0,20})[ \t]*\r?\n")
_CLASSIC_CLOSING = re.compile(r"\n[ \t]{0,40}```")


class Reading(NamedTuple):
    """What a reply asks for. With neither `code` nor `answer`, its turn is void."""

    kept: str  # the text up to the end of the block, since the rest is mostly an invented result
    code: str | None = None
    answer: str | None = None


class _Block(NamedTuple):
    start: int
    end: int
    code: str
    missing_fence: str = ""


def read(text: str, *, runs_code: bool = True, classic: bool = False) -> Reading:
    """A reply with code gives no answer yet: a box in its source, or in the plan before it, is not one."""
    if classic:
        return _read_classic(text, runs_code)
    prose = []
    position = 0
    for block in _python_blocks(text):
        if runs_code and not block.missing_fence:
            return Reading(text[: block.end], block.code)
        prose.append(text[position : block.start])
        position = block.end
    outside_code = "\n".join([*prose, text[position:]])
    answer = boxed_answer(outside_code)
    return Reading(text, answer="" if answer is None and BOX in outside_code else answer)


def boxed_answer(text: str, *, classic: bool = False) -> str | None:
    """The content of the last box, or None if there is none. It is empty if that box is never closed."""
    if not classic:
        text = _EMPTY_BOX.sub("", _with_usual_boxes(text))
    return (last_box(text) or "").strip() if BOX in text else None


def completed(text: str) -> str:
    """`text` with the fence or the brace that its last block or box lacks, or a box for the answer that it names."""
    if fences := [block.missing_fence for block in _python_blocks(text) if block.missing_fence]:
        return f"{text.rstrip().rstrip('`')}\n{fences[0]}"
    answer = boxed_answer(text)
    if answer is None and (named := _named_answer(text)):
        return f"{text}\n{BOX}{named}}}"
    if answer != "":
        return text
    before, _, content = _with_usual_boxes(text).rpartition(BOX)
    line = content.partition("\n")[0].rstrip(" .$").removesuffix("\\)").removesuffix("\\]")
    is_an_answer = last_box(f"{BOX}{line}}}") and BOX not in before
    return f"{before}{BOX}{line}}}" if is_an_answer else text


def answer_in_sentence(text: str) -> str | None:
    """The answer that a phrase is, or that a sentence gives. It must hold one number, and not qualify it."""
    if len(text) > _LONGEST_LAST_LINE or _HEDGE.search(text):
        return None
    answer = text.strip(" *.:")
    numbers = _NUMBER.findall(answer)
    if len(set(numbers)) == 1 and answer.lstrip("\\$").startswith(f"{numbers[0]}. "):  # and then says it again
        return str(numbers[0])
    is_sentence = len(_WORD.findall(answer)) > 2 or _SHORT_CLAUSE.match(answer)
    return (numbers[0] if len(numbers) == 1 else None) if is_sentence else answer


def _named_answer(text: str) -> str | None:
    """What the last line calls the answer, or concludes."""
    last_line = text.rstrip().rpartition("\n")[2]
    named = _NAMED_ANSWER.search(last_line) if len(last_line) < _LONGEST_LAST_LINE else None
    named = named or _CONCLUSION.fullmatch(last_line)
    return answer_in_sentence(named[1]) if named else None


def _with_usual_boxes(text: str) -> str:
    return _BARE_BOX.sub(r"\\boxed{\1}", _BRACED_BOX.sub(r"\\boxed{", text))


def _python_blocks(text: str) -> Iterator[_Block]:
    position = 0
    while opening := _OPENING.search(text, position):
        fence, label, rest = opening.groups()
        if rest.strip() and "=" not in rest and _is_mid_line(text, opening.start()):
            position = opening.end()  # the sentence only speaks of a fence
            continue
        # Some models close the block at the end of its last line.
        closing = re.compile(rf"\n[ \t]{{0,40}}{fence}|{fence}[ \t\r]{{0,40}}(?=\n|$)").search(text, opening.end() - 1)
        code = textwrap.dedent(text[opening.end() : closing.start() if closing else None].replace("\r\n", "\n"))
        position = closing.end() if closing else len(text)
        if _PYTHON_LABEL.fullmatch(label) or not (label or _NOT_CODE.search(_with_usual_boxes(code))):
            yield _Block(opening.start(), position, code, missing_fence="" if closing else fence)


def _is_mid_line(text: str, position: int) -> bool:
    return bool(text[max(position - 40, 0) : position].rpartition("\n")[2].strip())


def _read_classic(text: str, runs_code: bool) -> Reading:
    """ARLArena's reading, in which any box before the end of the block is an answer."""
    position = 0
    while runs_code and (opening := _CLASSIC_OPENING.search(text, position)):
        closing = _CLASSIC_CLOSING.search(text, opening.end() - 1)
        if not closing:
            break
        position = closing.end()
        if opening[1].lower() in ("", "py", "python"):
            code = textwrap.dedent(text[opening.end() : closing.start()])
            return Reading(text[:position], code, boxed_answer(text[:position], classic=True))
    return Reading(text, answer=boxed_answer(text, classic=True))
