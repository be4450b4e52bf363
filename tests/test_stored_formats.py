"""What earlier releases stored must open in this one. Fixtures are added, never made again."""

import json
import shutil

import gymnasium as gym
import pytest

import arlenvs
from arlenvs.retrieval import open_retriever

from support import ENVS, ROOT, read_jsonl

FIXTURES = ROOT / "tests/fixtures"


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
    run = arlenvs.evaluate(ENVS, "expert", data="builtin", tasks=2, rewards=["outcome", "invalid"], out=folder)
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
