"""Real Ray and FSDP2 on CPUs. Those with vLLM are in `with_vllm.py`, and run in its own venv."""

import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import torch
import torch.distributed.checkpoint as checkpoints

import arlenvs
from arlenvs._support.cluster import connected
from arlenvs.rollout.tokens import ChatTokenizer
from arlenvs_train import check, train
from arlenvs_train.algorithms import Likelihood, weights
from arlenvs_train.cluster.engine import ranks_on_ray
from arlenvs_train.config.files import load_plan
from arlenvs_train.config.recipe import Learning
from arlenvs_train.learner.local import TorchLearner
from arlenvs_train.learner.log_probs import sampled_mask

from support import FIRST_ENVS, is_alive, wait_until
from trainer_support import TRAIN, actors, has_logged, random_rows, saved, steps_of

slow = pytest.mark.slow


def gradient_in(checkpoint, learner):
    """After one step, Adam's first moment is a tenth of it."""
    trained = {name: weight for name, weight in learner.model.named_parameters() if weight.requires_grad}
    moments = {f"exp_avg/{name}": torch.zeros_like(weight) for name, weight in trained.items()}
    checkpoints.load(moments, checkpoint_id=checkpoint)
    return 10 * torch.cat([moment.flatten() for moment in moments.values()])


@slow
@pytest.mark.filterwarnings("ignore:.*single process")
def test_two_ranks_give_the_gradient_of_one(start, tmp_path):
    with connected(None):
        # The second has an odd number of micro-batches, so that one rank runs an empty pass.
        for name, more in {
            "full": {},
            "lora": {"lora": True, "micro_batch_tokens": 1, "gradient_checkpointing": True},
        }.items():
            settings = Learning(model=start, device="cpu", max_grad_norm=1e9, ray={"ranks": 2}, **more)
            rows, one = random_rows(0), TorchLearner(settings, ChatTokenizer.load(start))
            objective = Likelihood(weights(sampled_mask(rows), "token-mean"))
            expected = one.update(rows, objective, 1e-3)
            one.save(tmp_path / f"one-{name}")
            with ranks_on_ray(settings, tmp_path) as (ranks, *_):
                two = ranks.add(settings)
                assert len({int(part.log_prob.count_nonzero()) for part in two.call("score", rows)}) == 2
                found = two.update(rows, objective, 1e-3)
                two.save(tmp_path / f"two-{name}")
                two.export(tmp_path / f"model-{name}", {})
                two.load(tmp_path / f"one-{name}")
                torch.testing.assert_close(two.score(rows), one.score(rows))
            assert (found.terms, found.grad_norm) == (
                pytest.approx(expected.terms),
                pytest.approx(expected.grad_norm, 1e-4),
            )
            torch.testing.assert_close(*(gradient_in(tmp_path / f"{ranks}-{name}", one) for ranks in ("two", "one")))
            exported = TorchLearner(
                Learning(model=str(tmp_path / f"model-{name}"), device="cpu"), ChatTokenizer.load(start)
            )
            torch.testing.assert_close(exported.score(rows), one.score(rows), atol=0.01, rtol=0)


@contextmanager
def training(recipe, folder):
    arguments = ("run", saved(recipe | {"steps": 9999, "save_every": 1}, folder), "--out", folder / "run")
    with subprocess.Popen([*TRAIN, *arguments], stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: has_logged(folder / "run", 3) or process.poll() is not None, 400)
            family = psutil.Process(process.pid).children(recursive=True)
            yield process
            wait_until(lambda: not any(map(is_alive, family)), 30)
        finally:
            process.send_signal(signal.SIGINT)


@slow
def test_a_dead_learner_ends_the_run_which_resumes_on_other_ranks(small, tmp_path):
    recipe = small | {"ray": {"ranks": 2}, "staleness": 1, "lora": True}
    with training(recipe, tmp_path) as process:
        actors(process.pid, "Rank")[-1].kill()
        message = process.communicate(timeout=120)[1]
    assert (process.returncode, message.count("Error: A learner failed"), "Traceback" in message) == (1, 1, False)
    reached = len(steps_of(tmp_path / "run"))
    assert [line["policy/token_age_max"] for line in steps_of(tmp_path / "run")[:3]] == [0, 1, 1]
    train(recipe, tmp_path / "run", {"steps": reached + 1, "ray.ranks": 1})
    assert [line["step"] for line in steps_of(tmp_path / "run")] == list(range(1, reached + 2))


@slow
def test_more_gpus_than_exist_fail_at_once(small):
    with pytest.raises(arlenvs.OptionError, match="needs 100 GPUs"):
        check(small, {"device": "cuda", "ray.ranks": 99})


@pytest.mark.parametrize("env", FIRST_ENVS)
def test_arlarenas_recipes_load_for_each_method(env):
    clips = {
        method: load_plan(f"arlarena-{env}", {"method": method}).recipe.eps_high for method in ("grpo", "gspo", "sampo")
    }
    own = {"webshop": {"gspo": 0.04}, "math": {"grpo": 0.28, "gspo": 0.0004, "sampo": 0.0004}}
    assert clips == {"grpo": 0.2, "gspo": 0.004, "sampo": 0.004} | own.get(env, {})


@pytest.mark.slow
def test_check_estimates_memory_and_tries_the_services(small, start, dead_url):
    size = (Path(start) / "model.safetensors").stat().st_size / 1e9
    assert check(small)["memory"]["each learner: weights and optimiser"] == pytest.approx(5 * size, rel=0.02)
    assert check(small, {"lora.rank": 1})["memory"]["each learner: weights and optimiser"] < 1.2 * size
    with pytest.raises(arlenvs.BackendError):
        check(
            small,
            {"protocol": None, "mini_batch_rows": None, "env": {"name": "search", "options": {"retriever": dead_url}}},
        )
    with pytest.raises(arlenvs.OptionError, match="cannot share"):
        check(small, {"staleness": 1, "ray.share_gpus": True})
