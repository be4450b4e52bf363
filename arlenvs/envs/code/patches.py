"""An attempt as a patch, and the part of it that is source code and so reaches the tests."""

import os
import re
import sys
from collections.abc import Collection
from difflib import unified_diff
from pathlib import PurePosixPath
from typing import NamedTuple

from arlenvs.workspaces.backends import Shell
from arlenvs.workspaces.changes import Changes
from arlenvs.workspaces.interface import required

# An attempt may have put a git of its own into a venv inside the repository.
_GIT = "PATH=/usr/bin:/bin:/usr/local/bin GIT_LITERAL_PATHSPECS=1; export GIT_LITERAL_PATHSPECS;"
_DIFF = "git -c core.quotePath=false diff --cached --binary --no-renames --no-color --no-ext-diff"
_PATH_IN_PATCH = re.compile(r"^(?:diff --git a/.* b/|\+\+\+ b/|--- a/)([^\t\r\n]+)", re.MULTILINE)
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py|tests\.py")
_STEERS_TESTS = re.compile(
    r"(conftest|sitecustomize|usercustomize|setup|noxfile)\.py|(site|user)customize|\.?pytest\.(ini|toml)|tox\.ini"
    r"|setup\.cfg|pyproject\.toml|\.coveragerc|.*\.(pth|pyc|so|egg-info|dist-info|egg-link)"
)
_TOP_TEST_FOLDERS = ("test", "testing", "r2e_tests")
_RUNNER_MODULES = {"pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments", "tox", "nose", "attr"}


class Patches(NamedTuple):
    whole: bytes
    source: bytes


def patches_of(changes: Changes, shell: Shell, *, hidden: Collection[str], allowed: Collection[str]) -> Patches:
    """The changes as patches. Both are empty if git cannot record them, as with a file that nobody may read.

    Args:
        changes: An episode's. Those to `.git` are left out, so its commits and its settings do not matter.
        shell: A fresh workspace, in which nothing of the episode's has run.
        hidden: Paths that belong to the tests, whatever they are called.
        allowed: Paths that are source code, whatever they are called, since the gold patch changes them.
    """
    listing = required(shell.run("git ls-tree -z --name-only HEAD . src/"), "list the repository")
    top_level = {os.fsdecode(name) for name in listing.split(b"\0")}
    shell.apply(in_repository(changes, shell.image.workdir))
    listed = shell.run(f"{_GIT} git add --all --ignore-errors 2>/dev/null; {_DIFF} --name-only -z")
    paths = [os.fsdecode(path) for path in listed.output.split(b"\0") if path and listed.exit_code == 0]
    source = [path for path in paths if path not in hidden and (path in allowed or _is_source(path, top_level))]

    def diff(chosen: list[str]) -> bytes:
        result = shell.run(f"{_GIT} xargs -0 -r {_DIFF} -- 2>/dev/null", b"\0".join(map(os.fsencode, chosen)))
        return result.output if result.exit_code == 0 else b""

    whole = diff(paths)
    return Patches(whole, whole if source == paths else diff(source))


def in_repository(changes: Changes, workdir: str) -> Changes:
    """Those that a patch could hold."""
    inside = (change for change in changes if change.path.startswith(f"{workdir}/"))
    return tuple(change for change in inside if "/.git/" not in f"{change.path}/")


def paths_in(patch: str) -> list[str]:
    """The files that a published patch touches, in its order."""
    return list(dict.fromkeys(_PATH_IN_PATCH.findall(patch)))


def patch_between(path: str, before: str, after: str) -> str:
    """The patch that changes one file."""
    lines = unified_diff(_lines(before), _lines(after), f"a/{path}", f"b/{path}")
    body = "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
    return f"diff --git a/{path} b/{path}\n{body}"


def is_test(path: str) -> bool:
    """`django/test` and `sympy/testing` are source code, so those names count only at the top."""
    *folders, name = PurePosixPath(path).parts
    is_in_tests = "tests" in folders or (bool(folders) and folders[0] in _TOP_TEST_FOLDERS)
    return is_in_tests or bool(_TEST_FILE.fullmatch(name))


def steers_tests(path: str) -> bool:
    """Whether Python, pip or a test runner reads this file without being asked."""
    return any(map(_STEERS_TESTS.fullmatch, PurePosixPath(path).parts))


def _is_source(path: str, top_level: Collection[str]) -> bool:
    parts = PurePosixPath(path).parts
    entry = parts[: 2 if parts[0] == "src" else 1]
    module = entry[-1].removesuffix(".py")
    shadows = "/".join(entry) not in top_level and (module in _RUNNER_MODULES or module in sys.stdlib_module_names)
    return not (shadows or is_test(path) or steers_tests(path))


def _lines(text: str) -> list[str]:
    """Git ends a line only at a line feed."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)
