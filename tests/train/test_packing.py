"""Rows end to end or padded without a mask give what each gives alone, and ranks get even shares."""

from types import SimpleNamespace

import pytest
import torch
import transformers
from hypothesis import given, strategies as st

import arlenvs
from arlenvs.chat.messages import image_urls
from arlenvs.rollout.tokens import ChatTokenizer, Request, TokenRow
from arlenvs.rollout.tokens.hf import TransformersSampler
from arlenvs_train.algorithms import Likelihood, weights
from arlenvs_train.cluster.ranks import Rank, Shard
from arlenvs_train.config.recipe import Learning
from arlenvs_train.learner.local import TorchLearner
from arlenvs_train.learner.log_probs import LogProbModel, MicroBatch, sampled_mask
from arlenvs_train.learner.packing import rounds_of, switch_to_packing

from support import sokoban
from trainer_support import random_rows, weights_of

SHAPE = {"vocab_size": 12, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "pad_token_id": 0}
SHAPE |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3}
FAMILIES = {
    "llama": (transformers.LlamaConfig(**SHAPE), True),
    "qwen3": (transformers.Qwen3Config(**SHAPE, head_dim=8), True),
    "learnt positions": (transformers.GPT2Config(vocab_size=12, n_embd=32, n_layer=2, n_head=4), True),
    "a sliding window": (transformers.MistralConfig(**SHAPE, sliding_window=4), False),
    "convolutions": (transformers.Lfm2Config(**SHAPE, layer_types=["conv", "full_attention"]), False),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_micro_batch_has_the_scores_and_gradient_of_its_single_rows(family):
    config, packs = FAMILIES[family]
    torch.manual_seed(0)
    model = LogProbModel(transformers.AutoModelForCausalLM.from_config(config).eval(), None, 1.0)
    rows = random_rows(1, count=12)

    def sums_and_gradient(batches):
        sums = torch.cat([torch.stack(model(MicroBatch(batch)), 1).sum(2) for batch in batches])
        return sums, torch.autograd.grad(sums.sum(), model.model.get_input_embeddings().weight)

    alone = sums_and_gradient([[row] for row in rows])
    torch.testing.assert_close(sums_and_gradient([rows]), alone, atol=1e-3, rtol=1e-3)
    model.packs = switch_to_packing(model.model)
    assert model.packs == packs
    torch.testing.assert_close(sums_and_gradient([rows]), alone, atol=1e-3, rtol=1e-3)


@given(st.lists(st.integers(2, 300), min_size=1, max_size=80), st.integers(1, 600), st.integers(1, 8), st.booleans())
def test_each_row_is_in_one_micro_batch_that_keeps_the_limit(lengths, limit, ranks, packs):
    rounds = rounds_of([TokenRow((0,) * length, (), (), ()) for length in lengths], limit, ranks, packs=packs)
    batches = [batch for own in rounds for batch in own]
    assert {len(own) for own in rounds} == {ranks}
    assert sorted(number for batch in batches for number in batch) == list(range(len(lengths)))
    for sizes in ([lengths[number] for number in batch] for batch in batches if len(batch) > 1):
        assert (sum(sizes) if packs else max(sizes) * len(sizes)) <= limit


def test_qwens_vision_model_samples_pictures_and_then_text_as_the_learner_scores_them():
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3], "mrope_interleaved": True}
    text = SHAPE | {"vocab_size": 40, "head_dim": 16, "rope_parameters": rope}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "patch_size": 2}
    vision |= {"out_hidden_size": 32, "deepstack_visual_indexes": [0], "num_position_embeddings": 16}
    marks = {"image_token_id": 39, "video_token_id": 38, "vision_start_token_id": 37, "vision_end_token_id": 36}
    torch.manual_seed(0)
    config = transformers.Qwen3VLConfig(text_config=text, vision_config=vision, **marks)
    model = transformers.Qwen3VLForConditionalGeneration(config).eval()
    patches = torch.randn(64, 24)

    def image_processor(pictures, return_tensors):
        grids = torch.tensor([[1, 8, 8]] * len(pictures))
        return transformers.BatchFeature({"pixel_values": patches.repeat(len(pictures), 1), "image_grid_thw": grids})

    processor = SimpleNamespace(image_processor=image_processor)
    tokenizer = SimpleNamespace(sees_pictures=True, stop_ids=set(), processor=processor)
    shown, _ = arlenvs.Chat(sokoban(), images=True).reset(seed=0)
    for prompt, images in (((1, 37, *[39] * 16, 36, 2), image_urls(shown)), ((1, 2, 3, 4, 5), ())):
        requests = [Request(prompt, 4, seed, images=images) for seed in range(2)]
        replies = TransformersSampler(model, tokenizer).sample_batch(requests)
        mask = (0,) * len(prompt) + (1,) * 4
        rows = [TokenRow(prompt + reply.token_ids, mask, (), (), images=images) for reply in replies]
        found = LogProbModel(model, tokenizer, 1.0)(MicroBatch(rows))[0]
        torch.testing.assert_close(found, torch.tensor([reply.logprobs for reply in replies]), atol=1e-4, rtol=0)


@pytest.mark.parametrize("is_critic", [False, True])
def test_a_shard_in_bfloat16_learns_as_one_process_does_and_writes_half_the_bytes(
    start, tmp_path, monkeypatch, is_critic
):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    settings = Learning(model=start, device="cpu", bf16=True, gradient_checkpointing=True, micro_batch_tokens=30)
    rows = random_rows(0)
    objective = Likelihood(weights(sampled_mask(rows), "token-mean"))
    expected = TorchLearner(settings, ChatTokenizer.load(start), is_critic=is_critic).update(rows, objective, 1e-3)
    Rank(False, 0, 1, tmp_path / "meeting")  # it makes the process group
    try:
        shard = Shard(settings, is_critic=is_critic)
        assert shard.update(rows, objective, 1e-3).grad_norm == pytest.approx(expected.grad_norm, rel=0.05)
        if not is_critic:
            shard.write_weights(tmp_path / "weights")
            assert len(weights_of(tmp_path, "weights")) < 0.55 * len(weights_of(tmp_path, start))
    finally:
        torch.distributed.destroy_process_group()
