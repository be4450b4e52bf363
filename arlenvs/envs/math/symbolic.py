"""The comparison through Math-Verify. It can hang or eat memory, so it runs only in a grader's worker."""

import logging
import re
from dataclasses import replace
from fractions import Fraction
from typing import Any

import sympy
from math_verify import LatexExtractionConfig, parse, verify

from arlenvs.envs.math.numeric import same_number
from arlenvs.envs.math.spellings import readings, words

_DIGITS = 60
# What the parser drops or adds up: alternatives, numbers inside text, and numbers side by side.
_EXTRAS = re.compile(r"\bor\b|\\boxed|;|\\text\{[^}]*\d|(?<![\w^_}.])(?<!frac )\d+ \d+(?![\d/])")
# A number's base and a time of day, which it would ignore and divide.
_LITERALS = (re.compile(r"\d_\{?(\d+)\}?$"), re.compile(r"^(\d\d?:\d\d)\b"))
_SAMPLES = (
    r"\frac{\sqrt{2}}{3}+\pi", r"x^2-2x+1=0", r"(-\infty,3]\cup(4,5)", r"\{1,2.5\}", r"2\sin(x)+e^{3}i", r"1<x\le 2",
    r"\begin{pmatrix}1&2\\3&4\end{pmatrix}", r"(1,-2)", r"10\%", r"3\text{ cm}", r"f(x)=\log_2(x)",
    r"(a+b)\cdot(2)^{n}",
)  # fmt: skip


def same(answer: str, gold: str) -> bool:
    said, meant = words(answer), words(gold)
    # As products of letters, `east` would equal `seat`.
    if said and meant and (said == meant or len(meant) > 3):
        return said == meant
    for pair in readings(answer, gold):
        try:
            if _equal(*pair):
                return True
        except MemoryError:
            raise
        except Exception:  # sympy raises all kinds on nonsense, which is simply not the answer
            continue
    return False


def warm_up() -> None:
    """The parser learns as it goes, and every comparison's process inherits what it has learnt here."""
    logging.disable(logging.CRITICAL)
    for sample, other in zip(_SAMPLES, reversed(_SAMPLES), strict=True):
        same(sample, other)


def _equal(answer_text: str, gold_text: str) -> bool:
    answer, gold = _parse(answer_text), _parse(gold_text)
    if answer is None or gold is None or _is_misread(answer_text, gold_text, answer):
        return False
    values = _value(answer), _value(gold)
    if values[0] is not None and values[1] is not None and "%" not in answer_text + gold_text:
        # Math-Verify rounds to six decimals first, which makes all tiny numbers equal.
        gap = abs(values[0] - values[1])
        if 0 < gap <= abs(values[1]) / 10 ** (_DIGITS - 10):
            return _is_zero(answer - gold)
        return same_number(values[0], values[1], answer_text, gold_text)
    return bool(verify(gold, answer, timeout_seconds=None, allow_set_relation_comp=True))


def _parse(text: str) -> Any:
    """Only as LaTeX: Math-Verify's reader of plain expressions calls `eval`."""
    usual = LatexExtractionConfig().normalization_config
    # Its own removal of units also drops variables, as in `5t`.
    config = [LatexExtractionConfig(boxed_match_priority=0, normalization_config=replace(usual, units=False))]
    found = parse(
        f"\\boxed{{{text}}}", config, fallback_mode="no_fallback", extraction_mode="first_match", parsing_timeout=None
    )
    if not found:
        return None
    # The parser reads `i` as a variable, and gives variables other assumptions when it stands alone.
    symbols = getattr(found[0], "free_symbols", ())
    if any(symbol.name == "i" for symbol in symbols):
        return found[0].xreplace({s: sympy.I if s.name == "i" else sympy.Symbol(s.name, real=True) for s in symbols})
    return found[0]


def _is_misread(answer_text: str, gold_text: str, answer: Any) -> bool:
    """Whether Math-Verify would overlook a difference."""
    if (
        isinstance(answer, sympy.Expr | sympy.Equality)
        and _EXTRAS.search(answer_text)
        and not _EXTRAS.search(gold_text)
    ):
        return True
    if re.fullmatch(r"\[[^,]*,[^,]*\]", gold_text) and not re.search(r"[\[<>]|\\[lg]e", answer_text):
        return True  # two numbers are not an interval
    found = ((literal.search(answer_text), literal.search(gold_text)) for literal in _LITERALS)
    return any(ours and theirs and ours[1] != theirs[1] for ours, theirs in found)


def _value(expression: Any) -> Fraction | None:
    """A real number's value, exact if it is rational or a decimal."""
    if not (isinstance(expression, sympy.Expr) and expression.is_number):
        return None
    try:
        exact = expression.xreplace(
            {number: sympy.Rational(str(number)) for number in expression.atoms(sympy.Float)}
        ).doit()
        return Fraction(exact.p, exact.q) if exact.is_Rational else Fraction(str(exact.evalf(_DIGITS)))
    except (ValueError, TypeError, ArithmeticError):
        return None


def _is_zero(difference: Any) -> bool:
    """For numbers that agree in fifty digits: large ones may still differ further on."""
    difference = sympy.nsimplify(difference, rational=True).doit()
    return bool(difference == 0 if difference.is_Rational else difference.equals(0) is not False)
