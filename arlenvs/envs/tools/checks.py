"""Deciding what a final reply is worth. Each check reads one answer out of it, so that hedging gains nothing."""

import asyncio
import copy
import inspect
import math
import re
import string
from collections.abc import Awaitable, Callable, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from arlenvs._support.settings import load_object
from arlenvs.core.tags import meant_block
from arlenvs.envs.math import replies
from arlenvs.envs.math.grader import grade
from arlenvs.errors import BackendError, OptionError, unknown
from arlenvs.tools.sources import name_of
from arlenvs.tools.time_limit import TimeLimitError
from arlenvs.tools.toolbox import PastCall, Session

_CHECK_SECONDS = 600
_NAMED_ANSWER = re.compile(
    r"(?:^|[.!] |, )[\s*#]*(?:(?:the|my) )?(?:(?:final|correct|right) )?answer\**(?: is\b:?|:)(.+)", re.IGNORECASE
)
_GAIA_MARK = re.compile(r"FINAL ANSWER\**:\**", re.IGNORECASE)
_LETTER = re.compile(r"(?:(?:option|choice) )?(?:([a-z])|\(([a-z])\)(.*)|([a-z])[).:](.*))", re.IGNORECASE | re.DOTALL)
_ANOTHER_LETTER = re.compile(r"\([A-Z]\)|\b[A-Z]\)|\b(?:or|and) [A-Z]\b|^\W*[A-Z]\W*$")
_LONGEST_LINE = 2000
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class Verdict(NamedTuple):
    score: float
    answer: str  # as it was read out of the reply


class Case(NamedTuple):
    """All that a reply is judged against."""

    golds: Sequence[str]
    choices: Mapping[str, str]  # by their letters
    session: Session
    calls: Sequence[PastCall]


class Check(NamedTuple):
    name: str
    judge: Callable[[str, Case], Verdict]
    reads_tools: bool = False


def _exact(reply: str, case: Case) -> Verdict:
    """The gold itself, in any letter case and spacing."""
    golds = set(map(_plain, case.golds))
    answer = reply if _plain(reply) in golds else stated_answer(reply)
    return Verdict(float(_plain(answer) in golds), answer)


def _math(reply: str, case: Case) -> Verdict:
    tagged = tagged_answer(reply)
    answer = replies.boxed_answer(replies.completed(tagged))
    if answer is None:
        answer = (replies.answer_in_sentence(tagged) if "\n" not in tagged else None) or tagged
    return Verdict(float(any(grade(answer, gold) for gold in case.golds)), answer)


def _choice(reply: str, case: Case) -> Verdict:
    """A letter, with its text or without, or the text of one choice."""
    answer = stated_answer(reply).strip(" *`$").removeprefix("\\text{").removesuffix("}")
    letters_of: dict[str, list[str]] = {}
    for key, text in case.choices.items():
        letters_of.setdefault(_plain(text), []).append(key)
    letter = ""
    if parts := _LETTER.fullmatch(answer):
        letter = (parts[1] or parts[2] or parts[4]).upper()
        rest = parts[3] or parts[5] or ""
        own = letters_of.get(_plain(rest))
        if (letter not in own) if own else _ANOTHER_LETTER.search(rest):
            letter = ""
    is_bare = bool(parts and parts[1]) and letter in case.choices
    if not is_bare and len(named := letters_of.get(_plain(answer), [])) == 1:  # as "E. coli" is
        letter = named[0]
    is_right = letter and any(letter == gold.strip("(). ").upper() for gold in case.golds)
    return Verdict(float(bool(is_right)), letter or answer)


def _gaia(reply: str, case: Case) -> Verdict:
    """GAIA's official rule, in which the gold's form decides how it is compared."""
    answer = _GAIA_MARK.split(reply)[-1].strip()
    return Verdict(float(any(_same_for_gaia(answer, gold) for gold in case.golds)), answer)


def _same_for_gaia(answer: str, gold: str, *, is_item: bool = False) -> bool:
    if (number := _as_float(gold)) is not None:
        given = _as_float(re.sub("[$%,]", "", answer))
        return (math.inf if given is None else given) == number
    golds = re.split("[,;]", gold)
    if len(golds) > 1:
        items = re.split("[,;]", answer)
        pairs = zip(items, golds, strict=False)
        return len(items) == len(golds) and all(_same_for_gaia(*pair, is_item=True) for pair in pairs)
    ours, theirs = (re.sub(r"\s", "", text).lower() for text in (answer, gold))
    return ours == theirs if is_item else ours.translate(_NO_PUNCTUATION) == theirs.translate(_NO_PUNCTUATION)


NAMED = {
    "exact": Check("exact", _exact),
    "math": Check("math", _math),
    "choice": Check("choice", _choice),
    "gaia": Check("gaia", _gaia),
}


def named(given: Any) -> Check:
    """One of ours by its name, or a user's function, itself or as `module:name`.

    Raises:
        OptionError: It is neither, or the function does not take an answer and a row.
    """
    if isinstance(given, str) and ":" not in given:
        if given.lower() not in NAMED:
            raise OptionError(f"{unknown('check', given, NAMED)} Your own is module:function.")
        return NAMED[given.lower()]
    function = load_object(given) if isinstance(given, str) else given
    parameters = list(inspect.signature(function).parameters.values()) if callable(function) else []
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    if len(positional) < 2 or any(each.default is each.empty for each in positional[3:]):
        raise OptionError(f"A check is a function of (answer, row) or of (answer, row, tools), unlike {given!r:.80}.")
    # A third parameter with a default of its own, such as a tolerance, is not meant for the tools.
    reads_tools = len(positional) > 2 and positional[2].default in (inspect.Parameter.empty, None)
    return Check(name_of(function), _judge_by(function, reads_tools=reads_tools), reads_tools)


def tagged_answer(reply: str) -> str:
    """What stands between `<answer>` tags, or else the whole reply."""
    block = meant_block(reply, "answer")
    return block.content if block else reply


def stated_answer(reply: str) -> str:
    """What a reply marks as its answer: in tags, in a box, or on its last line. Without a mark it is the whole."""
    tagged = tagged_answer(reply)
    last_line = tagged.rpartition("\n")[2]
    on_last_line = _NAMED_ANSWER.search(last_line) if len(last_line) < _LONGEST_LINE else None
    return replies.boxed_answer(tagged) or (on_last_line[1].strip(" *") if on_last_line else tagged)


def _judge_by(function: Callable[..., Any], *, reads_tools: bool) -> Callable[[str, Case], Verdict]:
    def judge(reply: str, case: Case) -> Verdict:
        context = case.session.context
        arguments = [reply, copy.deepcopy(context.row), *([case.session.instances(case.calls)] if reads_tools else ())]

        def work() -> Any:
            value = function(*arguments)
            return asyncio.run(_awaited(value)) if inspect.isawaitable(value) else value

        try:
            score = context.runner.run(work, _CHECK_SECONDS)  # on the thread that the instances belong to
        except BackendError:
            raise
        except TimeLimitError:
            raise BackendError(f"The check {name_of(function)} took over {_CHECK_SECONDS} s.") from None
        except Exception as error:
            raise OptionError(
                f"The check {name_of(function)} raised {error!r} on the answer {reply!r:.100}."
            ) from error
        if not (isinstance(score, Real | np.bool_) and 0 <= float(score) <= 1):
            raise OptionError(f"The check {name_of(function)} gave {score!r:.60}. It must give a number from 0 to 1.")
        return Verdict(float(score), reply)

    return judge


async def _awaited(value: Awaitable[Any]) -> Any:
    return await value


def _plain(text: str) -> str:
    """Without a full stop, or the quotes and emphasis around it. A text that is nothing else stays as it is."""
    spaced = " ".join(text.casefold().split())
    bare = spaced.removesuffix(".")
    for mark in ("**", "`", '"'):
        if bare.startswith(mark) and bare.endswith(mark):
            bare = bare[len(mark) : -len(mark)]
    return bare.removesuffix(".").strip() or spaced


def _as_float(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
