"""What a model says of rows' sampled tokens: their log-probs and entropies, or a critic's values."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate, compress
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from arlenvs import DataError
from arlenvs.rollout.tokens import ChatTokenizer, TokenRow
from arlenvs.rollout.tokens.hf import picture_inputs
from arlenvs_train.learner.packing import packed_hidden

_LOGITS_AT_ONCE = 1 << 26


class MicroBatch:
    """Rows in a plain object. FSDP would walk every token of a list, tuple or dataclass looking for tensors."""

    def __init__(self, rows: Sequence[TokenRow]) -> None:
        self.rows = rows


class TokenModel(torch.nn.Module, ABC):
    """Runs a head only at the positions that predict a sampled token."""

    def __init__(self, model: Any, tokenizer: ChatTokenizer) -> None:
        super().__init__()
        self.model = model
        self.packs = False  # set after `switch_to_packing`
        self._tokenizer = tokenizer

    def forward(self, batch: MicroBatch) -> tuple[Tensor, Tensor]:
        """Two [row, token] matrices, padded on the right with 0."""
        rows = batch.rows
        device = self.model.device
        # A row's last token is only predicted. Rows that are the same before it share one pass.
        inputs = list(dict.fromkeys((row.ids[:-1], row.images) for row in rows))
        hidden, starts = self._packed(inputs) if self.packs else self._padded(inputs)
        start_of = dict(zip(inputs, starts, strict=False))
        before = [
            start + at - 1
            for row in rows
            for start in [start_of[row.ids[:-1], row.images]]
            for at in compress(range(len(row.ids)), row.mask)
        ]
        sampled = torch.tensor([id_ for row in rows for id_ in compress(row.ids, row.mask)], device=device)
        flat = self._head(hidden.index_select(0, torch.tensor(before, device=device)), sampled)
        mask = sampled_mask(rows).to(device)
        first, second = (flat.new_zeros(mask.shape).masked_scatter(mask, values) for values in flat)
        return first, second

    @abstractmethod
    def _head(self, hidden: Tensor, sampled: Tensor) -> Tensor:
        """Two numbers for each sampled token, as [2, token]."""

    def _packed(self, inputs: Sequence[tuple[tuple[int, ...], Any]]) -> tuple[Tensor, Sequence[int]]:
        """The hidden state of each token, and where each input starts among them."""
        rows = [ids for ids, _ in inputs]
        return packed_hidden(self.model, rows), list(accumulate(map(len, rows), initial=0))

    def _padded(self, inputs: Sequence[tuple[tuple[int, ...], Any]]) -> tuple[Tensor, Sequence[int]]:
        """No token attends to padding on its right, so there is no mask, which would rule out flash attention."""
        width = max(len(ids) for ids, _ in inputs)
        ids = torch.tensor([ids + (-1,) * (width - len(ids)) for ids, _ in inputs], device=self.model.device)
        pictures = picture_inputs(self.model, self._tokenizer, ids, [images for _, images in inputs])
        output = self.model.base_model(input_ids=ids.clamp(min=0), **pictures, use_cache=False)
        return output.last_hidden_state.flatten(0, 1), range(0, width * len(inputs), width)


class ValueModel(TokenModel):
    """A critic, whose model's head has one output. Its second matrix is all 0."""

    def _head(self, hidden: Tensor, sampled: Tensor) -> Tensor:
        head = self.model.get_output_embeddings()
        with torch.autocast(hidden.device.type, enabled=False):  # bfloat16 would round a value of 10 by 0.03
            values = torch.nn.functional.linear(hidden.float(), head.weight.float(), head.bias.float())[:, 0]
        return torch.stack([values, torch.zeros_like(values)])


class LogProbModel(TokenModel):
    """Gives log-probs and entropies. It works in chunks, so the full logits are never held."""

    def __init__(self, model: Any, tokenizer: ChatTokenizer, temperature: float) -> None:
        super().__init__(model, tokenizer)
        self._temperature = temperature
        config = model.config.get_text_config()
        # What Cohere's, Granite's and Gemma's models do after their head.
        self._scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        self._cap = getattr(config, "final_logit_softcapping", None)
        self._chunk = max(_LOGITS_AT_ONCE // config.vocab_size, 1)
        self._check_head()

    def _head(self, hidden: Tensor, sampled: Tensor) -> Tensor:
        if len(sampled) <= self._chunk:
            return self._read(hidden, sampled)
        chunks = zip(torch.split(hidden, self._chunk), torch.split(sampled, self._chunk), strict=True)
        return torch.cat([checkpoint(self._read, *chunk, use_reentrant=False) for chunk in chunks], 1)

    def _read(self, hidden: Tensor, sampled: Tensor) -> Tensor:
        log_probs = (self._logits(hidden) / self._temperature).log_softmax(-1)
        return torch.stack([log_probs.gather(1, sampled[:, None])[:, 0], -(log_probs.exp() * log_probs).sum(-1)])

    def _logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.model.get_output_embeddings()(hidden).float() * self._scale
        return (logits / self._cap).tanh() * self._cap if self._cap else logits

    @torch.no_grad()
    def _check_head(self) -> None:
        ids = torch.tensor([[1, 2]], device=self.model.device)
        ours = self._logits(self.model.base_model(input_ids=ids).last_hidden_state)
        if not torch.allclose(ours, self.model(input_ids=ids).logits.float(), atol=1e-3, rtol=2e-2):
            raise DataError(f"{type(self.model).__name__} changes its logits in a way that the trainer does not know.")


def sampled_mask(rows: Sequence[TokenRow]) -> Tensor:
    lengths = torch.tensor([sum(row.mask) for row in rows])
    return torch.arange(int(lengths.max())) < lengths[:, None]
