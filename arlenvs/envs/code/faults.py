"""Small faults that could be made in a Python file. Each changes as little text as it can, so nothing marks it out."""

import ast
import re
import warnings
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

# Each of these can be undone by another fault of the same list.
REVERSIBLE = ("operator", "operands", "constant", "condition", "branches", "builtin")

_OPERATORS = {
    "+": ("-",),
    "-": ("+",),
    "*": ("//",),
    "//": ("*", "%", "/"),
    "/": ("//",),
    "%": ("//",),
    "&": ("|",),
    "|": ("&",),
    "<<": (">>",),
    ">>": ("<<",),
    "<": ("<=", ">"),
    "<=": ("<", ">="),
    ">": (">=", "<"),
    ">=": (">", "<="),
    "==": ("!=",),
    "!=": ("==",),
    "is": ("is not",),
    "is not": ("is",),
    "in": ("not in",),
    "not in": ("in",),
    "and": ("or",),
    "or": ("and",),
    "+=": ("-=",),
    "-=": ("+=",),
}
_BUILTINS = {"min": "max", "max": "min", "any": "all", "all": "any"}
_ONLY_AN_OPERATOR = re.compile(rb"[\s)\\]*([^\s()#\\]+(?: not| in)?)[\s(\\]*")
_ATOMS = (ast.Name, ast.Constant, ast.Attribute, ast.Call, ast.Subscript)
_REMOVABLE = (ast.Assign, ast.AugAssign, ast.Delete, ast.If, ast.For, ast.While, ast.Raise, ast.Break, ast.Continue)


class Fault(NamedTuple):
    kind: str
    start: int  # in bytes
    end: int
    text: bytes

    def apply(self, source: bytes) -> bytes:
        return source[: self.start] + self.text + source[self.end :]


def faults_in(source: bytes) -> list[Fault]:
    """Those in functions, in the order of the file. A few may not parse. A file that is not UTF-8 has none."""
    tree = _parse(source)
    if tree is None:
        return []
    finder = _Finder(source)
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    nodes = dict.fromkeys(node for function in functions for node in _code_of(function))
    found = {fault[1:]: fault for node in nodes for fault in finder.faults(node)}
    return [fault for _, fault in sorted(found.items()) if fault.text != source[fault.start : fault.end]]


def is_valid(source: bytes) -> bool:
    return _parse(source) is not None


def _parse(source: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(source.decode())
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def _code_of(top: ast.AST) -> Iterator[ast.AST]:
    """Without annotations, which do nothing, or f-strings, whose positions differ between releases of Python."""
    pending = [top]
    while pending:
        node = pending.pop()
        yield node
        notes = (getattr(node, "annotation", None), getattr(node, "returns", None))
        pending += (
            each for each in ast.iter_child_nodes(node) if each not in notes and type(each) is not ast.JoinedStr
        )


class _Finder:
    def __init__(self, source: bytes) -> None:
        self._source = source
        self._line_starts = [0, *accumulate(map(len, source.splitlines(keepends=True)))]

    def faults(self, node: ast.AST) -> Iterator[Fault]:
        for left, right in _operands(node):
            yield from self._other_operators(left, right)
        if isinstance(node, ast.If | ast.While | ast.IfExp):
            yield from self._flipped(node.test)
        for block in (getattr(node, "body", None), getattr(node, "orelse", None)):
            if isinstance(block, list):
                yield from self._in_block(block)
        match node:
            case ast.BinOp(op=ast.Sub() | ast.Div() | ast.FloorDiv() | ast.Mod() | ast.Pow() | ast.Add()):
                yield from self._swapped("operands", node.left, node.right)
            case ast.IfExp():
                yield from self._swapped("branches", node.body, node.orelse)
            case ast.Constant(value=bool(value)):
                yield self._instead("constant", node, str(not value).encode())
            case ast.Constant(value=int(value)):
                others = (other for other in (value - 1, value + 1) if other >= 0)
                yield from (self._instead("constant", node, b"%d" % other) for other in others)
            case ast.Call(func=ast.Name(id=name)) if name in _BUILTINS:
                yield self._instead("builtin", node.func, _BUILTINS[name].encode())
            case ast.Call(func=ast.Attribute(value=ast.Call() as inner)):
                yield self._instead("chain", node, self._text(inner))
            case ast.Call(args=[first, second, *_]):
                yield from self._swapped("arguments", first, second)

    def _other_operators(self, left: ast.expr, right: ast.expr) -> Iterator[Fault]:
        between = _ONLY_AN_OPERATOR.fullmatch(self._source, self._span(left)[1], self._span(right)[0])
        for other in _OPERATORS.get(between[1].decode(), ()) if between else ():
            assert between
            yield Fault("operator", *between.span(1), other.encode())

    def _flipped(self, test: ast.expr) -> Iterator[Fault]:
        if isinstance(test, ast.UnaryOp) and isinstance(test.op, ast.Not) and isinstance(test.operand, _ATOMS):
            yield self._instead("condition", test, self._text(test.operand))
        elif isinstance(test, _ATOMS) and not isinstance(test, ast.Constant):
            yield self._instead("condition", test, b"not " + self._text(test))

    def _swapped(self, kind: str, first: ast.expr, second: ast.expr) -> Iterator[Fault]:
        if isinstance(first, _ATOMS) and isinstance(second, _ATOMS):
            (start, gap_start), (gap_end, end) = self._span(first), self._span(second)
            yield Fault(kind, start, end, self._text(second) + self._source[gap_start:gap_end] + self._text(first))

    def _in_block(self, block: list[ast.stmt]) -> Iterator[Fault]:
        """A statement is dropped, or two change places."""
        alone = {statement: lines for statement in block if (lines := self._whole_lines(statement))}
        for statement, (start, end) in alone.items():
            is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
            if len(block) > 1 and (is_call or isinstance(statement, _REMOVABLE)):
                yield Fault("removal", start, end, b"")
        for (first, (start, middle)), (second, (resumed, end)) in pairwise(alone.items()):
            if middle == resumed and isinstance(first, _REMOVABLE) and isinstance(second, _REMOVABLE):
                yield Fault("order", start, end, self._source[middle:end] + self._source[start:middle])

    def _whole_lines(self, statement: ast.stmt) -> tuple[int, int] | None:
        start, end = self._span(statement)
        first = self._line_starts[statement.lineno - 1]
        last = self._line_starts[statement.end_lineno or 0]
        rest = self._source[end:last]
        is_alone = not self._source[first:start].strip() and rest.endswith(b"\n") and b";" not in rest
        return (first, last) if is_alone else None

    def _instead(self, kind: str, node: ast.expr, text: bytes) -> Fault:
        return Fault(kind, *self._span(node), text)

    def _text(self, node: ast.expr) -> bytes:
        return self._source[slice(*self._span(node))]

    def _span(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        end = self._line_starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
        return self._line_starts[node.lineno - 1] + node.col_offset, end


def _operands(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Each pair with an operator between them."""
    match node:
        case ast.BinOp():
            yield node.left, node.right
        case ast.AugAssign():
            yield node.target, node.value
        case ast.Compare():
            yield from pairwise([node.left, *node.comparators])
        case ast.BoolOp():
            yield from pairwise(node.values)
