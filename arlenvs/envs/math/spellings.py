"""Other ways to write the same answer, for the kinds that Math-Verify wrongly rejects."""

import ast
import math
import re
from collections.abc import Iterator
from decimal import Decimal

_SYMBOLS = r"[kcmd]m|[km]g|m[lL]|ft|in|km/h|m/s"
# Words that change a number, or offer another, are no unit.
_WORD = r"(?!(?:or|and|not|maybe|plus|minus|times|squared|cubed|pi|sin|cos|tan|log)\b)[a-zA-Z]"
_UNIT = re.compile(
    rf"(?<=[\d}})i])(?:\s*\\text\{{(?:[ ./]*+{_WORD}++){{1,4}}[ .]*\}}"
    rf"|(?<=[\d}})])(?:(?: {_WORD}{{3,}}+){{1,3}}| ?(?:{_SYMBOLS})| [mgL]))"
    r"(?:\^\{?([23])\}?)?$"
)
_QUANTIFIER = re.compile(r",?\s*\\text\{\s*for (?:all|any|every|some)\b[^,=]*(?=,|$)")
_SET_BUILDER = re.compile(r"\\\{\s*[a-z](?:\s*\\in\s*\\mathbb\{R\})?\s*(?:\||\\mid|:)(.*)\\\}")
_COLUMN = re.compile(r"\\begin\{[pb]matrix\}([^&]*)\\end\{[pb]matrix\}")
_LABEL = re.compile(r"\s*(?:\\text\{[\w ]+\}|\\?[A-Za-z]+(?:_\{?\w+\}?)?(?:\([\w ]+\))?)\s*[=:]")
_DEGREES = re.compile(r"(?:\w\s*=\s*)?(-?[\d.]+)\s*\^\\circ")
_ARGUMENT = re.compile(r"^[a-zA-Z]\(([a-z])\)\s*=")
_MULTIPLE_OF_PI = re.compile(r"(?<![a-z])([kmn])\s*\\pi|\\pi\s*([kmn])(?![a-z])")
_LETTER = r"(?<![a-zA-Z\\]){}(?![a-zA-Z])"

_LOOKS_LIKE_PYTHON = r"[*&]|\b(pi|oo|inf|I|[A-Za-z]{2}\w*(?=\())\b|^\[?\{.*\}\]?$|\dj\b|\de[-+]?\d+$"
_BRACKETS = {ast.Lt: "()", ast.LtE: "[]"}
_CONSTANTS = {"pi": "\\pi", "oo": "\\infty", "inf": "\\infty", "E": "e", "I": "i", "theta": "\\theta"}
_OPERATORS = {
    ast.Add: "{}+{}",
    ast.Sub: "{}-({})",
    ast.Mult: "({})\\cdot({})",
    ast.Div: "\\frac{{{}}}{{{}}}",
    ast.Pow: "({})^{{{}}}",
}
_FUNCTIONS = {
    ("sqrt", 1): "\\sqrt{{{}}}", ("exp", 1): "e^{{{}}}", ("log", 1): "\\ln({})", ("abs", 1): "|{}|",
    ("Abs", 1): "|{}|",
    ("factorial", 1): "({})!", ("binomial", 2): "\\binom{{{}}}{{{}}}", ("Eq", 2): "{}={}", ("Interval", 2): "[{},{}]",
    ("Rational", 2): "\\frac{{{}}}{{{}}}", ("Fraction", 2): "\\frac{{{}}}{{{}}}", ("float64", 1): "{}",
    ("int64", 1): "{}",
    ("open", 2): "({},{})", ("Lopen", 2): "({},{}]", ("Ropen", 2): "[{},{})", ("ln", 1): "\\ln({})",
    ("floor", 1): "\\lfloor {}\\rfloor",
    **{(name, 1): f"\\{name}({{}})" for name in ("sin", "cos", "tan", "cot", "sec", "csc")},
    **{(f"a{name}", 1): f"\\arc{name}({{}})" for name in ("sin", "cos", "tan")},
}  # fmt: skip


def readings(answer: str, gold: str) -> Iterator[tuple[str, str]]:
    """Pairs of LaTeX to compare. The answer is right if any pair is equal."""
    units = _UNIT.search(answer), _UNIT.search(gold)
    if units[0] and units[1] and len({units[0][1], units[1][1]} - {None}) > 1:  # an area against a volume
        return
    answer, gold = _bare(answer), _bare(gold)
    # A gold in square brackets is an interval. An answer's may be a Python list, if the gold is a plain one.
    gold_is_plain = not re.search(r"[\[\]()<>]|\\[lg]e", re.sub(r"\([^(),]*\)", "", gold))
    answer, gold = _from_python(answer, gold_is_plain and answer.startswith("[")), _from_python(gold, False)
    values = _unlabelled(answer), _unlabelled(gold)
    if not (values[0] and gold.startswith("(") and "=" not in gold):
        yield answer, gold
    if "\\pi" in answer + gold:
        yield _in_radians(answer), _in_radians(gold)
    if gold.endswith("\\%") and "%" not in answer:
        yield f"100\\cdot({answer})", gold.removesuffix("\\%")
    if renamed := _with_golds_letter(answer, gold):
        yield renamed, gold
    if bool(_COLUMN.fullmatch(answer)) != bool(_COLUMN.fullmatch(gold)):
        yield _as_tuple(answer), _as_tuple(gold)
    # Labels fix an order, so these are compared as tuples, where a bare list would be a set.
    if (values[0] is None) != (values[1] is None):
        yield _bracketed(values[0] or answer), _bracketed(values[1] or gold)


def words(text: str) -> str | None:
    """An answer that is only words, without their case or the way that they are listed."""
    plain = re.sub(r"\\text\{([^{}]*)\}", r" \1 ", text).lower()
    return (
        ",".join(sorted(" ".join(item.split()) for item in re.split(r",? and |,", plain)))
        if re.fullmatch(r"[a-z ,']*[a-z]{3}[a-z ,']*", plain)
        else None
    )


def _bare(text: str) -> str:
    text = _QUANTIFIER.sub("", _UNIT.sub("", text)).strip()
    text = re.sub(r",\s*\\text\{\s*and\s*\}", ",", text)
    text = re.sub(r"(?<![\d.])(\d+) (\d+)/(\d+)$", r"\1\\frac{\2}{\3}", text)
    text = re.sub(r"(\\frac\{[^{}]*\})\s*(\w)", r"\1{\2}", text)
    builder = _SET_BUILDER.fullmatch(text)
    return builder[1] if builder else text


def _in_radians(text: str) -> str:
    degrees = _DEGREES.fullmatch(text)
    return f"\\frac{{{degrees[1]}\\pi}}{{180}}" if degrees else text


def _with_golds_letter(answer: str, gold: str) -> str | None:
    """The name of a function's argument, or of the integer in `k pi`, is free."""
    for pattern in (_ARGUMENT, _MULTIPLE_OF_PI):
        ours, theirs = pattern.search(answer), pattern.search(gold)
        if ours and theirs:
            old, new = ours[ours.lastindex or 0], theirs[theirs.lastindex or 0]
            if not re.search(_LETTER.format(new), answer):
                return re.sub(_LETTER.format(old), new, answer)
    return None


def _as_tuple(text: str) -> str:
    column = _COLUMN.fullmatch(text)
    return "({})".format(",".join(filter(str.strip, column[1].split("\\\\")))) if column else text


def _bracketed(values: str) -> str:
    return values if values.startswith("(") and values.endswith(")") else f"({values})"


def _unlabelled(text: str) -> str | None:
    """The values of `a = 1, b = 2`."""
    parts = text.split(",")
    labels = [label[0].strip() for part in parts if (label := _LABEL.match(part))]
    if len(parts) < 2 or len(set(labels)) != len(parts):
        return None
    pairs = list(zip(labels, parts, strict=True))
    if all(label.rstrip(" =") in "xyz" for label in labels):  # coordinates have an order of their own
        pairs.sort()
    return ",".join(part.strip().removeprefix(label) for label, part in pairs)


def _from_python(text: str, is_list: bool) -> str:
    """LaTeX for what `print` makes of a sympy value. The text is parsed, and never evaluated."""
    if "\\" in text or not (is_list or re.search(_LOOKS_LIKE_PYTHON, text)):
        return text
    try:
        tree = ast.parse(text.replace("^", "**"), mode="eval").body
        return ",".join(map(_latex, tree.elts)) if is_list and isinstance(tree, ast.List) else _latex(tree)
    except (SyntaxError, ValueError, KeyError, OverflowError, RecursionError, MemoryError):
        return text


def _interval(low: ast.Compare, high: ast.Compare) -> str:
    """sympy prints a solved inequality as `(1 < x) & (x <= 2)`."""
    if len(low.ops + high.ops) != 2 or ast.dump(low.comparators[0]) != ast.dump(high.left):
        raise ValueError("not one variable between two ends")
    opening, closing = _BRACKETS[type(low.ops[0])][0], _BRACKETS[type(high.ops[0])][1]
    return f"{opening}{_latex(low.left)},{_latex(high.comparators[0])}{closing}"


def _latex(node: ast.expr) -> str:
    match node:
        case ast.Constant(value=int() | float() as value) if math.isfinite(value):
            return format(Decimal(str(value)), "f")
        case ast.Constant(value=complex() as imaginary):
            return f"{imaginary.imag!r}".removesuffix(".0") + "i"
        case ast.BinOp(left=ast.Compare() as low, op=ast.BitAnd(), right=ast.Compare() as high):
            return _interval(low, high)
        case ast.Dict(values=[only]):
            return _latex(only)
        case ast.Call(func=ast.Name(id="Union"), args=parts):
            return "\\cup".join(map(_latex, parts))
        case ast.Name(id=name) | ast.Attribute(attr=name) if name in _CONSTANTS or len(name) == 1:
            return _CONSTANTS.get(name, name)
        case ast.UnaryOp(op=ast.USub(), operand=ast.BinOp() as operand):
            return f"-({_latex(operand)})"
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return f"-{_latex(operand)}"
        case ast.BinOp(left=left, op=operator, right=right):
            return _OPERATORS[type(operator)].format(_latex(left), _latex(right))
        case ast.Call(func=ast.Name(id="Matrix"), args=[ast.List(elts=rows)]):
            lines = (_latex(row).strip("[]").replace(",", "&") for row in rows)
            return "\\begin{pmatrix}" + "\\\\".join(lines) + "\\end{pmatrix}"
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=arguments):
            return _FUNCTIONS[name, len(arguments)].format(*map(_latex, arguments))
        case ast.Tuple(elts=items) | ast.List(elts=items) | ast.Set(elts=items):
            brackets = {ast.Tuple: "({})", ast.List: "[{}]", ast.Set: "\\{{{}\\}}"}[type(node)]
            return brackets.format(",".join(map(_latex, items)))
    raise ValueError("not mathematics")
