"""Real instances of SWE-bench on their source releases, and our readers of logs beside its own."""

import hashlib
import re
import subprocess
import sys
import types
import zipfile
from contextlib import suppress
from importlib import import_module
from urllib.parse import urljoin

import httpx
import pytest
from hypothesis import given, settings, strategies as st

from arlenvs.envs.code import logs

from code_support import _needs_bubblewrap, code_of_rows, score_after  # noqa: F401
from support import read_jsonl, wins

RELEASED = [
    "pallets__flask-4992",
    "pallets__flask-4045",
    "marshmallow-code__marshmallow-1359",
    "pytest-dev__pytest-10051",
    "sympy__sympy-24152",
    "django__django-16873",
]
READERS = ["pytest", "pytest_options", "pytest_v2", "django", "seaborn", "sympy", "matplotlib"]
WORDS = [
    *("PASSED", "FAILED", "ERROR", "SKIPPED", "XFAIL", "FAIL:", "ERROR:", "FAIL", "ok", "OK", "E", "F", "skipped 'no'"),
    *("test_a", "a.py::test_b[x", "y]", "t[/a/b]", "t[//a]", "t[/a/*]", "t[MouseButton.LEFT]", "(m.C)", "[2]"),
    *("-", "...", "", "\x1b[32m", "\n", "\n", "\n", "\n"),
]


@pytest.fixture(scope="module")
def their_parsers(tmp_path_factory):
    """From the wheel, past the packages' own `__init__`, which loads hundreds of megabytes."""
    folder = tmp_path_factory.mktemp("swebench")
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--dest", folder, "swebench==5.0.2"]
    subprocess.run(pip, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("swebench", "swebench.harness", "swebench.harness.log_parsers"):
            patch.setitem(sys.modules, name, types.ModuleType(name))
            sys.modules[name].__path__ = [str(folder / name.replace(".", "/"))]
        return import_module("swebench.harness.log_parsers.python")


def both_readings(parsers, name, log):
    """Theirs also lists the headings of SymPy's failures, which are in no row."""
    theirs = getattr(parsers, name)(log, None)
    theirs = {test: status for test, status in theirs.items() if "sympy" not in name or ".py:" not in test}
    return dict(logs.reader_named(name)(log)), theirs


@settings(max_examples=400)
@given(st.lists(st.sampled_from(WORDS), max_size=25))
def test_our_readers_agree_with_its_parsers_on_any_log(their_parsers, words):
    log = " ".join(words).replace(" \n ", "\n")
    for name in READERS:
        with suppress(IndexError):  # which theirs raises on a bare "ERROR:"
            ours, theirs = both_readings(their_parsers, f"parse_log_{name}", log)
            assert ours == theirs, name


def source_release(release):
    project = release["requirement"].partition("==")[0].lower()
    index = httpx.get(f"https://pypi.org/simple/{project}/", follow_redirects=True)
    link = re.search(rf'href="([^"#]*/{re.escape(release["file"])})', index.text)[1]
    content = httpx.get(urljoin(str(index.url), link), follow_redirects=True, timeout=300).content
    assert hashlib.sha256(content).hexdigest() == release["sha256"]
    return content


def check_instance(row, how, folder, repos, parsers):
    environment = {"python": how["python"], "pip": how["pip"], "test": how["test_command"]}
    env = code_of_rows(folder, [row | {"environment": environment, "log_parser": how["log_parser"]}], repos=repos)
    assert score_after(env) == 0
    assert wins(env, env.solve())
    problem = env._problem
    for patch in ("", problem.gold):
        run = problem.run_tests(patch.encode())
        ours, theirs = both_readings(parsers, how["log_parser"], run.result.text)
        assert ours == theirs
        assert sorted(problem.unmet(run, run.doubtful)) == ([] if patch else sorted(row["FAIL_TO_PASS"]))
        assert run.canary_failed


@pytest.mark.slow
@pytest.mark.parametrize("instance", RELEASED)
def test_a_confirmed_instance_on_its_source_release(reference, their_parsers, tmp_path, instance):
    (row,) = (row for row in read_jsonl(reference / "code/swebench_confirmed.jsonl") if row["instance_id"] == instance)
    release = row["confirmed_with"]["pypi_release"]
    (tmp_path / f"{instance}.tar.gz").write_bytes(source_release(release))
    check_instance(row, row["confirmed_with"] | release, tmp_path, tmp_path, their_parsers)


@pytest.mark.slow
def test_a_published_recipe(reference, tmp_path):
    (row,) = (row for row in read_jsonl(reference / "code/swebench_confirmed.jsonl") if "4992" in row["instance_id"])
    (tmp_path / "pallets__flask-4992.tar.gz").write_bytes(source_release(row["confirmed_with"]["pypi_release"]))
    env = code_of_rows(tmp_path, [row], repos=tmp_path)
    assert wins(env, env.solve())
