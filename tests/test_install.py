"""Installs into empty venvs, outside the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest

from docker_daemon import docker_client  # noqa: F401
from support import ENVS, ROOT, unavailable

pytestmark = pytest.mark.slow

NEWEST_PYTHON = "3.15"
UV = Path(sys.executable).with_name("uv")
TIME_SERVER = Path(sys.executable).with_name("mcp-server-time")
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
WINS = "arlenvs eval {} --data builtin --policy expert --tasks 2 --json | grep '\"complete\": true'"
USES = {
    "data": "arlenvs tasks sokoban --out tasks.parquet; " + WINS.format("sokoban --task-file tasks.parquet"),
    "serve": """coproc arlenvs serve env sokoban --reveal --port 0; trap "kill $COPROC_PID" EXIT
        read -ra said <&"${COPROC[0]}"; """
    + WINS.format("${said[-1]} --split train"),
    "browser": WINS.format("webshop -o browser=true"),
    "docker": WINS.format("math -o sandbox=docker"),
    "dense": """arlenvs index data/search/corpus.jsonl --kind hybrid --encoder intfloat/e5-small-v2 --out index
        arlenvs eval search --data data/search -o retriever=index --policy random""",
    "mcp": f"""printf 'question,answer\\nWhat time is it?,noon\\n' >questions.csv
        arlenvs eval tools --data questions.csv -o "tools=mcp:{TIME_SERVER}" --policy random""",
    "reasoning": "arlenvs eval tools --data reasoning-gym:basic_arithmetic --tasks 2 --policy random",
    "ray": WINS.format("sokoban --workers 1"),
    "train": """arlenvs-train compare tiny-sokoban stages.0.sft.expert_tasks=20 stages.0.sft.steps=2 steps=1 groups=2 \
        mini_batch_rows=null validation=null test.tasks=2 lora=true --seeds 1 --out study
        python -c 'import arlenvs_train.cluster.engine'""",
    # Its model is not on PyPI, so this gets as far as asking for it.
    "spacy": "(arlenvs eval webshop -o nouns=spacy --policy expert 2>&1 || true) | grep 'spacy download'",
}


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(folder, UV, "build", "--quiet", "--wheel", "--python", sys.executable, "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture
def folder(tmp_path):
    run(tmp_path, UV, "venv", "--quiet", "--python", sys.executable, "venv")
    yield tmp_path
    shutil.rmtree(tmp_path / "venv")


def install(folder, *arguments):
    return run(folder, UV, "pip", "install", "--quiet", "--python", "venv/bin/python", *arguments)


def install_with_our_torch(folder, requirement):
    """With the build that pip chose for this venv. uv would fetch the CUDA one, of several GB."""
    torch = distribution("torch")
    (folder / "excluded.txt").write_text("torch")
    install(folder, "--excludes", "excluded.txt", requirement, *(need for need in torch.requires if ";" not in need))
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder / "venv"}))
    # Only now, since an installer would write through the links.
    for name in {file.parts[0] for file in torch.files} - {".."}:
        (packages / name).symlink_to(torch.locate_file(name))


def check_the_main_job(folder):
    summary = json.loads(
        run(folder, "venv/bin/arlenvs", "eval", "all", "--policy", "expert", "--tasks", "20", "--json")
    )
    assert summary["complete"]
    assert [env["success"]["mean"] > 0.9 for env in summary["environments"].values()] == [True] * len(ENVS)


def test_the_main_job_runs_on_the_newest_python_as_conda_builds_it(wheel, tmp_path):
    if not shutil.which("micromamba"):
        unavailable("micromamba is not installed")
    run(
        tmp_path, "micromamba", "create", "-y", "-p", tmp_path / "conda", "-c", "conda-forge", f"python={NEWEST_PYTHON}"
    )
    run(tmp_path, "conda/bin/python", "-m", "venv", "venv")
    run(tmp_path, "venv/bin/pip", "install", "--quiet", wheel)
    check_the_main_job(tmp_path)
    assert "testbed.pth" not in next(tmp_path.glob("runs/*/episodes.jsonl")).read_text()
    shutil.rmtree(tmp_path / "conda")


def test_a_core_install_from_git_plays_everything_and_names_what_it_lacks(wheel, folder):
    pip = (sys.executable, "-m", "pip", "--python", "venv/bin/python")
    run(folder, *pip, "install", "--quiet", f"git+{ROOT.as_uri()}")
    installed = run(folder, *pip, "show", "--files", "arlenvs").split()
    assert set(zipfile.ZipFile(wheel).namelist()) <= set(installed)
    check_the_main_job(folder)
    assert "arlarena" in run(folder, "venv/bin/arlenvs", "list")
    assert "evaluate(" in run(folder, "venv/bin/python", "-c", "from arlenvs import *; import arlenvs; help(arlenvs)")
    for extra, command in {
        "data": "arlenvs tasks sokoban --out tasks.parquet",
        "serve": "arlenvs view runs",
        "browser": "arlenvs eval webshop -o browser=true --policy expert",
        "docker": "arlenvs eval math -o sandbox=docker --policy expert",
        "ray": "arlenvs eval sokoban --policy expert --workers 2",
        "train": "arlenvs-train run tiny-sokoban --out tiny",
    }.items():
        assert f"arlenvs[{extra}]" in run(folder, "bash", "-c", f"venv/bin/{command} 2>&1; [ $? = 2 ]")


@pytest.mark.parametrize("extra", [extra for extra in EXTRAS if extra != "vllm"])
def test_an_extra_works_by_itself(extra, wheel, folder, request):
    if extra == "docker":
        request.getfixturevalue("docker_client")
    (install_with_our_torch if extra in ("dense", "train") else install)(folder, f"{wheel}[{extra}]")
    shutil.copytree(ROOT / "data", folder / "data")
    run(folder, "bash", "-ec", f". venv/bin/activate; {USES[extra]}")


def test_the_vllm_extra_resolves(wheel, folder):
    """Its packages are several GB, and need a GPU. `with_vllm.py` runs the same release, built for CPUs."""
    requirements = folder / "requirements.in"
    requirements.write_text(f"{wheel}[vllm]")
    assert "\nvllm==" in run(folder, UV, "pip", "compile", "--quiet", "--python", "venv/bin/python", requirements)
