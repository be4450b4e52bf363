import csv
import gzip
import io
import json
import os
import shutil
import time

import httpx
import pytest

import arlenvs

from support import cli, read_jsonl, write_jsonl


def opened(ask, run, row, status=200, **query):
    return ask("episode", status, run=run, env=row["env"], task=row["task"], sample=row["sample"], **query)


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_the_figures_are_those_of_the_report(ask, runs):
    listed = {run["name"]: run for run in ask("runs")["runs"]}
    for name in ("expert", "markup", "group/house"):
        summary = arlenvs.Run(runs / name).summary()
        assert ask("run", run=name)["summary"] == summary
        for env_id, env in summary["environments"].items():
            assert listed[name]["environments"][env_id]["success"] == env["success"]
    paired = arlenvs.compare(runs / "expert", runs / "markup")
    assert ask("compare", a="expert", b="markup")["environments"] == paired["environments"]


def test_filters_combine_and_the_one_that_leaves_nothing_is_named(ask, runs):
    episodes = list(arlenvs.Run(runs / "group/house").episodes())
    tag, value = next(pair for pair in episodes[0].tags.items() if pair[0] != "cluster")
    chosen = {"run": "group/house", "tag": f"{tag}={value}"}
    wanted = [episode.task_id for episode in episodes if episode.tags[tag] == value]
    rows = ask("episodes", **chosen, outcome="success", stop="done")["rows"]
    assert [row["task"] for row in rows] == wanted
    assert opened(ask, row=rows[-1], **chosen)["next"] is None
    assert opened(ask, row=rows[-1], **chosen, order="newest")["place"] == 0
    assert ask("episodes", **chosen, q="no such words")["emptied_by"] == ["q", "no such words"]
    assert ask("episodes", **chosen, outcome="failure", q="the")["emptied_by"] == ["outcome", "failure"]


@pytest.mark.parametrize(("text", "found"), [('TITLE="ran"', 6), ("You are playing", 0), ("task_id", 0)])
def test_text_is_sought_in_what_was_said_and_not_in_prompts_or_keys(ask, text, found):
    assert ask("episodes", run="markup", q=text)["total"] == found


def test_text_beyond_ascii_is_found(ask):
    assert ask("episodes", run="expert", q="√")["total"] == 6


def test_damaged_lines_are_reported_and_skipped(ask, copy):
    first = read_jsonl(copy / "episodes.jsonl")[0]
    bad = [[], first | {"task_id": "a", "score": 7}, first | {"task_id": "b", "env": "other"}, first | {"turns": 1}]
    append(copy / "episodes.jsonl", "{oops\n" + "".join(f"{json.dumps(row)}\n" for row in [*bad, first]))
    assert ask("episodes", run=copy.name)["total"] == 6
    assert ask("run", run=copy.name)["summary"]["warnings"] == [
        "Damaged lines were skipped: 5. The first is episodes.jsonl, line 7."
    ]
    append(copy / "episodes.jsonl", json.dumps(first | {"task_id": "c", "turns": [{}]}) + "\n")
    assert "damaged" in opened(ask, copy.name, ask("episodes", run=copy.name)["rows"][-1], 422)["detail"]
    (copy / "run.json").write_text("{")
    assert [run["name"] for run in ask("runs")["runs"] if "problem" in run] == [copy.name]


def test_a_file_is_followed_as_it_grows_and_read_again_once_it_is_replaced(ask, copy):
    path = copy / "episodes.jsonl"
    lines = path.read_text().splitlines(keepends=True)
    path.write_text(lines[0] + lines[1][:100])
    write_jsonl(
        copy / "errors.jsonl", [json.loads(lines[1]) | {"success": None, "score": None, "stop_reason": "error"}]
    )

    def outcomes(**query):
        return [row["outcome"] for row in ask("episodes", run=copy.name, **query)["rows"]]

    assert (outcomes(), outcomes(outcome="error")) == (["success", "error"], ["error"])
    append(path, lines[1][100:])
    assert (outcomes(), outcomes(outcome="error")) == (["success", "success"], [])
    path.write_text("".join(reversed(lines)))
    rows = ask("episodes", run=copy.name)["rows"]
    assert opened(ask, copy.name, rows[0])["episode"]["task_id"] == json.loads(lines[-1])["task_id"]
    (copy / "episodes.jsonl.gz").write_bytes(gzip.compress("".join(lines[:4]).encode()))
    path.write_text(lines[4])
    rows = ask("episodes", run=copy.name)["rows"]
    tasks = [opened(ask, copy.name, row)["episode"]["task_id"] for row in rows]
    assert tasks == [json.loads(line)["task_id"] for line in lines[:5]]


def test_a_run_that_stopped_saying_it_is_live_has_died(ask, copy):
    write_jsonl(copy / "episodes.jsonl", read_jsonl(copy / "episodes.jsonl")[:1])
    (copy / "live.json").write_text('{"format":1,"running":2}')
    counts = {"planned": 6, "finished": 1, "failed": 0}
    assert ask("run", run=copy.name)["progress"] == counts | {"state": "running", "queued": 3, "running": 2}
    os.utime(copy / "live.json", (time.time() - 11,) * 2)
    assert ask("run", run=copy.name)["progress"] == counts | {"state": "died", "queued": 5, "running": 0}


def test_pictures_are_drawn_only_for_states_that_come_again(ask, copy):
    first, second, *_ = records = read_jsonl(copy / "episodes.jsonl")
    second["turns"][-1]["observation"] = first["turns"][0]["observation"]
    write_jsonl(copy / "episodes.jsonl", records)
    true, altered = (opened(ask, copy.name, row)["episode"] for row in ask("episodes", run=copy.name)["rows"][:2])
    assert len({true["picture"], *(turn["picture"] for turn in true["turns"])}) == len(true["turns"]) + 1
    assert {altered["picture"], *(turn["picture"] for turn in altered["turns"])} == {None}


def test_nothing_outside_the_folder_is_served(ask, site, copy, play, tmp_path):
    outside = play(tmp_path / "outside", tasks=1, chat={"images": True})
    (copy / "link").symlink_to(outside)
    for name in (outside, os.path.relpath(outside, copy.parent), f"{copy.name}/link", "\x00", "x" * 5000):
        ask("run", 404, run=str(name))
    assert not any("link" in run["name"] for run in ask("runs")["runs"])
    for path in ("expert/run.json", "static/..%2Fserver.py", "static/%2E%2E/server.py", "api/_root"):
        assert httpx.get(site + path).status_code == 404

    inner = shutil.copytree(outside, copy / "inner")

    def sent_picture():
        row = ask("episodes", run=f"{copy.name}/inner")["rows"][0]
        content = opened(ask, f"{copy.name}/inner", row)["episode"]["turns"][0]["messages"][0]["content"]
        return next(part["picture"] for part in content if "picture" in part)

    assert sent_picture().startswith("data:image/png")
    shutil.rmtree(inner / "images")
    (inner / "images").symlink_to(outside / "images")
    assert sent_picture() is None
    (inner / "episodes.jsonl").unlink()
    (inner / "episodes.jsonl").symlink_to(outside / "episodes.jsonl")
    assert "leads out" in ask("episodes", 422, run=f"{copy.name}/inner")["detail"]


def test_csv_holds_the_filtered_episodes_and_no_formula(site, copy):
    records = read_jsonl(copy / "episodes.jsonl")
    records[0] |= {"task_id": "=1+1", "success": False, "tags": {"kind": '@a,"b"\n\ud800'}}
    records[0]["turns"] = records[0]["turns"][:1]
    write_jsonl(copy / "episodes.jsonl", records)
    answer = httpx.get(f"{site}api/episodes.csv", params={"run": copy.name, "outcome": "failure"})
    (row,) = csv.DictReader(io.StringIO(answer.content.decode("utf-8-sig")))
    assert (row["task_id"], row["tag:kind"][:8], row["reward"]) == ("'=1+1", '\'@a,"b"\n', "-0.1")


def test_bad_input_gets_one_message(ask, site, tmp_path):
    assert "Did you mean 'success'" in ask("episodes", 422, run="expert", outcome="succes")["detail"]
    assert "whole number" in ask("episodes", 422, run="expert", page="x")["detail"]
    assert "run=" in ask("episodes", 422)["detail"]
    assert httpx.get(site, headers={"sec-fetch-site": "cross-site"}).status_code == 403
    assert "There is no folder" in cli("view", tmp_path / "absent", code=2).stderr
