"""Tasks of one file, and those whose tests call one function: HumanEval, HumanEvalFix and MBPP."""

import ast
import json
import re
import secrets
import shlex
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar

from arlenvs.envs.code import admission, builds, runner
from arlenvs.envs.code.benchmarks import local_image
from arlenvs.envs.code.problem import PLAIN_IMAGE, Attempt, NotAdmittedError, Problem, Row, Verdict, here_document
from arlenvs.errors import DataError
from arlenvs.workspaces.backends import Shell
from arlenvs.workspaces.changes import Change, Changes
from arlenvs.workspaces.interface import ROOT, Image

SOLUTION = f"{ROOT}/solution.py"

_FENCED = re.compile(
    r"(^[ \t]*)?```[ \t]*[\w+.-]*[ \t\r]*\n(.*?)(?:^[ \t]*```|```[ \t\r]*$|\Z)", re.DOTALL | re.MULTILINE
)
_START_SECONDS = 1  # for Python, on top of a benchmark's own limit
_REFERENCE_SECONDS = 60


class Program(Problem):
    """The answer is a reply with code, or else the file `solution.py` when it is submitted."""

    test_seconds: ClassVar[float]

    @property
    @abstractmethod
    def request(self) -> str:
        """What is asked, without a word on how to hand it in."""

    @property
    @abstractmethod
    def starter(self) -> str:
        """What the file holds at first."""

    @property
    @abstractmethod
    def reference(self) -> str:
        """A right file, or nothing if none is published."""

    @abstractmethod
    def passes(self, code: str) -> bool: ...

    @property
    def instruction(self) -> str:
        return f"{self.request}\n\nWrite your code in {SOLUTION} and submit. Hidden tests will check it."

    @property
    def one_turn_instruction(self) -> str:
        return f"{self.request}\n\nEnd your reply with all of your code in one Python code block."

    @cached_property
    def image(self) -> Image:
        if self.backend.is_local:
            return local_image([builds.python(None, with_pip=False)])
        return Image(self.setup.image or PLAIN_IMAGE, (builds.empty_root(),), variables=builds.VARIABLES)

    @property
    def first_changes(self) -> Changes:
        return (Change(SOLUTION, "file", content=self.starter.encode(errors="replace")),)

    def is_answer(self, reply: str) -> bool:
        """Whether a reply that calls no tool hands in code."""
        return bool(_FENCED.search(reply) or re.search(r"^(def|class) \w+.*:", reply, re.MULTILINE))

    def code_in(self, reply: str) -> str:
        """The last block of code, or the whole reply if it has none."""
        return (_blocks_in(reply) or [reply])[-1]

    def admit(self) -> None:
        """Nothing is built for it, and there is no gold to try."""

    def grade(self, attempt: Attempt) -> Verdict:
        files = (change.content for change in attempt.changes if change.path == SOLUTION and change.kind == "file")
        return self.grade_code(next(files, b"").decode("utf-8-sig", errors="replace"))

    def grade_code(self, code: str) -> Verdict:
        return Verdict(float(bool(code.strip()) and self.passes(code)), code)

    def gold_script(self, changes: Changes) -> str | None:
        return here_document(f"rm -rf {SOLUTION}; cat >{SOLUTION}", self.reference) if self.reference else None

    def ask(self, shell: Shell, action: str, seconds: float | None = None, **request: Any) -> Any:
        """The answer of `runner.py`, or None if it gives none."""
        limit = (seconds or self.setup.test_seconds or self.test_seconds) + _START_SECONDS
        with suppress(ValueError, RecursionError):  # the model's code may have written anything in place of a result
            result = shell.run(_runner_command(), json.dumps({"action": action, **request}).encode(), limit)
            return None if result.stopped_by else json.loads(result.output)
        return None

    def ask_anew(self, action: str, seconds: float | None = None, **request: Any) -> Any:
        with self.backend.open(self.image) as shell:
            return self.ask(shell, action, seconds, **request)


class _Function(Program):
    """Its tests are assertions about one function."""

    test_seconds = 10

    @property
    @abstractmethod
    def tests(self) -> str: ...

    @property
    def function(self) -> str:
        return self.row.text("entry_point")

    def parts(self, code: str) -> list[str]:
        """The pieces of Python that make up the program, with `code` as the last."""
        return [code]

    def code_in(self, reply: str) -> str:
        """A block after the answer may only show its use."""
        defining = [block for block in _blocks_in(reply) if self._is_defined_in(block)]
        return defining[-1] if defining else super().code_in(reply)

    def admit(self) -> None:
        self._calls  # noqa: B018

    def passes(self, code: str) -> bool:
        if self._calls is None:
            token = secrets.token_hex()
            return bool(self.ask_anew("together", program=self.parts(code), tests=self.tests, token=token) == token)
        outcomes = self.ask_anew("call", program=self.parts(code), function=self.function, calls=self._calls)
        if outcomes is None:
            return False
        return self._with_reference("judge", calls=self._calls, outcomes=outcomes) is True

    @cached_property
    def _calls(self) -> list[Any] | None:
        """The arguments that the tests pass, unless those are not plain values or there is no reference."""
        if not self.reference:
            return None
        calls: list[Any] | None = self._with_reference("record")
        if calls is None:
            raise NotAdmittedError(f"{self.id} is {admission.GOLD_FAILS}.", admission.GOLD_FAILS)
        return calls if calls and '["opaque", ' not in json.dumps(calls) else None

    def _with_reference(self, action: str, **more: Any) -> Any:
        program = self.parts(self.reference)
        return self.ask_anew(
            action, _REFERENCE_SECONDS, program=program, function=self.function, tests=self.tests, **more
        )

    def _is_defined_in(self, code: str) -> bool:
        return bool(re.search(rf"^(def\s+{re.escape(self.function)}\s*\(|{re.escape(self.function)}\s*=)", code, re.M))


class HumanEval(_Function):
    columns: ClassVar[Sequence[str]] = ("task_id", "prompt", "test", "entry_point")
    test_seconds = 3

    @property
    def request(self) -> str:
        return f"Complete this Python function.\n\n```python\n{self.starter.strip()}\n```"

    @property
    def starter(self) -> str:
        return self.head

    @property
    def head(self) -> str:
        """The imports, any helpers, and the function up to its body."""
        return self.row.text("prompt")

    @property
    def reference(self) -> str:
        solution = self.row.text("canonical_solution")
        return self.head + solution if solution else ""

    @property
    def tests(self) -> str:
        return f"{self.row.text('test')}\ncheck({self.function})"

    def parts(self, code: str) -> list[str]:
        """A whole function may rest on the prompt's imports and helpers. Anything else continues the prompt."""
        if not self._is_defined_in(code):
            return [self.head + code]
        before = re.split(rf"^def\s+{re.escape(self.function)}\s*\(", self.head, flags=re.MULTILINE)[0]
        return [before, code] if _parsed(before) else [code]


class HumanEvalFix(HumanEval):
    columns = ("task_id", "declaration", "buggy_solution", "test", "entry_point")
    test_seconds = 10

    @classmethod
    def tags_of(cls, row: Row) -> dict[str, str]:
        return {"bug_type": row.text("bug_type") or "unknown"}

    @property
    def request(self) -> str:
        """With its tests, as the benchmark's main form has it."""
        shown = f"{self.starter.strip()}\n\n\n{self.tests.strip()}"
        return f"The function {self.function} fails the tests below it. Mend the function.\n\n```python\n{shown}\n```"

    @property
    def starter(self) -> str:
        return self.head + self.row.text("buggy_solution")

    @property
    def head(self) -> str:
        return self.row.text("declaration")

    @property
    def tests(self) -> str:
        return self.row.text("test")


class Mbpp(_Function):
    columns = ("task_id", "code", "test_list")

    @classmethod
    def tags_of(cls, row: Row) -> dict[str, str]:
        if not row.data("test_list", list):
            raise DataError(f"{row.where}: test_list is empty, so any program would pass.")
        return {}

    @classmethod
    def split_of(cls, row: Row) -> str | None:
        if not row.text("task_id").isdecimal():
            return None
        ends = (("prompt", 10), ("test", 510), ("validation", 600))
        return next((split for split, last in ends if int(row.text("task_id")) <= last), "train")

    @property
    def request(self) -> str:
        """The text does not name the function, so one test is shown."""
        text = self.row.text("prompt") or self.row.text("text")
        return f"{text.strip()}\n\nYour Python code must pass this test:\n\n{self.row.data('test_list', list)[0]}"

    @property
    def starter(self) -> str:
        return ""

    @property
    def reference(self) -> str:
        return self.row.text("code")

    @property
    def tests(self) -> str:
        return "\n".join([*self._imports, self.row.text("test_setup_code"), *self.row.data("test_list", list)])

    @cached_property
    def function(self) -> str:
        """The reference's function that the tests call. With none or several, tests and code must run together."""
        defined = {node.name for node in _parsed(self.reference) or () if isinstance(node, ast.FunctionDef)}
        used = {node.id for top in _parsed(self.tests) or () for node in ast.walk(top) if isinstance(node, ast.Name)}
        return (defined & used).pop() if len(defined & used) == 1 else ""

    def parts(self, code: str) -> list[str]:
        return [*self._imports, code]

    @cached_property
    def _calls(self) -> list[Any] | None:
        return super()._calls if self.function else None

    @property
    def _imports(self) -> list[str]:
        return list(self.row.data("test_imports", list))


def _blocks_in(reply: str) -> list[str]:
    """Each without the indent of its own fence, as under an item of a list."""
    return [re.sub(f"^{indent}", "", code, flags=re.MULTILINE) for indent, code in _FENCED.findall(reply)]


def _parsed(code: str) -> Sequence[ast.stmt] | None:
    with suppress(SyntaxError, ValueError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(code).body
    return None


@cache
def _runner_command() -> str:
    """With a fixed hash seed, so that a program's verdict does not depend on the order of a set."""
    source = shlex.quote(Path(runner.__file__).read_text(encoding="utf-8"))
    return f"PYTHONHASHSEED=0 exec python -s -c {source} 2>/dev/null"
