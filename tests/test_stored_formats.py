"""What earlier releases stored must open in this one. Fixtures are added, never made again."""

import base64
import dataclasses
import hashlib
import json
import pickle
import shutil
import tarfile
from pathlib import Path

import gymnasium as gym
import httpx
import pytest
import user_code

import arlenvs
from arlenvs.retrieval import open_retriever

from support import FIRST_ENVS, ROOT, as_first_released, classic_by_default, cli, completion, read_jsonl, serving, wins

FIXTURES = ROOT / "tests/fixtures"
RUNS = FIXTURES / "runs-format-1"
EXPORTS = FIXTURES / "exports-format-1"
TINY_MODEL = FIXTURES / "training-format-1/start"
LISTED_TASKS = [f"builtin/train/{index}" for index in (60500, 3582, 21333, 76460)]
ENV_SNAPSHOTS = {stored["name"]: stored for stored in read_jsonl(FIXTURES / "env-snapshots-format-1.jsonl")}


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """Makes a copy of a sample the working folder."""
    return lambda name: monkeypatch.chdir(shutil.copytree(FIXTURES / name, tmp_path / "sample"))


@pytest.fixture
def staged(tmp_path, monkeypatch):
    """The working folder holds a recipe of three stages with its `run`, and a smaller one with its `study`."""
    with tarfile.open(FIXTURES / "staged-training-format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    shutil.copytree(TINY_MODEL, tmp_path / "start")
    monkeypatch.chdir(tmp_path)


def read_json(path):
    return json.loads(Path(path).read_text())


def as_json(value):
    return json.loads(json.dumps(value))


def assert_holds(now, stored, where=""):
    """All that was stored is there. A later release may add keys."""
    if isinstance(stored, dict):
        assert now.keys() >= stored.keys(), where
        for key, value in stored.items():
            assert_holds(now[key], value, f"{where}/{key}")
    elif isinstance(stored, list):
        assert len(now) == len(stored), where
        for index, value in enumerate(stored):
            assert_holds(now[index], value, f"{where}/{index}")
    else:
        assert now == (pytest.approx(stored) if isinstance(stored, float) else stored), where


def play_of(run):
    """Each episode's prompts, replies and rewards."""
    return {
        (episode.env, episode.task_id, episode.sample): [
            (turn.messages, turn.reply, turn.reward, turn.parts) for turn in episode.turns
        ]
        for episode in run.episodes()
    }


def assert_extends(folder, play):
    """`play(out)` adds to the stored run, plays none of it again, and ends where an unbroken run does."""
    stored = Path(folder, "episodes.jsonl").read_bytes()
    extended = play(folder)
    now = Path(folder, "episodes.jsonl").read_bytes()
    assert now.startswith(stored)
    assert len(now) > len(stored)
    assert now.count(b"\n") == len(play_of(extended))
    assert extended.summary()["complete"]
    with classic_by_default():
        assert play_of(extended) == play_of(play("unbroken"))


def stamps(folder, pattern="[!.]*"):
    """They change if a file is added, or written again."""
    return {
        path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in Path(folder).rglob(pattern) if path.is_file()
    }


def test_a_format_1_run_opens_and_extends(tmp_path):
    folder = shutil.copytree(FIXTURES / "run-format-1", tmp_path / "run")
    stored = json.loads((folder / "summary.json").read_text())["environments"]["arlenvs/Sokoban-v0"]
    assert arlenvs.Run(folder).summary()["environments"]["arlenvs/Sokoban-v0"]["success"] == pytest.approx(
        stored["success"]
    )
    first_two = [episode.task_id for episode in arlenvs.Run(folder).episodes()]
    run = arlenvs.evaluate("sokoban", "expert", data="builtin", tasks=3, out=folder)
    assert [episode.task_id for episode in run.episodes()][:-1] == first_two


@pytest.mark.parametrize(
    "stored", read_jsonl(FIXTURES / "snapshots-format-1.jsonl"), ids=lambda stored: stored["snapshot"]["env"]["env"]
)
def test_a_format_1_snapshot_continues(stored):
    chat = arlenvs.Chat(gym.make(stored["snapshot"]["env"]["env"], data="builtin"))
    chat.restore(stored["snapshot"])
    assert list(chat.step(stored["reply"])) == stored["next"]


def test_a_format_1_index_opens():
    found = open_retriever(FIXTURES / "index-format-1").search("Where does a ferry carry slate?")
    assert found[0].id == "2"


def test_a_format_1_run_of_every_environment_keeps_its_rewards_replays_and_extends(tmp_path):
    folder = shutil.copytree(FIXTURES / "scored-run-format-1", tmp_path / "run")
    assert [episode.total for episode in arlenvs.Run(folder).episodes()] == [10] * 5
    assert arlenvs.replay(folder)["confirmed"]
    run = arlenvs.evaluate(FIRST_ENVS, "expert", data="builtin", tasks=2, rewards=["outcome", "invalid"], out=folder)
    assert [episode.total for episode in run.episodes()] == [10] * 10


def test_a_format_1_training_folder_loads_its_checkpoint_and_trains_on(tmp_path, monkeypatch):
    from safetensors.torch import load_file

    from arlenvs_train import train

    monkeypatch.chdir(shutil.copytree(FIXTURES / "training-format-1", tmp_path / "sample"))
    stored, start = (load_file(f"{model}/model.safetensors") for model in ("run/model", "start"))
    shutil.rmtree("run/model")  # so that the weights must come from the checkpoint
    again = load_file(f"{train('recipe.yaml', 'run')['model']}/model.safetensors")
    assert [all(again[name].equal(other[name]) for name in again) for other in (stored, start)] == [True, False]
    train("recipe.yaml", "run", {"steps": 3})
    assert [line["step"] for line in read_jsonl("run/metrics.jsonl")] == [0, 1, 2, 3]


@pytest.mark.parametrize("name", sorted(path.name for path in RUNS.iterdir()))
def test_a_format_1_run_opens_whole(name):
    run = arlenvs.Run(RUNS / name)
    assert_holds(as_first_released(as_json(run.summary())), read_json(run.path / "summary.json"))
    for file, episodes in {"episodes.jsonl": run.episodes(pytest.fail), "errors.jsonl": run.errors()}.items():
        stored = read_jsonl(run.path / file)
        for turn in (turn for episode in stored for turn in episode["turns"] if name == "pictures"):
            del turn["messages"]  # which name their pictures' files
        assert_holds(as_json([episode.to_json() for episode in episodes]), stored)


def test_a_format_1_run_with_errors_plays_only_those_again(enter, server):
    enter("runs-format-1")
    (failed,) = arlenvs.Run("errors").errors()
    policy = arlenvs.Endpoint("model", server.url, temperature=0.5, send_seed=True)
    run = arlenvs.evaluate("sokoban", policy, data="builtin", tasks=3, options={"max_turns": 2}, out="errors")
    assert [episode.task_id for episode in run.episodes()][2:] == [failed.task_id]
    assert len(server.requests) == 2
    assert (run.summary()["complete"], list(run.errors())) == (True, [failed])


def test_a_format_1_run_gives_its_pictures_back_and_extends(enter):
    enter("runs-format-1")
    (episode,) = arlenvs.Run("pictures").episodes()
    parts = [part for turn in episode.turns for part in turn.messages[0]["content"] if part["type"] == "image_url"]
    shown = {base64.b64decode(part["image_url"]["url"].removeprefix("data:image/png;base64,")) for part in parts}
    assert shown == {file.read_bytes() for file in Path("pictures/images").iterdir()}
    settings = {"data": "builtin", "chat": {"images": True}, "options": {"max_turns": 2}}
    first, second = arlenvs.collect("sokoban", "expert", tasks=2, out="pictures", **settings).episodes()
    assert (first, len(second.turns)) == (episode, 2)


def test_a_format_1_run_with_tool_calls_replays_and_extends(enter):
    enter("runs-format-1")
    assert arlenvs.replay("tools")["confirmed"]
    settings = {"data": "builtin", "tasks": 3, "chat": {"actions": "tools", "history": "all"}}
    assert_extends("tools", lambda out: arlenvs.collect("search", "expert", out=out, **settings))


def test_a_format_1_run_until_success_tries_only_unsolved_tasks_again(enter):
    enter("runs-format-1")
    settings = {"tasks": 5, "until_success": 4, "protocol": "compact", "options": {"max_turns": 6}}
    assert_extends("until-success", lambda out: arlenvs.collect("sokoban", user_code.Uneven(), out=out, **settings))


def test_a_format_1_run_of_a_noisy_expert_keeps_its_shaping_and_extends(enter):
    enter("runs-format-1")
    stored = Path("shaped/rewards.jsonl").read_bytes()
    arlenvs.score("shaped", "full_clb")
    assert Path("shaped/rewards.jsonl").read_bytes() == stored
    settings = {"tasks": 3, "protocol": "compact", "options": {"max_turns": 6}, "rewards": ["full_clb"]}
    assert_extends("shaped", lambda out: arlenvs.collect("sokoban", arlenvs.Expert(noise=0.3), out=out, **settings))


def test_a_format_1_run_of_branches_extends_to_a_higher_k(enter):
    enter("runs-format-1")
    assert_extends("branches", lambda out: arlenvs.branch("shaped", "random", k=5, turns=[-1], out=out))
    values = read_jsonl("branches/values.jsonl")
    assert [row["continuations"] for row in values] == [5, 5]
    assert sorted(values, key=str) == sorted(read_jsonl("unbroken/values.jsonl"), key=str)


def test_a_format_1_run_of_a_function_extends_and_asks_its_judge_only_about_new_episodes(enter, server):
    enter("runs-format-1")
    server.script(completion("<score>2</score>"))
    judge = arlenvs.rewards.Judge(model="judge", rubric="Be brief.", base_url=server.url)
    settings = {"data": "builtin", "tasks": 2, "options": {"max_turns": 2}, "rewards": [judge]}
    run = arlenvs.collect("search", user_code.scripted, out="function", **settings)
    assert [episode.turns[-1].parts["judge"] for episode in run.episodes()] == [0.7, 0.2]
    assert len(server.requests) == 1


def test_a_format_1_run_of_an_unregistered_class_extends_and_replays(enter, request):
    enter("runs-format-1")
    request.addfinalizer(lambda: gym.registry.pop("Countdown", None))
    settings = {"tasks": 4, "options": {"most": 2}, "rewards": [user_code.brevity]}
    assert_extends("own-class", lambda out: arlenvs.collect(user_code.Countdown, "expert", out=out, **settings))
    assert {episode.env for episode in arlenvs.Run("own-class").episodes()} == {"Countdown"}
    assert arlenvs.replay("own-class")["confirmed"]


@pytest.mark.parametrize(
    ("file", "runs", "choices"),
    [
        ("sft.jsonl", ["shaped"], {}),
        ("messages.parquet", ["shaped"], {"messages": True}),
        ("steps.jsonl", ["shaped", "branches"], {"format": "steps"}),
        ("preference.jsonl", ["branches"], {"format": "preference"}),
        ("tools.parquet", ["tools"], {}),
        ("pictures.jsonl", ["pictures"], {}),
    ],
)
def test_format_1_runs_export_the_rows_that_they_did(enter, file, runs, choices):
    enter("runs-format-1")
    arlenvs.export(runs, file, **choices)
    assert_holds(list(arlenvs.read_table(file)), list(arlenvs.read_table(EXPORTS / file)))


@pytest.mark.parametrize("file", ["sft.jsonl", "messages.parquet"])
def test_a_format_1_export_is_cloned(tmp_path, file):
    from arlenvs_train import clone

    settings = {"model": str(TINY_MODEL), "steps": 1, "batch_rows": 64, "device": "cpu", "trackers": []}
    clone(EXPORTS / file, tmp_path, settings)
    (logged,) = read_jsonl(tmp_path / "metrics.jsonl")
    assert logged["loss/total"] == pytest.approx(0.7937, abs=1e-3)


@pytest.mark.parametrize("stored", ENV_SNAPSHOTS.values(), ids=ENV_SNAPSHOTS)
def test_a_format_1_snapshot_of_a_bare_environment_continues(stored):
    env = gym.make(stored["snapshot"]["env"], data="builtin")
    env.restore(stored["snapshot"])
    assert_holds(as_first_released(as_json(env.snapshot())), stored["snapshot"])
    assert list(env.step(stored["command"])) == stored["next"]


def test_a_format_1_snapshot_of_an_unregistered_class_continues():
    env = user_code.Countdown(most=2)
    env.restore(read_json(FIXTURES / "own-snapshot-format-1.json"))
    assert (env.step("1")[0], env.state) == ("4 left.", user_code.Count(4, (2, 1)))


@pytest.mark.parametrize("name", FIRST_ENVS)
def test_a_format_1_pickle_continues_its_episode_and_its_random_draws(name):
    """A pickle names the environment's class, and the function that builds it again, by their modules."""
    stored = ENV_SNAPSHOTS[name]
    env = pickle.loads((FIXTURES / f"pickles-format-1/{name}.pickle").read_bytes())
    assert list(env.step(stored["command"])) == stored["next"]
    assert env.reset()[1]["task_id"] == stored["next_task"]


@pytest.mark.parametrize("file", ["tasks.csv", "tasks.jsonl", "tasks.parquet"])
def test_a_format_1_task_list_is_played_in_its_order(tmp_path, file):
    path = FIXTURES / "tasks-format-1" / file
    run = arlenvs.evaluate("sokoban", "expert", task_file=path, concurrency=1, out=tmp_path)
    assert [episode.task_id for episode in run.episodes()] == LISTED_TASKS
    assert [task.id for task in arlenvs.task_pool("sokoban", task_file=path).tasks] == LISTED_TASKS


@pytest.mark.parametrize("format", ["verl", "skyrl"])
def test_format_1_rows_for_other_trainers_are_written_alike_and_name_their_tasks(tmp_path, format):
    stored = list(arlenvs.read_table(FIXTURES / f"tasks-format-1/{format}.parquet"))
    arlenvs.write_tasks("sokoban", tmp_path / "rows.parquet", format=format, run=RUNS / "until-success", sort="hard")
    assert_holds(list(arlenvs.read_table(tmp_path / "rows.parquet")), stored)
    for named in (row["extra_info"] for row in stored):
        env = gym.make(named["env"], data=named["data"], split=named["split"], **json.loads(named["options"]))
        assert (env.fingerprint, env.tasks[named["index"]].id) == (named["fingerprint"], named["task_id"])


def test_a_format_1_protocol_file_means_what_it_did(enter, dead_url):
    enter("protocols-format-1")
    envs = ["sokoban", "alfworld", "search"]
    assert_extends("run", lambda out: arlenvs.evaluate(envs, "random", protocol="own.yaml", tasks=2, out=out))
    notes = [record["note"] for record in read_json("unbroken/run.json")["environments"].values()]
    assert notes == ["For Sokoban alone.", "For every environment.", "For every environment."]
    chat = arlenvs.task_pool("sokoban", protocol="own.yaml").chat
    sampling = {"temperature": 0.5, "top_p": 0.9, "max_tokens": 64, "stop": ["</action>"], "api": "chat"}
    assert as_json(arlenvs.Endpoint("model", dead_url).settings(chat)) == sampling


@pytest.mark.parametrize(
    ("name", "env"), [("compact", "sokoban"), ("react", "alfworld"), *(("arlarena", e) for e in FIRST_ENVS)]
)
def test_a_format_1_copy_of_a_shipped_protocol_still_finds_its_prompt(tmp_path, name, env):
    """Such a copy names the class of its prompt by its module."""
    kinds = ("put", "puttwo", "clean", "heat", "cool", "examine")
    examples = {f"react_{kind}_{number}": kind for kind in kinds for number in (0, 1)}
    template = tmp_path / "template.txt"
    template.write_text(json.dumps(examples) if name == "react" else "{current_observation}")
    settings = {"options": {"data": "builtin"}, "chat": {"template": template}}
    if env == "math":  # its part has no prompt of the paper's, so a copy from then reads replies as we do now
        settings["chat"]["reading"] = "classic"
    copy = arlenvs.task_pool(env, protocol=FIXTURES / f"protocols-format-1/copy-of-{name}.yaml", **settings).chat
    shipped = arlenvs.task_pool(env, protocol=name, **settings).chat
    assert (copy.settings(), copy.reset(seed=0)) == (shipped.settings(), shipped.reset(seed=0))


@pytest.fixture
def cache(enter, offline, monkeypatch):
    """A filled cache in `home`, beside the data from which its indexes were built."""
    enter("cache-format-1")
    monkeypatch.setenv("ARLENVS_HOME", str(Path("home").absolute()))


@pytest.mark.parametrize(("env", "policy"), [("search", "random"), ("webshop", "expert")])
def test_a_format_1_cached_index_is_not_built_again(cache, env, policy):
    before = stamps("home")
    assert arlenvs.replay(f"{env}-run")["confirmed"]
    settings = {"data": env, "split": "all", "tasks": 2}
    assert_extends(f"{env}-run", lambda out: arlenvs.evaluate(env, policy, out=out, **settings))
    assert open_retriever("search/corpus.jsonl").search("Where does a ferry carry slate?")[0].id == "2"
    assert stamps("home") == before


def test_format_1_downloads_are_not_fetched_again(cache, server):
    before = stamps("home")
    assert gym.make("arlenvs/Math-v0", data="math-500").reset()[1]["instruction"] == "What is 6 times 7?"
    checksum = hashlib.sha256(b"Published: {task_description}\n").hexdigest()
    Path("own.json").write_text(json.dumps({"prompt_file": {"url": f"{server.url}/prompt.txt", "sha256": checksum}}))
    messages, _ = arlenvs.Chat(user_code.Countdown(), protocol="own.json").reset()
    assert messages == [{"role": "user", "content": "Published: Take all the stones."}]
    assert (server.requests, stamps("home")) == ([], before)


def test_every_catalogue_set_keeps_its_format_1_folder(cache):
    listed = json.loads(cli("data", "list", "--json").stdout)
    folders = {row["name"]: str(Path(row["path"]).relative_to(Path("home").absolute())) for row in listed}
    assert_holds(folders, read_json("folders.json"))
    assert [row["name"] for row in listed if row["cached"]] == ["math-500"]


@pytest.mark.parametrize("name", ["dense-flat", "dense-compressed", "hybrid-hnsw", "dense-reranked"])
def test_a_format_1_index_of_vectors_opens_with_its_moved_encoder(name):
    folder = FIXTURES / "dense-index-format-1"
    found = open_retriever(folder / name, encoder=str(folder / "encoder")).search("ferry slate islands", 4)
    stored = read_json(folder / "found.json")[name]
    assert [passage.id for passage in found] == list(stored)
    assert [passage.score for passage in found] == pytest.approx(list(stored.values()), abs=1e-3)


def test_a_format_1_description_is_understood(server):
    stored = read_json(FIXTURES / "description-format-1.json")
    server.script((200, stored))
    env = arlenvs.connect(server.url, split="validation", size=6)
    assert (env.id, len(env.tasks), env.max_turns, env.fingerprint) == (stored["id"], 500, 9, stored["fingerprint"])
    assert (env.rule_options(), env.has("expert")) == (stored["rule_options"], True)
    assert server.requests[0]["path"] == "/describe"


def test_a_server_still_gives_the_format_1_description():
    with serving(
        "env", "sokoban", "--data", "builtin", "--split", "validation", "-o", "max_turns=9", "--reveal"
    ) as url:
        described = httpx.post(f"{url.rstrip('/')}/describe", json={}).json()
    assert_holds(described, read_json(FIXTURES / "description-format-1.json"))


def test_a_format_1_staged_folder_keeps_its_stages_loads_its_lora_and_trains_on(staged):
    """Resuming also compares the recipe's settings, as they are read now, with those that were stored."""
    from safetensors.torch import load_file

    from arlenvs_train import train

    finished = stamps("run/stages", "model.safetensors")
    result = read_json("run/result.json")
    stored = load_file(Path("run/model").rename("stored-model") / "model.safetensors")
    assert_holds(train("recipe.yaml", "run"), result)
    again = load_file("run/model/model.safetensors")
    assert again.keys() == stored.keys()
    assert all(again[name].allclose(stored[name], atol=1e-6) for name in stored)
    assert train("recipe.yaml", "run", {"steps": 3})["episodes"] == 18
    metrics = read_jsonl("run/metrics.jsonl")
    assert [line["step"] for line in metrics] == [0, 1, 2, 3]
    expected = {"rows/count": 26, "policy/entropy": 1.1198, "update/grad_norm": 0.000629}
    assert {name: metrics[3][name] for name in expected} == pytest.approx(expected, rel=1e-2)
    assert stamps("run/stages", "model.safetensors") == finished


def test_a_format_1_study_keeps_its_cells_and_takes_another_seed(staged):
    from arlenvs_train import compare

    stored = read_json("study/study.json")
    finished = stamps("study", "model.safetensors")
    compare("study.yaml", "study", ["grpo", "gspo"], 1)
    assert_holds(read_json("study/study.json"), stored)
    assert compare("study.yaml", "study", ["grpo", "gspo"], 2, only="gspo:1") is None
    assert read_json("study/gspo/seed-1/result.json")["steps"] == 1
    assert stamps("study", "model.safetensors").items() > finished.items()


def test_a_format_1_run_of_an_agent_has_its_calls_with_their_tokens(enter):
    enter("agent-run-format-1")
    (episode,) = arlenvs.Run("run").episodes()
    assert_holds(as_json(list(map(dataclasses.asdict, episode.model_calls))), read_jsonl("calls.jsonl"))
    assert arlenvs.replay("run")["confirmed"]


@pytest.mark.parametrize("stored", read_jsonl(FIXTURES / "tool-snapshots-format-1.jsonl"))
def test_a_format_1_snapshot_of_tools_goes_on_to_its_win(stored):
    env = gym.make(stored["snapshot"]["env"], data="builtin", split="all").unwrapped
    env.restore(stored["snapshot"])
    assert wins(env, stored["rest"])


def test_a_format_1_diagnosis_and_its_answers_are_read(enter, dead_url):
    enter("diagnosed-run-format-1")
    episodes = arlenvs.Run(".").frame().sort_values("task_id")
    assert episodes[["cause", "fatal_turn", "wasted_turns"]].values.tolist() == read_json("found.json")
    asked = arlenvs.diagnose(".", model=arlenvs.Endpoint("judge", dead_url, retries=0))["answers"]
    assert [(group["name"], group["count"]) for group in asked["groups"]] == [("it wandered", 2)]
