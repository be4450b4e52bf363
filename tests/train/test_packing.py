"""Rows end to end or padded without a mask give what each gives alone, and ranks get even shares."""

import pytest
import torch
import transformers
from hypothesis import given, strategies as st

from arlenvs.rollout.tokens import TokenRow
from arlenvs_train.learner.log_probs import LogProbModel, MicroBatch
from arlenvs_train.learner.packing import rounds_of, switch_to_packing

from trainer_support import random_rows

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
