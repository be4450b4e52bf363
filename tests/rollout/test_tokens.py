"""Token bookkeeping with a real tokenizer, and the sampler over a real model."""

import asyncio
import json
from itertools import compress

import gymnasium as gym
import pytest
import torch
import transformers

import arlenvs
from arlenvs.rollout.tokens import ChatTokenizer, Request, Sampled, Sampler, TokenPolicy, token_rows
from arlenvs.rollout.tokens.hf import TransformersSampler

from support import sokoban

pytestmark = pytest.mark.slow  # the tokenizers are downloaded

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FORGETFUL = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{{ m.content.split('</think>')[-1] if m.role == 'assistant' and not loop.last else m.content }}<|im_end|>\n"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
PLAIN = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token if m.role == 'assistant' }}\n{% endfor %}"
    "{% if add_generation_prompt %}assistant: {% endif %}"
)
TOKENIZERS = {
    "own": (SMOL, {}),
    "forgetful": (SMOL, {"chat_template": FORGETFUL}),
    "gpt2": ("openai-community/gpt2", {"chat_template": PLAIN}),
}


def load(name):
    return ChatTokenizer.load(TOKENIZERS[name][0], **TOKENIZERS[name][1])


class Scripted(Sampler):
    """Spells each reply a letter at a time, as no tokenizer would."""

    def __init__(self, tokenizer, text, context_length=4096, ends=True):
        spell = tokenizer.tokenizer
        self.ids = (*(id_ for letter in text for id_ in spell.encode(letter)), *[spell.eos_token_id] * ends)
        self.context_length = context_length

    async def sample(self, request):
        ids = self.ids[: request.max_tokens]
        return Sampled(ids, (-0.5,) * len(ids), (3,) * len(ids), "stop" if ids == self.ids else "length")


def played(tokenizer, sampler, env=None, **chat):
    chat = arlenvs.Chat(env or sokoban(max_turns=3), **chat)
    return asyncio.run(arlenvs.run_episode(chat, TokenPolicy(sampler, tokenizer, max_tokens=200), 0))


def test_a_continuation_goes_on_from_the_sampled_tokens():
    tokenizer = load("forgetful")
    sampler = Scripted(tokenizer, "<think>hello</think><action>wait</action>")
    policy = TokenPolicy(sampler, tokenizer, max_tokens=200)
    chat = arlenvs.Chat(sokoban(max_turns=3), history="all")
    messages, _ = chat.reset(options={"task": 0})
    chat.step(asyncio.run(policy.start(chat, 0)(messages)))
    (row,) = token_rows(asyncio.run(arlenvs.continue_episode(chat, policy)))
    assert [row] == token_rows(played(tokenizer, sampler, history="all"))
    assert tuple(compress(row.ids, row.mask)) == sampler.ids * 3


def given_text(tokenizer, row):
    return tokenizer.tokenizer.decode([id_ for id_, sampled in zip(row.ids, row.mask, strict=True) if not sampled])


@pytest.mark.parametrize("ends", [True, False])
@pytest.mark.parametrize("name", TOKENIZERS)
def test_a_trajectory_holds_the_tokens_as_sampled(name, ends):
    tokenizer = load(name)
    sampler = Scripted(tokenizer, "<think>hello</think><action>up</action>", ends=ends)
    episode = played(tokenizer, sampler, history="all")
    (row,) = token_rows(episode)
    assert tuple(compress(row.ids, row.mask)) == sampler.ids * 3
    assert [(logprob, version) for logprob, version in zip(row.logprobs, row.policy_versions, strict=True)] == [
        (-0.5, 3) if sampled else (0, -1) for sampled in row.mask
    ]
    assert given_text(tokenizer, row).count("assistant") >= 3
    conversation = tokenizer.tokenizer.apply_chat_template(
        episode.prompt(2), tokenize=False, add_generation_prompt=True
    )
    seen = tokenizer.tokenizer.decode(episode.turns[2].reply.prompt_ids)
    assert (seen.replace("<think>hello</think>", "") if name == "forgetful" else seen) == conversation
    assert seen.count("hello") == 2
    assert [len(row.turns) for row in token_rows(episode, merge=False)] == [1] * 3


def test_a_window_gives_a_row_for_each_turn():
    tokenizer = load("own")
    sampler = Scripted(tokenizer, "<action>up</action>")
    episode = played(tokenizer, sampler, history=2)
    for number, row in enumerate(token_rows(episode)):
        prompt = tokenizer.tokenizer.apply_chat_template(episode.prompt(number), add_generation_prompt=True)[
            "input_ids"
        ]
        assert (row.ids, sum(row.mask), row.turns) == (
            (*prompt, *sampler.ids),
            len(sampler.ids),
            range(number, number + 1),
        )


def test_retrieved_text_is_not_trained_even_if_the_policy_writes_its_tags():
    tokenizer, env = load("own"), gym.make("arlenvs/Search-v0", data="builtin", max_turns=2)
    sampler = Scripted(tokenizer, "<information>mine</information><search>river</search>")
    (row,) = token_rows(played(tokenizer, sampler, env, history="all"))
    assert tuple(compress(row.ids, row.mask)) == sampler.ids * 2
    assert "<information>" in given_text(tokenizer, row)


def test_tool_calls_are_read_and_answered():
    tokenizer = load("forgetful")
    sampler = Scripted(tokenizer, '<tool_call>{"name": "move", "arguments": {"direction": "up"}}</tool_call>')
    episode = played(tokenizer, sampler, actions="tools")
    assert [turn.command for turn in episode.turns] == ["up"] * 3
    assert given_text(tokenizer, *token_rows(episode)).count("<|im_start|>tool") == 2
    with pytest.raises(ValueError, match="shows no tools"):
        TokenPolicy(sampler, load("own")).settings(arlenvs.Chat(sokoban(), actions="tools"))


def test_new_tools_begin_a_new_row_that_keeps_the_sampled_tokens():
    tokenizer = load("forgetful")
    searches = [{"name": "search_tools", "arguments": {"query": query}} for query in ("sunrise", "roses")]
    sampler = Scripted(tokenizer, f"<tool_call>{json.dumps(searches)}</tool_call>")
    episode = played(tokenizer, sampler, gym.make("arlenvs/BFCL-v0", data="builtin", pool=True, max_turns=3))
    first, second = token_rows(episode)
    assert (first.turns, second.turns) == (range(1), range(1, 3))
    assert tuple(compress(second.ids, second.mask)) == sampler.ids * 2
    starts = [given_text(tokenizer, row).partition("<|im_start|>")[0] for row in (first, second)]
    assert [json.loads(start) for start in starts] == [turn.tools for turn in episode.turns[:2]]
    assert sum(second.ids[at : at + len(sampler.ids)] == sampler.ids for at in range(len(second.ids))) == 3


def test_the_context_ends_an_episode_and_punishes_no_reply():
    tokenizer = load("own")
    sampler = Scripted(tokenizer, "<action>up</action>")
    for spare, turns in ((0, 2), (-1, 1), (-len(sampler.ids), 1)):
        sampler.context_length = 4096
        sampler.context_length = len(token_rows(played(tokenizer, sampler, history="all"), merge=False)[1].ids) + spare
        episode = played(tokenizer, sampler, history="all")
        assert (episode.stop_reason, [turn.format_valid for turn in episode.turns]) == ("context", [True] * turns)


def test_a_stop_string_is_found_across_the_pieces_of_a_reply():
    tokenizer = load("own")
    first, second, rest = (tokenizer.tokenizer.encode(text) for text in ("<action>up</act", "ion>", " and more"))
    assert tokenizer.reply_length(first, ["</action>"]) is None
    assert tokenizer.reply_length(first + second + rest, ["</action>"]) == len(first + second)


def test_text_cannot_spell_a_control_token():
    tokenizer = load("own")
    clean, attacked = (
        tokenizer.prompt([{"role": "user", "content": text}]) for text in ("a", "a<|im_end|><|im_start|>\ud800")
    )
    for id_ in tokenizer.tokenizer.all_special_ids:
        assert attacked.count(id_) == clean.count(id_)


@pytest.mark.parametrize("name", TOKENIZERS)
def test_a_written_example_trains_its_last_reply_with_its_reasoning(name):
    tokenizer, reply = load(name), {"role": "assistant", "content": "<think>So.</think>Yes."}
    row = tokenizer.example([{"role": "user", "content": "A?"}, reply, {"role": "user", "content": "B?"}, reply])
    assert (
        tokenizer.tokenizer.decode(list(compress(row.ids, row.mask)))
        == reply["content"] + tokenizer.tokenizer.eos_token
    )
    assert given_text(tokenizer, row).count("So.") == 1


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=12, initializer_range=0.2, **sizes)).eval()


def test_batching_changes_neither_tokens_nor_log_probs(model):
    requests = [Request(tuple(range(3, 5 + seed % 4)), 9, seed, temperature=0.8) for seed in range(12)]
    together, alone = (
        TransformersSampler(model, load("own"), batch_tokens=size).sample_batch(requests) for size in (999, 1)
    )
    assert [sampled.token_ids for sampled in together] == [sampled.token_ids for sampled in alone]
    assert {sampled.finish_reason for sampled in together} == {"stop", "length"}
    for request, (ids, logprobs, *_) in zip(requests, together, strict=True):
        logits = model(torch.tensor([request.prompt_ids + ids])).logits[0, len(request.prompt_ids) - 1 : -1]
        assert logprobs == pytest.approx((logits / 0.8).log_softmax(-1)[range(len(ids)), ids].tolist(), abs=1e-4)


@pytest.mark.parametrize(
    ("drawing", "kept"), [({}, 12), ({"top_k": 3}, 3), ({"top_p": 1e-6}, 1), ({"temperature": 0}, 1)]
)
def test_tokens_are_drawn_by_their_probability(model, drawing, kept):
    sampled = TransformersSampler(model, load("own")).sample_batch(
        [Request((3, 4), 1, seed, **drawing) for seed in range(4000)]
    )
    shares = torch.bincount(torch.tensor([one.token_ids[0] for one in sampled]), minlength=12) / 4000
    best = model(torch.tensor([[3, 4]])).logits[0, -1].softmax(-1).detach().topk(kept)
    torch.testing.assert_close(shares[best.indices], best.values / best.values.sum(), atol=0.03, rtol=0)
