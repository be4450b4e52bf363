"""A Hugging Face model in this process: loading it, and sampling from it. Importing this loads torch."""

import hashlib
import inspect
import math
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from torch import Tensor
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING

from arlenvs._support.hashing import fingerprint
from arlenvs._support.progress import logged_if_slow
from arlenvs.chat.messages import open_picture
from arlenvs.errors import DataError
from arlenvs.policies.samplers import ENTROPY_CANDIDATES, ENTROPY_TOKENS, BatchSampler, Measured, Request, Sampled
from arlenvs.policies.tokenizer import ChatTokenizer
from arlenvs.policies.tokens import TokenPolicy

_CONTENT = (".safetensors", ".bin", ".json", ".jinja")


class TransformersSampler(BatchSampler):
    """Samples in batches from a Hugging Face model in this process.

    Args:
        model: It is used with the weights that it has at that moment, so a learner may share it.
        tokenizer: The model's tokenizer.
        batch_tokens: The most tokens in a batch, where each row counts as the longest prompt and reply.
        context_length: A limit below the model's own.
        autocast: A lower precision to compute in, such as `torch.bfloat16`.
        entropies: Give a `TokenPolicy`'s replies their `opening_entropy`.

    Attributes:
        version: The policy version that sampled tokens get. Raise it when you change the weights.
    """

    def __init__(
        self,
        model: Any,
        tokenizer: ChatTokenizer,
        *,
        batch_tokens: int = 32768,
        context_length: int | None = None,
        autocast: torch.dtype | None = None,
        entropies: bool = False,
    ) -> None:
        super().__init__()
        self._model = model
        self._tokenizer = tokenizer
        self._batch_tokens = batch_tokens
        self._autocast = autocast
        self._measured_tokens = ENTROPY_TOKENS if entropies else 0
        own_limit = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        self.context_length = min(filter(None, (context_length, own_limit)), default=2**31)
        self.version = 0
        ends = model.generation_config.eos_token_id
        self._stop_ids = tokenizer.stop_ids | set(ends if isinstance(ends, list) else [ends])
        accepted = inspect.signature(model.forward).parameters
        self._last_only = {"logits_to_keep": 1} if "logits_to_keep" in accepted else {}
        self._cache_name = "cache" if "cache" in accepted else "past_key_values"

    def sample_batch(self, requests: Sequence[Request]) -> list[Sampled]:
        """A reply for each of the `requests`, in their order. It blocks until all are done."""
        results: dict[int, Sampled] = {}
        with torch.no_grad(), torch.autocast(self._model.device.type, self._autocast, self._autocast is not None):
            for numbers in self._batches(requests):
                results.update(zip(numbers, self._generate([requests[n] for n in numbers]), strict=True))
        return [results[number] for number in range(len(requests))]

    def _batches(self, requests: Sequence[Request]) -> Iterator[list[int]]:
        alike: defaultdict[tuple[Any, ...], list[int]] = defaultdict(list)
        for number, r in sorted(enumerate(requests), key=lambda item: -len(item[1].prompt_ids)):
            # A vision model works out positions by itself, so its rows are never padded.
            alike[r.temperature, r.top_p, r.top_k, self._tokenizer.sees_pictures and len(r.prompt_ids)].append(number)
        for numbers in alike.values():
            while numbers:
                longest = requests[numbers[0]]
                size = max(self._batch_tokens // (len(longest.prompt_ids) + longest.max_tokens), 1)
                yield numbers[:size]
                numbers = numbers[size:]

    def _generate(self, requests: Sequence[Request]) -> list[Sampled]:
        output, attended, rows = self._read_prompts(requests)
        rngs = [random.Random(request.seed) for request in requests]
        drawn: list[list[tuple[int, float]]] = [[] for _ in requests]
        reasons: list[str | None] = [None] * len(requests)
        active = list(range(len(requests)))  # the request in each of `rows`
        entropies: list[list[float]] = [[] for _ in requests]
        for position in count():
            candidates = (output.logits[rows, -1].float() / (requests[0].temperature or 1)).log_softmax(-1)
            if position < self._measured_tokens:
                for number, entropy in zip(active, _top_entropy(candidates).tolist(), strict=True):
                    entropies[number].append(entropy)
            tokens, logprobs = self._draw(candidates, requests[0], [rngs[n].random() for n in active])
            for number, token, logprob in zip(active, tokens.tolist(), logprobs.tolist(), strict=True):
                if not reasons[number]:
                    drawn[number].append((token, logprob))
                    reasons[number] = self._finish_reason(requests[number], drawn[number])
            if all(reasons):
                break
            cache = output[self._cache_name if self._cache_name in output else "past_key_values"]
            kept = [at for at, number in enumerate(active) if not reasons[number] or self._tokenizer.sees_pictures]
            if [rows[at] for at in kept] != list(range(len(attended))):
                source = torch.tensor([rows[at] for at in kept], device=attended.device)
                cache.reorder_cache(source)
                attended = attended[source]
                tokens = tokens[kept]
                active = [active[at] for at in kept]
            rows = list(range(len(active)))
            attended = torch.nn.functional.pad(attended, (0, 1), value=1)
            output = self._forward(tokens[:, None], attended, **{self._cache_name: cache})
        return [
            Measured.of(Sampled(*zip(*pairs, strict=True), (self.version,) * len(pairs), reason), own)  # type: ignore[arg-type, call-arg]
            for pairs, reason, own in zip(drawn, reasons, entropies, strict=True)
        ]

    def _read_prompts(self, requests: Sequence[Request]) -> tuple[Any, Tensor, list[int]]:
        """Each distinct prompt is read once: a group begins with the same. Also gives each request's row."""
        keys = [(r.prompt_ids, r.images, self._tokenizer.sees_pictures and n) for n, r in enumerate(requests)]
        row_of = {key: row for row, key in enumerate(dict.fromkeys(keys))}
        width = len(requests[0].prompt_ids)
        device = self._model.device
        ids = torch.tensor([(-1,) * (width - len(prompt)) + prompt for prompt, *_ in row_of], device=device)
        pictures = picture_inputs(self._model, self._tokenizer, ids, [images for _, images, _ in row_of])
        attended = (ids >= 0).long()
        return self._forward(ids.clamp(min=0), attended, **pictures), attended, [row_of[key] for key in keys]

    def _forward(self, ids: Tensor, attended: Tensor, **more: Any) -> Any:
        if not self._tokenizer.sees_pictures:
            more["attention_mask"] = attended
            more["position_ids"] = (attended.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        return self._model(input_ids=ids, use_cache=True, **self._last_only, **more)

    def _draw(self, logprobs: Tensor, request: Request, uniform: Sequence[float]) -> tuple[Tensor, Tensor]:
        """By the inverse of the distribution function, so that a row's draw depends on its own seed alone."""
        weights = logprobs.exp().nan_to_num(1.0)
        if self._tokenizer.sees_pictures:  # a sampled mark would stand for a picture that is not there
            weights[:, self._model.config.image_token_id] = 0
        if request.temperature == 0:
            tokens = weights.argmax(-1, keepdim=True)
        else:
            totals = _truncated(weights, request.top_p, request.top_k).cumsum(-1, dtype=torch.float64)
            targets = totals.new_tensor(uniform)[:, None] * totals[:, -1:]
            tokens = torch.searchsorted(totals, targets, right=True).clamp(max=weights.shape[1] - 1)
        return tokens[:, 0], logprobs.gather(1, tokens)[:, 0]

    def _finish_reason(self, request: Request, drawn: Sequence[tuple[int, float]]) -> str | None:
        if drawn[-1][0] in self._stop_ids:
            return "stop"
        if request.stop:  # a token is at least a byte
            tail = self._tokenizer.decode([token for token, _ in drawn[-4 * max(map(len, request.stop)) :]])
            if any(stop in tail for stop in request.stop):
                return "stop"
        return "length" if len(drawn) >= request.max_tokens else None


def _top_entropy(logprobs: Tensor) -> Tensor:
    vocabulary = logprobs.shape[-1]
    likeliest = logprobs.topk(min(ENTROPY_CANDIDATES, vocabulary)).values.exp()
    return torch.special.entr(likeliest).sum(-1) / math.log(vocabulary)  # type: ignore[no-any-return]


def _truncated(weights: Tensor, top_p: float, top_k: int) -> Tensor:
    if top_p >= 1 and top_k < 1:
        return weights
    ranked, order = weights.topk(min(top_k, weights.shape[1]) if top_k > 0 else weights.shape[1])
    is_within = ranked.cumsum(-1) - ranked < top_p * ranked.sum(-1, keepdim=True)
    return torch.zeros_like(weights).scatter(1, order, ranked * is_within)


def picture_inputs(
    model: Any, tokenizer: ChatTokenizer, ids: Tensor, images: Sequence[Sequence[str]]
) -> dict[str, Tensor]:
    """The keyword arguments that give a vision model the pictures of a batch. They are empty if it has none.

    Args:
        model: The model, which forgets the pictures of its last pass.
        tokenizer: Its tokenizer, whose processor prepares the pictures.
        ids: The batch's tokens, as a [row, token] tensor. Each row is at its start.
        images: For each row, its pictures as data URLs.
    """
    if hasattr(model.base_model, "rope_deltas"):  # Qwen's models would keep the positions of the last pictures
        model.base_model.rope_deltas = None
    pictures = [list(map(open_picture, urls)) for urls in images if urls]
    if not pictures:
        return {}
    inputs = dict(tokenizer.processor.image_processor(pictures, return_tensors="pt").to(ids.device))
    if "mm_token_type_ids" in inspect.signature(model.forward).parameters:
        inputs["mm_token_type_ids"] = (ids == model.config.image_token_id).long()
    return inputs


def load_config(model: str) -> tuple[Any, bool]:
    """A model's configuration, and whether it sees pictures. It fetches no weights."""
    try:
        config = transformers.AutoConfig.from_pretrained(model)
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise DataError(f"Cannot find the model {model}, as a folder or on the Hugging Face Hub: {reason}") from None
    return config, type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


def load_model(model: str, dtype: torch.dtype = torch.float32) -> Any:
    """Load a causal or vision model on the CPU, with dropout off.

    Args:
        model: Its name or folder.
        dtype: The type of its weights.

    Raises:
        DataError: It cannot be found or loaded.
    """
    kind: Any = transformers.AutoModelForImageTextToText if load_config(model)[1] else transformers.AutoModelForCausalLM
    try:
        with logged_if_slow(f"Loading the model {model}"):
            return kind.from_pretrained(model, dtype=dtype).eval()
    except (OSError, ValueError, SafetensorError) as error:
        raise DataError(f"Cannot load the model {model}: {str(error).strip().splitlines()[0]}") from None


def local_policy(model: str | Path, *, device: str | None = None, **sampling: Any) -> TokenPolicy:
    """A Hugging Face model in this process, as `--policy hf` plays it.

    Args:
        model: Its name or folder.
        device: The default is a GPU, in bfloat16, where there is one. A CPU uses float32.
        **sampling: `temperature`, `top_p`, `top_k`, `max_tokens` and `stop`.

    Raises:
        DataError: The model cannot be found or loaded.
    """
    folder = Path(model).expanduser()
    source = str(folder if folder.is_dir() else model)
    name = folder.resolve().name if folder.is_dir() else source
    config, vision = load_config(source)
    learnt = getattr(config, "arlenvs_template_options", None)
    tokenizer = ChatTokenizer.load(source, vision=vision, template_options=learnt)
    where = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    loaded = load_model(source, torch.bfloat16 if where.type == "cuda" else torch.float32).to(where)
    weights = model_fingerprint(source)
    return TokenPolicy(TransformersSampler(loaded, tokenizer), tokenizer, name=name, weights=weights, **sampling)


def model_fingerprint(model: str) -> str:
    """A name for the content of a model's folder. A model on the Hub has none."""
    folder = Path(model)
    files = sorted(path for path in folder.iterdir() if path.suffix in _CONTENT) if folder.is_dir() else []
    return fingerprint(map(_digest, files)) if files else ""


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
