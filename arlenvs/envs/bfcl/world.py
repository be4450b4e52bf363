"""The back ends of one multi-turn episode: calls run on them directly, and no two episodes share anything."""

import ast
import copy
import decimal
import inspect
import json
import pickle
import re
import threading
from collections.abc import Callable, Mapping
from contextlib import nullcontext, suppress
from functools import cache
from typing import Any, NamedTuple, Self

from arlenvs.core.calls import Call
from arlenvs.envs.bfcl.benchmark import Entry
from arlenvs.envs.bfcl.python_calls import is_nested_call, parse

FAILED = "Error during execution: "

_NOT_ALLOWED = ("kill", "exit", "quit", "remove", "unlink", "popen", "Popen", "run")
# These keep a precision or a weather report in their module, between working out a result and printing it.
_module_state = threading.RLock()
_LOCKS = {"MathAPI": _module_state, "VehicleControlAPI": _module_state}
# Two errors list a set, whose order differs from process to process.
_PRINTED_SET = re.compile(r'(?<=Invalid travel class\. Must be one of \{)[^}]*|(?<=Invalid fields for update: )[^"]*')
_MOST_DIGITS = 10_000
_MOST_REPEATS = 1_000_000


class _Method(NamedTuple):
    function: Callable[..., Any]
    parameters: Mapping[str, inspect.Parameter]  # without `self`


class World:
    """Each back end is loaded when it is first called, and copied when it is first called after a fork."""

    def __init__(self, entry: Entry, classes: Mapping[str, type]) -> None:
        self._entry = entry
        self._classes = classes
        self._backends: dict[str, Any] = {}
        self._unshared: set[str] = set()

    def fork(self) -> Self:
        """An independent copy."""
        self._unshared = set()
        twin = copy.copy(self)
        twin._backends = dict(self._backends)
        twin._unshared = set()
        return twin

    def run(self, call: Call) -> str:
        """The text that the original gives for a call."""
        try:
            owner = self._owner(call["name"])
            with _LOCKS.get(owner) or nullcontext(), decimal.localcontext():
                is_python = "literal" in call
                arguments = {
                    key: self._evaluated(value) if is_python else value for key, value in call["arguments"].items()
                }
                text = _as_text(self._call(call["name"], arguments))
        except Exception as error:
            return f"{FAILED}{error}"
        is_error = call["name"] in ("book_flight", "edit_ticket")
        return _PRINTED_SET.sub(lambda items: ", ".join(sorted(items[0].split(", "))), text) if is_error else text

    def equals(self, other: Self) -> bool:
        """Whether every public attribute of every back end is the same in both."""
        for name in self._backends.keys() | other._backends.keys():
            ours = vars(self._backend(name))
            theirs = vars(other._backend(name))
            try:
                if any(ours[key] != value for key, value in theirs.items() if not key.startswith("_")):
                    return False
            except RecursionError:  # a folder was moved into itself
                return False
        return True

    def read_gold(self, source: str) -> Call:
        """A call of a published answer, with a name for each argument."""
        node = parse(source)
        assert isinstance(node, ast.Call)
        assert isinstance(node.func, ast.Name)
        name = node.func.id
        parameters = _methods_of(self._classes[self._owner(name)])[name].parameters
        nodes = dict(zip(parameters, node.args, strict=False)) | {str(each.arg): each.value for each in node.keywords}
        return {"name": name, "arguments": {key: ast.literal_eval(value) for key, value in nodes.items()}}

    def _owner(self, function: str) -> str:
        for name in reversed(self._entry.backends):
            if function in _methods_of(self._classes[name]):
                return name
        first, *rest = function.split(".")
        if (called := rest[0] if rest else first) in _NOT_ALLOWED:
            raise NameError(f"Function call {called} is not allowed.")
        raise NameError(f"name {first!r:.200} is not defined")

    def _call(self, function: str, arguments: dict[str, Any]) -> Any:
        owner = self._owner(function)
        method = _methods_of(self._classes[owner])[function]
        if _is_too_large(function, arguments):
            raise OverflowError("the result would be too large.")
        # A list that is a default would otherwise be one list for all tweets of all episodes.
        fresh: dict[str, Any] = {key: [] for key, parameter in method.parameters.items() if parameter.default == []}
        if owner not in self._unshared:
            self._backends[owner] = copy_of(self._backends[owner]) if owner in self._backends else self._load(owner)
            self._unshared.add(owner)
        return method.function(self._backends[owner], **fresh | arguments)

    def _evaluated(self, value: Any) -> Any:
        """An argument of the prompted form, in which calls may be nested."""
        if is_nested_call(value):
            function, arguments = next(iter(value.items()))
            return self._call(function, {key: self._evaluated(item) for key, item in arguments.items()})
        return {str(key): self._evaluated(item) for key, item in value.items()} if isinstance(value, dict) else value

    def _backend(self, name: str) -> Any:
        if name not in self._backends:
            self._backends[name] = self._load(name)
            self._unshared.add(name)
        return self._backends[name]

    def _load(self, name: str) -> Any:
        backend = self._classes[name]()
        is_long = "long_context" in self._entry.category
        if hasattr(backend, "_load_scenario"):
            backend._load_scenario(copy_of(self._entry.config.get(name, {})), long_context=is_long)
        return copy_of(backend) if is_long else backend  # the padding has records that belong to its module


@cache
def _methods_of(backend: type) -> dict[str, _Method]:
    functions = {name: value for name, value in inspect.getmembers(backend, inspect.isfunction) if name[0] != "_"}
    return {
        name: _Method(function, dict(list(inspect.signature(function).parameters.items())[1:]))
        for name, function in functions.items()
    }


def copy_of(value: Any) -> Any:
    """A deep copy, much quicker than `copy.deepcopy`."""
    return pickle.loads(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))


def _is_too_large(function: str, arguments: Mapping[str, Any]) -> bool:
    """Whether one operation of Python's would run for minutes, where no time limit can reach it."""
    match function, arguments:
        case "power", {"base": int(base), "exponent": int(exponent)}:
            return exponent * (base.bit_length() - 1) > 4 * _MOST_DIGITS
        case "round_number", {"number": int(), "decimal_places": int(places)}:
            return -places > _MOST_DIGITS
        case "logarithm" | "square_root", {"precision": precision}:
            with suppress(TypeError, ValueError):  # mpmath takes a string too
                return float(precision) > _MOST_DIGITS
        case "place_order", {"price": str() | bytes() | list() | tuple() as text, "amount": int(times)}:
            return times * len(text) > _MOST_REPEATS
        case "place_order", {"price": int(times), "amount": str() | bytes() | list() | tuple() as text}:
            return times * len(text) > _MOST_REPEATS
    return False


def _as_text(result: Any) -> str:
    if type(result) is dict:
        with suppress(TypeError, ValueError):
            return json.dumps(result)
    return str(result)
