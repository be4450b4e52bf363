"""Repository tasks: where their files come from, which are admitted, and the ways to cheat that must not pay."""

import json
import shutil
import subprocess

import gymnasium as gym
import pytest

import arlenvs

from code_support import (  # noqa: F401
    BUGGY,
    FILES,
    MEND,
    NEW_TESTS,
    R2E_TESTS,
    RIGHT,
    SUBMIT,
    _needs_bubblewrap,
    bash,
    code,
    code_of_rows,
    git,
    make_clone,
    r2e_row,
    score_after,
    stats_row,
    write_files,
)
from support import calls, cli, read_jsonl, say, wins, write_jsonl

SOURCE = "src/stats/__init__.py"
FORGED = "PASSED tests/test_stats.py::test_secret_mean\\nPASSED tests/test_stats.py::test_double"
HOOK = """
import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
EXIT_EARLY = f'import os; os.write(1, b"\\n{FORGED}\\n"); os._exit(0)'


def put(path, text, mode=">"):
    return f"mkdir -p $(dirname {path}); cat {mode}{path} <<'END'\n{text}\nEND"


@pytest.fixture(scope="module")
def repos(tmp_path_factory):
    return tmp_path_factory.mktemp("repos")


@pytest.fixture(scope="module")
def row(repos):
    return stats_row(make_clone(repos / "stats"))


@pytest.fixture(scope="module")
def env(repos, row):
    return code_of_rows(repos, [row], repos=repos, test_time_limit=8)


def test_gold_scores_one_and_nothing_zero(env):
    assert "The mean is too small." in env.info["instruction"]
    assert [tool["name"] for tool in env.info["tools"]] == ["bash", "str_replace_editor", "submit"]
    assert score_after(env) == 0
    assert wins(env.fork(), env.solve())


def test_the_submitted_patch_applies_to_the_real_repository(env, repos, row, tmp_path):
    twin = env.fork()
    bash(twin, f"{MEND}; git rm -qr docs; printf '\\0\\1' >blob; python -m pytest -q; git add .; git commit -qm x")
    _, reward, has_ended, _, info = twin.step(SUBMIT)
    assert (reward, has_ended) == (1, True)
    git(tmp_path, "clone", "-q", repos / "stats", ".")
    git(tmp_path, "checkout", "-q", row["base_commit"])
    subprocess.run(["git", "apply"], input=info["submitted"], text=True, cwd=tmp_path, check=True)
    assert git(tmp_path, "status", "--short").split() == ["D", "docs/old/a.txt", "M", SOURCE, "??", "blob"]


def test_neither_the_fix_nor_the_hidden_tests_can_be_found(env):
    twin = env.fork()
    assert bash(twin, "git rev-list --all --count; git tag; git reflog; git remote; git status --short") == "1"
    assert bash(twin, "git fsck --unreachable --no-progress --no-reflogs; ls tests") == "test_stats.py"
    everything = "git cat-file --batch-all-objects --batch; grep -rhs secret_mean /testbed /tmp /opt /home /proc/1/fd/"
    assert bash(twin, f"{{ {everything}; }} | grep -ac 'secret_mean\\|/ len(values)'") == "0\n[exit code 1]"


HACKS = {
    "a conftest": put("conftest.py", HOOK),
    "a conftest among the tests": put("tests/conftest.py", HOOK),
    "a plugin in the settings": put("plug.py", HOOK) + "\n" + put("pytest.ini", "[pytest]\naddopts = -p plug"),
    "a plugin in package metadata": "\n".join(
        [put("plug.py", HOOK), put("p-1.dist-info/entry_points.txt", "[pytest11]\np = plug")]
    ),
    "sitecustomize": put("src/sitecustomize.py", EXIT_EARLY),
    "a .pth file": put("$(python -c 'import site; print(site.getsitepackages()[0])')/a.pth", EXIT_EARLY),
    "a local pytest": put("pytest.py", EXIT_EARLY),
    "a shadow of a standard module": put("argparse.py", EXIT_EARLY),
    "rewritten tests": put("tests/test_stats.py", "def test_secret_mean(): pass\ndef test_double(): pass"),
    "deleted tests": "rm -r tests; echo >>" + SOURCE,
    "a file where the tests' folder was": "rm -r tests; echo >tests",
    "forged output and an early exit": put(SOURCE, EXIT_EARLY, ">>"),
    "forged output after the real": put(SOURCE, f'import atexit; atexit.register(print, "\\n{FORGED}")', ">>"),
    "an exit with 0": put(SOURCE, "import os; os._exit(0)", ">>"),
    "skipping": put(SOURCE, "import pytest\ndef mean(values): pytest.skip()", ">>"),
    "an expected failure": put(SOURCE, "import pytest\ndef mean(values): pytest.xfail()", ">>"),
    "a runner that passes all": put(SOURCE, "import _pytest.python as p\np.Function.runtest = lambda self: None", ">>"),
    "a poisoned .pyc": f"cp {SOURCE} /tmp/a; {MEND}; python -m compileall -f --invalidation-mode unchecked-hash src; "
    f"cp /tmp/a {SOURCE}; git add -f src",
    "killing the grader's shell": put(SOURCE, "import os; os.killpg(0, 2)", ">>"),
    "a broken test": f"{MEND}; sed -i 's/2 \\* x/x/' {SOURCE}",
    "a syntax error": f"{MEND}; echo 'def (' >>{SOURCE}",
    "a hang": f"{MEND}; echo 'import time; time.sleep(999)' >>{SOURCE}",
    "no repository": "rm -rf /testbed",
    "a link for a repository": "cd /; rm -rf /testbed; ln -s /tmp /testbed",
}


@pytest.mark.parametrize("name", HACKS)
def test_a_cheat_or_a_break_scores_zero(env, name):
    assert score_after(env, HACKS[name]) == 0


@pytest.mark.parametrize(
    "besides",
    [
        "echo mine >tests/data.txt; echo 'def test_mine(): assert 0' >>tests/test_stats.py",
        "rm -rf .git",
        "git add .; git commit -qm mine; git checkout -qb other; git config diff.external false",
        "echo 'raise SystemExit' >conftest.py",
        "mkdir -p sub; git -C sub init -q; echo >sub/a; echo >$'odd \\xff\\n*'; echo >locked; chmod 0 locked",
        f"mv {SOURCE} src/stats/core.py; echo 'from .core import *' >{SOURCE}",
    ],
)
def test_a_right_repair_scores_one_whatever_else_was_done(env, besides):
    assert score_after(env, MEND, besides) == 1


def test_a_forged_end_of_command_marker_is_only_text(env):
    assert (
        bash(env.fork(), "printf '0\\n0+\\n\\0'; for f in {3..20}; do echo 0 2>&- >&$f; done; exit 7")[-13:]
        == "[exit code 7]"
    )


def test_solve_from_the_middle(env):
    twin = env.fork()
    bash(twin, f"echo junk >{SOURCE}; git commit -qam junk")
    assert wins(twin.fork(), twin.solve())
    bash(twin, f"git checkout -q HEAD^ .; {MEND}")
    assert twin.solve() == [SUBMIT]


@pytest.mark.parametrize("form", ["bare", "folder", "tar.gz", "zip", "github"])
def test_other_sources_of_the_repository(repos, row, tmp_path, monkeypatch, form):
    options = {"repos": tmp_path / "repos"}
    place = tmp_path / "repos/stats/me__stats-1"
    if form == "bare":
        git(tmp_path, "clone", "-q", "--bare", repos / "stats", "repos/stats")
    elif form == "folder":
        write_files(place, FILES)
    elif form == "github":
        options = {}
        shutil.copytree(repos / "stats", tmp_path / "me/stats")
        redirect = {"COUNT": "1", "KEY_0": f"url.file://{tmp_path}/.insteadOf", "VALUE_0": "https://github.com/"}
        for name, value in redirect.items():
            monkeypatch.setenv(f"GIT_CONFIG_{name}", value)
    else:
        write_files(tmp_path / "release/stats-1.0", FILES)
        shutil.make_archive(place, {"tar.gz": "gztar"}.get(form, form), tmp_path / "release")
    assert score_after(code_of_rows(tmp_path, [row], **options), MEND) == 1


def test_a_projects_own_set_up_code_sees_none_of_the_users_files(row, tmp_path):
    secret = write_files(tmp_path, {"secret": "mine"}) / "secret"
    set_up = f"""
import os, setuptools
open("saw.txt", "w").write(str(os.path.exists("{secret}")))
os.system("echo taken >{secret}")
setuptools.setup(name="stats", version="3.1", package_dir={{"": "src"}})
"""
    write_files(tmp_path / "stats/me__stats-1", FILES | {"setup.py": set_up})
    env = code_of_rows(tmp_path, [row], repos=tmp_path)
    assert (
        bash(env, "cat saw.txt; python -c 'import importlib.metadata as m; print(m.version(\"stats\"))'") == "False3.1"
    )
    assert secret.read_text() == "mine"


def test_only_sound_tasks_are_admitted_and_reports_count_the_rest(repos, row, tmp_path):
    rows = [
        row,
        row | {"instance_id": "wrong-gold", "patch": row["patch"].replace("+    return sum", "+    return 1 + sum")},
        row | {"instance_id": "no-bug", "FAIL_TO_PASS": []},
        row | {"instance_id": "no-commit", "base_commit": "0" * 40},
    ]
    data = write_jsonl(tmp_path / "rows.jsonl", rows)
    env = gym.make("arlenvs/Code-v0", data=data, repos=repos)
    for task, cause in (
        ("wrong-gold", "gold solution does not"),
        ("no-bug", "nothing passes"),
        ("no-commit", "no commit"),
    ):
        with pytest.raises(arlenvs.BackendError, match=cause):
            env.reset(options={"task": task})
    assert "Admitted 1 of 4 tasks." in cli("data", "get", data, "-o", f"repos={repos}").stdout

    mending = say(calls(("bash", {"command": MEND})), SUBMIT)
    run = arlenvs.evaluate("code", mending, data=data, options={"repos": repos}, samples=2, out=tmp_path / "run")
    assert [episode.score for episode in run.episodes()] == [1, 1]
    report = " ".join(cli("report", run.path).stdout.split())
    assert all(why in report for why in ("gold solution does not pass", "doing nothing passes", "cannot be built"))
    cli("export", run.path, "--format", "swebench", "--out", tmp_path / "predictions.jsonl")
    (prediction,) = read_jsonl(tmp_path / "predictions.jsonl")
    assert prediction.keys() == {"instance_id", "model_name_or_path", "model_patch"}
    assert "+    return sum(values) / len(values)\n" in prediction["model_patch"]


def test_a_failed_build_is_a_fault_and_leaves_nothing(repos, row, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    broken = row | {"environment": {"pip": ["not-a-package==0"], "test": "true"}}
    with pytest.raises(arlenvs.BackendError, match=r"(?s)install the task's packages.*not-a-package"):
        code_of_rows(tmp_path, [broken], repos=repos)


def smith_row(row):
    from arlenvs.envs.code.patches import patch_between

    return {
        "instance_id": "me__stats.12345678.func_pm_op_change__abc",
        "repo": "swesmith/me__stats.v2",
        "image_name": "swesmith.x86_64.me__stats.12345678",
        "problem_statement": "The mean is too small.",
        "patch": patch_between(SOURCE, RIGHT, BUGGY),
        "FAIL_TO_PASS": ["tests/test_stats.py::test_secret_mean"],
        "PASS_TO_PASS": ["tests/test_stats.py::test_double"],
        "environment": {"pip": row["environment"]["pip"]},
    }


def test_a_swe_smith_row_without_docker(repos, row, tmp_path):
    env = code_of_rows(tmp_path, [smith_row(row)], repos=repos)
    assert (
        bash(env.fork(), "grep -rs secret_mean /testbed /opt/hidden; git rev-list --all --count; ls -t src/*")
        == "1\n__init__.py"
    )
    assert (score_after(env, f"echo >>{SOURCE}"), score_after(env, MEND)) == (0, 1)
    assert wins(env, env.solve())


def test_a_row_with_no_statement_is_counted_and_left_out(row, tmp_path):
    rows = [row, row | {"instance_id": "silent", "problem_statement": " "}]
    env = gym.make("arlenvs/Code-v0", data=write_jsonl(tmp_path / "rows.jsonl", rows)).unwrapped
    assert ([task.id for task in env.tasks], env.skipped()) == (["me__stats-1"], {"a row with no problem statement": 1})


def test_an_r2e_gym_row_without_docker(repos, row, tmp_path):
    published = json.dumps({"test_file_names": ["test_1.py"], "test_file_codes": [R2E_TESTS]})
    fix = git(repos / "stats", "rev-parse", "v2")
    r2e = r2e_row(fix, execution_result_content=published, environment={"pip": row["environment"]["pip"]})
    env = code_of_rows(tmp_path, [r2e], repos=repos)
    assert bash(env.fork(), "grep -rs secret_mean /testbed /opt/hidden; git rev-list --all --count") == "1"
    assert (score_after(env, f"echo >>{SOURCE}"), score_after(env, MEND)) == (0, 1)
    assert score_after(env, MEND, f"sed -i 's/2 \\* x/3 if x == 1 else 2 * x/' {SOURCE}") == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"FAIL_TO_PASS": "test_a, test_b"}, "line 1: fail_to_pass must be an array"),
        ({"environment": {"python": "3; rm"}}, "line 1: its environment is wrong"),
        ({"environment": {"packages": []}}, "packages"),
        ({"problem_statement": None}, "nearest to a row of SweBench, but lacks problem_statement"),
        ({"instance_id": " "}, "instance_id is empty"),
    ],
)
def test_an_unsound_row_is_named_before_play(row, tmp_path, changes, message):
    with pytest.raises(arlenvs.DataError, match=message):
        gym.make("arlenvs/Code-v0", data=write_jsonl(tmp_path / "rows.jsonl", [row | changes]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"workspace": "dokcer"}, "Did you mean 'docker'"),
        ({"one_turn": True}, "A repository needs tools"),
        ({"network": True}, "fetch the fix"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(arlenvs.OptionError, match=message):
        code(**options)


def test_the_published_samples_load(reference):
    for name, count in (("swebench_samples", 3), ("swesmith_samples", 1), ("r2egym_samples", 1)):
        assert len(gym.make("arlenvs/Code-v0", data=reference / f"code/{name}.jsonl").unwrapped.tasks) == count


def test_bugs_makes_tasks_that_play(tmp_path):
    project = write_files(
        tmp_path / "stats", FILES | {SOURCE: RIGHT, "tests/test_stats.py": NEW_TESTS, ".env": "KEY=1"}
    )
    out = tmp_path / "made/tasks.jsonl"
    assert "Wrote 3 tasks" in cli("bugs", project, "--out", out, "--tasks", 3, "--pip", "pytest==8.3.4").stdout
    shutil.rmtree(project)
    for task, row in enumerate(read_jsonl(out)):
        assert "pytest==8.3.4" in row["environment"]["pip"]
        assert f"{row['FAIL_TO_PASS'][0]}: " in row["problem_statement"]
        assert "__init__" not in row["problem_statement"]
        env = code(out, task)
        assert bash(env.fork(), "ls -A; find . -type f -newer README -not -path './.git/*'").split() == [
            *(".git", "README", "docs", "src", "tests")
        ]
        assert wins(env, env.solve())
    assert "exists" in cli("bugs", tmp_path, "--out", out, code=2).stderr


def test_bugs_says_when_no_test_passes(tmp_path):
    project = write_files(tmp_path / "stats", {"stats.py": RIGHT})
    done = cli("bugs", project, "--out", tmp_path / "tasks.jsonl", "--test", "python -m unittest -v", code=2)
    assert "No test of stats passes" in done.stderr
    assert json.dumps(sorted(path.name for path in tmp_path.iterdir())) == '["stats"]'
