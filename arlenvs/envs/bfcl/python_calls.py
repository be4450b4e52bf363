"""Calls in Python's syntax, as the prompted form has them. They are read as the original does, and never run.

Python has values that JSON lacks, such as tuples, and the original's verdicts depend on them. A call that holds one
has its arguments once more under `literal`, as Python writes them.
"""

import ast
import json
import operator
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from arlenvs.core.calls import Call, calls_in

_UNREADABLE = (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError, MemoryError)
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.BitXor: operator.xor,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
}
# The most bits of a number, and the most characters of a repeated string or list, that arithmetic may give.
_LARGEST = 10_000
# Some releases of Python 3.11 fail if two threads build syntax trees at once.
_parsing = threading.Lock()


def read_calls(text: str) -> list[Call]:
    """The calls in a reply such as `[f(a=1), g()]`. There are none if any part of it cannot be read."""
    text = text.strip("`\n ")
    text = text if text.startswith("[") else f"[{text}"
    text = text if text.endswith("]") else f"{text}]"
    try:
        tree = parse(text)
        nodes = [tree] if isinstance(tree, ast.Call) else tree.elts if isinstance(tree, ast.List | ast.Tuple) else []
        return [_as_call(*_name_and_arguments(node)) for node in nodes]
    except _UNREADABLE:
        return []


def write_calls(calls: list[Call]) -> str:
    """The reverse of `read_calls`."""
    return f"[{', '.join(map(write_call, calls))}]"


def write_call(call: Call) -> str:
    """One call, as in `f(a=1, b='x')`."""
    arguments = _arguments_of(call)
    listed = (f"{key}={value!r}" for key, value in arguments.items()) if isinstance(arguments, dict) else ()
    return f"{call['name']}({', '.join(listed)})"


def decoded(command: str) -> list[Call]:
    """The calls of a command with their Python values. If one has no arguments to read, the original sees none."""
    calls = [call | {"arguments": _arguments_of(call)} for call in calls_in(command)]
    return calls if all(isinstance(call["arguments"], dict) for call in calls) else []


def is_nested_call(value: Any) -> bool:
    """`f(x=g(y=1))` is read as `x={"g": {"y": 1}}`, and a multi-turn task runs any dict of that shape as a call."""
    return isinstance(value, dict) and all(isinstance(item, dict) for item in value.values())


def parse(source: str) -> ast.expr:
    """The syntax tree of an expression."""
    with _parsing:
        return ast.parse(source, mode="eval").body


def _arguments_of(call: Call) -> Any:
    if isinstance(call.get("literal"), str):
        with suppress(*_UNREADABLE):
            return ast.literal_eval(parse(call["literal"]))
    return call["arguments"]


def _as_call(name: str, arguments: dict[Any, Any]) -> Call:
    as_json = json.loads(json.dumps(arguments, default=repr, skipkeys=True))
    is_plain = repr(as_json) == repr(arguments) and not any(map(_holds_nested_call, arguments.values()))
    return {"name": name, "arguments": as_json} | ({} if is_plain else {"literal": repr(arguments)})


def _holds_nested_call(value: Any) -> bool:
    return isinstance(value, dict) and (is_nested_call(value) or any(map(_holds_nested_call, value.values())))


def _name_and_arguments(node: ast.expr) -> tuple[str, dict[Any, Any]]:
    """Arguments without a name are dropped."""
    if not isinstance(node, ast.Call):
        raise ValueError("this is no call")
    parts: list[str] = []
    function = node.func
    while isinstance(function, ast.Attribute):
        parts.insert(0, function.attr)
        function = function.value
    name = ".".join([function.id, *parts] if isinstance(function, ast.Name) else parts)
    return name, {keyword.arg: _value(keyword.value) for keyword in node.keywords}


def _value(node: ast.expr | None) -> Any:
    match node:
        case ast.Constant(value=value):
            return "..." if value is Ellipsis else value
        case ast.UnaryOp(operand=ast.Constant(value=value)):
            return operator.neg(value)  # type: ignore[arg-type]  # whichever operator it is
        case ast.List(elts=items):
            return list(map(_value, items))
        case ast.Tuple(elts=items):
            return tuple(map(_value, items))
        case ast.Dict(keys=keys, values=values):
            return dict(zip(map(_value, keys), map(_value, values), strict=True))
        case ast.Name(id=name):
            return name
        case ast.Call(keywords=[]):
            return ast.unparse(node)
        case ast.Call():
            return dict([_name_and_arguments(node)])
        case ast.Subscript(value=container, slice=index):
            return f"{ast.unparse(container)}[{ast.unparse(index)}]"
        case ast.BinOp():
            return _arithmetic(node)
    raise ValueError("this is no value")


def _arithmetic(node: ast.expr) -> Any:
    """The original hands this to `eval`. Here it has literals and operators, and no names."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub | ast.UAdd):
        return -_arithmetic(node.operand) if isinstance(node.op, ast.USub) else +_arithmetic(node.operand)
    if not isinstance(node, ast.BinOp):
        return ast.literal_eval(node)
    left = _arithmetic(node.left)
    right = _arithmetic(node.right)
    if type(node.op) not in _OPERATORS or _size_of_result(left, node.op, right) > _LARGEST:
        raise ValueError("this is not worked out")
    return _OPERATORS[type(node.op)](left, right)


def _size_of_result(left: Any, operation: ast.operator, right: Any) -> float:
    if isinstance(left, int) and isinstance(right, int):
        is_power = isinstance(operation, ast.Pow) and abs(left) > 1
        return left.bit_length() * right if is_power else left.bit_length() + right.bit_length()
    if isinstance(operation, ast.Mod) and isinstance(left, str | bytes):  # a format can ask for any width
        return float("inf")
    if isinstance(operation, ast.Mult):
        for count, repeated in ((left, right), (right, left)):
            if isinstance(count, int) and isinstance(repeated, str | bytes | list | tuple):
                return count * len(repr(repeated))
    return 0
