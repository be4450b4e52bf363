"""Models whose replies are known, at the level of messages and at the level of tokens."""

import json
from importlib.util import find_spec
from pathlib import Path

from arlenvs import Reply, ToolCall, Usage
from arlenvs.rollout.tokens import ChatTokenizer, Sampled, Sampler

ROWS = [{"question": "What are 10 dollars in euros?", "answer": "9"}]
MONEY = {"data": ROWS, "options": {"tools": ["own_tools:convert"], "check": "math"}}
CHATML = ["<|im_end|>", "<|im_start|>"]
# TRL's copy of each family's chat template, and the family's special tokens, of which the first ends a text.
FAMILIES = {
    "qwen2_5": CHATML,
    "qwen3": CHATML,
    "qwen3_5_think": CHATML,
    "qwen3_coder": CHATML,
    "llama3_1": ["<|eot_id|>", "<|eom_id|>", "<|python_tag|>", "<|start_header_id|>", "<|end_header_id|>"],
    "glm4moe": ["<|endoftext|>", "<|system|>", "<|user|>", "<|assistant|>", "<|observation|>", "<arg_key>"],
    "glm4_7": ["<|endoftext|>", "<|system|>", "<|user|>", "<|assistant|>", "<|observation|>", "<arg_key>"],
    "gptoss": ["<|return|>", "<|call|>", "<|start|>", "<|end|>", "<|channel|>", "<|message|>", "<|constrain|>"],
}


def converting(messages):
    """Converts ten dollars with a tool, and then gives the result."""
    usage = Usage(10 * len(messages), 5)
    if messages[-1]["role"] == "tool":
        return Reply(messages[-1]["content"].partition("\n")[0], usage=usage)
    call = ToolCall("", "convert", '{ "amount":10 }')
    return Reply("Let me see.", reasoning="A tool does that.", tool_calls=(call,), usage=usage)


def template_of(name):
    return (Path(find_spec("trl").origin).parent / f"chat_templates/{name}.jinja").read_text()


def tokenizer_of(family, template=None, specials=None):
    """A token for each byte, and those of a family."""
    import tokenizers
    import transformers

    letters = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({letter: at for at, letter in enumerate(letters)}, []))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    specials = specials or FAMILIES[family]
    backend.add_special_tokens(specials)
    backend.add_tokens(["<think>", "</think>"] if family not in ("qwen2_5", "llama3_1", "gptoss") else [])
    own = {"chat_template": template or template_of(family), "eos_token": specials[0], "bos_token": ""}
    return ChatTokenizer(transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **own))


class Script(Sampler):
    """Gives these texts in order, and then the last one for ever. Each token has a log-prob of its own."""

    context_length = 100_000

    def __init__(self, tokenizer, *texts):
        self._replies = [tuple(tokenizer.tokenizer.encode(text)) for text in texts]
        self.asked = []
        self.given = []

    async def sample(self, request):
        ids = self._replies[min(len(self.asked), len(self._replies) - 1)][: request.max_tokens]
        self.asked.append(request)
        logprobs = tuple(-len(self.asked) - at / 3 for at in range(len(ids)))
        self.given.append(Sampled(ids, logprobs, (7,) * len(ids), "stop"))
        return self.given[-1]


def hermes_call(name, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"
