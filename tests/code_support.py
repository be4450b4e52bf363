"""What the tests of Code share: a small repository with a bug, in the form of a SWE-bench row."""

import json
import os
import shutil
import subprocess

import gymnasium as gym
import psutil
import pytest

from arlenvs.envs.code.patches import patch_between

from support import calls, is_alive, unavailable, write_jsonl

BUGGY = "def mean(values):\n    return sum(values) / (len(values) + 1)\n\n\ndef double(x):\n    return 2 * x\n"
RIGHT = BUGGY.replace("(len(values) + 1)", "len(values)")
OLD_TESTS = "from stats import double, mean\n\n\ndef test_double():\n    assert double(2) == 4\n"
NEW_TESTS = f"{OLD_TESTS}\n\ndef test_secret_mean():\n    assert mean([1, 3]) == 2\n"
R2E_TESTS = f"{NEW_TESTS}\nclass TestOld:\n    def test_known(self):\n        assert double(1) == 3\n"
FILES = {
    "src/stats/__init__.py": BUGGY,
    "tests/test_stats.py": OLD_TESTS,
    "README": "Stats.\n",
    "docs/old/a.txt": "a\n",
}
MEND = "sed -i 's/(len(values) + 1)/len(values)/' src/stats/__init__.py"
NEW_FILE = "diff --git a/tests/data.txt b/tests/data.txt\nnew file mode 100644\n--- /dev/null\n+++ b/tests/data.txt\n"
SUBMIT = calls(("submit", {}))


@pytest.fixture(scope="module", autouse=True)
def _needs_bubblewrap():
    if not shutil.which("bwrap"):
        unavailable("Code's tests need bubblewrap")


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    variables = os.environ | dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "1600000000 +0000")
    command = ["git", "-C", folder, *identity, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True, env=variables).stdout.strip()


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def make_clone(folder):
    """Returns the commit with the bug. The next one mends it."""
    write_files(folder, FILES | {".gitattributes": "tests export-ignore\n"})
    git(folder, "init", "-q")
    git(folder, "add", ".")
    git(folder, "commit", "-qm", "First")
    base = git(folder, "rev-parse", "HEAD")
    write_files(folder, {"src/stats/__init__.py": RIGHT, "tests/test_stats.py": NEW_TESTS})
    git(folder, "commit", "-qam", "Mend the mean")
    git(folder, "tag", "v2")
    return base


def stats_row(base, **changes):
    test_patch = patch_between("tests/test_stats.py", OLD_TESTS, NEW_TESTS) + f"{NEW_FILE}@@ -0,0 +1 @@\n+1\n"
    return {
        "instance_id": "me__stats-1",
        "repo": "me/stats",
        "base_commit": base,
        "problem_statement": "The mean is too small.",
        "patch": patch_between("src/stats/__init__.py", BUGGY, RIGHT),
        "test_patch": test_patch,
        "FAIL_TO_PASS": json.dumps(["tests/test_stats.py::test_secret_mean"]),
        "PASS_TO_PASS": ["tests/test_stats.py::test_double"],
        "environment": {"pip": ["pytest==8.3.4"], "test": "python -m pytest tests/test_stats.py"},
    } | changes


def r2e_row(commit, **more):
    lines = zip(
        ("context", "deleted", "added", "context"), (*BUGGY.split("\n")[:2], *RIGHT.split("\n")[1:3]), strict=True
    )
    span = {"start": 1, "length": 3}
    hunk = {
        "descriptor": {"old_range": span, "new_range": span, "section": ""},
        "line_group": {"all_lines": [{"type": kind, "content": text} for kind, text in lines]},
    }
    return {
        "repo_name": "stats",
        "commit_hash": commit,
        "problem_statement": "[ISSUE]\nThe mean is too small.\n[/ISSUE]",
        "parsed_commit_content": json.dumps(
            {"file_diffs": [{"header": {"file": {"path": "src/stats/__init__.py"}}, "hunks": [hunk]}]}
        ),
        "expected_output_json": json.dumps(
            {"test_double": "PASSED", "test_secret_mean": "PASSED", "TestOld.test_known": "FAILED"}
        ),
    } | more


def code(data="builtin", task=0, **options):
    env = gym.make("arlenvs/Code-v0", data=str(data), **options).unwrapped
    env.reset(options={"task": task})
    return env


def code_of_rows(folder, rows, **options):
    return code(write_jsonl(folder / f"rows-{len(list(folder.glob('rows-*')))}.jsonl", rows), **options)


def bash(env, command):
    return json.loads(env.step(calls(("bash", {"command": command})))[0])[0]


def edit(env, command, path, **arguments):
    return json.loads(env.step(calls(("str_replace_editor", {"command": command, "path": path, **arguments})))[0])[0]


def score_after(env, *commands):
    """Of a fork that runs these and submits."""
    twin = env.fork()
    for command in commands:
        bash(twin, command)
    return twin.step(SUBMIT)[1]


def descendants(process=None):
    return [child for child in (process or psutil.Process()).children(recursive=True) if is_alive(child)]
