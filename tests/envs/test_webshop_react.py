import json
import random

import gymnasium as gym
import pytest

import arlenvs
from arlenvs.chat.protocol import Protocol

from support import ROOT, wins

EXAMPLE = "An example of our own.\n"


def shop(**options):
    return gym.make(
        "arlenvs/WebShop-v0", pages="react", **{"data": ROOT / "data/webshop", "split": "all"} | options
    ).unwrapped


@pytest.fixture
def notebook(tmp_path):
    sources = [["print('prompt1')"], ["# A comment.\n", f'prompt1 = """{EXAMPLE}"""'], ['prompt1_actonly = "No."']]
    (tmp_path / "WebShop.ipynb").write_text(json.dumps({"cells": [{"source": source} for source in sources]}))
    return tmp_path / "WebShop.ipynb"


def test_the_pages_and_the_answers():
    env = shop(max_turns=30)
    start, info = env.reset(options={"task": 0})
    assert start == f"\nWebshop \nInstruction:  \n{info['instruction']} \n[Search] "

    def answer(action):
        return env.step(action)[0]

    assert [answer(a) for a in ("click[anything]", "click[Buy Now]", "think[Hm.]")] == [start, "Invalid action!", "OK."]
    results = answer("search[enamel mug]")
    assert results.startswith("\n[Back to Search] \nPage 1 (Total results: 2) \n[Next >] \n[EX00000001] \n")
    for action in ("search[mug]", "click[Next >]", "click[< Prev]", "click[ex00000001]", "Click[EX00000001]", ""):
        assert (answer(action), env.info["valid"]) == ("Invalid action!", False)
    item = answer("click[EX00000001]")
    assert "[blue]" in item.partition("\ncolor ")[2].partition("\n")[0]
    assert item.endswith("\nRating: N.A. \n[Description] \n[Features] \n[Reviews] \n[Buy Now] ")
    assert [answer("click[Blue]"), answer("click[blue]")] == ["Invalid action!", "You have clicked blue."]
    assert answer("click[Reviews]") == answer("click[blue]") == "\n[Back to Search] \n[< Prev] "
    assert answer("click[< Prev]") == item.replace("[blue]", "[[blue]]")
    assert answer("click[Buy Now]") == f"Your score (min 0.0, max 1.0): {env.info['score']}"


def test_three_results_show_and_ten_can_be_clicked():
    env = shop(data="builtin", split="test")
    page = env.step(f"search[{env.reset(options={'task': 0})[1]['instruction']}]")[0]
    assert (page.count("\n$"), len(env.info["actions"])) == (3, 11)
    assert "[Buy Now]" in env.step(env.info["actions"][-1])[0]


def test_the_solver_keeps_to_reacts_rules_from_any_page():
    env = shop(data="builtin", split="test")
    for task in range(30):
        env.reset(options={"task": task})
        for _ in range(task % 3):
            env.step(env.info["actions"][-1])
        assert wins(env, env.solve())


def test_the_prompt_is_the_example_and_the_end_of_the_transcript(notebook):
    chat = arlenvs.Chat(shop(), protocol="react", template=notebook)
    (message,), info = chat.reset(options={"task": 0})
    transcript = f"{info['observation']}\n\nAction:"
    assert message["content"] == EXAMPLE + transcript
    for reply in (" search[mug]", f"  think[{'so ' * 1500}]\nand more", " click[x] ", f" think[{'on ' * 1500}]"):
        (message,), *_, info = chat.step(reply)
        transcript += f" {reply.lstrip().splitlines()[0]}\nObservation: {info['observation']}\n\nAction:"
        assert message["content"] == EXAMPLE + transcript[len(EXAMPLE) - 6400 :]
    assert len(message["content"]) == 6400


def test_the_protocol_plays_and_leaves_all_as_it_was(notebook):
    settings = {"data": "builtin", "options": {"goals": "synthetic"}, "chat": {"template": notebook}, "tasks": 20}
    run = arlenvs.evaluate("webshop", "expert", protocol="react", **settings)
    (env,) = run.summary()["environments"].values()
    assert env["success"]["mean"] >= 0.7
    assert max(len(episode.turns) for episode in run.episodes()) <= 14
    assert arlenvs.replay(run)["confirmed"]
    assert [Protocol.load("react").is_in_all(f"arlenvs/{name}-v0") for name in ("ALFWorld", "WebShop")] == [True, False]
    notebook.write_text("{}")
    with pytest.raises(arlenvs.DataError, match=r"not ReAct's WebShop\.ipynb"):
        arlenvs.Chat(shop(), protocol="react", template=notebook)


def test_no_action_brings_a_win_more_than_one_turn_nearer():
    env, rng = shop(data="builtin", split="test", max_turns=50), random.Random(0)
    for task in range(20):
        env.step(f"search[{env.reset(options={'task': task})[1]['instruction']}]")
        for _ in range(8):
            before = env.distance()
            env.step(rng.choice([action for action in env.info["actions"] if action != "click[Buy Now]"]))
            assert env.distance() >= before - 1 or env.state.page == "results"  # a search may find a twin
