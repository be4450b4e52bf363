"""The built-in tasks' expert. It runs the tests, reads them and the code, and tries small changes until one fits.

It never looks at the task's patch. Its tries are made on a copy of the two files that it has been shown.
"""

import json
import re
import shlex
from collections.abc import Sequence
from functools import lru_cache

from arlenvs.core.calls import Call, call, calls_command
from arlenvs.core.types import Advice
from arlenvs.envs.code.faults import REVERSIBLE, faults_in
from arlenvs.envs.code.problem import Problem
from arlenvs.envs.code.session import PastCall
from arlenvs.workspaces.interface import ROOT, required

_RUN_TESTS = call("bash", command="python -m unittest 2>&1 | grep -E '^(FAIL|ERROR|OK)'")
_TEST_MODULE = re.compile(r"^(?:FAIL|ERROR): (\w+) \(test_(\w+)\.", re.MULTILINE)
_NUMBERED_LINE = re.compile(r"^ *\d+\t(.*)", re.MULTILINE)
# Prints the number of the first version of a module with which its tests pass.
_TRY_EACH = """
import json, os, signal, sys, unittest
name, tests, versions = json.load(sys.stdin)
tests = compile(tests, "tests", "exec")
for number, version in enumerate(versions):
    if not os.fork():
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.3)
            for module, code in ((name, version), ("tests", tests)):
                sys.modules[module] = type(sys)(module)
                exec(code, vars(sys.modules[module]))
            result = unittest.TestResult()
            result.failfast = True
            unittest.defaultTestLoader.loadTestsFromModule(sys.modules["tests"]).run(result)
            os._exit(not result.wasSuccessful())
        finally:
            os._exit(1)
    if not os.wait()[1]:
        print(number)
        break
"""


def advise(problem: Problem, calls: Sequence[PastCall]) -> Advice | None:
    """The next command, from the results of the calls so far. `problem` only lends a workspace for the tries."""
    seen = _still_true(calls)
    outcome = seen.get(json.dumps(_RUN_TESTS))
    if outcome is None:
        reason = "I run the tests again, since the files may have changed." if calls else "I see which tests fail."
        return _advice(_RUN_TESTS, reason)
    if outcome.startswith("OK"):
        return _advice(call("submit"), "All the tests pass.")
    failure = _TEST_MODULE.search(outcome)
    if not failure:
        return None
    test, module = failure.groups()
    texts = []
    for path, reason in (
        (f"test_{module}.py", f"{test} fails, so I read what it expects."),
        (f"{module}.py", "Now I read the code that these tests call."),
    ):
        view = call("str_replace_editor", command="view", path=f"{ROOT}/{path}")
        if json.dumps(view) not in seen:
            return _advice(view, reason)
        texts.append("".join(f"{line}\n" for line in _NUMBERED_LINE.findall(seen[json.dumps(view)])))
    tests, source = texts
    mended = _mend(problem, module, source, tests)
    return None if mended is None else _edit(f"{ROOT}/{module}.py", source, mended, test)


def _still_true(calls: Sequence[PastCall]) -> dict[str, str]:
    """The results of the calls since the last one that could have changed a file."""
    seen: dict[str, str] = {}
    for past in calls:
        made = past.call
        is_view = made["name"] == "str_replace_editor" and not past.failed and made["arguments"]["command"] == "view"
        if is_view or made == _RUN_TESTS:
            seen[json.dumps(made)] = past.result
        elif made["name"] == "bash" or not past.failed:
            seen.clear()
    return seen


@lru_cache(1024)
def _mend(problem: Problem, module: str, source: str, tests: str) -> str | None:
    encoded = source.encode()
    versions = [fault.apply(encoded).decode() for fault in faults_in(encoded) if fault.kind in REVERSIBLE]
    with problem.backend.open(problem.image) as shell:
        request = json.dumps([module, tests, versions]).encode()
        script = f"cd /tmp; python -c {shlex.quote(_TRY_EACH)} 2>/dev/null"
        found = required(shell.run(script, request), "try changes")
    return versions[int(found)] if found.strip().isdigit() else None


def _edit(path: str, source: str, mended: str, test: str) -> Advice:
    """The one line that differs, with as many before it as make it unique."""
    old, new = source.split("\n"), mended.split("\n")
    differing = [index for index, pair in enumerate(zip(old, new, strict=True)) if pair[0] != pair[1]]
    first, last = differing[0], differing[-1] + 1
    reason = (
        f"Line {first + 1} has `{old[first].strip()}`. With `{new[first].strip()}`, {test} and the rest would pass."
    )
    while source.count("\n".join(old[first:last])) > 1:
        first -= 1
    edit = {"old_str": "\n".join(old[first:last]), "new_str": "\n".join(new[first:last])}
    return _advice(call("str_replace_editor", command="str_replace", path=path, **edit), reason)


def _advice(made: Call, reason: str) -> Advice:
    return Advice(calls_command([made]), reason)
