"""The CUDA path. These skip without a GPU, in CI too."""

import shutil

import pytest
import torch
import transformers

import arlenvs
from arlenvs.rollout.tokens import ChatTokenizer, TokenRow
from arlenvs.rollout.tokens.hf import local_policy
from arlenvs_train import train
from arlenvs_train.algorithms import Likelihood, weights
from arlenvs_train.cluster.ranks import Rank, Shard
from arlenvs_train.config.recipe import Learning
from arlenvs_train.learner.local import TorchLearner
from arlenvs_train.learner.log_probs import sampled_mask

from support import read_jsonl

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.mark.parametrize("lora", [False, True])
def test_bf16_trains_resumes_and_is_scored(small, tmp_path, lora):
    recipe = small | {
        "device": "cuda",
        "method": "sampo",
        "lora": lora,
        "env": {"name": "sokoban", "chat": {"history": "all"}},
    }
    train(recipe, tmp_path / "run")
    result = train(recipe, tmp_path / "run", {"steps": 4})
    lines = read_jsonl(tmp_path / "run/metrics.jsonl")
    assert [line["update/first_ratio_error"] for line in lines] == [0] * 4
    assert all(line["update/grad_norm"] > 0 and line["policy/sampler_gap"] < 0.05 for line in lines)
    run = arlenvs.evaluate("sokoban", local_policy(result["model"]), protocol="compact", tasks=8, out=tmp_path / "eval")
    assert run.summary()["complete"]


def test_long_rows_never_hold_their_logits(start, tmp_path):
    folder, vocabulary, length = shutil.copytree(start, tmp_path / "model"), 150_000, 8192
    config = transformers.AutoConfig.from_pretrained(start, vocab_size=vocabulary, max_position_embeddings=length)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    learner = TorchLearner(Learning(model=str(folder), micro_batch_tokens=4 * length), ChatTokenizer.load(start))
    rows = [TokenRow((first, *range(length - 1)), (0, *[1] * (length - 1)), (), ()) for first in range(4)]
    torch.cuda.reset_peak_memory_stats()
    assert learner.update(rows, Likelihood(weights(sampled_mask(rows), "token-mean")), 1e-3).grad_norm > 0
    assert torch.cuda.max_memory_allocated() < 4 * length * vocabulary * 4 / 5


def test_running_out_of_gpu_memory_names_the_setting(small, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "arlenvs_train.learner.log_probs.picture_inputs", lambda *arguments: torch.empty(2**40, device="cuda")
    )
    with pytest.raises(arlenvs.OptionError, match="Lower micro_batch_tokens"):
        train(small | {"device": "cuda"}, tmp_path)


def test_the_retrieval_encoder_runs_on_the_gpu(start, tmp_path):
    from arlenvs.retrieval import build_index, open_retriever

    (tmp_path / "corpus.csv").write_text("text\nup up\ndown left\nright\n")
    before = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    build_index(tmp_path / "corpus.csv", tmp_path / "index", "dense", start)
    assert open_retriever(tmp_path / "index").search("down left")[0].text == "down left"
    assert torch.cuda.memory_stats()["allocation.all.allocated"] > before


@pytest.mark.parametrize("lora", [False, True])
def test_an_fsdp2_rank_in_bf16_agrees_with_the_plain_learner(start, tmp_path, lora):
    settings, rows = (
        Learning(model=start, lora=lora, device="cuda"),
        [TokenRow((3, 4, 5, n), (0, 0, 1, 1), (), ()) for n in range(9)],
    )
    objective = Likelihood(weights(sampled_mask(rows), "token-mean"))
    plain = TorchLearner(settings, ChatTokenizer.load(start))
    Rank(True, 0, 1, tmp_path / "meeting")  # it makes the process group
    rank = Shard(settings, keeps_reference=True)
    try:
        before = rank.score(rows).log_prob
        assert rank.update(rows, objective, 1e-3).grad_norm == pytest.approx(
            plain.update(rows, objective, 1e-3).grad_norm, rel=0.05
        )
        torch.testing.assert_close(rank.score(rows, by_reference=True).log_prob, before)
        rank.save(tmp_path / "checkpoint")
        plain.load(tmp_path / "checkpoint")
        torch.testing.assert_close(plain.score(rows).log_prob, rank.score(rows).log_prob, atol=0.15, rtol=0)
        rank.write_weights(tmp_path / "weights")
        rank.export(tmp_path / "model", {})
        assert len(list(tmp_path.glob("*/*.safetensors"))) == 2
    finally:
        torch.distributed.destroy_process_group()


def test_published_vectors_are_searched_on_the_gpus(tmp_path, monkeypatch):
    import faiss
    import numpy as np

    from arlenvs.retrieval.published import open_published

    if not faiss.get_num_gpus():
        pytest.skip("this build of FAISS sees no GPU")
    monkeypatch.setattr("arlenvs.retrieval.flat._GPU_SHARD_BYTES", 100_000)
    vectors, index = np.random.default_rng(0).standard_normal((3000, 64), np.float32), faiss.IndexFlatIP(64)
    faiss.normalize_L2(vectors)
    index.add(vectors)
    faiss.write_index(index, str(tmp_path / "flat.index"))
    scores, rows = open_published(tmp_path / "flat.index", gpu=True).search(vectors, 3)
    assert rows[:, 0].tolist() == list(range(3000))
    assert scores[:, 0] == pytest.approx(1, abs=0.01)
