"""PPO, ARPO, AEPO, RLAnything, AutoTool, the adaptive curriculum and mixtures, through `train`."""

import json
import shutil

import pytest

import arlenvs
from arlenvs_train import check, compare, train
from arlenvs_train.config.files import load_plan

from support import completion, read_jsonl
from trainer_support import THUMBS, asked, played, steps_of, untimed, weights_of

MIXTURE = [
    {"name": "sokoban", "rewards": ["outcome", "lyapunov"], "max_tokens": 2},
    {"name": "sokoban", "options": {"max_turns": 2, "data": "builtin"}, "protocol": "default", "max_tokens": 3},
]
METHODS = {
    "ppo": {"method": "ppo", "group_size": 1, "groups": 16, "critic": {"lr": 1e-3}},
    "ppo across turns, with lora": {"method": "ppo", "critic.across_turns": True, "critic.lam": 0.9, "lora": True},
    "arpo": {"method": "arpo", "concurrency": 9},
    "aepo": {"method": "aepo", "env.chat.history": "all", "mini_batch_rows": 8},
    "rlanything": {"method": "rlanything", "judge": THUMBS, "groups": 8},
    "adaptive": {"curriculum": "adaptive", "env": [{"name": "sokoban"}, {"name": "sokoban", "options": {"boxes": 2}}]},
    "mixture": {"env": MIXTURE},
}
QUIET = {"validation": None, "test": None, "trackers": None, "device": "cpu"}


@pytest.fixture(autouse=True)
def _nothing_seen():
    played.clear()
    asked.clear()


def check_resumes_exactly(recipe, settings, folder):
    """The second run loses its last checkpoint and its result, as if it had been killed in that step."""
    settings = settings | {"steps": 4, "save_every": 2}
    train(recipe, folder / "a", settings)
    shutil.copytree(folder / "a", folder / "b", ignore=shutil.ignore_patterns("step-000004", "result.json"))
    shutil.rmtree(folder / "b/model")
    train(recipe, folder / "b", settings)
    assert weights_of(folder / "a") == weights_of(folder / "b")
    assert untimed(folder / "a") == untimed(folder / "b")
    assert [line["step"] for line in read_jsonl(next(folder.glob("b/set-aside/*/metrics.jsonl")))] == [3, 4]
    lines = [line for line in steps_of(folder / "a") if "update/grad_norm" in line]
    assert len(lines) > 2
    assert all(line["update/grad_norm"] > 0 and line["update/first_ratio_error"] == 0 for line in lines)


@pytest.mark.parametrize("name", METHODS)
def test_a_resumed_run_has_the_weights_of_an_unbroken_one(small, tmp_path, name):
    check_resumes_exactly(small, METHODS[name], tmp_path)
    if name == "rlanything":
        assert weights_of(tmp_path / "a", "judge") == weights_of(tmp_path / "b", "judge") != weights_of(tmp_path / "a")


def test_autotool_trains_and_resumes(tmp_path):
    short = {"stages.0.sft.steps": 60, "stages.0.sft.expert_tasks": 60, "stages.0.sft.batch_rows": 32, "groups": 8}
    check_resumes_exactly("tiny-autotool", short | QUIET, tmp_path)
    assert steps_of(tmp_path / "a")[0]["reward/metric"] > 0


def test_a_critic_learns_the_return_during_its_head_start(small, start, tmp_path):
    settings = {"method": "ppo", "critic": {"lr": 3e-3, "head_start": 12}, "rewards": "outcome,success=1,failure=1"}
    train(small, tmp_path, settings | {"steps": 12})
    first, *_, last = steps_of(tmp_path)
    assert (first["critic/value"], last["critic/value"]) == (0, pytest.approx(1, abs=0.2))
    assert weights_of(tmp_path) == (tmp_path / start / "model.safetensors").read_bytes()


@pytest.mark.parametrize("history", [0, "all"])
def test_a_fork_shares_its_parents_tokens_and_samples_only_the_rest(small, tmp_path, history):
    settings = {"method": "arpo", "steps": 1, "group_size": 8, "mini_batch_rows": None, "env.chat.history": history}
    train(small, tmp_path, settings | {"rewards": "trainer_support:witness"})
    by_sample = {episode.sample: episode for episode in played}
    forks = [episode for episode in played if episode.branch]
    assert sorted(by_sample) == list(range(32))
    assert 8 <= len(forks) <= 16
    for fork in forks:
        shared, parent = fork.branch["turn"], by_sample[fork.branch["sample"]]
        assert (fork.task_id, fork.turns[:shared]) == (parent.task_id, parent.turns[:shared])
        assert fork.turns[shared].reply.prompt_ids == parent.turns[shared].reply.prompt_ids
    assert all(0 < turn.reply.opening_entropy < 1 for episode in played for turn in episode.turns)
    (line,) = steps_of(tmp_path)
    turns = [turn for episode in played for turn in episode.turns]
    assert line["branching/tokens_sampled"] == len({id(turn.reply) for turn in turns})
    assert line["branching/tokens_saved"] + line["branching/tokens_sampled"] == len(turns)
    assert line["rows/count"] == (32 if history else len(turns))


def test_a_section_keeps_its_methods_values_and_arlarenas_aepo_never_forks(small):
    assert load_plan(small | {"branching": {"beam": 3}}, {"method": "aepo"}).recipe.branching.penalty == 0.05
    assert load_plan(small, {"method": "aepo", "aepo.variant": "arlarena"}).recipe.branching is None


def test_the_expert_as_judge_is_always_right(small, tmp_path):
    train(small, tmp_path, {"method": "rlanything", "judge.policy": "expert", "judge.votes": 1, "groups": 8})
    for line in steps_of(tmp_path):
        assert (line["judge/step_accuracy"], line["judge/unreadable"], "judge/grad_norm" in line) == (1, 0, False)
        assert 0 < line["judge/good_votes"] < 0.6


def test_a_function_as_judge_is_shown_each_step_and_its_last_verdict_counts(small, tmp_path):
    settings = {"judge.policy": "trainer_support:always_good", "steps": 1, "rewards": "trainer_support:witness"}
    train(small, tmp_path, settings)
    (line,) = steps_of(tmp_path)
    assert (line["judge/good_votes"], line["judge/balanced_accuracy"]) == (1, 0.5)
    assert len(asked) == 3 * sum(len(episode.turns) for episode in played)
    first, second, *_ = next(episode for episode in played if len(episode.turns) > 1).turns
    shown = f"{first.messages[0]['content']}</prompt>\n<reply>{first.reply.text}</reply>\n<result>{second.observation}<"
    assert any(shown in question for question in asked)


def test_a_served_judge_that_gives_no_verdict_is_counted_and_its_address_is_not_stored(small, server, tmp_path):
    server.answer = lambda request: completion("I cannot say.")
    with pytest.warns(UserWarning, match="The judge gave no verdict"):
        train(small, tmp_path, {"judge": {"model": "big", "base_url": server.url, "votes": 1}, "steps": 1})
    assert steps_of(tmp_path)[0]["judge/unreadable"] == 1
    assert server.url not in (tmp_path / "settings.json").read_text()


def test_a_failed_vote_is_asked_for_again_and_then_stops_the_run(small, tmp_path):
    settings = {"judge.policy": "trainer_support:fails_twice", "steps": 1, "groups": 1, "mini_batch_rows": None}
    train(small, tmp_path / "a", settings)
    assert steps_of(tmp_path / "a")[0]["judge/unreadable"] == 0
    asked.clear()
    with pytest.raises(arlenvs.BackendError, match="recess"):
        train(small, tmp_path / "b", settings | {"retries": 0})


def test_rlanything_with_another_outcome_than_its_own_is_named(small, tmp_path):
    with pytest.warns(UserWarning, match="an outcome of 1 or -1"):
        train(small, tmp_path, {"method": "rlanything", "rewards": "outcome", "steps": 0})


def test_a_judge_alone_can_be_trained(small, start, tmp_path):
    settings = {"method": "rlanything", "judge": THUMBS, "train_policy": False, "variants": False}
    train(small, tmp_path, settings | {"steps": 8, "groups": 4, "judge.band": [0, 1], "judge.lr": 3e-3})
    first, *_, last = (line for line in steps_of(tmp_path) if "judge/unreadable" in line)
    assert last["judge/unreadable"] < first["judge/unreadable"] / 2
    assert weights_of(tmp_path) == (tmp_path / start / "model.safetensors").read_bytes()


def test_each_environment_of_a_mixture_has_its_own_protocol_rewards_and_limit(small, tmp_path):
    mixture = [MIXTURE[0] | {"rewards": ["outcome", "trainer_support:witness"]}, MIXTURE[1]]
    settings = {"env": mixture, "steps": 1, "validation.tasks": 2}
    train(small, tmp_path, settings)
    assert len(played) == 8  # those of the first environment alone
    assert not any("Sokoban" in episode.turns[0].messages[0]["content"] for episode in played)
    for number, (protocol, limit) in enumerate([("compact", 2), ("default", 3)]):
        manifest = json.loads((tmp_path / f"validation/step-000001/sokoban-{number}/run.json").read_text())
        assert (manifest["protocol"], f'"max_tokens": {limit}' in json.dumps(manifest)) == (protocol, True)
    assert steps_of(tmp_path)[0].keys() >= {"reward/outcome", "reward/invalid"}
    with pytest.raises(arlenvs.DataError, match="env_rewards"):
        train(small, tmp_path, settings | {"env.0.rewards": "invalid"})


@pytest.mark.parametrize("change", [{"curriculum": "adaptive"}, {"branching": True}, {"env.rewards": "outcome"}])
def test_a_run_does_not_go_on_with_a_section_that_it_began_without(small, tmp_path, change):
    train(small, tmp_path, {"steps": 1})
    with pytest.raises(arlenvs.DataError, match="was None and is now"):
        train(small, tmp_path, change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"critic.lr": 1}, "method=grpo, nothing uses the critic"),
        ({"method": "ppo", "critic": False}, "needs a critic"),
        ({"method": "ppo", "critic.lamda": 1}, "Did you mean 'lam'"),
        ({"method": "ppo", "group_size": 1, "filter": "dynamic"}, "group_size=1 is too few"),
        ({"method": "aepo", "loss": "gspo"}, "not of gspo"),
        ({"method": "aepo", "branching.roots": 2}, "probe=false"),
        ({"method": "aepo", "aepo.variant": "arlarena", "branching.beam": 3}, "never forks"),
        ({"method": "arpo", "branching.roots": 5}, "more than group_size=4"),
        ({"method": "arpo", "agent": "json:loads"}, "cannot be forked"),
        ({"method": "autotool"}, "Sokoban-v0 is not made of tools"),
        ({"autotool.beta": 1}, "needs advantage=plackett_luce"),
        ({"adaptive.replay": 0}, "needs curriculum=adaptive"),
        ({"train_policy": False}, "nothing to train"),
        ({"judge": {"policy": "expert", "trained": True}}, "only a model that the trainer loads"),
        ({"judge.policy": "exprt"}, "Did you mean 'expert'"),
        ({"judge.votes": 1}, "at least 2"),
        ({"judge.template": "Good?"}, "shows nothing of the step"),
        ({"judge.verdicts": ["good", "not good"]}, "a part of the other"),
        ({"judge.model": "./no/such/judge"}, "Cannot find the model"),
        ({"judge.max_tokens": 4000}, "no room for a prompt"),
        ({"variants.band": [0.8, 0.2]}, "the least and the most"),
        ({"variants": True, "protocol": "compact-tools", "env": "bfcl", "mini_batch_rows": 2}, "Set variants=false"),
        ({"env.rewards": "outcom"}, "Did you mean 'outcome'"),
        ({"model": {"width": 32}}, "width=32: it must be a multiple of 64"),
        ({"model": {"layer": 2}}, "Did you mean 'layers'"),
    ],
)
def test_a_setting_that_does_not_fit_is_named_before_anything_is_made(small, tmp_path, change, message):
    with pytest.raises((arlenvs.OptionError, arlenvs.DataError), match=message):
        train(small, tmp_path / "run", change)
    assert not (tmp_path / "run").exists()


def test_an_override_that_the_method_never_reads_is_named(small, tmp_path):
    with pytest.warns(UserWarning, match="tau_neg changes nothing here: it needs loss=sapo"):
        train(small, tmp_path, {"tau_neg": 2, "steps": 0})


@pytest.mark.parametrize(("rows", "scored"), [(5, [5, 5]), (0, []), (None, None)])
def test_without_a_kl_term_the_reference_scores_only_a_sample(small, tmp_path, monkeypatch, rows, scored):
    from arlenvs_train.learner.local import TorchLearner

    def score(learner, sequences, *, by_reference=False, real=TorchLearner.score):
        asked.extend([len(sequences)] * by_reference)
        return real(learner, sequences, by_reference=by_reference)

    monkeypatch.setattr(TorchLearner, "score", score)
    train(small, tmp_path, {"kl_coef": 0, "kl_sample_rows": rows})
    lines = steps_of(tmp_path)
    assert asked == scored or (scored is None and sum(asked) == sum(line["rows/count"] for line in lines))
    assert (lines[1].get("policy/kl_to_start", 0) > 0, "loss/kl" in lines[1]) == (rows != 0, rows != 0)


def test_a_study_of_seeds_that_tie_has_the_noise_of_its_tasks(small, tmp_path):
    recipe = small | {"steps": 0, "test": {"tasks": 16}}
    row = compare(recipe, tmp_path, ["grpo", "ppo"], seeds=2)["methods"]["ppo"]
    assert row["seeds"][0]["after_greedy"] == row["seeds"][1]["after_greedy"]
    assert all(row[key]["high"] - row[key]["low"] > 0.15 for key in ("success", "greedy", "gain", "lead"))


@pytest.mark.slow
def test_the_recipe_of_all_eight_passes_its_check():
    small_model = {"model": "HuggingFaceTB/SmolLM2-135M-Instruct", "chat_template": "hermes"}
    assert len(check("all-eight", small_model | {"sampler": "transformers", "ray": None})["tasks"]) == 8
