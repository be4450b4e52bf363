import re
import shlex
import shutil
import subprocess
import sys

import pytest

from support import ROOT, cli

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "data/README.md"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_examples_run_and_links_lead_somewhere(page, tmp_path):
    text = page.read_text()
    shutil.copytree(ROOT / "data", tmp_path / "data")
    shutil.copy(ROOT / "examples/guess.py", tmp_path)
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    for command in re.findall(
        r"(?:^|\| `)arlenvs ((?:eval|play|list|collect|export|branch|tasks|replay|score) [^`\n#]*)", text, re.MULTILINE
    ):
        if not re.search("--model|official|PATH|URL", command):
            cli(*shlex.split(command), cwd=tmp_path, input="")
    assert [link for link in re.findall(r"\]\((?!https:)([^)#]+)", text) if not (page.parent / link).exists()] == []
