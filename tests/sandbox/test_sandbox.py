import os
import select
import socket
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

import arlenvs
from arlenvs.sandbox import Limits, open_sandbox
from arlenvs.sandbox.pool import LocalWorker, Pool

from support import wait_until

DOCKER = pytest.param("docker", marks=pytest.mark.slow)


@pytest.fixture(scope="module", params=["local", "landlock", "remote", DOCKER, "unsafe"])
def sandbox(request):
    if request.param == "docker":
        request.getfixturevalue("docker_client")
    if request.param == "landlock":  # what `local` becomes where namespaces are forbidden
        chosen = Pool(LocalWorker, "container", "import numpy, sympy")
    else:
        chosen = open_sandbox(request.getfixturevalue("sandbox_url") if request.param == "remote" else request.param)
    yield chosen
    assert chosen.run("print(1)").stdout == "1\n"
    chosen.close()


isolating = pytest.mark.parametrize("sandbox", ["local", "landlock", "remote", DOCKER], indirect=True)


def test_code_runs_as_a_script_does(sandbox):
    code = "import numpy, sympy, sys\n"
    code += "print(__name__, sympy.factorint(12), numpy.ones(2) @ numpy.ones(2), input(), open('a/b').read())"
    result = sandbox.run(
        f"{code}\nopen('out', 'w').write('é')", stdin="hi\n", files={"a/b": b"x"}, fetch=["out", "none"]
    )
    assert (result.status, result.stdout, result.files) == (
        "ok",
        "__main__ {2: 2, 3: 1} 2.0 hi x\n",
        {"out": "é".encode()},
    )


@pytest.mark.parametrize(
    ("code", "status", "exit_code", "last_error"),
    [
        ("raise SystemExit", "ok", 0, ""),
        ("exit(4)", "error", 4, ""),
        ("1/0", "error", 1, "ZeroDivisionError: division by zero"),
        ("import ctypes; ctypes.string_at(0)", "error", -11, ""),
        ("import threading; threading.Timer(0.01, print, [''], {'end': ''}).start()", "ok", 0, ""),
    ],
)
def test_however_it_ends_its_output_is_kept(sandbox, code, status, exit_code, last_error):
    result = sandbox.run(f"print(3)\n{code}")
    assert (result.status, result.exit_code, result.stdout) == (status, exit_code, "3\n")
    assert result.stderr.strip().rpartition("\n")[2] == last_error


def test_each_call_starts_clean(sandbox):
    assert sandbox.run("import sympy, os; sympy.pi = 3; os.makedirs('a/b', 0); open('left', 'w')").status == "ok"
    assert sandbox.run("import sympy, os; print(sympy.pi, os.listdir())").stdout == "pi []\n"


@pytest.mark.parametrize(
    "code",
    [
        "while True: pass",
        "import signal; signal.setitimer(signal.ITIMER_PROF, 0); 9**9**9",
        "import os, time; os.close(1); os.close(2); time.sleep(99)",
        "import os, signal; os.kill(os.getpid(), signal.SIGSTOP)",
    ],
)
def test_time_is_limited(sandbox, code):
    result = sandbox.run(f"print(3)\n{code}", Limits(cpu_seconds=0.3, sleep_seconds=0.3))
    assert (result.status, result.stdout, result.exit_code) == ("timeout", "3\n", None)


@pytest.mark.parametrize(
    "code", ["bytearray(1 << 30)", "import numpy; numpy.ones(1 << 27)", "x = []\nwhile True: x.append(str(len(x)))"]
)
def test_memory_is_limited(sandbox, code):
    assert sandbox.run(code, Limits(memory_mb=64)).status == "memory"


def test_output_is_limited_and_keeps_its_end(sandbox):
    result = sandbox.run("print('start' + 'x' * 20_000_000); print('end')")
    assert (result.stdout[:5], result.stdout[-4:], "bytes cut" in result.stdout) == ("start", "end\n", True)
    assert len(result.stdout) < 2_200_000


@pytest.mark.parametrize("size", ["100 << 20", "10 << 20", "0"])
def test_disk_is_limited(sandbox, size):
    result = sandbox.run(
        f"import time\nfor n in range(20 if {size} else 6000): open(str(n), 'wb').write(bytes({size}))\ntime.sleep(5)"
    )
    assert result.status == "error"
    assert any(words in result.stderr for words in ("No space", "too large", "wrote over"))


def test_deep_folders_are_removed(sandbox):
    sandbox.run("import os\nfor _ in range(1200): os.mkdir('a'); os.chdir('a')")
    assert sandbox.run("import os; print(os.listdir())").stdout == "[]\n"


def test_threads_are_limited(sandbox):
    some = "import threading, time\nfor _ in range(50): threading.Thread(target=time.sleep, args=[0.1]).start()"
    assert sandbox.run(some).status == "ok"
    code = "import threading, time\nthreading.stack_size(1 << 16)\n"
    code += "for _ in range(100): threading.Thread(target=time.sleep, args=[5]).start()"
    assert sandbox.run(code, Limits(memory_mb=4096)).status == "error"


@isolating
@pytest.mark.parametrize(
    "code", ["os.fork()", "subprocess.run([sys.executable, '-V'])", "os.execv(sys.executable, ['x'])"]
)
def test_no_other_process_can_start(sandbox, code):
    assert "PermissionError" in sandbox.run(f"import os, subprocess, sys; {code}").stderr


@isolating
def test_there_is_no_network(sandbox):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert sandbox.run(f"import socket; socket.create_connection({listener.getsockname()})").status == "error"
        assert select.select([listener], [], [], 0)[0] == []


@isolating
def test_the_users_files_and_variables_are_out_of_reach(sandbox, tmp_path):
    secret = tmp_path / "gold.txt"
    secret.write_text("42")
    attempts = ["open(p).read()", "open(p, 'a')", "os.listdir(os.path.dirname(p))", "os.remove(p)", "os.chmod(p, 0)"]
    attempts += [f"open({arlenvs.__file__!r})", "open(os.path.dirname(os.__file__) + '/left-by-a-test', 'w')"]
    assert [code for code in attempts if sandbox.run(f"import os; p = {str(secret)!r}; {code}").status != "error"] == []
    assert (secret.read_text(), sandbox.run("import os; print(*os.environ)").stdout) == ("42", "HOME TMPDIR\n")


@isolating
def test_other_processes_are_out_of_reach(sandbox):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        attempts = [
            f"os.kill({bystander.pid}, 9)",
            "os.kill(os.getppid(), 0)",
            f"open('/proc/{bystander.pid}/environ')",
        ]
        attempts += ["open(f'/proc/{os.getppid()}/mem', 'rb')", "import resource; resource.prlimit(os.getppid(), 0)"]
        assert [code for code in attempts if sandbox.run(f"import os; {code}").status != "error"] == []
        assert bystander.poll() is None
        bystander.kill()


def test_waiting_for_a_worker_or_a_core_is_not_running(sandbox):
    code = "import time\nwhile time.process_time() < 0.02: pass\nprint({})"
    with ThreadPoolExecutor(40) as pool:
        results = list(pool.map(lambda n: sandbox.run(code.format(n), Limits(0.5, 0.5)), range(40)))
    assert [result.stdout for result in results] == [f"{n}\n" for n in range(40)]


def test_paths_must_stay_in_the_scratch_folder(sandbox):
    with pytest.raises(ValueError, match="scratch folder"):
        sandbox.run("", files={"../x": b""})


def workers_of(process):
    workers = []
    for child in process.children():
        with suppress(psutil.NoSuchProcess):
            if "-S" in child.cmdline():
                workers.append(child)
    return workers


def test_a_worker_that_dies_in_a_call_is_replaced():
    before, pool = set(workers_of(psutil.Process())), Pool(LocalWorker, "required", "")
    pool.run("")
    (worker,) = set(workers_of(psutil.Process())) - before
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(pool.run, "import time; time.sleep(1); print(7)")
        wait_until(lambda: len(worker.children(recursive=True)) == 2)
        worker.kill()
        assert call.result().stdout == "7\n"
    pool.close()


@pytest.mark.parametrize("kills", [1, 3])
def test_a_program_that_is_killed_from_outside_is_run_again_or_is_a_fault(kills):
    before = set(workers_of(psutil.Process()))
    pool = Pool(LocalWorker, "required", "")
    killed = []

    def sleeping_program():
        workers = set(workers_of(psutil.Process())) - before
        programs = (child for worker in workers for call in worker.children() for child in call.children())
        with suppress(psutil.NoSuchProcess):
            return next((child for child in programs if child not in killed and child.num_threads() == 2), None)

    code = "import threading, time\nthreading.Thread(target=time.sleep, args=(1,)).start()\ntime.sleep(1)\nprint(7)"
    with ThreadPoolExecutor(1) as thread, closing(pool):
        call = thread.submit(pool.run, code)
        for _ in range(kills):
            wait_until(sleeping_program, 30)
            killed.append(sleeping_program())
            killed[-1].kill()
        if kills == 1:
            assert call.result().stdout == "7\n"
        else:
            with pytest.raises(arlenvs.BackendError, match="killed from outside"):
                call.result()


@isolating
def test_a_program_cannot_pass_for_a_fault_by_having_itself_killed(sandbox):
    for code in (
        "import os; os.kill(os.getpid(), 9)",
        "import signal, threading; signal.pthread_kill(threading.get_ident(), 15)",
        "import resource; resource.setrlimit(resource.RLIMIT_CPU, (1, 1))",
    ):
        assert sandbox.run(code).status == "error"


@isolating
@pytest.mark.parametrize(
    "code",
    [
        "import multiprocessing; multiprocessing.Pool(2)",
        "from multiprocessing.pool import ThreadPool; ThreadPool(2)",
        "from concurrent.futures import ProcessPoolExecutor; ProcessPoolExecutor(2).submit(print)",
        "import asyncio; asyncio.run(asyncio.sleep(0))",
        "import subprocess; subprocess.run(['ls'])",
    ],
)
def test_what_is_not_allowed_says_so_in_its_last_line(sandbox, code):
    assert "not allowed here" in sandbox.run(code).stderr.splitlines()[-1]


def test_files_can_be_copied_in_the_scratch_folder(sandbox):
    code = "import shutil; shutil.copy('d/a', 'b'); shutil.copytree('d', 'e'); print(*open('b'), *open('e/a'))"
    assert sandbox.run(code, files={"d/a": b"x"}).stdout == "x x\n"


OWNER = """
from arlenvs.sandbox import *
print(open_sandbox({0!r}).run("").stdout, flush=True)
open_sandbox({0!r}).run("while True: pass", Limits(200))"""


def test_nothing_outlives_an_owner_that_is_killed():
    with subprocess.Popen([sys.executable, "-c", OWNER.format("local")], stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        wait_until(lambda: len(psutil.Process(owner.pid).children(recursive=True)) == 3)
        family = psutil.Process(owner.pid).children(recursive=True)
        owner.kill()
    wait_until(lambda: not any(map(is_alive, family)), 30)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.slow
def test_no_container_outlives_an_owner_that_is_killed(docker_client):
    open_sandbox("docker").close()
    with subprocess.Popen([sys.executable, "-c", OWNER.format("docker")], stdout=subprocess.PIPE) as owner:
        owner.stdout.readline()
        assert len(docker_client.api.containers()) == 1
        owner.kill()
    wait_until(lambda: docker_client.api.containers(all=True) == [], 60)
    with pytest.raises(arlenvs.BackendError, match="docker build"):
        open_sandbox("docker:absent").run("")


def test_it_works_after_a_fork_and_for_an_ordinary_user(tmp_path):
    script = f"""
import os
from arlenvs.sandbox import open_sandbox
open_sandbox().run("")
child = os.fork()
code = "import os; print(os.getuid() != 0, os.path.exists({str(tmp_path)!r}))"
print(open_sandbox().run(code).stdout, end="", flush=True)
os.wait() if child else os._exit(0)"""
    as_user = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []
    assert subprocess.check_output([*as_user, sys.executable, "-c", script], text=True) == "True False\n" * 2


def test_packages_may_lie_under_tmp():
    with tempfile.TemporaryDirectory(dir="/tmp") as packages:
        Path(packages, "installed.py").write_text("print('here')")

        def start():
            worker = LocalWorker()
            worker.settings["packages"].append(packages)
            return worker

        pool = Pool(start, "required", "import sys; assert __import__('importlib.util').util.find_spec('installed')")
        assert pool.run("import installed; open('note', 'w')").stdout == "here\n"
        pool.close()


def test_a_worker_in_which_nothing_runs_is_a_backend_error():
    with pytest.raises(arlenvs.BackendError, match="cannot run print"):
        Pool(LocalWorker, "required", "import builtins; del builtins.compile").run("")


def test_a_system_that_cannot_isolate_is_refused_with_the_choices(monkeypatch):
    read_text = Path.read_text
    monkeypatch.setattr(Path, "read_text", lambda *a: read_text(*a).replace('sys.platform == "linux"', "False"))
    with pytest.raises(arlenvs.BackendError, match=r"docker.*URL.*unsafe"):
        Pool(LocalWorker, "required", "").run("")
