"""Code's tools, its walls and limits, and its forks."""

import gc
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil
import pytest
from hypothesis import given, settings, strategies as st

import arlenvs

from code_support import SUBMIT, _needs_bubblewrap, bash, code, descendants, edit  # noqa: F401
from support import ROOT, calls, cli, is_alive, wait_until

LISTING = r"find /testbed /tmp ~ -name .git -prune -o -printf '%y %m %p %l\n' -type f -exec md5sum {} + | sort"


@pytest.fixture
def env():
    made = code(max_turns=200, time_limit=20)
    yield made
    made.close()


def shells():
    return [process for process in descendants() if process.name() == "bwrap"]


def test_a_command_starts_in_the_repository_and_its_files_stay(env):
    assert bash(env, "pwd; cd /tmp; export A=1; echo kept >note; echo said >/dev/stderr") == "/testbed\nsaid"
    assert bash(env, "pwd; echo [$A]; cat /tmp/note; cat; exit 3") == "/testbed\n[]\nkept\n[exit code 3]"
    assert bash(env, "cd /; python -c 'import intervals; print(intervals.__file__)'") == "/testbed/intervals.py"


def test_nothing_of_this_machines_is_in_sight(env, tmp_path, server, monkeypatch):
    secret = tmp_path / "secret"
    secret.write_text("hidden")
    monkeypatch.setenv("MY_KEY", "hidden")
    assert "hidden" not in bash(env, f"cat {secret}; env; cat /proc/*/environ")
    assert bash(env, f"ls {ROOT} {os.environ['ARLENVS_HOME']}").count("No such file") == 2
    assert bash(env, f"find /lib/python3* /usr/lib/python3* {sys.base_prefix} -path '*-packages/*' | wc -l") == "0"
    assert "Connection refused" in bash(env, f"echo >/dev/tcp/127.0.0.1/{server.server_port}")
    assert "Read-only" in bash(env, "touch /usr/bin/mine")
    assert not server.requests


@pytest.mark.parametrize(
    ("command", "told"),
    [
        ("echo begun; sleep 100", "begun\n[The command was stopped, with every other process: it met the time limit"),
        ("trap '' TERM; while :; do :; done", "time limit of 2 s"),
        ("yes", "output limit"),
        (":(){ :|:& };:", "limit of 32 processes"),
        ("while :; do sleep 100 & done", "limit of 32 processes"),
        ("python -c 'bytearray(10**9)'", "MemoryError"),
        ("for i in 1 2 3; do python -c 'x = b\"x\" * 10**8; input()' < <(sleep 9) & done; wait", "memory limit"),
        ("for i in 1 2 3; do head -c 4M /dev/zero >$i; done; rm 1 2 3", "No space left"),
        ("python -c 'import mmap, time; m = mmap.mmap(-1, 3 << 27, flags=0x8021); time.sleep(9)'", "memory limit"),
        ("ln -s $(printf %0300d) a; perl -e 'link \"a\", $_ for 1..3000'", "changes were undone"),
        ("for i in 1 2 3; do truncate -s 7M $i; done", "changes were undone"),
        ("mkdir -p $(printf 'a/%.0s' {1..200})", "changes were undone"),
        ("kill -9 -1 $$", "exit code 137"),
        ("kill -INT 0", "shell was killed"),
    ],
)
def test_a_command_past_a_limit_is_stopped_and_the_next_one_works(command, told):
    env = code(time_limit=2 if "time limit" in told else 60, processes=32, memory_mb=200, disk_mb=8)
    bash(env, "echo kept >note")
    result = bash(env, command)
    assert told in result
    assert len(result) < 10_300
    assert bash(env, "cat note") == "kept"
    env.close()


def test_no_command_breaks_a_workspace_for_good(env):
    bash(env, "for name in tar rm xargs; do ln -s /usr/bin/false /opt/env/bin/$name; done; /bin/rm -r /home; : >/home")
    assert bash(env.fork(), "echo alive") == "alive"
    bash(env, "chmod 0 /; /bin/rm -rf /* 2>&-; echo junk >/etc/ld.so.preload")
    assert "alive" in bash(env.fork(), "echo alive")
    assert env.step(SUBMIT)[1:3] == (0, True)


def test_a_server_lives_on_in_its_episode_and_not_in_a_fork(env):
    get = "python -c 'import urllib.request as r; print(r.urlopen(\"http://localhost:8000/intervals.py\").status)'"
    bash(env, "python -m http.server 8000 &>/dev/null & until (: >/dev/tcp/localhost/8000) 2>&-; do sleep 0.1; done")
    assert bash(env, get) == "200"
    assert "refused" in bash(env.fork(), get)


def test_an_edit_of_the_same_size_takes_effect_at_once(env):
    assert bash(env, "for i in 1 2; do echo \"print($i)\" >m.py; python -c 'import m'; done") == "1\n2"


def test_a_fork_has_its_own_copy_of_the_files(env):
    bash(env, "echo one >note")
    twin = env.fork()
    bash(env, "echo two >>note")
    bash(twin, "echo three >>note")
    assert [bash(each, "cat note") for each in (env, twin)] == ["one\ntwo", "one\nthree"]


PATHS = st.sampled_from(["a", "a/b", "intervals.py", ".git/objects", "/tmp/x", "~/y", "$'\\xff\\n'", "'-r'"])
ACTIONS = st.sampled_from(
    [
        "rm -rf -- {0}",
        "mkdir -p -- {0}",
        "head -c 99 /dev/urandom >{0}",
        "rm -rf -- {0}; echo x >{0}",
        "rm -rf -- {0}; mkdir -- {0}",
        "ln -sfn -- {1} {0}",
        "ln -- {1} {0}",
        "mv -- {0} {1}",
        "chmod 751 -- {0}",
    ]
)


@settings(max_examples=25)
@given(st.lists(st.builds(str.format, ACTIONS, PATHS, PATHS), min_size=3, max_size=10))
def test_any_changes_come_back_from_a_snapshot(commands):
    env = code()
    other = code()
    listing = LISTING.replace("-name .git -prune -o", "")
    bash(env, "\n".join(commands))
    other.restore(json.loads(json.dumps(env.snapshot())))
    assert other.state == env.state
    assert bash(other, f"{listing} | md5sum") == bash(env, f"{listing} | md5sum")


def test_a_link_out_of_the_workspace_is_never_followed(env, tmp_path):
    (tmp_path / "secret").write_text("hidden")
    bash(env, f"ln -s {tmp_path}/secret file; ln -s {tmp_path} folder; mkfifo pipe")
    assert b"hidden" not in b"".join(change.content for change in env.state.changes)
    assert "no file" in edit(env, "view", "pipe")
    edit(env.fork(), "create", "folder/secret", file_text="changed")
    assert (tmp_path / "secret").read_text() == "hidden"


def test_the_editor(env):
    assert edit(env, "create", "pkg/a b.py", file_text="one\ntwo\ntwo") == "Wrote /testbed/pkg/a b.py."
    path = "/testbed/pkg/a b.py"
    assert "more than once, as at lines 2 and 3" in edit(env, "str_replace", path, old_str="two", new_str="2")
    assert "does not hold" in edit(env, "str_replace", path, old_str="six")
    assert edit(env, "str_replace", path, old_str="one", new_str="$(1)").endswith("1\t$(1)\n     2\ttwo\n     3\ttwo")
    edit(env, "insert", path, insert_line=3, new_str="end")
    assert edit(env, "view", path, view_range=[3, -1]) == "     3\ttwo\n     4\tend"
    assert "has 4 lines" in edit(env, "view", path, view_range=[5, 6])
    assert path in edit(env, "view", "/testbed").splitlines()
    twin = env.fork()
    for expected in ("$(1)\ntwo\ntwo", "one\ntwo\ntwo", "No such file"):
        edit(twin, "undo_edit", path)
        assert expected in bash(twin, "cat pkg/a*")
    assert "no edit" in edit(twin, "undo_edit", path)


def test_the_editor_keeps_a_files_line_ends_bytes_and_mode(env):
    bash(env, r"printf 'caf\xe9\r\nold\r\nend\r\n' >f; chmod 755 f")
    edit(env, "str_replace", "f", old_str="old\nend", new_str="new\nend")
    assert bash(env, r"printf 'caf\xe9\r\nnew\r\nend\r\n' | cmp - f && stat -c %a f") == "755"


@pytest.mark.parametrize(
    ("name", "arguments", "told", "is_valid"),
    [
        ("shell", {}, "Unknown tool 'shell'", False),
        ("bash", {"cmd": "ls"}, "Wrong arguments for bash(command)", False),
        ("bash", "ls", "must be a JSON object", False),
        ("submit", {"patch": "x"}, "Wrong arguments for submit()", False),
        ("bash", {"command": "a\0b"}, "no NUL", True),
        ("bash", {"command": "x" * 200_000}, "at most 100,000 bytes", True),
        ("bash", {"command": "if \ud800"}, "syntax error", True),
        ("str_replace_editor", {"command": "create", "path": "a"}, "create needs file_text", True),
        ("str_replace_editor", {"command": "create", "path": "/usr/bin/a", "file_text": ""}, "Cannot write", True),
        ("str_replace_editor", {"command": "view", "path": "/usr/bin/cat"}, "not a text file", True),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_call_is_an_observation(env, name, arguments, told, is_valid):
    observation, _, has_ended, _, info = env.step(calls((name, arguments)))
    assert told in json.loads(observation)[0]
    assert (info["valid"], has_ended) == (is_valid, False)


def test_a_workspace_is_made_on_demand_and_ends_with_its_episode(env):
    gc.collect()
    assert not shells()
    for end in (env.release_episode, env.reset, lambda: env.step(SUBMIT)):
        bash(env, "setsid sleep 100 &")
        assert shells()
        end()
        assert not shells()


def test_a_workspace_outlives_the_thread_that_made_it(env):
    thread = threading.Thread(target=bash, args=(env, "sleep 100 &"))
    thread.start()
    thread.join()
    assert "sleep" in bash(env, "cat /proc/*/comm")


def test_a_workspace_that_is_killed_between_commands_is_made_again(env):
    bash(env, "echo kept >note")
    killed = descendants(shells()[-1])
    for process in killed:
        process.kill()
    wait_until(lambda: not any(map(is_alive, killed)))
    assert bash(env, "cat note") == "kept"


def test_nothing_outlives_a_killed_run(tmp_path):
    script = "from code_support import *\nenv = code()\nbash(env, 'setsid sleep 1000 &')\nbash(env, 'sleep 1001')"
    variables = os.environ | {"PYTHONPATH": str(ROOT / "tests"), "TMPDIR": str(tmp_path)}
    with subprocess.Popen([sys.executable, "-c", script], env=variables) as run:

        def is_sleeping():
            lines = (Path(f"/proc/{each.pid}/cmdline") for each in descendants(psutil.Process(run.pid)))
            return subprocess.run(["grep", "-qsxz", "1001", "/dev/null", *lines]).returncode == 0

        wait_until(is_sleeping)
        started = descendants(psutil.Process(run.pid))
        run.kill()
    wait_until(lambda: not any(map(is_alive, started)), 20)
    assert not list(tmp_path.iterdir())
    assert os.environ["ARLENVS_HOME"] not in Path("/proc/mounts").read_text()


def test_it_needs_no_root():
    """The other tests run as whoever runs them. Under root, this one drops to another user after its imports."""
    script = """
import os, sys
from code_support import *
from arlenvs.workspaces import bubblewrap
env = code(processes=32)
score_after(env, "echo >>intervals.py")
if os.geteuid() == 0:
    bubblewrap.own_python = lambda: bubblewrap.Path("/usr/bin/python3")
    bubblewrap.system_files.cache_clear(), bubblewrap._installed_packages.cache_clear()
    os.setgid(4321), os.setuid(4321)
    __import__("ctypes").CDLL(None).prctl(4, 1)
os.environ["ARLENVS_HOME"] = sys.argv[1]
from arlenvs.envs.code.env import _problem
_problem.cache_clear()
env.reset(options={"task": 0})
print(bash(env, "echo secret >locked; mkdir shut; touch shut/a; chmod 0 locked shut; :(){ :|:& };:")[-30:])
print(bash(env.fork(), "chmod +r locked; cat locked"))
print(score_after(env, "rm locked", json.loads(env.solve()[0])[0]["arguments"]["command"]))
"""
    with tempfile.TemporaryDirectory() as home:
        Path(home).chmod(0o777)
        variables = os.environ | {"PYTHONPATH": str(ROOT / "tests")}
        done = subprocess.run([sys.executable, "-c", script, home], env=variables, capture_output=True, text=True)
    assert done.stdout.endswith("32 processes.]\nsecret\n1.0\n"), done.stderr


def test_a_missing_bubblewrap_is_named_with_its_install_command(tmp_path):
    done = cli(
        "eval",
        "code",
        "--data",
        "builtin",
        "--policy",
        "expert",
        "--out",
        tmp_path / "run",
        code=2,
        env=os.environ | {"PATH": ""},
    )
    assert "apt-get install bubblewrap" in done.stderr


def test_the_cache_keeps_its_bound_and_can_be_cleared(tmp_path, monkeypatch):
    monkeypatch.setenv("ARLENVS_HOME", str(tmp_path))
    monkeypatch.setenv("ARLENVS_WORKSPACE_GB", "0.0007")

    def sizes():
        return [json.loads(path.read_text())["bytes"] for path in tmp_path.rglob("layer.json")]

    live = code()
    bash(live, "true")
    for task in range(1, 12):
        env = code(task=task)
        assert bash(env, "git log --oneline | wc -l") == "1"
        env.close()
    assert sum(sizes()) <= 700_000
    assert "Freed" in cli("data", "clear").stdout
    assert bash(live, "ls") == "intervals.py\ntest_intervals.py"
    live.close()
    cli("data", "clear")
    assert not sizes()
    assert bash(live, "ls") == "intervals.py\ntest_intervals.py"


def test_a_cache_that_cannot_be_written_is_a_fault(tmp_path, monkeypatch):
    shutil.copy(__file__, tmp_path / "file")
    monkeypatch.setenv("ARLENVS_HOME", str(tmp_path / "file"))
    with pytest.raises(arlenvs.BackendError, match="ARLENVS_HOME"):
        bash(code(), "ls")
