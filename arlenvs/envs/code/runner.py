"""Runs inside a workspace, where it is sent as text. It reads one request as JSON, and imports nothing of ours.

The code under test never shares a process, or a workspace, with the assertions. `record` runs them on the reference
solution, to learn the arguments. `call` gives those to the model's code. `judge` runs the assertions on its results.
Only plain values cross between them, so an object that claims to equal everything does not.
"""

import io
import json
import os
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

_CONTAINERS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


class Opaque:
    """Stands for any other object, such as a match of a pattern. It equals nothing."""

    def __init__(self, is_true: bool) -> None:
        self._is_true = is_true

    def __bool__(self) -> bool:
        return self._is_true


def encode(value: Any) -> Any:
    """A value as JSON that keeps its type. A subclass becomes its built-in base."""
    if value is None or isinstance(value, (bool, str, float)):
        return value
    if isinstance(value, int):
        return ["int", hex(value)]
    if isinstance(value, complex):
        return ["complex", [value.real, value.imag]]
    if isinstance(value, (bytes, bytearray)):
        return ["bytes", value.hex()]
    if isinstance(value, dict):
        return ["dict", [[encode(key), encode(item)] for key, item in value.items()]]
    for name, kind in _CONTAINERS.items():
        if isinstance(value, kind):
            return [name, [encode(item) for item in value]]
    module = type(value).__module__
    if module == "numpy":
        return encode(value.tolist())
    if module in ("fractions", "decimal"):
        return [module, str(value)]
    if isinstance(value, (Iterator, range)) or type(value).__name__ in ("dict_keys", "dict_values", "deque"):
        return ["iterator", [encode(item) for item in value]]
    return ["opaque", bool(value)]


def decode(encoded: Any) -> Any:
    if not isinstance(encoded, list):
        return encoded
    kind, content = encoded
    if kind in _CONTAINERS or kind == "iterator":
        return _CONTAINERS.get(kind, iter)([decode(item) for item in content])
    makers: dict[str, Callable[[], Any]] = {
        "int": lambda: int(content, 16),
        "complex": lambda: complex(*content),
        "bytes": lambda: bytes.fromhex(content),
        "dict": lambda: {decode(key): decode(item) for key, item in content},
        "fractions": lambda: __import__("fractions").Fraction(content),
        "decimal": lambda: __import__("decimal").Decimal(content),
        "opaque": lambda: Opaque(bool(content)),
    }
    return makers[kind]()


def record(request: dict[str, Any]) -> Any:
    """The arguments of each call that the tests make. Their random numbers are seeded."""
    calls = []
    reference = _load(request["program"])[request["function"]]

    def recording(*arguments: Any, **named: Any) -> Any:
        calls.append(encode([arguments, named]))
        return reference(*arguments, **named)

    _test(request, recording)
    return calls


def call(request: dict[str, Any]) -> Any:
    """The result of each call, or the name of what it raised."""
    names = _load(request["program"])
    owner = names["Solution"]() if request.get("is_method") and "Solution" in names else None
    function = getattr(owner, request["function"]) if owner else names[request["function"]]
    outcomes: list[Any] = []
    for arguments, named in map(decode, request["calls"]):
        try:
            outcomes.append({"result": encode(function(*arguments, **named))})
        except Exception as error:
            outcomes.append({"raised": type(error).__name__})
    return outcomes


def judge(request: dict[str, Any]) -> Any:
    pending = iter(zip(request["calls"], request["outcomes"]))  # noqa: B905

    def replaying(*arguments: Any, **named: Any) -> Any:
        recorded, outcome = next(pending)
        assert decode(recorded) == [arguments, named] or recorded == encode([arguments, named])
        if "raised" in outcome:
            kind = getattr(sys.modules["builtins"], outcome["raised"], None)
            raise kind if isinstance(kind, type) and issubclass(kind, Exception) else Exception
        return decode(outcome["result"])

    _test(request, replaying)
    return True


def together(request: dict[str, Any]) -> Any:
    """For tests whose arguments are not plain values. The model's code could read the token, if it set out to."""
    token = request.pop("token")
    _load([*request["program"], request["tests"]])
    return token


def script(request: dict[str, Any]) -> Any:
    """What a whole program prints, whatever its exit code."""
    import tempfile  # on demand: it is slow to load

    for number in (0, 1):
        with tempfile.TemporaryFile() as file:
            os.dup2(file.fileno(), number)
    with open(0, "w", closefd=False) as given:
        given.write(request["input"])
    os.lseek(0, 0, os.SEEK_SET)
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = printed = open(1, "w", closefd=False)  # noqa: SIM115
    with suppress(SystemExit):
        _load(request["program"], "__main__")
    for thread in getattr(sys.modules.get("threading"), "enumerate", list)()[1:]:
        if not thread.daemon:  # contest programs often work in one, for its larger stack
            thread.join()
    for stream in (sys.stdout, printed):
        with suppress(ValueError, AttributeError):
            stream.flush()
    return os.pread(1, os.fstat(1).st_size, 0).decode(errors="replace")


def _load(parts: list[str], name: str = "solution") -> dict[str, Any]:
    module = sys.modules[name] = type(sys)(name)
    for part in parts:
        exec(compile(part, "solution.py", "exec", dont_inherit=True), vars(module))
    return vars(module)


def _test(request: dict[str, Any], function: Callable[..., Any]) -> None:
    """The tests may use helpers of the reference solution."""
    names = _load(request["program"], "tests")
    names[request["function"]] = function
    random.seed(0)
    exec(compile(request["tests"], "tests.py", "exec"), names)


def _serve(actions: dict[str, Callable[[dict[str, Any]], Any]]) -> None:
    request = json.load(sys.stdin)
    answer = io.FileIO(os.dup(1), "w")
    for number in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), number)
    text = json.dumps(actions[request["action"]](request))
    with io.BufferedWriter(answer) as stream:
        stream.write(text.encode())
    os._exit(0)


if __name__ == "__main__":
    _main = sys.modules["__main__"]  # kept alive, since `script` takes its name
    _serve({action.__name__: action for action in (record, call, judge, together, script)})
