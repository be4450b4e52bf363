"""What a learner is, and the one that runs in this process."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint
from transformers.modeling_layers import GradientCheckpointingLayer

from arlenvs import OptionError
from arlenvs.rollout.tokens import ChatTokenizer, TokenRow
from arlenvs.rollout.tokens.hf import load_model
from arlenvs_train.config.recipe import Learning
from arlenvs_train.learner.log_probs import LogProbModel, MicroBatch, TokenModel, ValueModel, sampled_mask
from arlenvs_train.learner.models import add_lora, save_model, with_value_head
from arlenvs_train.learner.packing import micro_batches


class Scores(NamedTuple):
    """[row, token] matrices on the CPU. A critic gives its values in place of the log-probs."""

    log_prob: Tensor
    entropy: Tensor


class Update(NamedTuple):
    scores: Scores  # before the step
    terms: dict[str, float]
    grad_norm: float  # if it is not finite, the step was skipped


class Loss(Protocol):
    """What a learner minimises on one mini-batch."""

    def terms(self, rows: list[int], log_prob: Tensor, entropy: Tensor, /) -> dict[str, Tensor]:
        """The share of these rows in each term, given their `Scores`. `total` is the one to minimise."""


class Learner(Protocol):
    """A model in training. Its reference model is the one that the stage began with."""

    def score(self, rows: Sequence[TokenRow], *, by_reference: bool = False) -> Scores: ...

    def update(self, rows: Sequence[TokenRow], objective: Loss, lr: float) -> Update: ...

    def save(self, folder: Path) -> None: ...

    def load(self, folder: Path) -> None: ...

    def export(self, folder: Path, notes: dict[str, Any]) -> None:
        """Write a plain Hugging Face folder, with `notes` in its configuration. Training cannot go on afterwards."""


class Learners(NamedTuple):
    """All that a stage trains. In a checkpoint, each one but the policy has a folder of its own."""

    policy: Learner
    critic: Learner | None = None
    judge: Learner | None = None

    def save(self, folder: Path) -> None:
        for learner, own in self._folders(folder):
            learner.save(own)

    def load(self, folder: Path) -> None:
        for learner, own in self._folders(folder):
            learner.load(own)

    def _folders(self, folder: Path) -> list[tuple[Learner, Path]]:
        places = (folder, folder / "critic", folder / "judge")
        return [(learner, own) for learner, own in zip(self, places, strict=True) if learner]


class TorchLearner:
    def __init__(
        self,
        settings: Learning,
        tokenizer: ChatTokenizer,
        *,
        temperature: float = 1,
        keeps_reference: bool = False,
        is_critic: bool = False,
    ) -> None:
        self._settings = settings
        self._tokenizer = tokenizer
        self.device = device_of(settings)
        on_gpu = self.device.type == "cuda"
        self.autocast = torch.bfloat16 if settings.in_bf16(on_gpu) else None
        if on_gpu:  # cuDNN would plan anew for each shape of a micro-batch, while every rank waits
            torch.backends.cuda.enable_cudnn_sdp(False)
        self._reference = None
        if keeps_reference and not settings.lora:  # placed before the next is loaded, so the host holds one at a time
            frozen = load_model(str(settings.model)).requires_grad_(False)
            self._reference = self._placed(LogProbModel(frozen, tokenizer, temperature))
        self.model = load_model(str(settings.model))
        self._peft = add_lora(self.model, settings.lora, settings.seed) if settings.lora else None
        if on_gpu if settings.gradient_checkpointing is None else settings.gradient_checkpointing:
            for layer in layers_of(self.model):
                layer.forward = partial(_recomputing, layer.forward)
        if is_critic:
            self._learning = self._placed(ValueModel(with_value_head(self.model), tokenizer))
        else:
            self._learning = self._placed(LogProbModel(self.model, tokenizer, temperature))
        self._trained = {name: weight for name, weight in self.model.named_parameters() if weight.requires_grad}
        self._optimizer = torch.optim.AdamW(self._trained.values(), weight_decay=settings.weight_decay)
        for weight in self._trained.values():  # AdamW would wait for its first step, and a checkpoint loads in place
            moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            self._optimizer.state[weight] = {"step": torch.tensor(0.0), **moments}

    @torch.no_grad()
    def score(self, rows: Sequence[TokenRow], *, by_reference: bool = False) -> Scores:
        scores = _empty_scores(rows)
        with self._peft.disable_adapter() if by_reference and self._peft else nullcontext():
            for _ in self._passes(
                self._reference if by_reference and self._reference else self._learning, rows, scores
            ):
                pass
        return scores

    def update(self, rows: Sequence[TokenRow], objective: Loss, lr: float) -> Update:
        scores = _empty_scores(rows)
        sums: dict[str, float] = {}
        for numbers, factor, (log_prob, entropy) in self._passes(self._learning, rows, scores):
            terms = objective.terms(numbers, log_prob, entropy)
            (terms["total"] * factor).backward()  # type: ignore[no-untyped-call]
            sums = {name: sums.get(name, 0.0) + term.item() * bool(factor) for name, term in terms.items()}
        clipped = torch.nn.utils.clip_grad_norm_(self._trained.values(), self._settings.max_grad_norm)
        norm = float(clipped.full_tensor() if hasattr(clipped, "full_tensor") else clipped)
        if math.isfinite(norm):
            self._optimizer.param_groups[0]["lr"] = lr
            self._optimizer.step()
        self._optimizer.zero_grad()
        return Update(scores, sums, norm)

    def save(self, folder: Path) -> None:
        self._checkpoint("save", folder)

    def load(self, folder: Path) -> None:
        self._checkpoint("load", folder)

    def export(self, folder: Path, notes: dict[str, Any]) -> None:
        save_model(self.model, self._peft, self._tokenizer, folder, notes)

    def _placed(self, model: TokenModel) -> TokenModel:
        return model.to(self.device)

    def _shares(self, rows: Sequence[TokenRow]) -> Iterator[tuple[list[int], float]]:
        """This process's micro-batches, each with a factor for its loss. One with 0 counts for nothing."""
        return ((numbers, 1) for numbers in micro_batches(rows, self._settings.micro_batch_tokens))

    def _passes(
        self, model: TokenModel, rows: Sequence[TokenRow], scores: Scores
    ) -> Iterator[tuple[list[int], float, Scores]]:
        """The scores of each share, which are also copied into `scores`."""
        for numbers, factor in self._shares(rows):
            with torch.autocast(self.device.type, self.autocast, self.autocast is not None):
                part = Scores(*model(MicroBatch([rows[number] for number in numbers])))
            if factor:
                for whole, values in zip(scores, part, strict=True):
                    whole[numbers, : values.shape[1]] = values.detach().cpu()
            yield numbers, factor, part

    def _checkpoint(self, verb: str, folder: Path) -> None:
        import torch.distributed.checkpoint as distributed

        state = {
            f"{kind}/{name}": tensor
            for name, weight in self._trained.items()
            for kind, tensor in ({"weight": weight.detach()} | self._optimizer.state[weight]).items()
        }
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # it remarks on being in one process
            try:
                getattr(distributed, verb)(state, checkpoint_id=folder)
            except distributed.CheckpointException as failure:  # type: ignore[attr-defined]
                raise OSError(f"cannot {verb} {folder} ({next(iter(failure.failures.values()))[0]!r})") from None


def device_of(settings: Learning) -> torch.device:
    try:
        device = torch.device(settings.device or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise OptionError(f"device={settings.device!r} is not a device. Give cpu, cuda or cuda:N.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise OptionError(f"device={settings.device}, but this machine has {torch.cuda.device_count()} GPUs.")
    return device


def layers_of(model: torch.nn.Module) -> list[Any]:
    return [part for part in model.modules() if isinstance(part, GradientCheckpointingLayer)]


def _recomputing(forward: Any, *inputs: Any, **named: Any) -> Any:
    """Transformers checkpoints only in training mode, whose dropout would move the first ratios from 1."""
    call = partial(forward, **named)
    return checkpoint(call, *inputs, use_reentrant=False) if torch.is_grad_enabled() else call(*inputs)


def _empty_scores(rows: Sequence[TokenRow]) -> Scores:
    shape = sampled_mask(rows).shape
    return Scores(torch.zeros(shape), torch.zeros(shape))
