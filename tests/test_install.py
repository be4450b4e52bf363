import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT

UV = Path(sys.executable).with_name("uv")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_into_an_empty_venv_runs_the_demo(tmp_path, source):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE).stdout

    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(UV, "build", "--quiet", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, ROOT)
        (requirement,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--quiet", requirement)
    summary = json.loads(
        run("venv/bin/arlenvs", "eval", "all", "--data", "builtin", "--policy", "expert", "--tasks", "100", "--json")
    )
    assert summary["complete"]
    assert all(env["success"]["mean"] > 0.9 for env in summary["environments"].values())
    assert b"arlarena" in run("venv/bin/arlenvs", "list")
