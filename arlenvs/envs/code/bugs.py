"""Making tasks from any Python project, by injecting faults and keeping those that its tests notice."""

import gzip
import os
import platform
import random
import re
import shlex
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from arlenvs._support.files import write_bytes, writing_to
from arlenvs._support.hashing import fingerprint
from arlenvs._support.progress import progress_bar
from arlenvs._support.settings import check_counts
from arlenvs.datasets.files import existing
from arlenvs.datasets.writing import JSON, check_target, write_table
from arlenvs.envs.code import builds, logs, sources
from arlenvs.envs.code.benchmarks import BUG_FORMAT, Environment, local_image, own_test_command
from arlenvs.envs.code.faults import Fault, faults_in, is_valid
from arlenvs.envs.code.patches import is_test, patch_between, steers_tests
from arlenvs.envs.code.problem import Row
from arlenvs.envs.code.sources import Source
from arlenvs.envs.code.task_files import SOURCE_SUFFIX
from arlenvs.errors import DataError
from arlenvs.workspaces.backends import Backend
from arlenvs.workspaces.changes import Change, archive
from arlenvs.workspaces.interface import ROOT, CommandResult, WorkspaceLimits, required

_TEXT_COLUMNS = ("instance_id", "repo", "kind", "problem_statement", "source", "bug_patch", "patch")
_COLUMNS = {"format": int, **dict.fromkeys(_TEXT_COLUMNS, str), "FAIL_TO_PASS": [str], "PASS_TO_PASS": [str]}
_BACKEND = Backend("local", WorkspaceLimits(disk_mb=4096))
_PYTEST = "python -m pytest --tb=no -p no:cacheprovider"
_NOT_THE_PROJECT = re.compile(r"(docs?|examples?|bench\w*|scripts|tools|build)/|versioneer\.py|(.*/)?_version\.py")
_SUITE_SECONDS = 1800
_SHOWN_TESTS = 3
_MESSAGE_CHARS = 200
_PYTEST_MESSAGE = re.compile(r"^(?:FAILED|ERROR) (.+?) - (.+)", re.MULTILINE)
_UNITTEST_MESSAGE = re.compile(r"^(?:FAIL|ERROR): (\S+ \(\S+\)).*\n-+\nTraceback.*\n(?: .*\n)+(.+)", re.MULTILINE)


class Made(NamedTuple):
    tasks: int
    dropped: Counter[str]  # faults, by reason


def make_bugs(
    source: str | Path,
    out: Path,
    *,
    tasks: int,
    seed: int = 0,
    python: str | None = None,
    pip: Sequence[str] = (),
    test: str | None = None,
    overwrite: bool = False,
) -> Made:
    """Write up to `tasks` rows to `out`, and the project's files to an archive beside it.

    Raises:
        DataError: The project cannot be read, none of its tests passes, or they notice no fault.
        BackendError: It cannot be installed.
    """
    check_counts(tasks=tasks)
    out = out.expanduser()
    check_target(out, (".jsonl",), overwrite)
    path = existing(source).resolve()
    name = re.sub(r"[^\w.-]+", "_", re.sub(r"(\.tar)?\.(gz|tgz|xz|bz2|zip)$|\.tar$", "", path.name)).lstrip(".")
    files = [file for file in sources.files_at(path) if not _is_earlier_output(file)]
    packed = archive(files)
    project = Source(f"{name}-{fingerprint([packed])}{SOURCE_SUFFIX}", lambda: packed)
    given = {"python": python or ".".join(platform.python_version_tuple()[:2]), "pip": pip, "test": test or _PYTEST}
    environment = Environment.of(Row({"environment": given}, "arlenvs bugs", path))
    assert environment
    injector = Injector(name, files, project, _pinned(environment, project, files))
    rows = injector.rows(tasks, seed)
    if not rows:
        raise DataError(f"The tests of {source} noticed none of the faults. {_listed(injector.dropped)}")
    with writing_to(out.parent):
        out.parent.mkdir(parents=True, exist_ok=True)
        write_bytes(out.with_name(project.name), gzip.compress(packed, mtime=0))
    return Made(write_table(out, rows, _COLUMNS | {"environment": JSON}, overwrite=overwrite), injector.dropped)


class Injector:
    """Runs one project's tests, first as it is and then with each fault.

    Raises:
        DataError: None of them passes.
    """

    def __init__(self, name: str, files: Sequence[Change], project: Source, environment: Environment) -> None:
        self._name = name
        self._files = files
        self._project = project
        self._environment = environment
        self._image = local_image(environment.steps(project, version="", commits=False))
        self.dropped: Counter[str] = Counter()
        first = self._run(None, _SUITE_SECONDS)
        started = time.monotonic()
        second = self._run(None, _SUITE_SECONDS)
        self._seconds = 3 * (time.monotonic() - started) + 2
        steady = _passing(second)  # one that passes only now and then would make tasks that nobody can win
        self._passing = [test for test in _passing(first) if test in steady]
        if not self._passing:
            raise DataError(
                f"No test of {name} passes under {environment.test!r}. Give the command with --test, and any packages "
                f"that it needs with --pip. Its output ends:\n{first.text[-1500:].strip()}"
            )

    def rows(self, most: int, seed: int, kinds: Sequence[str] | None = None) -> list[dict[str, Any]]:
        """Tasks from faults of these kinds, which are tried in the seed's order."""
        candidates = [each for each in self._candidates() if kinds is None or each[1].kind in kinds]
        random.Random(seed).shuffle(candidates)
        rows: list[dict[str, Any]] = []
        pool = ThreadPoolExecutor(os.cpu_count())
        try:
            with progress_bar(f"Breaking {self._name}", counts=True) as show:
                for outcome in pool.map(lambda candidate: self._try(*candidate), candidates):
                    if isinstance(outcome, str):
                        self.dropped[outcome] += 1
                    else:
                        rows.append(outcome)
                    show(len(rows), min(most, len(candidates) - self.dropped.total()))
                    if len(rows) == most:
                        break
        finally:
            pool.shutdown(cancel_futures=True)
        return rows

    def _candidates(self) -> Iterator[tuple[Change, Fault]]:
        tests = {test.partition("::")[0] for test in self._passing}
        for file in self._files:
            is_code = not (is_test(file.path) or steers_tests(file.path) or _NOT_THE_PROJECT.match(file.path))
            # A file with doctests is one of the tests, and a name that git would quote is not worth the trouble.
            if is_code and file.kind == "file" and re.fullmatch(r"[\w./-]+\.py", file.path, re.ASCII):
                yield from ((file, fault) for fault in faults_in(file.content) if file.path not in tests)

    def _try(self, file: Change, fault: Fault) -> dict[str, Any] | str:
        """The row, or why there is none."""
        broken = fault.apply(file.content)
        if not is_valid(broken):
            return "are not valid Python"
        result = self._run(file._replace(path=f"{ROOT}/{file.path}", content=broken), self._seconds)
        if result.stopped_by:
            return "make the tests hang or meet a limit"
        passing = _passing(result)
        failing = [test for test in self._passing if test not in passing]
        if not failing:
            return "break no test"
        if len(failing) == len(self._passing) and len(failing) > _SHOWN_TESTS:
            return "break every test"
        right, wrong = file.content.decode(), broken.decode()
        bug = patch_between(file.path, right, wrong)
        return {
            "format": BUG_FORMAT,
            "instance_id": f"{self._name}__{fingerprint([bug])[:10]}",
            "repo": self._name,
            "kind": fault.kind,
            "problem_statement": _symptoms(failing, result.text),
            "source": self._project.name,
            "bug_patch": bug,
            "patch": patch_between(file.path, wrong, right),
            "FAIL_TO_PASS": failing,
            "PASS_TO_PASS": [test for test in self._passing if test in passing],
            "environment": self._environment.model_dump(mode="json"),
        }

    def _run(self, change: Change | None, seconds: float) -> CommandResult:
        with _BACKEND.open(self._image) as shell:
            shell.apply((change,) if change else ())
            return shell.run(own_test_command(self._environment.test or _PYTEST), seconds=seconds)


def _is_earlier_output(file: Change) -> bool:
    """Written into the project's own folder, it would show a model the answers."""
    return file.path.endswith(SOURCE_SUFFIX) or (file.path.endswith(".jsonl") and b'"bug_patch"' in file.content)


def _pinned(environment: Environment, project: Source, files: Sequence[Change]) -> Environment:
    """With the exact version of every package that the project and its tests need."""
    wanted = [*environment.pip, *(["pytest"] if "pytest" in (environment.test or "") else [])]
    is_package = any(file.path in ("setup.py", "pyproject.toml") for file in files)
    if not (wanted or is_package):
        return environment
    # Some projects' pyproject.toml holds only their tools' settings.
    install = f"{builds.PIP} --editable . || true" if is_package else ""
    install += f"\n{builds.PIP} -- {shlex.join(wanted)}" if wanted else ""
    with_pip = builds.python(environment.python, with_pip=True)
    probe = local_image([with_pip, builds.checkout(project, install=install, version="", commits=False)])
    with _BACKEND.open(probe) as shell:
        freeze = "python -m pip list --format=freeze --exclude-editable 2>/dev/null"
        listed = required(shell.run(freeze), "list the packages")
    pins = [pin for pin in listed.decode().split() if pin.partition("==")[0] not in ("pip", "setuptools", "wheel")]
    return environment.model_copy(update={"pip": pins})


def _passing(result: CommandResult) -> dict[str, None]:
    """In the order of the log. A name that ever fails in it is left out."""
    outcomes = list(logs.whole_names(result.text))
    failed = {test for test, status in outcomes if status != "PASSED"}
    return dict.fromkeys(test for test, _ in outcomes if test not in failed)


def _symptoms(failing: Sequence[str], log: str) -> str:
    """What a user would see. It names no place in the project's code."""
    messages = dict(_PYTEST_MESSAGE.findall(log) + _UNITTEST_MESSAGE.findall(log))
    lines = []
    for test in failing[:_SHOWN_TESTS]:
        message = re.sub(r"\b0x[0-9a-f]{6,}", "0x...", messages.get(test, "it does not run"))
        lines.append(f"- {test[:_MESSAGE_CHARS]}: {message[:_MESSAGE_CHARS]}")
    count = "One test fails" if len(failing) == 1 else f"{len(failing)} tests fail"
    lead = "among them" if len(failing) > _SHOWN_TESTS else "like this"
    return "\n".join([f"A recent change has broken something. {count} since then, {lead}:", "", *lines])


def _listed(dropped: Counter[str]) -> str:
    return " ".join(f"{count} {reason}." for reason, count in dropped.items()) or "It has no function to break."
