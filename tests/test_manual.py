"""The manual's examples run, but for those that need a model's address, a download or a long time."""

import re
import shlex
import shutil
import subprocess
import sys
from contextlib import nullcontext

import pytest

import arlenvs

from support import ROOT, cli, python_of, serving

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md")), ROOT / "data/README.md"]
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))
SERVER = "http://127.0.0.1:8000"
COMMAND = (
    r"(?:^|\| `)arlenvs ((?:eval|play|list|collect|export|branch|tasks|replay|score|check|report|diagnose) [^`\n#]*)"
)
NEEDS_MORE = r"--model|official|PATH|URL|ENV|runs/a\b"  # a model plays runs/a


def programs():
    for page in PAGES:
        for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL), 1):
            marks = [pytest.mark.slow] if re.search("HuggingFaceTB|openenv|skyrl_gym", code) else []
            yield pytest.param(code, id=f"{page.stem}-{number}", marks=marks)


def sessions():
    for page in PAGES:
        commands = re.findall(COMMAND, page.read_text(), re.MULTILINE)
        if runnable := [command for command in commands if not re.search(NEEDS_MORE, command)]:
            yield pytest.param(
                runnable, id=str(page.relative_to(ROOT)), marks=[pytest.mark.slow] * (page != ROOT / "README.md")
            )


@pytest.fixture
def folder(tmp_path):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    return tmp_path


@pytest.mark.parametrize("code", list(programs()))
def test_a_program_runs(code, folder):
    python = python_of("ARLENVS_PEER_VENVS", "openenv") if re.search("openenv|skyrl_gym", code) else [sys.executable]
    with serving("env", "sokoban", "--data", "builtin") if SERVER in code else nullcontext(SERVER) as url:
        done = subprocess.run([*python, "-c", code.replace(SERVER, url)], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert done.stdout.strip() or not re.search(r"^ *print\(", code, re.MULTILINE)
    check_runs(folder)


def check_runs(folder):
    """Every run is whole, and the expert has won most of its own."""
    for manifest in folder.rglob("run.json"):
        run = arlenvs.Run(manifest.parent)
        assert run.summary()["complete"]
        experts = [each for each in run.episodes() if {turn.player for turn in each.turns} == {"expert"}]
        assert sum(episode.success for episode in experts) >= 0.8 * len(experts)


@pytest.mark.parametrize("commands", list(sessions()))
def test_the_commands_of_a_page_run_in_order(commands, folder):
    for command in commands:
        assert cli(*shlex.split(command), cwd=folder, input="").stdout.strip()
        for written in re.findall(r"--(?:out|html) (\S+)", command):
            assert (folder / written).stat().st_size
    check_runs(folder)


# With these, a tutorial takes the same path through the code in a fraction of its time.
BRIEF = {
    "arlenvs-train": "steps=1 groups=2 mini_batch_rows=null stages.0.sft.expert_tasks=20 stages.0.sft.steps=2 "
    "validation=null test.tasks=2",
    "arlenvs eval .* --policy hf": "--tasks 2 -o max_turns=1",
}


def unspaced(text):
    return "".join(text.split())


@pytest.mark.slow
@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_a_tutorial_runs_from_an_empty_folder_and_prints_what_it_shows(page, tmp_path):
    printed = ""
    is_whole = True
    for prose, kind, block in re.findall(r"(.*?)```(\w+)\n(.*?)```", page.read_text(), re.DOTALL):
        if kind == "python" and (saved := re.search(r"Save [\w ]+ as `(\w+\.py)`", prose)):
            assert (ROOT / "examples" / saved[1]).read_text().endswith(block)
            (tmp_path / saved[1]).write_text(block)
        elif kind == "python":
            subprocess.run([sys.executable, "-c", block], cwd=tmp_path, check=True)
        elif kind == "text" and printed and is_whole:
            assert [line for line in block.splitlines() if unspaced(line) not in unspaced(printed)] == []
        for line in (line for line in block.splitlines() if kind == "sh" and line.startswith("arlenvs")):
            brief = "".join(f" {flags}" for start, flags in BRIEF.items() if re.match(start, line))
            is_whole = is_whole and not brief
            program, *arguments = shlex.split(line + brief)
            command = [sys.executable, "-m", program.replace("-", "_"), *arguments]
            done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
            assert done.returncode == 0, done.stderr[-3000:]
            printed += done.stdout
    assert printed
    check_runs(tmp_path)


@pytest.mark.parametrize("page", [*PAGES, *TUTORIALS], ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings], file
