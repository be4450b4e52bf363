"""What earlier releases stored must open in this one. Fixtures are added, never made again."""

import json
import shutil

import gymnasium as gym
import pytest

import arlenvs
from arlenvs.retrieval import open_retriever

from support import ROOT, read_jsonl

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
