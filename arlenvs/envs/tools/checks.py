"""Deciding what a final reply is worth. Each check reads one answer out of it, so that hedging gains nothing."""

import asyncio
import copy
import inspect
import json
import math
import re
import string
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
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
    r"(?:^|[.!] |, )[\s*#]*(?:(?:so|thus|therefore|hence) )?(?:(?:the|my) )?(?:(?:final|correct|right) )?"
    r"answer\**(?: is\b:?|:)(.+)",
    re.IGNORECASE,
)
_GAIA_MARK = re.compile(r"FINAL ANSWER\**:\**", re.IGNORECASE)
_WRAPPED = re.compile(
    r"(\*{1,2}|[`\"'$])(?P<marked>.+)\1|\u201c(?P<quoted>.+)\u201d|\\(?:text|textbf|mathrm|mathbf)\{(?P<set>[^{}]+)\}",
    re.DOTALL,
)
_MOST_WRAPPINGS = 4
_WHOLE_NUMBER = re.compile(r"(-?\d+)\.0")
_LETTER = re.compile(r"(?:(?:option|choice) )?\**\(?([a-z])(?:[).:*]+\s*|\s+[-(\u2013]\s*|$)(.*)", re.IGNORECASE)
_DOUBT = re.compile(r"\b(?:not?|or|wrong|incorrect|false|wait|actually|maybe)\b|n't", re.IGNORECASE)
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
    answer = bare(stated_answer(reply))
    by_text = [letter for letter, text in case.choices.items() if _plain(text) == _plain(answer)]
    is_text = len(by_text) == 1 and answer.upper() not in case.choices  # as "E. coli" is
    letter = by_text[0] if is_text else _letter_in(answer, case.choices or dict.fromkeys(string.ascii_uppercase, ""))
    is_right = any(letter == gold.strip("(). ").upper() for gold in case.golds)
    return Verdict(float(is_right), letter or answer)


def _letter_in(answer: str, choices: Mapping[str, str]) -> str | None:
    """The letter with which an answer begins. Its own text may follow, and then a reason that leaves no doubt."""
    first_line, _, later = answer.partition("\n")
    parts = _LETTER.fullmatch(bare(first_line)) if len(first_line) < _LONGEST_LINE else None
    letter = parts[1].upper() if parts else ""
    if not parts or letter not in choices:
        return None
    rest = " ".join(parts[2].split())
    own = re.match(rf"\W{{0,3}}?{_as_words(choices[letter])}", rest, re.IGNORECASE) if choices[letter] else None
    if rest and choices[letter] and not own:
        return None
    reason = f"{rest[own.end() :] if own else rest}\n{later}"
    for other in choices.keys() - {letter}:
        text = f"|(?i:{_as_words(choices[other])})" if choices[other] else ""
        if re.search(rf"\b{other}\b|\b{other.lower()}\){text}", reason):
            return None
    return None if _DOUBT.search(reason) else letter


def _as_words(text: str) -> str:
    """A pattern for a choice's text, which is not a part of a longer word or number."""
    return rf"(?<![\w.-]){re.escape(' '.join(bare(text).split()))}(?!\w|[.,]\d)"


def _gaia(reply: str, case: Case) -> Verdict:
    """GAIA's official rule, in which the gold's form decides how it is compared."""
    *marked, answer = _GAIA_MARK.split(reply)
    answer = answer.strip().strip("* ") if marked else answer.strip()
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
        OptionError: It is neither, or the function does not take a reply and a row.
    """
    if isinstance(given, str) and ":" not in given:
        if given.lower() not in NAMED:
            raise OptionError(f"{unknown('check', given, NAMED)} Your own is module:function.")
        return NAMED[given.lower()]
    function = load_object(given) if isinstance(given, str) else given
    parameters: list[inspect.Parameter] = []
    with suppress(TypeError, ValueError):  # it is no function, or one without a signature
        parameters = list(inspect.signature(function).parameters.values())
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    if len(positional) < 2 or any(each.default is each.empty for each in positional[3:]):
        raise OptionError(f"A check is a function of (reply, row) or of (reply, row, tools), unlike {given!r:.80}.")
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
    return replies.boxed_answer(tagged) or (on_last_line[1].rstrip(". ").strip(" *") if on_last_line else tagged)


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
            raise OptionError(f"The check {name_of(function)} raised {error!r} on the reply {reply!r:.100}.") from error
        if not (isinstance(score, Real | np.bool_) and 0 <= float(score) <= 1):
            raise OptionError(f"The check {name_of(function)} gave {score!r:.60}. It must give a number from 0 to 1.")
        return Verdict(float(score), reply)

    return judge


async def _awaited(value: Awaitable[Any]) -> Any:
    return await value


def bare(text: str) -> str:
    """Without a full stop, or the quotes and emphasis around it. A text that is nothing else stays as it is."""
    inner = text.strip().removesuffix(".")
    for _ in range(_MOST_WRAPPINGS):
        if wrapped := _WRAPPED.fullmatch(inner):
            inner = (wrapped["marked"] or wrapped["quoted"] or wrapped["set"]).strip().removesuffix(".")
    return inner or text


def _plain(text: str) -> str:
    """One spelling for a text, for a whole number and for a JSON list, since each kind of file has its own."""
    plain = " ".join(bare(text).casefold().split())
    if plain.startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            return json.dumps(json.loads(plain), sort_keys=True)
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(plain)) else plain


def _as_float(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None
