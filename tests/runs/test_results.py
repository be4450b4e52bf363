"""Runs as the table of a paper, as a terminal's report and as frames."""

import csv
import io
import json
import re
import shutil
import subprocess
from dataclasses import replace

import pytest

import arlenvs

from support import Erratic, cli, unavailable, write_jsonl

HOSTILE = '=1+1 [a](http://b) <i>|\\input{x} $_^~%#& "`* \u00e9\u4e2d\U0001f600\n\x00'


class Counted(Erratic):
    def __init__(self, name):
        self._name = name

    @property
    def name(self):
        return self._name

    def start(self, chat, seed):
        player = super().start(chat, seed)

        async def play(messages):
            return replace(await player(messages), usage=arlenvs.Usage(1000, 10))

        return play


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    five = ["sokoban", "alfworld", "webshop", "math", "search"]
    arlenvs.evaluate(five, Counted("org/model"), data="builtin", tasks=12, out=folder / "five", rewards=["invalid"])
    for name, tasks in (("a", 12), ("b", 12), ("fewer", 6)):
        arlenvs.evaluate(
            "alfworld", Counted(name) if name != "b" else "expert", data="builtin", tasks=tasks, out=folder / name
        )
    return folder


def table(folder, *arguments):
    return list(csv.DictReader(io.StringIO(cli("report", *arguments, "--format", "csv", cwd=folder).stdout)))


def test_a_row_for_each_run_and_a_column_for_each_environment(runs):
    summary = arlenvs.Run(runs / "five").summary()["environments"]
    five, other = table(runs, "five", "b", "--metric", "score", "--price", "org/model=2,100")
    for env_id, env in summary.items():
        name = env_id.removeprefix("arlenvs/").removesuffix("-v0")
        assert [five[name + end] for end in ("", " low", " high")] == [f"{100 * x:.1f}" for x in env["score"].values()]
    turns = round(sum(12 * env["turns"] for env in summary.values()))
    assert (int(five["tokens"]), float(five["cost"])) == (1010 * turns, pytest.approx(0.003 * turns))
    assert [other[key] for key in ("run", "Sokoban", "ALFWorld", "tokens", "cost")] == ["b", "", "100.0", "", ""]


def test_alfworld_has_the_papers_columns_and_runs_that_do_not_compare_are_marked(runs):
    head, _, a, b, fewer, *notes = cli("report", "a", "b", "fewer", "--format", "markdown", cwd=runs).stdout.split("\n")
    assert head == "| Run | Policy | Pick | Look | Clean | Heat | Cool | Pick2 | All | Tokens |"
    assert [row.count("<sup>a,b</sup>") for row in (a, b, fewer)] == [0, 0, 7]
    assert "<sup>b</sup> It does not compare with a: they differ in task count." in notes
    assert list(table(runs, "five", "--by", "task_type")[0])[5:9:3] == ["ALFWorld Pick", "ALFWorld Look"]


def test_other_data_protocols_and_options_are_marked_but_not_other_prompts(tmp_path):
    changes = {
        "first": {},
        "prompt": {"chat": {"system": "Be brief."}},
        "protocol": {"protocol": "compact"},
        "split": {"split": "train"},
        "max_turns": {"options": {"max_turns": 9}},
        "data": {"options": {"boxes": 2}},
    }
    for name, change in changes.items():
        arlenvs.evaluate("sokoban", "expert", data="builtin", tasks=2, out=tmp_path / name, **change)
    for row in table(tmp_path, *changes):
        differing = row["notes"].partition("differ in")[2]
        assert (row["run"] in differing) if row["run"] not in ("first", "prompt") else not differing


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    rows = [{"question": f"{n}?", "answer": "1", "data_source": name} for n, name in enumerate([HOSTILE, "[plain"])]
    policy = type("Named", (arlenvs.Policy,), {"name": HOSTILE, "start": lambda *_: answer_one})()
    for name, tasks in (("[a]_&", 2), ("*b", 1)):
        options = {"retriever": lambda query, top_k: []}
        arlenvs.evaluate(
            "search",
            policy,
            data=write_jsonl(folder / "q.jsonl", rows),
            tasks=tasks,
            out=folder / name,
            options=options,
        )
    return folder / "[a]_&", folder / "*b"


async def answer_one(messages):
    return "<answer>1</answer>"


def test_names_stay_text_in_markdown_and_csv(hostile):
    from markdown_it import MarkdownIt

    page = MarkdownIt().enable("table").render(cli("report", *hostile, "--format", "markdown").stdout)
    assert set(re.findall(r"<(\w+)", page)) == {"table", "thead", "tbody", "tr", "th", "td", "p", "sup"}
    assert page.count("<td") == 2 * 5
    assert "=1+1 [a](http://b) &lt;i&gt;|\\input{x} $_^~%#&amp;" in page
    assert table(None, *hostile)[0]["policy"] == f"'{HOSTILE}"


@pytest.mark.slow
def test_the_latex_table_compiles(runs, hostile, tmp_path):
    program = shutil.which("pdflatex") or unavailable("pdflatex is not installed")
    reports = [hostile, (runs / "five", runs / "fewer", "--price", "1,2")]
    tables = "".join(cli("report", *arguments, "--format", "latex").stdout for arguments in reports)
    head = "\\documentclass{article}\\usepackage{booktabs}\\begin{document}\n"
    (tmp_path / "paper.tex").write_text(f"{head}{tables}\\end{{document}}\n", encoding="ascii")
    command = [program, "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode, "Missing character" in (tmp_path / "paper.log").read_text()) == (0, False), done.stdout


def test_the_terminal_report_opens_with_the_table_and_fits(runs, hostile):
    short, full = (cli("report", "five", *flags, cwd=runs).stdout.splitlines() for flags in ((), ("--full",)))
    assert short[0].split()[:3] == ["run", "Sokoban", "ALFWorld"]
    assert len(short) < 80 < len(full)
    assert any(line.startswith("failures") for line in short)
    wide = cli("report", runs / "five", runs / "a", *hostile, "--by", "family", "--full").stdout.splitlines()
    assert max(map(len, (*short, *full, *wide))) <= 100


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--format", "html"), "Choose from: markdown, latex, csv"),
        (("--by", "task_typ"), "Did you mean 'task_type'"),
        (("--metric", "turns"), "Choose from: success, score"),
        (("--price", "3"), "as in 0.15,0.6"),
        (("--price", "nan,1"), "as in 0.15,0.6"),
        (("--price", "other=1,2"), "Unknown model 'other'"),
    ],
)
def test_bad_flags_are_named(runs, flags, message):
    assert message in cli("report", runs / "a", *flags, code=2).stderr


def test_frames_are_flat_and_agree_with_the_summary(runs):
    run = arlenvs.Run(runs / "five")
    episodes, turns = run.frame(), run.frame("turns")
    for env_id, env in run.summary()["environments"].items():
        own = episodes[episodes.env == env_id]
        means = own[["success", "score", "turns", "reward_invalid"]].mean().tolist()
        assert means == pytest.approx(
            [env["success"]["mean"], env["score"]["mean"], env["turns"], env["rewards"]["invalid"]["mean"]]
        )
        assert turns[turns.env == env_id].prompt_tokens.sum() == own.prompt_tokens.sum() == env["tokens"]["prompt"]
    assert episodes.tag_task_type.notna().tolist() == (episodes.env == "arlenvs/ALFWorld-v0").tolist()
    assert not any(isinstance(cell, list | dict) for frame in (episodes, turns) for cell in frame.to_numpy().flat)
    assert not {"prompt", "reply", "observation", "instruction"} & {*episodes, *turns}
    assert json.loads(run.frame("turns", prompts=True).prompt[1]) == next(run.episodes()).prompt(1)
    with pytest.raises(arlenvs.OptionError, match="Did you mean 'turns'"):
        run.frame("turn")


def test_a_frame_holds_any_reply(tmp_path):
    run = arlenvs.evaluate("sokoban", lambda messages: "<action>\ud800\x00</action>", data="builtin", tasks=1)
    assert run.frame("turns", prompts=True).command[0] == "\ud800\x00"
    (run.path / "episodes.jsonl").write_text("")
    assert (run.frame().success.tolist(), run.frame("turns").command.tolist()) == ([], [])


def test_branches_first_wins_and_an_option_that_one_run_lacks_are_marked(tmp_path):
    def play(name, **more):
        return arlenvs.collect("webshop", "expert", data="builtin", tasks=1, out=tmp_path / name, **more)

    arlenvs.branch(play("first"), "random", k=1, turns=[0], out=tmp_path / "branches")
    play("wins", until_success=2)
    play("react", options={"pages": "react"})
    notes = [row["notes"] for row in table(tmp_path, "first", "branches", "wins", "react")]
    for own, words in zip(notes[1:], ("states of another run", "until it was won", "differ in pages"), strict=True):
        assert (words in own, words in notes[0]) == (True, False)
