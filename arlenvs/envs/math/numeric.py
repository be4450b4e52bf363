"""When two real numbers count as the same answer."""

import re
from fractions import Fraction

_PLAIN_DECIMAL = re.compile(r"[-+]?([\d,]*)\.(\d+)")
# Six decimals, as Math-Verify has it, and five digits, or all tiny numbers would be alike.
_ABSOLUTE, _RELATIVE = Fraction(1, 10**6), Fraction(1, 10**5)
_FLOAT_NOISE = Fraction(1, 10**15)


def same_number(answer: Fraction, gold: Fraction, answer_text: str, gold_text: str) -> bool:
    """Exact forms must be equal. A decimal may be a float's printout, and a decimal gold may have been rounded."""
    if answer == gold:
        return True
    gap, has_decimal = abs(answer - gold), "." in answer_text or "." in gold_text
    if has_decimal and gap <= min(_ABSOLUTE / 2, _RELATIVE * abs(gold)):
        return True
    if has_decimal and answer.denominator > 1 and gap <= _FLOAT_NOISE * abs(gold) and gap < Fraction(1, 100):
        return True
    rounded, written = _PLAIN_DECIMAL.fullmatch(gold_text), _PLAIN_DECIMAL.fullmatch(answer_text)
    if not rounded or len(rounded[2]) < 2 or len((rounded[1] + rounded[2]).strip("0,")) < 3:
        return False
    if rounded[2].endswith(("0", "5")):  # such as 1.25 or 12.50, which are nearly always exact
        return False
    # Only an answer that a short decimal cannot express gives a reason for the gold to have been rounded.
    is_endless = len(written[2]) >= len(rounded[2]) + 6 if written else 10**30 % answer.denominator != 0
    return is_endless and gap <= Fraction(1, 2 * 10 ** len(rounded[2]))
