"""The contract of `make_envs`, key by key."""

from types import SimpleNamespace

import numpy as np
import pytest

import arlenvs
from arlenvs.adapters.verl_agent import make_envs

from support import ENVS, expert_replies, serving

OURS = {"protocol": "default", "data": "builtin"}
PAID_ONE = ("math", "search", "tools", "bfcl", "code")
THEIR_NAMES = {"sokoban": "Sokoban", "alfworld": "alfworld/AlfredTWEnv", "webshop": "Webshop"}


def config(name, **env):
    env = {"env_name": THEIR_NAMES.get(name, name), "seed": 0, "history_length": 2, "rollout": {"n": 2}} | env
    return SimpleNamespace(env=SimpleNamespace(**env), data={"train_batch_size": 3, "val_batch_size": 2})


def task_ids(manager):
    return [info["task_id"] for info in manager.reset(None)[1]]


@pytest.mark.parametrize("name", ENVS)
def test_a_batch_in_lock_step(name):
    options = {"categories": "multi_turn_base"} if name == "bfcl" else {}
    envs, _ = make_envs(config(name, max_steps=40), **OURS, options=options)
    obs, infos = envs.reset(kwargs=None)
    assert (set(obs), obs["image"], len(obs["text"]), len(infos)) == ({"text", "image", "anchor"}, None, 6, 6)
    assert obs["anchor"] == [info["observation"] for info in infos]
    scripts = [expert_replies(name, info["task_id"], history=2)[1] for info in infos[::2]]
    live, returns, total_infos, steps = np.ones(6, bool), np.zeros(6), [], []
    for turn in range(41):
        texts = [text for script in scripts for text in (script[min(turn, len(script) - 1)].text, "")]
        before, (obs, rewards, dones, infos) = obs, envs.step(texts)
        assert (rewards.shape, rewards.dtype, dones.shape, dones.dtype) == ((6,), np.float64, (6,), np.bool_)
        assert not rewards[~live].any()
        assert all(before["text"][at] == obs["text"][at] for at in np.flatnonzero(~live))
        if turn == 0:
            for key in ("is_action_valid", "is_response_format_valid"):
                assert [bool(info[key]) for info in infos] == [True, False] * 3
            assert [info["tool_calling"] for info in infos] == [name in PAID_ONE, False] * 3
        total_infos.append(infos)
        steps.append([{"active_masks": is_live} for is_live in live])
        live, returns = ~dones, returns + rewards
    assert not live.any()
    paid = {"sokoban": [11 - 0.1 * len(script) for script in scripts]} | dict.fromkeys(PAID_ONE, (1, 1, 1))
    assert returns[::2] == pytest.approx(paid.get(name, [10] * 3))
    by_episode = {
        "total_infos": list(zip(*total_infos, strict=True)),
        "total_batch_list": list(zip(*steps, strict=True)),
    }
    rates = envs.success_evaluator(**by_episode, episode_rewards=returns)
    assert rates.pop("success_rate").tolist() == [1, 0] * 3
    if name == "alfworld":
        assert set(rates) == {f"{info['task_type']}_success_rate" for info in infos}
        assert sum(map(len, rates.values())) == 6
    envs.close()


def test_groups_seeds_and_splits():
    (envs, val_envs), (again, _) = make_envs(config("sokoban"), **OURS), make_envs(config("sokoban"), **OURS)
    first, held_out = task_ids(envs), task_ids(val_envs)
    assert (first[::2], len(set(first)), task_ids(again)) == (first[1::2], 3, first)
    assert not set(first) & set(task_ids(envs))
    with pytest.warns(UserWarning, match="plays the training tasks"):
        later, _ = make_envs(config("sokoban", seed=1000, rollout={"n": -1}), **OURS, split="validation")
    assert (task_ids(later)[:2], "/validation/" in held_out[0]) == (held_out, True)


def test_sokobans_settings_and_pictures_under_arlarenas_protocol(tmp_path, capsys):
    (tmp_path / "p.py").write_text('S_TEMPLATE = "{current_observation}"\nS_VISUAL_TEMPLATE = "See <image>."')
    sokoban = {"dim_room": [7, 7], "num_boxes": 2, "search_depth": 40, "mode": "rgb_array"}
    envs, _ = make_envs(config("sokoban", sokoban=sokoban, arlenvs={"chat": {"template": tmp_path / "p.py"}}))
    obs, _ = envs.reset()
    assert (obs["text"][0], obs["image"].shape[::3], obs["anchor"][0].count("X")) == ("See <image>.", (6, 3), 2)
    assert "Protocol: arlarena, with size=7, boxes=2, search_depth=40, images=True" in capsys.readouterr().err
    with pytest.raises(arlenvs.OptionError, match="square"):
        make_envs(config("sokoban", sokoban={"dim_room": [6, 7]}))
    with pytest.raises(arlenvs.OptionError, match="5 replies for 6"):
        envs.step([""] * 5)


def test_webshop_asks_only_for_the_format_and_lists_its_clickables():
    envs, _ = make_envs(config("webshop"), **OURS)
    assert envs.reset()[1][0]["available_actions"] == {"has_search_bar": True, "clickables": ["search"]}
    wrong, _, searched, *_ = envs.step(["<action>click[nothing]</action>"] * 2 + ["<action>search[red]</action>"] * 4)[
        3
    ]
    assert (wrong["valid"], wrong["is_action_valid"]) == (False, True)
    assert searched["available_actions"]["clickables"][0] == "back to search"


def test_webshops_settings_choose_its_data(offline):
    with pytest.raises(arlenvs.DataError, match="webshop-full"):
        make_envs(config("webshop", webshop={"use_small": False, "human_goals": True}))


def test_search_takes_its_questions_from_the_rows(server):
    rows = [{"question": "Who?", "ground_truth": {"target": np.array(["Ann", "Bo"])}, "data_source": "nq"}] * 2
    with serving("retriever", "builtin") as url:
        envs, _ = make_envs(config("search", search={"search_url": f"{url}retrieve", "topk": 2}), protocol="default")
        assert "Who?" in envs.reset(np.array(rows))[0]["text"][0]
        obs, rewards, dones, infos = envs.step(["<answer>bo</answer>", "<search>river</search>"])
    assert (rewards.tolist(), dones.tolist(), obs["anchor"][1].count("Doc ")) == ([1, 0], [True, False], 2)
    rates = envs.success_evaluator(total_infos=[infos[:1]], total_batch_list=[[{"active_masks": True}]])
    assert set(rates) == {"success_rate", "nq_success_rate"}
    with pytest.raises(arlenvs.OptionError, match="search_url"):
        make_envs(config("search"), protocol="default")
    server.script((404, b"gone"))
    envs, _ = make_envs(config("search", search={"search_url": server.url}), protocol="default")
    envs.reset(rows)
    with pytest.raises(arlenvs.BackendError):
        envs.step(["<search>river</search>"] * 2)


def test_your_own_environment(guess):
    with pytest.warns(UserWarning, match="plays the training tasks"):
        _, val_envs = make_envs(config(guess, arlenvs={"options": None}))
    val_envs.reset()
    assert set(val_envs.step(["<action>0</action>"] * 2)[0]["anchor"]) == {"Higher."}
