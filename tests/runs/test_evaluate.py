import asyncio
import base64
import gzip
import json
import resource
import shutil
import signal
import subprocess
import threading
from collections import Counter
from functools import partial

import gymnasium as gym
import pytest

import arlenvs
from arlenvs import Start, Step, Task

from support import ARLENVS, ROOT, cli, completion, read_jsonl, wait_until

ENV = "arlenvs/Sokoban-v0"


def evaluate(out, policy="random", **arguments):
    return arlenvs.evaluate("sokoban", policy, out=out, **{"data": "builtin", "tasks": 6, **arguments})


def keys(folder):
    return [(line["task_id"], line["sample"]) for line in read_jsonl(folder / "episodes.jsonl")]


def commands(run):
    return {(e.task_id, e.sample): [turn.command for turn in e.turns] for e in run.episodes()}


def test_a_run_folder(tmp_path):
    run = evaluate(tmp_path, samples=2)
    assert json.loads((tmp_path / "summary.json").read_text()) == run.summary()
    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["format"], record["environments"][ENV]["split"]) == (1, "test")
    assert len(set(keys(tmp_path))) == run.summary()["finished"] == run.summary()["planned"] == 12


def test_extending_and_concurrency_change_no_episode(tmp_path):
    evaluate(tmp_path / "a", tasks=3, concurrency=1)
    before = (tmp_path / "a/episodes.jsonl").read_bytes()
    extended = evaluate(tmp_path / "a", samples=2)
    assert (tmp_path / "a/episodes.jsonl").read_bytes().startswith(before)
    assert len(keys(tmp_path / "a")) == 12
    assert commands(extended) == commands(evaluate(tmp_path / "b", samples=2))
    assert commands(extended) != commands(evaluate(tmp_path / "c", samples=2, seed=1))


@pytest.mark.parametrize("cut", [1, 20])
def test_a_torn_last_line_costs_at_most_that_episode(tmp_path, cut):
    evaluate(tmp_path)
    whole, before = (tmp_path / "episodes.jsonl").read_bytes(), keys(tmp_path)
    (tmp_path / "episodes.jsonl").write_bytes(whole[:-cut])
    for _ in range(2):
        evaluate(tmp_path)
    assert keys(tmp_path) == before
    kept = whole if cut == 1 else whole[: whole.rindex(b"\n", 0, -1)]
    assert (tmp_path / "episodes.jsonl").read_bytes().startswith(kept)


@pytest.mark.parametrize(("stop", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_stopped_run_resumes_and_a_second_process_is_refused(tmp_path, server, stop, code):
    allowed = threading.Semaphore(5)
    server.answer = lambda request: allowed.acquire(timeout=120) and completion()
    command = [
        "eval",
        "sokoban",
        "--tasks",
        "20",
        "-o",
        "max_turns=1",
        "--model",
        "m",
        "--base-url",
        server.url,
        "--out",
        tmp_path,
    ]
    log = tmp_path / "episodes.jsonl"
    with subprocess.Popen([*ARLENVS, *command], stderr=subprocess.PIPE) as first:
        try:
            wait_until(lambda: log.exists() and log.read_bytes().count(b"\n") == 5 and len(server.requests) == 20)
            assert "in use by another process" in cli(*command, code=2).stderr
        finally:
            first.send_signal(stop)
        assert b"Traceback" not in first.communicate()[1]
    assert first.returncode == code
    allowed.release(100)
    cli(*command, "--concurrency", 3)
    assert len(keys(tmp_path)) == len(set(keys(tmp_path))) == 20
    assert len(server.requests) == 35


def test_a_full_disk_stops_the_run_and_loses_nothing(tmp_path):
    command = ("eval", "sokoban", "--policy", "expert", "--tasks", 40, "--out", tmp_path)
    done = cli(*command, code=2, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)))
    assert "same command resumes" in done.stderr
    before = keys(tmp_path)
    assert 0 < len(before) < 40
    cli(*command)
    assert keys(tmp_path)[: len(before)] == before
    assert len(keys(tmp_path)) == len(set(keys(tmp_path))) == 40


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"policy": "expert"}, "policy"),
        ({"split": "validation"}, "split"),
        ({"options": {"size": 7}}, "size was 6 and is now 7"),
        ({"options": {"max_turns": 9}}, "max_turns"),
        ({"chat": {"history": 4}}, "history"),
        ({"chat": {"template": ROOT / "data/prompt.txt"}}, "prompt"),
        ({"seed": 1}, "seed"),
        ({"tasks": 2}, "tasks was 6"),
    ],
)
def test_other_settings_are_refused_by_name(tmp_path, change, name):
    evaluate(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.glob("*.json*")}
    with pytest.raises(arlenvs.DataError, match=name):
        evaluate(tmp_path, **change)
    assert {path: path.read_bytes() for path in tmp_path.glob("*.json*")} == before


def test_data_counts_by_content_not_by_path(tmp_path):
    moved = shutil.copy(ROOT / "data/levels.xsb", tmp_path / "moved.txt")
    evaluate(tmp_path / "run", data=ROOT / "data/levels.xsb")
    assert evaluate(tmp_path / "run", data=moved, samples=2).summary()["finished"] == 6
    moved.write_text(moved.read_text().replace("#@$.#", "#.$@#"))
    with pytest.raises(arlenvs.DataError, match="data fingerprint"):
        evaluate(tmp_path / "run", data=moved, samples=2)


def test_stored_json_is_strict_and_keeps_any_text(tmp_path):
    text = "\ud800 \0 \u2028 \x85 \r 雪"
    run = evaluate(tmp_path, lambda messages: text, tasks=1, options={"max_turns": 1}, chat={"history": "all"})
    assert len(keys(tmp_path)) == 1
    assert next(run.episodes()).turns[0].reply.text == text


def test_compressed_damaged_and_repeated_lines_are_read(tmp_path):
    run = evaluate(tmp_path)
    expected = run.summary()["environments"]
    lines = (tmp_path / "episodes.jsonl").read_bytes().splitlines(keepends=True)
    (tmp_path / "episodes.jsonl").unlink()
    (tmp_path / "episodes.jsonl.gz").write_bytes(gzip.compress(b"".join([lines[0], b"{oops\n[]\n\n", *lines])))
    assert run.summary()["environments"] == expected
    assert "skipped: 2" in run.summary()["warnings"][0]
    assert evaluate(tmp_path, tasks=7).summary()["finished"] == 7
    assert len(keys(tmp_path)) == 1


def test_pictures_are_stored_once_as_files(tmp_path):
    run = evaluate(tmp_path, lambda messages: "", tasks=1, options={"max_turns": 3}, chat={"images": True})
    urls = {turn.messages[0]["content"][1]["image_url"]["url"] for turn in next(run.episodes()).turns}
    (stored,) = (tmp_path / "images").iterdir()
    assert urls == {f"data:image/png;base64,{base64.b64encode(stored.read_bytes()).decode()}"}
    assert "base64" not in (tmp_path / "episodes.jsonl").read_text()


def test_episodes_never_wait_for_each_other(tmp_path):
    class FirstIsStuck(arlenvs.Policy):
        started, turns = 0, 0
        others_done = asyncio.Event()

        def start(self, chat, seed):
            self.started += 1
            return self.stuck if self.started == 1 else self.quick

        async def stuck(self, messages):
            await asyncio.wait_for(self.others_done.wait(), 60)
            return ""

        async def quick(self, messages):
            self.turns += 1
            if self.turns == 5 * 3:
                self.others_done.set()
            return ""

    assert evaluate(tmp_path, FirstIsStuck(), concurrency=2, options={"max_turns": 3}).summary()["complete"]


def test_it_works_inside_a_running_event_loop(tmp_path):
    async def notebook_cell():
        return evaluate(tmp_path)

    assert asyncio.run(notebook_cell()).summary()["finished"] == 6


def test_a_bug_in_a_policy_surfaces_and_a_dead_backend_ends_the_run(tmp_path):
    async def dead(messages):
        raise arlenvs.BackendError("gone")

    with pytest.raises(ZeroDivisionError):
        evaluate(tmp_path / "a", lambda messages: 1 / 0)
    with pytest.raises(arlenvs.BackendError, match=r"errors in a row.*gone"):
        evaluate(tmp_path / "b", dead, tasks=500)
    assert len(read_jsonl(tmp_path / "b/errors.jsonl")) < 200


def test_unnamed_policies_are_told_apart(tmp_path):
    def say(messages, text):
        return text

    for name, first, second in (
        ("a", partial(say, text="a"), partial(say, text="b")),
        ("b", lambda m: "a", lambda m: "b"),
    ):
        evaluate(tmp_path / name, first, tasks=1)
        evaluate(tmp_path / name, first, tasks=2)
        with pytest.raises(arlenvs.DataError, match="policy"):
            evaluate(tmp_path / name, second, tasks=2)


def test_any_change_to_a_prompts_words_is_refused(tmp_path, monkeypatch):
    evaluate(tmp_path, tasks=1)
    monkeypatch.setattr(arlenvs.Prompt, "how_to_reply", lambda self: "Answer somehow.")
    with pytest.raises(arlenvs.DataError, match="chat prompt"):
        evaluate(tmp_path, tasks=2)


def test_a_users_class_is_evaluated_closed_and_told_its_mistakes():
    closed = []

    class Mine(Tagged):
        def close(self):
            closed.append(self)

    try:
        assert arlenvs.evaluate(Mine, "random", tasks=3).summary()["finished"] == 3
        assert len(closed) == 1
        with pytest.raises(ValueError, match="takes no data"):
            arlenvs.evaluate(Mine, "random", data="file.csv")
        with pytest.raises(TypeError, match="gave None as a reply"):
            arlenvs.evaluate(Mine, lambda messages: None)
        Mine.transition = lambda self, state, command: Step(state, "", done=True, score=80)
        with pytest.raises(ValueError, match="score 80"):
            arlenvs.evaluate(Mine, "random")
        Mine.load_tasks = lambda self, split: [Task("a", data=object())]
        with pytest.raises(arlenvs.DataError, match="data_fingerprint"):
            arlenvs.evaluate(Mine, "random")
    finally:
        del gym.registry["Mine"]


class Tagged(arlenvs.Env):
    def load_tasks(self, split):
        kinds = ["common"] * 150 + ["some"] * 49 + ["rare"]
        return [Task(f"t{index}", {"kind": kind, "half": str(index % 2)}) for index, kind in enumerate(kinds)]

    def start(self, task):
        return Start(0, "", "")

    def transition(self, state, command):
        return Step(state, "", done=True, success=self.task.tags["kind"] == "rare")


@pytest.fixture(scope="module")
def tagged():
    arlenvs.register("test/Tagged-v0", Tagged)
    yield "tagged"
    del gym.registry["test/Tagged-v0"]


def test_the_task_order_covers_the_tags_and_keeps_their_proportions(tagged):
    def chosen(count, **more):
        return list(arlenvs.evaluate(tagged, "random", tasks=count, concurrency=1, **more).episodes())

    assert {episode.tags["kind"] for episode in chosen(4)} == {"common", "some", "rare"}
    assert [episode.task_id for episode in chosen(40)[:4]] == [episode.task_id for episode in chosen(4, seed=9)]
    assert 28 <= Counter(episode.tags["kind"] for episode in chosen(40))["common"] <= 32
    assert len(chosen(None, where={"kind": ["some", "rare"], "half": 1})) == 25
    with pytest.raises(ValueError, match="common, rare, some"):
        chosen(1, where={"kind": "odd"})


def test_several_environments_share_a_folder_and_each_takes_its_own_options(tagged):
    options = {"size": 7, "max_turns": 9, "sokoban.max_turns": 2}
    run = arlenvs.evaluate(["SOKOBAN", tagged], "random", tasks=4, options=options)
    assert {env: record.max_turns for env, record in run.manifest.environments.items()} == {ENV: 2, "test/Tagged-v0": 9}
    kinds = run.summary()["environments"]["test/Tagged-v0"]["tags"]["kind"]
    assert {kind: row["success"]["mean"] for kind, row in kinds.items()} == {"common": 0, "rare": 1, "some": 0}
