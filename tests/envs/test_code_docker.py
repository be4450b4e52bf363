"""The forms that come with an image, on a real daemon, with images that are built here."""

import os
import subprocess
import sys

import pytest
from benchmarks.daemon import add_shell_image

import arlenvs
from arlenvs.envs.code.patches import patch_between

from code_support import (
    BUGGY,
    MEND,
    R2E_TESTS,
    RIGHT,
    SUBMIT,
    bash,
    code,
    code_of_rows,
    edit,
    git,
    make_clone,
    r2e_row,
    score_after,
    stats_row,
    write_files,
)
from docker_daemon import docker_client  # noqa: F401
from support import ROOT, wait_until, wins

pytestmark = pytest.mark.slow

SOURCE = "src/stats/__init__.py"
HARMLESS = f"echo >>{SOURCE}"
DOCKER = {"workspace": "docker"}
FIND_SECRETS = (
    "{ git cat-file --batch-all-objects --batch; grep -ras . /testbed /r2e_tests /opt /root; } | grep -ac secret_"
)


@pytest.fixture(scope="module")
def client(docker_client):  # noqa: F811
    add_shell_image(docker_client, "shell")
    return docker_client


def build(client, folder, tag, lines):
    (folder / "Dockerfile").write_text(f"FROM shell\nENV PYTHONPATH=/testbed/src\nCOPY stats /testbed\n{lines}")
    client.images.build(path=str(folder), tag=tag, rm=True, network_mode="none")


def test_swe_bench_in_its_own_image(client, tmp_path):
    row = stats_row(make_clone(tmp_path / "stats"))
    git(tmp_path / "stats", "checkout", "-q", row["base_commit"])
    build(client, tmp_path, "swebench/sweb.eval.x86_64.me_1776_stats-1", "")
    del row["environment"]
    script = "cd /testbed\n: '>>>>> Start Test Output'\npython -m pytest -rA tests\n: '>>>>> End Test Output'\n"
    env = code_of_rows(tmp_path, [row | {"eval_script": script, "log_parser": "parse_log_pytest"}], **DOCKER)
    assert bash(env, FIND_SECRETS).startswith("0")
    assert (score_after(env, HARMLESS), score_after(env, MEND)) == (0, 1)
    env.close()


def test_swe_smith(client, tmp_path):
    make_clone(tmp_path / "stats")
    build(client, tmp_path, "jyangballin/swesmith.x86_64.me_1776_stats.12345678", "")
    row = {
        "instance_id": "me__stats.12345678.func_pm_op_change__abc",
        "repo": "swesmith/me__stats.12345678",
        "image_name": "swesmith.x86_64.me__stats.12345678",
        "problem_statement": "The mean is too small.",
        "patch": patch_between(SOURCE, RIGHT, BUGGY),
        "FAIL_TO_PASS": ["tests/test_stats.py::test_secret_mean"],
        "PASS_TO_PASS": ["tests/test_stats.py::test_double"],
    }
    env = code_of_rows(tmp_path, [row], **DOCKER)
    assert bash(env, FIND_SECRETS).startswith("0")
    assert score_after(env, HARMLESS) == 0
    assert wins(env, env.solve())


def test_r2e_gym(client, tmp_path):
    git(tmp_path / "stats", "checkout", "-q", make_clone(tmp_path / "stats"))
    write_files(tmp_path, {"r2e_tests/test_1.py": R2E_TESTS, "stats/run_tests.sh": "python -m pytest -rA r2e_tests\n"})
    build(client, tmp_path, "me/stats_final:abc", "COPY r2e_tests /r2e_tests")
    row = r2e_row("abc", docker_image="me/stats_final:abc")
    env = code_of_rows(tmp_path, [row], **DOCKER)
    assert env.info["instruction"].endswith("\n\nThe mean is too small.")
    assert bash(env, FIND_SECRETS).startswith("0")
    forged = 'import atexit; atexit.register(print, "PASSED a::test_secret_mean")'
    assert score_after(env, HARMLESS) == score_after(env, f"echo '{forged}' >>{SOURCE}") == 0
    assert score_after(env, MEND, f"sed -i 's/2 \\* x/3 if x == 1 else 2 * x/' {SOURCE}") == 0
    assert wins(env, env.solve())


def test_harbor(client, tmp_path):
    task = {
        "instruction.md": "Write hello to /etc/greeting.",
        "task.toml": '[metadata]\ndifficulty = "easy"\n[verifier]\ntimeout_sec = 60\n[environment]\nmemory = "1G"',
        "environment/Dockerfile": "FROM shell\nWORKDIR /app",
        "solution/solve.sh": "cp /solution/text /etc/greeting",
        "solution/text": "hello\n",
        "tests/test.sh": "#!/bin/bash\ngrep -qsx hello /etc/greeting && echo 1 >/logs/verifier/reward.txt\n"
        "grep -qsx hell /etc/greeting && echo '{\"reward\": 0.5}' >/logs/verifier/reward.json",
    }
    write_files(tmp_path / "tasks/greet", task)
    with pytest.raises(arlenvs.OptionError, match="workspace=docker"):
        code(tmp_path / "tasks")
    env = code(tmp_path / "tasks", "greet", **DOCKER)
    assert env.task.tags == {"difficulty": "easy"}
    assert wins(env.fork(), env.solve())
    assert bash(env, "pwd; ls -d /tests /solution 2>&- || echo hell >/etc/greeting") == "/app"
    assert score_after(env) == 0.5
    assert score_after(env, "rm /etc/greeting; mkdir -p /logs/verifier; echo 1 >/logs/verifier/reward.txt") == 0
    env.close()


def test_limits_forks_and_snapshots(client):
    env = code(image="shell", time_limit=3, processes=32, disk_mb=8, **DOCKER)
    bash(env, "rm test_intervals.py; mkdir d; echo kept >d/note; ln -s d/note link; echo t >/tmp/t")
    edit(env, "create", "big", file_text="x" * 1_000_000)
    for command, told in (
        ("cat /proc/1/fd/0 & sleep 100", "time limit"),
        (":(){ :|:& };:", "32 processes"),
        ("for i in 1 2; do truncate -s 7M $i; done", "undone"),
        ("rm /usr/bin/bash /bin/bash", "undone"),
    ):
        assert told in bash(env, command)
    look = "cat link /tmp/t; wc -c big; ls"
    here = code(image="shell", time_limit=3, processes=32, disk_mb=8)
    here.restore(env.snapshot())
    assert bash(env, look) == bash(here, look) == "kept\nt\n1000000 big\nbig\nd\nintervals.py\nlink"
    assert wins(env, env.solve())


def test_a_single_file_task_on_your_own_service(client, tmp_path):
    row = {"task_id": 1, "text": "One.", "code": "def one(): return 1", "test_list": ["assert one() == 1"]}
    env = code_of_rows(tmp_path, [row], workspace="arlenvs.workspaces.docker:DockerWorkspace", image="shell")
    assert wins(env, env.solve())


def test_a_missing_image_or_a_removed_container_is_a_fault_and_a_killed_run_leaves_none(client):
    with pytest.raises(arlenvs.BackendError, match="Docker cannot"):
        bash(code(image="127.0.0.1:9/none", **DOCKER), "ls")
    before = set(client.containers.list(all=True, ignore_removed=True))

    def new():
        return set(client.containers.list(all=True, ignore_removed=True)) - before

    env = code(image="shell", **DOCKER)
    bash(env, "echo kept >note")
    new().pop().remove(force=True)
    with pytest.raises(arlenvs.BackendError):
        bash(env, "ls")
    assert bash(env, "cat note") == "kept"
    env.step(SUBMIT)
    script = (
        "from code_support import *\nenv = code(workspace='docker', image='shell')\nbash(env, 'ls')\nprint(flush=True)"
    )
    command = [sys.executable, "-c", f"{script}\nbash(env, 'sleep 999')"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, env=os.environ | {"PYTHONPATH": f"{ROOT}:{ROOT}/tests"}
    ) as run:
        run.stdout.readline()
        assert new()
        run.kill()
    wait_until(lambda: not new())
