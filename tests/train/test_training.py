import errno
import json
import os
import shutil
import subprocess

import pytest
import torch

import arlenvs
from arlenvs.envs.sokoban import SokobanEnv
from arlenvs_train import clone, compare, train
from arlenvs_train.algorithms import PRESETS

from support import ROOT, cli, collect, read_jsonl, serving, sokoban, wait_until, write_jsonl
from trainer_support import EVERYTHING, TRAIN, command, saved, steps_of, untimed, weights_of


def own_loss(tokens, switches):
    return 5 + 0 * tokens.log_prob


def broken_loss(tokens, switches):
    return tokens.log_prob * torch.nan


@pytest.mark.parametrize("method", sorted(PRESETS.keys() - {"rlanything", "autotool"}))  # test_methods.py has these
def test_every_method_trains(small, tmp_path, method):
    train(small, tmp_path, {"method": method})
    for line in steps_of(tmp_path):
        assert line["update/first_ratio_error"] == line["update/skipped"] == 0
        assert line["update/grad_norm"] > 0
        assert line["update/staleness"] >= 1
        assert line["policy/sampler_gap"] < 1e-5
    # With no KL term, the KL is measured before a step's updates, and so is 0 in the first.
    assert sum(value for key, value in line.items() if key.startswith("kl_share/")) == pytest.approx(1)


def test_a_switch_overrides_its_preset_and_may_be_a_function(small, tmp_path):
    recipe = small | {"eps_low": 0.1, "per_method": {"SAMPO": {"eps_high": 0.5}, "grpo": {"gamma": 0}}}
    train(recipe, tmp_path, {"method": "sampo", "loss": "test_training:own_loss"})
    settings = json.loads((tmp_path / "settings.json").read_text())["settings"]
    assert [settings[key] for key in ("advantage", "eps_low", "eps_high", "gamma")] == ["gigpo", 0.1, 0.5, 0.95]
    assert steps_of(tmp_path)[0]["loss/policy"] == pytest.approx(5)


@pytest.mark.parametrize("place", ["stages.0.rl", "per_method.grpo"])
def test_a_deep_override_in_a_stage_or_method_keeps_its_neighbours(small, tmp_path, place):
    recipe = small | {"lora": {"rank": 2, "alpha": 5}, "stages": [{"rl": {"steps": 1}}]}
    train(recipe, tmp_path, {f"{place}.lora.rank": 3, f"{place}.env.options.max_turns": 3})
    lora = json.loads((tmp_path / "settings.json").read_text())["settings"]["lora"]
    assert (lora["rank"], lora["alpha"]) == (3, 5)
    assert steps_of(tmp_path)[0]["train/turns"] <= 3


def test_a_step_that_is_not_finite_is_skipped_and_logged(small, start, tmp_path):
    with pytest.warns(UserWarning, match="not finite"):
        train(small, tmp_path, {"loss": "test_training:broken_loss"})
    assert steps_of(tmp_path)[0]["update/skipped"] > 0
    assert weights_of(tmp_path) == (tmp_path / start / "model.safetensors").read_bytes()


@pytest.mark.parametrize("lora", [None, {"rank": 2}])
def test_a_longer_run_continues_a_shorter_one_exactly(small, tmp_path, lora):
    recipe = small | {"method": "sampo", "lora": lora, "concurrency": 5, "save_every": 1}
    train(recipe, tmp_path / "a", {"steps": 4})
    train(recipe, tmp_path / "b")
    assert weights_of(tmp_path / "a") != weights_of(tmp_path / "b")
    train(recipe, tmp_path / "b", {"steps": 4})
    assert weights_of(tmp_path / "a") == weights_of(tmp_path / "b")
    assert sorted(path.name for path in (tmp_path / "b/checkpoints").iterdir()) == ["step-000003", "step-000004"]
    for change, message in [
        ({"lr": 1}, "lr was 0.001"),
        ({"steps": 3}, "can only be raised"),
        ({"env.options.max_turns": 13}, "max_turns was 12"),
    ]:
        with pytest.raises(arlenvs.DataError, match=message):
            train(recipe, tmp_path / "b", {"steps": 4} | change)


@pytest.mark.slow
def test_a_killed_run_resumes_to_the_same_weights(small, tmp_path):
    recipe = small | {"steps": 30, "save_every": 12, "validation": {"every": 2, "tasks": 4}, "trackers": "tensorboard"}
    recipe |= EVERYTHING
    arguments, log = ("run", saved(recipe, tmp_path), "--out"), tmp_path / "b/metrics.jsonl"
    command(*arguments, tmp_path / "a")
    with subprocess.Popen([*TRAIN, *arguments, tmp_path / "b"]) as first:
        try:
            wait_until(lambda: log.exists() and log.read_text().count("\n") > 15, 300)
        finally:
            first.kill()
    command(*arguments, tmp_path / "b")
    assert weights_of(tmp_path / "a") == weights_of(tmp_path / "b")
    assert untimed(tmp_path / "a") == untimed(tmp_path / "b")
    (aside,) = (tmp_path / "b/set-aside").iterdir()
    assert read_jsonl(aside / "metrics.jsonl")[0]["step"] == 13
    assert arlenvs.Run(aside / "validation/step-000014").summary()["complete"]
    assert list((tmp_path / "b/tensorboard").iterdir())


def test_a_checkpoint_that_fails_leaves_the_one_before(small, tmp_path, monkeypatch):
    train(small, tmp_path, {"keep_checkpoints": 1})

    def full_disk(descriptor):
        if (tmp_path / "checkpoints/.step-000003.part").exists():
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full_disk)
        with pytest.raises(arlenvs.DataError, match="No space left"):
            train(small, tmp_path, {"keep_checkpoints": 1, "steps": 3})
    assert [path.name for path in tmp_path.glob("checkpoints/step-*")] == ["step-000002"]
    assert train(small, tmp_path, {"steps": 3})["steps"] == 3


def test_a_mix_a_task_file_and_validation(small, tmp_path):
    file = write_jsonl(tmp_path / "tasks.jsonl", [{"task_id": sokoban().tasks[5].id}])
    mix = [{"name": "sokoban", "weight": 3, "task_file": str(file)}, {"name": "sokoban", "options": {"size": 7}}]
    train(
        small,
        tmp_path / "run",
        {"env": mix, "env.chat.history": "all", "mini_batch_rows": 8, "validation": {"every": 2, "tasks": 3}},
    )
    assert json.loads((tmp_path / "run/checkpoints/step-000002/progress.json").read_text())["drawn"] == [6, 2]
    assert steps_of(tmp_path / "run")[-1].keys() >= {"train/success/sokoban-1", "validation/success/sokoban-0"}
    assert steps_of(tmp_path / "run")[0]["rows/count"] == 16
    (record,) = arlenvs.Run(tmp_path / "run/validation/step-000002/sokoban-1").manifest.environments.values()
    assert (record.split, record.options["size"]) == ("validation", 7)


@pytest.fixture
def faults(monkeypatch):
    """`faults.when(env)` says whether a step of Sokoban fails."""

    def transition(env, state, command, real=SokobanEnv.transition):
        if transition.when(env):
            raise arlenvs.BackendError("The room is on fire.")
        return real(env, state, command)

    monkeypatch.setattr(SokobanEnv, "transition", transition)
    return transition


def test_an_error_is_played_again_or_drops_its_group(small, tmp_path, faults):
    failures, cursed = iter([True, True]), []
    faults.when = lambda env: next(failures, False)
    train(small, tmp_path / "a", {"steps": 1})
    assert [steps_of(tmp_path / "a")[0][f"groups/{key}"] for key in ("errors", "dropped", "trained")] == [2, 0, 4]
    faults.when = lambda env: cursed.append(env.task.id) or env.task.id == cursed[0]
    train(small, tmp_path / "b", {"steps": 1})
    assert [steps_of(tmp_path / "b")[0][f"groups/{key}"] for key in ("errors", "dropped", "trained")] == [12, 1, 3]


def test_too_many_errors_save_and_stop(small, tmp_path, faults):
    log = tmp_path / "b/metrics.jsonl"
    faults.when = lambda env: log.exists() and bool(log.read_text())
    with pytest.raises(arlenvs.BackendError, match=r"on fire.\nTraining stopped after step 1"):
        train(small, tmp_path / "b")
    assert (tmp_path / "b/checkpoints/step-000001").exists()
    faults.when = lambda env: False
    train(small, tmp_path / "a"), train(small, tmp_path / "b")
    assert weights_of(tmp_path / "a") == weights_of(tmp_path / "b")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grups": 3}, "Did you mean 'groups'"),
        ({"lora.rnak": 3}, "lora: Unknown key 'rnak'. Did you mean 'rank'"),
        ({"env.optoins.size": 3}, "Did you mean 'options'"),
        ({"method": "sampa"}, "Did you mean 'sampo'"),
        ({"loss": "gpso"}, "Did you mean 'gspo'"),
        ({"loss": "nowhere:f"}, "Cannot load"),
        ({"rewards": "outcom"}, "Did you mean 'outcome'"),
        ({"stagse": []}, "Did you mean 'stages'"),
        ({"per_method.gspo.eps_hgh": 1}, "Did you mean 'eps_high'"),
        ({"validation.sampling.temprature": 1}, "Did you mean 'temperature'"),
        ({"env.chat.history": "all"}, "at most 16 rows"),
        ({"device": "meta"}, "not a device"),
        ({"steps": "many"}, "steps='many'"),
        ({"group_size": 1}, "group_size=1"),
        ({"mini_batch_rows": 1000}, "at most 192 rows"),
        ({"max_tokens": 5000}, "no room for a prompt"),
        ({"model": "./no/such/model"}, "Cannot find the model"),
        ({"model": {"layers": 1}}, "first stage must be sft"),
        ({"device": "cuda:99"}, "GPUs"),
        ({"env.chat.images": True}, "not a vision model"),
        ({"validation.every": 1, "env.validation.split": "dev2"}, "env.validation.split"),
        ({"stages": [{"sft": {"data": "nothing.jsonl"}}, "rl"]}, "nothing.jsonl"),
    ],
)
def test_bad_settings_are_named_before_anything_is_made(small, tmp_path, change, message):
    with pytest.raises((arlenvs.OptionError, arlenvs.DataError), match=message):
        train(small, tmp_path / "run", change)
    assert not (tmp_path / "run").exists()


def test_a_tokenizer_without_a_chat_template_is_named(small, start, tmp_path):
    (shutil.copytree(start, tmp_path / "model") / "chat_template.jinja").unlink()
    with pytest.raises(arlenvs.DataError, match="no chat template"):
        train(small, tmp_path / "run", {"model": str(tmp_path / "model")})


@pytest.mark.parametrize(
    ("place", "setting"),
    [
        ("arlenvs.policies.hf.picture_inputs", "sample_batch_tokens"),
        ("arlenvs_train.learner.log_probs.picture_inputs", "micro_batch_tokens"),
    ],
)
def test_running_out_of_memory_names_the_setting(small, tmp_path, monkeypatch, place, setting):
    monkeypatch.setattr(place, lambda *arguments: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(arlenvs.OptionError, match=f"Lower {setting}"):
        train(small, tmp_path)


@pytest.mark.parametrize("extension", ["jsonl", "parquet"])
def test_cloning_from_an_export(start, tmp_path, extension):
    run = collect("sokoban", "expert", tmp_path / "run", protocol="compact", tasks=6)
    arlenvs.export(run, tmp_path / f"a.{extension}")
    clone(
        tmp_path / f"a.{extension}",
        tmp_path / "sft",
        {"model": start, "lr": 1e-3, "epochs": 15, "batch_rows": 64, "trackers": None},
    )
    losses = [line["loss/total"] for line in steps_of(tmp_path / "sft")]
    assert (len(losses), losses[-1] < losses[0] * 0.9) == (15, True)
    with pytest.raises(arlenvs.DataError, match="row 1: this is not a row"):
        clone(write_jsonl(tmp_path / "b.jsonl", [{"text": "hi"}]), tmp_path / "bad", {"model": start})


def test_an_expert_that_cannot_win_is_named(small, tmp_path):
    stages = [{"sft": {"expert_tasks": 3}}, {"rl": {"env.options.max_turns": 1, "mini_batch_rows": None}}]
    with pytest.raises(arlenvs.DataError, match=r"expert won no task .* max_turns"):
        train(small | {"env": {"name": "alfworld", "data": "builtin"}, "protocol": None, "stages": stages}, tmp_path)


@pytest.mark.slow
def test_stages_chain_and_the_result_is_what_eval_scores(small, tmp_path):
    stages = [{"sft": {"expert_tasks": 5, "steps": 2}}, {"rl": {"env.options.max_turns": 9}}, "rl"]
    result = train(small | {"stages": stages, "test": {"tasks": 60}}, tmp_path / "run")
    assert steps_of(tmp_path / "run/stages/2-rl")[0]["train/turns"] <= 9
    assert json.loads((tmp_path / "run/stages/2-rl/settings.json").read_text())["settings"]["model"] != small["model"]
    done = cli(
        "eval",
        "sokoban",
        "--policy",
        "hf",
        "--model",
        result["model"],
        "--tasks",
        60,
        "--out",
        tmp_path / "eval",
        "--json",
    )
    assert json.loads(done.stdout)["environments"]["arlenvs/Sokoban-v0"]["success"]["mean"] == result["after"] > 0


def test_a_study_runs_cell_by_cell_and_resumes(small, tmp_path):
    grid = {"methods": ["grpo", "SAMPO"], "seeds": 2, "sweep": {"kl_coef": [0, 0.5]}}
    recipe = small | {"steps": 1, "test": {"tasks": 12}}
    assert compare(recipe, tmp_path, **grid, only="sampo:1") is None
    done = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*/seed-*/result.json")}
    assert sorted(path.parts[-3] for path in done) == ["sampo,kl_coef=0", "sampo,kl_coef=0.5"]
    study = compare(recipe, tmp_path, **grid)
    assert done == {path: path.stat().st_mtime_ns for path in done}
    assert set(study["settings"]) == {"loss", "eps_low", "eps_high", "aggregation", "advantage", "filter", "kl_coef"}
    for row in study["methods"].values():
        paired = [seed["gain_paired_by_task"][0]["arlenvs/Sokoban-v0"]["mean"] for seed in row["seeds"]]
        assert row["gain"]["mean"] == pytest.approx(sum(paired) / 2) == row["success"]["mean"] - study["before"]
    assert "sampo,kl_coef=0.5" in (tmp_path / "study.md").read_text()
    assert (tmp_path / "by-episodes.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_command_line(small, start, tmp_path):
    recipe = saved(small | {"test": {"tasks": 8}}, tmp_path)
    assert "Did you mean 'steps'" in command("run", recipe, "stesp=1", "--out", tmp_path / "a", code=2).stderr
    table = command(
        "compare",
        recipe,
        "lr=1e-4",
        "--methods",
        "grpo,gspo",
        "--seeds",
        1,
        "--sweep",
        "gamma=0.9,1",
        "--out",
        tmp_path / "a",
    ).stdout
    assert "gspo,gamma=0.9" in table
    arlenvs.export(collect("sokoban", "expert", tmp_path / "run", protocol="compact"), tmp_path / "a.jsonl")
    command("sft", tmp_path / "a.jsonl", "steps=2", "--model", start, "--out", tmp_path / "sft")
    assert weights_of(tmp_path / "sft")


@pytest.mark.slow
def test_the_tiny_recipe_learns_in_its_short_form(tmp_path):
    done = command("run", "tiny-sokoban", "method=gigpo", "steps=40", "validation=null", "--out", tmp_path)
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["after"] > result["before"] + 0.05
    assert f"{result['after']:.1%} after" in done.stdout
    assert ("Cloning step 80 of 80" in done.stderr, "RL step 40 of 40" in done.stderr) == (True, True)


def test_served_environments_train_as_local_ones_and_leave_no_token(small, tmp_path):
    how = {"validation": {"tasks": 4}, "env": [{"name": "sokoban", "data": "builtin"}] * 2}
    arguments = "env", "sokoban", "--data", "builtin", "--protocol", "compact"
    secret = {"env": os.environ | {"ARLENVS_TOKEN": "sesame0123456789"}}
    with serving(*arguments, **secret) as url, serving(*arguments, "--split", "validation") as held_out:
        served = {"name": url.replace("$ARLENVS_TOKEN", "sesame0123456789")}
        with pytest.raises(arlenvs.OptionError, match="name=URL, or set validation=null"):
            train(small | how | {"env": served}, tmp_path / "served")
        train(small | how | {"env": [served | {"validation": {"name": held_out}}] * 2}, tmp_path / "served")
    train(small | how, tmp_path / "local")
    assert [line["train/return"] for line in steps_of(tmp_path / "served")] == pytest.approx(
        [line["train/return"] for line in steps_of(tmp_path / "local")]
    )
    for path in (tmp_path / "served").rglob("*"):
        assert b"sesame" not in path.name.encode() + (path.read_bytes() if path.is_file() else b"")


def test_the_trainer_names_no_environment():
    text = "".join(path.read_text().lower() for path in (ROOT / "arlenvs_train").rglob("*.py"))
    assert [name for name in ("sokoban", "alfworld", "webshop", "math-v", "search") if name in text] == []


def test_a_refused_change_leaves_a_staged_run_as_it_was(small, tmp_path):
    recipe = small | {"stages": [{"sft": {"expert_tasks": 3, "steps": 1}}, {"rl": {"steps": 1}}, "rl"]}
    train(recipe, tmp_path)
    for change in ({"stages.0.sft.expert_tasks": 5}, {"stages.0.sft.steps": 2}, {"stages.1.rl.steps": 2}):
        with pytest.raises(arlenvs.DataError, match="other settings"):
            train(recipe, tmp_path, change)
    assert train(recipe, tmp_path, {"steps": 3})["steps"] == 3
    assert len(steps_of(tmp_path / "stages/2-rl")) == 1


def test_a_result_is_never_lost_to_another_command(small, start, tmp_path):
    train(small, tmp_path / "a", {"test.tasks": 4})
    trained = weights_of(tmp_path / "a")
    assert "after" in train(small, tmp_path / "a", {"test.tasks": 2, "test.sampling.temperature": 0.5})
    shutil.rmtree(tmp_path / "a/checkpoints")
    with pytest.raises(arlenvs.DataError, match="lr was"):
        train(small, tmp_path / "a", {"lr": 0.5})
    assert weights_of(tmp_path / "a") == trained
    own = shutil.copytree(start, tmp_path / "b/model")
    with pytest.raises(arlenvs.DataError, match="training did not put there"):
        train(small, tmp_path / "b", {"model": own})


def test_a_study_does_not_pool_cells_with_other_settings(small, tmp_path):
    recipe = small | {"steps": 1, "test": {"tasks": 2}}
    compare(recipe, tmp_path, seeds=2, only="grpo:0")
    with pytest.raises(arlenvs.DataError, match="lr was"):
        compare(recipe, tmp_path, seeds=2, only="grpo:1", overrides={"lr": 0})
    with pytest.raises(arlenvs.OptionError, match="differ in env"):
        compare(recipe, tmp_path, ["grpo", "gspo"], overrides={"per_method.gspo": {"env.options.max_turns": 9}})


def test_a_validation_with_errors_gives_no_score(small, tmp_path, faults):
    faults.when = lambda env: env.split == "validation" and env.task.id.endswith(tuple("02468"))
    with pytest.warns(UserWarning, match="no validation score"):
        train(small, tmp_path, {"steps": 1, "validation.tasks": 8})
    (line,) = steps_of(tmp_path)
    assert (line["validation/errors"] > 0, "validation/success" in line) == (True, False)


def test_a_recipe_file_as_people_save_it(small, tmp_path):
    text = saved(small | {"steps": 0}, tmp_path).read_text().replace("0.001", "1e-3")
    (tmp_path / "a.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-16"))
    assert train(tmp_path / "a.yaml", tmp_path / "a")["steps"] == 0
    (tmp_path / "a.yaml").write_text(text + "steps: 3\n")
    with pytest.raises(arlenvs.DataError, match="steps stands twice"):
        train(tmp_path / "a.yaml", tmp_path / "a")
