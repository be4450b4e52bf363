"""A repository to repair. An attempt is graded as a patch, in a fresh workspace, by tests that it could not touch."""

import os
import re
import secrets
import shlex
import threading
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple

from arlenvs.envs.code import admission, builds, logs
from arlenvs.envs.code.patches import in_repository, patches_of, paths_in
from arlenvs.envs.code.problem import Attempt, NotAdmittedError, Problem, Row, Setup, Verdict, here_document
from arlenvs.workspaces.backends import Shell
from arlenvs.workspaces.changes import Changes
from arlenvs.workspaces.interface import ROOT, CommandResult, Image

APPLY = "git apply --whitespace=nowarn"

_INSTRUCTION = (
    f"The repository in {ROOT} has the problem that is described below. Change its source code to solve it, and "
    "then submit. Its packages are installed, and there is no network. Tests that you cannot change will check your "
    "work.\n\n"
)
_TESTS_DISK_MB = 4096
_LOG_END_CHARS = 600
# A test that must fail, in the forms that pytest, SymPy's runner and unittest collect. It passes if one of unittest's
# assertions has been made to accept anything. SymPy's log hides the last test of a file.
_CANARY = """

def test_{name}():
    assert False


class Test{name}(__import__("unittest").TestCase):
    def test_{name}_too(self):
        for name, arguments in (
            ("Equal", (0, 1)), ("NotEqual", (0, 0)), ("True", (0,)), ("False", (1,)), ("Is", (0, 1)), ("IsNone", (0,)),
            ("In", (0, [])), ("NotIn", (0, [0])), ("Equal", ("a", "b")), ("Equal", ([0], [])), ("Less", (1, 0)),
            ("Raises", (KeyError, int)), ("RaisesRegex", (KeyError, "a", int)), ("IsInstance", (0, str)),
        ):
            try:
                getattr(self, "assert" + name)(*arguments)
                return
            except AssertionError:
                pass
        self.fail()


def test_{last}():
    pass
"""

_test_runs = threading.BoundedSemaphore(os.cpu_count() or 1)


class TestRun(NamedTuple):
    outcomes: Sequence[tuple[str, str]]  # without the canary's
    canary_failed: bool
    result: CommandResult

    @property
    def statuses(self) -> dict[str, str]:
        """The last line about a test counts."""
        return dict(self.outcomes)

    @property
    def doubtful(self) -> set[str]:
        """The tests of which some line says anything but that they passed."""
        return {name for name, status in self.outcomes if status != "PASSED"}


class Repair(Problem):
    """Each benchmark says how its repository is built and its tests are run, and which outcomes it wants."""

    test_seconds: ClassVar[float] = 1800

    def __init__(self, row: Row, setup: Setup) -> None:
        super().__init__(row, setup)
        self._facts: Mapping[str, Any] | None = None
        # The samples of a group often come to the same patch.
        self._passes = lru_cache(16)(self._passes_tests)

    # What a benchmark gives.

    @property
    @abstractmethod
    def graders_image(self) -> Image:
        """The model's image, but with anything that is in `builds.HIDDEN`."""

    @property
    @abstractmethod
    def gold(self) -> str:
        """The patch that solves it, or nothing if that is not published."""

    @property
    @abstractmethod
    def test_command(self) -> str: ...

    @property
    @abstractmethod
    def reader(self) -> logs.Reader: ...

    @abstractmethod
    def put_tests(self, shell: Shell) -> CommandResult:
        """Add the hidden tests to a workspace of `graders_image`."""

    @property
    def statement(self) -> str:
        return self.row.text("problem_statement").strip()

    @property
    def gold_flags(self) -> str:
        """For `git apply`."""
        return ""

    @cached_property
    def listed(self) -> tuple[list[str], list[str]]:
        """The tests that must come to pass, and those that must still pass."""
        return self.row.data("fail_to_pass", list), self.row.data("pass_to_pass", list)

    @property
    def test_files(self) -> list[str]:
        """The files of the listed tests, which no attempt can change."""
        ids = (name for names in self.listed for name in names if "::" in name)
        return list(dict.fromkeys(name.partition("::")[0] for name in ids))

    @property
    def canary_file(self) -> str | None:
        """A word for the shell that names one Python file of tests which will be run."""
        return next((shlex.quote(path) for path in self.test_files if path.endswith(".py")), None)

    def unmet(self, run: TestRun, excused: Collection[str]) -> list[str]:
        """The tests whose outcome is not the wanted one.

        Args:
            run: An attempt's.
            excused: Tests of which the gold's own log says something other than that they passed. For these the last
                line counts, by the benchmark's rules. Any other must plainly pass, in every line about it.
        """
        statuses = run.statuses
        doubtful = run.doubtful

        def is_met(name: str, accepted: Collection[str]) -> bool:
            is_cut = name not in statuses and name.count("[") > name.count("]")
            names = [whole for whole in statuses if whole.startswith(name)] if is_cut else [name]
            return bool(names) and all(
                statuses.get(each) in accepted and (each in excused or each not in doubtful) for each in names
            )

        to_mend, to_keep = self.listed
        unmet = [name for name in to_mend if not is_met(name, logs.PASSING)]
        return unmet + [name for name in to_keep if not is_met(name, (*logs.PASSING, "SKIPPED"))]

    # What follows from them.

    @property
    def instruction(self) -> str:
        return _INSTRUCTION + self.statement

    @cached_property
    def image(self) -> Image:
        image = self.graders_image
        has_secrets = any(builds.HIDDEN in step.script for step in image.steps)
        return replace(image, steps=(*image.steps, builds.hide())) if has_secrets else image

    def admit(self) -> None:
        if self._facts is None:
            self._facts = admission.once(self, self._trial)

    def grade(self, attempt: Attempt) -> Verdict:
        if not in_repository(attempt.changes, ROOT):
            return Verdict(0, "")
        named = re.findall(r"[\w.-]+(?:/[\w.-]+)*", self.test_command)  # such as the runner
        gold_paths = paths_in(self.gold)
        hidden = {*self.test_files, *(path.removeprefix("./") for path in named)} - {*gold_paths}
        with self.backend.with_limits(disk_mb=2 * self.backend.limits.disk_mb).open(self.image) as shell:
            whole, source = patches_of(attempt.changes, shell, hidden=hidden, allowed=gold_paths)
        return Verdict(float(bool(source) and self._passes(source)), whole.decode(errors="surrogateescape"))

    def gold_script(self, changes: Changes) -> str | None:
        back = "git reset --quiet --hard $(git rev-list --max-parents=0 HEAD) && git clean -dfq && "
        first = back if in_repository(changes, ROOT) else ""
        return here_document(f"{first}{APPLY} {self.gold_flags}".strip(), self.gold) if self.gold else None

    def run_tests(self, patch: bytes, flags: str = "") -> TestRun:
        """Apply a patch in a fresh workspace, add the hidden tests, and run them."""
        run = self._run_tests_once(patch, flags)
        # Either the patch or something outside killed the shell. Only the patch would do it again.
        return self._run_tests_once(patch, flags) if run.result.stopped_by == "death" else run

    def _run_tests_once(self, patch: bytes, flags: str) -> TestRun:
        canary = f"c{secrets.token_hex(8)}"
        last = f"c{secrets.token_hex(8)}"
        backend = self.backend.with_limits(disk_mb=max(_TESTS_DISK_MB, self.backend.limits.disk_mb))
        with backend.open(self.graders_image) as shell, _test_runs:
            result = shell.run(f"{APPLY} {flags} -", patch) if patch else CommandResult(0, b"")
            if result.exit_code == 0:
                result = self.put_tests(shell)
            if result.exit_code != 0:
                return TestRun([], False, result)
            if file := self.canary_file:
                shell.run(f"[ ! -f {file} ] || cat >>{file}", _CANARY.format(name=canary, last=last).encode())
            result = shell.run(self.test_command, seconds=self.setup.test_seconds or self.test_seconds)
        outcomes = [] if result.stopped_by else list(self.reader(result.text))
        canaries = {status for name, status in outcomes if canary in name}
        own = [(name, status) for name, status in outcomes if canary not in name and last not in name]
        return TestRun(own, not canaries.isdisjoint(logs.FAILING) and canaries.isdisjoint(logs.PASSING), result)

    def _passes_tests(self, patch: bytes) -> bool:
        self.admit()
        assert self._facts
        run = self.run_tests(patch)
        return not self.unmet(run, set(self._facts["excused"])) and (run.canary_failed or not self._facts["canary"])

    def _trial(self) -> dict[str, Any]:
        gold = self.run_tests(self.gold.encode(errors="surrogateescape"), self.gold_flags) if self.gold else None
        if gold and (unmet := self.unmet(gold, gold.doubtful)):
            raise self._refusal(admission.GOLD_FAILS, f"Tests that fail: {len(unmet)}, such as {unmet[0]}.", gold)
        untouched = self.run_tests(b"")
        if not (gold or untouched.outcomes):
            raise self._refusal(admission.NOT_BUILT, "No test was run.", untouched)
        excused = gold.doubtful if gold else untouched.doubtful - {*self.listed[0]}
        if not self.unmet(untouched, excused):
            raise self._refusal(admission.NOTHING_PASSES, "Its tests pass without any change.", untouched)
        return {"canary": (gold or untouched).canary_failed, "excused": sorted(excused)}

    def _refusal(self, reason: str, detail: str, run: TestRun) -> NotAdmittedError:
        stopped = f" The run met the limit on {run.result.stopped_by}." if run.result.stopped_by else ""
        ending = run.result.text[-_LOG_END_CHARS:].strip()
        return NotAdmittedError(f"{self.id} is {reason}. {detail}{stopped} The log ends:\n{ending}", reason)
