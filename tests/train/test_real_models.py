import math

import gymnasium as gym
import pytest

from arlenvs_train import train

from support import ROOT, read_jsonl

pytestmark = pytest.mark.slow

SHORT = {
    "lora": {"rank": 4},
    "steps": 2,
    "groups": 1,
    "group_size": 2,
    "max_tokens": 8,
    "lr": 1e-4,
    "mini_batch_rows": 2,
}
# These models' replies are all invalid, so only a reward that tells them apart gives a gradient.
SHORT |= {
    "validation": None,
    "trackers": None,
    "mask_void": False,
    "rewards": "trainer_support:letters",
}


def check(folder):
    first, second = read_jsonl(folder / "metrics.jsonl")
    for line in (first, second):
        assert math.isfinite(line["loss/total"])
        assert line["update/grad_norm"] > 0
        assert line["update/first_ratio_error"] < 1e-6
        assert line["policy/sampler_gap"] < 1e-3
    assert second["policy/kl_to_start"] > 0


def test_smollm2_takes_steps_with_lora(tmp_path):
    entry = {"name": "search", "data": "builtin", "options": {"max_turns": 2}}
    train(SHORT | {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "env": entry}, tmp_path)
    check(tmp_path)


def test_smollm2_takes_steps_on_the_readmes_tool_environment(narrow_smollm2, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    entry = {"name": "money:me/Money-v0", "options": {"max_turns": 2}}
    recipe = SHORT | {"model": narrow_smollm2, "env": entry}
    try:
        with pytest.raises(ValueError, match=r"shows no tools.*actions"):
            train(recipe, tmp_path)
        train(recipe, tmp_path, {"chat_template": "hermes"})
    finally:
        gym.registry.pop("me/Money-v0")
    check(tmp_path)
    assert "<tool_call>" in (tmp_path / "model/chat_template.jinja").read_text()


def test_smollm2_takes_steps_on_code(narrow_smollm2, tmp_path):
    entry = {"name": "code", "data": "builtin", "options": {"max_turns": 1}, "chat": {"actions": "tags"}}
    train(SHORT | {"model": narrow_smollm2, "env": entry}, tmp_path)
    check(tmp_path)


def test_smolvlm_takes_steps_on_pictures(narrow_smolvlm, tmp_path):
    entry = {"name": "sokoban", "data": "builtin", "options": {"max_turns": 1}, "chat": {"images": True}}
    model = {"model": narrow_smolvlm, "processor": {"do_image_splitting": False}}
    train(SHORT | model | {"env": entry}, tmp_path)
    check(tmp_path)
