"""LiveCodeBench: problems of programming contests, whose outputs we compare outside the workspace."""

import base64
import io
import json
import pickle
import re
import zlib
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any, NoReturn

from arlenvs.envs.code import runner
from arlenvs.envs.code.problem import Row
from arlenvs.envs.code.programs import Program
from arlenvs.errors import DataError
from arlenvs.workspaces.backends import Shell

_MOST_TEST_BYTES = 1 << 30
# What LiveCodeBench imports before every program, in its order: later names hide earlier ones.
_CONTEST_MODULES = (
    *("string", "re", "datetime", "collections", "heapq", "bisect", "copy", "math", "random", "statistics"),
    *("itertools", "functools", "operator", "io", "sys", "json"),
)
_CONTEST_IMPORTS = "\n".join(
    [
        *(f"from {module} import *" for module in (*_CONTEST_MODULES, "builtins", "typing")),
        f"import {', '.join(_CONTEST_MODULES)}",
        "sys.setrecursionlimit(50000)",
    ]
)


class LiveCodeBench(Program):
    """The expected outputs never enter a workspace."""

    columns = ("question_id", "question_content", "public_test_cases", "private_test_cases")
    has_gold = False
    test_seconds = 6

    @classmethod
    def tags_of(cls, row: Row) -> dict[str, str]:
        tags = {name: row.text(name) for name in ("platform", "difficulty")} | {"month": row.text("contest_date")[:7]}
        return {name: value for name, value in tags.items() if value}

    @property
    def request(self) -> str:
        if self._method:
            form = f"Solve it in Python, beginning with this:\n\n```python\n{self.starter.rstrip()}\n```"
        else:
            form = "Solve it with a Python program that reads standard input and writes standard output."
        return f"{self.row.text('question_content').strip()}\n\n{form}"

    @property
    def starter(self) -> str:
        return self.row.text("starter_code")

    @property
    def reference(self) -> str:
        return ""

    def admit(self) -> None:
        self._cases()

    def passes(self, code: str) -> bool:
        with self.backend.open(self.image) as shell:
            check = self._returns_right if self._method else self._prints_right
            return all(check(shell, [_CONTEST_IMPORTS, code], given, wanted) for given, wanted in self._cases())

    @property
    def _method(self) -> str:
        return str(self.row.data("metadata", dict).get("func_name") or "")

    def _cases(self) -> list[tuple[str, str]]:
        """Not kept, since one task's can take hundreds of megabytes."""
        private = self.row.values["private_test_cases"]
        try:
            if isinstance(private, str) and private.strip() and not private.lstrip().startswith("["):
                private = _unpack_tests(private)
            more = json.loads(private) if isinstance(private, str) and private.strip() else private or []
            cases = [(case["input"], case["output"]) for case in (*self.row.data("public_test_cases", list), *more)]
        except (ValueError, LookupError, TypeError, EOFError, zlib.error, pickle.UnpicklingError) as error:
            raise DataError(f"{self.row.where}: its test cases cannot be read ({error}).") from None
        if not cases:
            raise DataError(f"{self.row.where} has no test cases, so any program would pass.")
        return cases

    def _returns_right(self, shell: Shell, program: list[str], given: str, wanted: str) -> bool:
        arguments = runner.encode([[json.loads(line) for line in given.split("\n")], {}])
        expected = json.loads(wanted)
        outcomes = self.ask(shell, "call", program=program, function=self._method, is_method=True, calls=[arguments])
        with suppress(Exception):  # the model's code may have written anything in place of the answer
            if re.search(r'\["(fractions|decimal)"', json.dumps(outcomes)):  # a short one can take hours to expand
                return False
            result = runner.decode(outcomes[0]["result"])
            return bool((list(result) if isinstance(result, tuple) else result) == expected)
        return False

    def _prints_right(self, shell: Shell, program: list[str], given: str, wanted: str) -> bool:
        printed = self.ask(shell, "script", program=program, input=given)
        if not isinstance(printed, str):
            return False
        lines, wanted_lines = ([line.strip() for line in text.strip().split("\n")] for text in (printed, wanted))
        return len(lines) == len(wanted_lines) and all(map(_is_same_line, lines, wanted_lines))


def _is_same_line(line: str, wanted: str) -> bool:
    """As text, or as exact decimals."""
    with suppress(InvalidOperation):
        return line == wanted or list(map(Decimal, line.split())) == list(map(Decimal, wanted.split()))
    return False


class _OnlyData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"they name the code {module}.{name}, which is never run")


def _unpack_tests(packed: str) -> Any:
    inflater = zlib.decompressobj()
    pickled = inflater.decompress(base64.b64decode(packed), _MOST_TEST_BYTES)
    if inflater.unconsumed_tail:
        raise ValueError(f"they are over {_MOST_TEST_BYTES >> 30} GB")
    return _OnlyData(io.BytesIO(pickled)).load()
