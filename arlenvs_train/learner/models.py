"""The model that a stage starts from."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

from arlenvs import OptionError
from arlenvs.rollout.tokens import ChatTokenizer
from arlenvs.rollout.tokens.hf import load_config
from arlenvs_train.config.recipe import HEAD_SIZE, Common, FreshModel, Lora

_UNKNOWN = "<unknown>"
_ASK = "<reply>"
_END = "<end>"
_TEMPLATE = (
    "{% for message in messages %}"
    "{% if message.role == 'assistant' %}<reply>{{ message.content }}<end>{% else %}{{ message.content }}{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}<reply>{% endif %}"
)
_FRESH_CONTEXT = 2048


def load_tokenizer(settings: Common) -> ChatTokenizer:
    if not isinstance(settings.model, str):
        raise OptionError("A model from random weights takes its words from cloning, so the first stage must be sft.")
    vision = load_config(settings.model)[1]
    more = settings.processor | ({"chat_template": settings.chat_template} if settings.chat_template else {})
    return ChatTokenizer.load(settings.model, vision=vision, template_options=settings.template_options, **more)


def save_fresh_model(shape: FreshModel, texts: Iterable[str], seed: int, folder: Path) -> None:
    words = [_UNKNOWN, _ASK, _END, *sorted({word for text in texts for word in text.split()} - {_UNKNOWN, _ASK, _END})]
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: at for at, word in enumerate(words)}, _UNKNOWN))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    special = {"unk_token": _UNKNOWN, "bos_token": _ASK, "eos_token": _END, "pad_token": _END}
    transformers.PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=_TEMPLATE, **special).save_pretrained(
        folder
    )
    config = transformers.LlamaConfig(
        vocab_size=len(words),
        num_hidden_layers=shape.layers,
        hidden_size=shape.width,
        intermediate_size=shape.mlp_width,
        num_attention_heads=shape.width // HEAD_SIZE,
        initializer_range=shape.init_std,
        max_position_embeddings=_FRESH_CONTEXT,
        bos_token_id=words.index(_ASK),
        eos_token_id=words.index(_END),
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        transformers.LlamaForCausalLM(config).save_pretrained(folder)


def add_lora(model: Any, lora: Lora, seed: int) -> Any:
    """Changes `model` in place, and gives the PEFT model that can switch the adapter off or merge it."""
    import peft

    language = set(model.get_decoder().modules()) - {model.get_output_embeddings()}
    linear = (torch.nn.Linear, transformers.pytorch_utils.Conv1D)
    targets = [name for name, module in model.named_modules() if module in language and isinstance(module, linear)]
    config = peft.LoraConfig(r=lora.rank, lora_alpha=lora.alpha, target_modules=lora.targets or targets)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        try:
            return peft.get_peft_model(model, config).eval()
        except ValueError as error:
            raise OptionError(f"lora.targets: {error}") from None


def with_value_head(model: Any) -> Any:
    """Changes `model` in place. Its new head starts at 0, which is the same on every rank."""
    head = torch.nn.Linear(model.get_output_embeddings().in_features, 1, device="meta").to_empty(device=model.device)
    for weight in head.parameters():
        torch.nn.init.zeros_(weight)
    model.set_output_embeddings(head)
    return model


def save_model(model: Any, adapted: Any, tokenizer: ChatTokenizer, folder: Path, notes: dict[str, Any]) -> None:
    """As a plain Hugging Face folder. `adapted` is what `add_lora` gave, if anything: it is merged in."""
    if adapted:
        adapted.merge_and_unload()
    model.config.update(notes | {"arlenvs_template_options": tokenizer.template_options})
    model.save_pretrained(folder)
    tokenizer.processor.save_pretrained(folder)


def context_length(settings: Common) -> int:
    """The most tokens in a row: the setting, or the model's own limit if that is lower."""
    config = load_config(settings.model)[0].get_text_config() if isinstance(settings.model, str) else None
    return min(filter(None, (settings.context_length, getattr(config, "max_position_embeddings", None))), default=2**31)
