"""Finding a boxed answer, and removing what is only presentation."""

import re
import unicodedata

BOX = "\\boxed{"

_BRACE = re.compile(r"\\.|[{}]", re.DOTALL)
_SIGNS = str.maketrans(
    {
        "\u2212": "-", "\u2013": "-", "\u00d7": "\\times ", "·": "\\cdot ", "⋅": "\\cdot ", "÷": "\\div ", "±": "\\pm ",
        "π": "\\pi ", "∞": "\\infty ", "\u222a": "\\cup ", "∩": "\\cap ", "≤": "\\le ", "≥": "\\ge ", "≠": "\\ne ",
        "⩽": "\\le ", "⩾": "\\ge ", "∈": "\\in ", "∅": "\\emptyset ", "°": "^\\circ ", "\u2044": "/", "θ": "\\theta ",
    }
)  # fmt: skip
_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\?\$|\\[()\[\]](?<!\\\\.)|\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![a-zA-Z])|\\!", ""),
        (r"(?<!\\)\\(?:[,;: ]|q?quad)|~", " "),
        (r"\\[dt]frac", r"\\frac"),
        (r"\^?\{?\\(?:textcirc|textdegree|degree)\}?|\^\{\\circ\}", r"^\\circ"),
        (r"√\s*(?:\(([^()]*)\)|([\d.]+|[a-z]))", r"\\sqrt{\1\2}"),
        (r"\\(?:text(?:bf|rm|it)|math(?:rm|bf)|mbox)\s*\{", r"\\text{"),
        (r"(?<=\d)\{,\}(?=\d{3})", ""),
        (r"\s+", " "),
    )
]
_SPACED_THOUSANDS = re.compile(r"-?\d{1,3}( \d{3})+(\.\d+)?")
_WRAPPED = re.compile(r"\\(?:text|boxed|fbox)\{(.*)\}")


def last_box(text: str) -> str | None:
    """The content of the last box. An earlier one was withdrawn, so it does not stand in for an unclosed one."""
    start = text.rfind(BOX)
    return None if start < 0 else _up_to_close(text[start + len(BOX) :])


def tidy(answer: str) -> str:
    answer = re.sub("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda match: f"^{{{match[0].translate(_RAISED)}}}", answer)
    answer = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", answer)
    answer = unicodedata.normalize("NFKC", answer).translate(_SIGNS)
    for pattern, replacement in _REWRITES:
        answer = pattern.sub(replacement, answer)
    answer = answer.strip().removesuffix(".").strip()
    while (wrapped := _WRAPPED.fullmatch(answer)) and _up_to_close(f"{wrapped[1]}}}") == wrapped[1]:
        answer = wrapped[1].strip().removesuffix(".")
    return answer.replace(" ", "") if _SPACED_THOUSANDS.fullmatch(answer) else answer


def _up_to_close(text: str) -> str | None:
    depth = 1
    for brace in _BRACE.finditer(text):
        depth += (brace[0] == "{") - (brace[0] == "}")
        if depth == 0:
            return text[: brace.start()]
    return None
