"""Learners on FSDP2: one rank's shard of each, the actor that holds those, and all the shards of one as a `Learner`."""

import os
import threading
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ray
import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from arlenvs import BackendError, DataError, OptionError
from arlenvs._support.cluster import last_line
from arlenvs.rollout.tokens import TokenRow
from arlenvs.rollout.tokens.hf import load_model
from arlenvs_train.cluster.placement import Placement
from arlenvs_train.config.recipe import Learning
from arlenvs_train.learner.local import Loss, Scores, TorchLearner, Update, layers_of
from arlenvs_train.learner.log_probs import TokenModel
from arlenvs_train.learner.models import add_lora, load_tokenizer, save_model
from arlenvs_train.learner.packing import rounds_of, switch_to_packing


class Shard(TorchLearner):
    """Every rank is given all rows, and takes its share of the same micro-batches."""

    def __init__(self, settings: Learning, **more: Any) -> None:
        self._rank = dist.get_rank()
        self._size = dist.get_world_size()
        self._sender: Any = None
        super().__init__(settings, load_tokenizer(settings), **more)

    def export(self, folder: Path, notes: dict[str, Any]) -> None:
        weights = self._gathered()
        if self._rank == 0:
            model = load_model(str(self._settings.model))
            lora = self._settings.lora
            adapted = lora and add_lora(model, lora, self._settings.seed)
            model.load_state_dict(weights, strict=False)
            save_model(model, adapted, self._tokenizer, folder, notes)

    def write_weights(self, folder: Path) -> None:
        """For the sampling servers: the adapter if there is one, and otherwise the model, in their precision."""
        weights = self._gathered(None if self._peft else self.autocast)
        if self._rank == 0 and self._peft:
            self._peft.save_pretrained(
                folder, state_dict={f"base_model.model.{n}": w for n, w in weights.items()}, save_embedding_layers=False
            )
        elif self._rank == 0:
            self.model.save_pretrained(folder, state_dict=weights)
        torch.cuda.empty_cache()

    def send_weights(self, servers: list[Any], gpus_each: int | None, *, reconnect: bool) -> None:
        """By vLLM's own transfer, to servers with `gpus_each` of their own or, with None, on our GPUs."""
        from vllm.distributed.weight_transfer.factory import WeightTransferTrainerFactory

        from arlenvs_train.cluster.weight_transfer import CastSource, channel

        torch.cuda.empty_cache()  # on every rank, before any engine wakes beside it
        dist.barrier()
        if reconnect:
            source = CastSource(self.model, self.autocast or torch.float32)
            self._sender = WeightTransferTrainerFactory.trainer_init(**channel(source, servers, gpus_each, self._rank))
        self._sender.send_weights()
        torch.cuda.empty_cache()

    def _placed(self, model: TokenModel) -> TokenModel:
        model.packs = switch_to_packing(model.model)
        precision = MixedPrecisionPolicy(self.autocast, reduce_dtype=torch.float32)
        mesh = init_device_mesh(self.device.type, (self._size,))
        # A vision tower stays with the root, since every rank must run every unit, pictures or not.
        for unit in [*layers_of(model.model.get_decoder()), model]:
            fully_shard(unit, mesh=mesh, mp_policy=precision, reshard_after_forward=True)
        # Or a rank whose rows have no picture would send fewer gradients than the others wait for.
        model.set_reduce_scatter_unused_params(True)  # type: ignore[operator]
        return model

    def _shares(self, rows: Sequence[TokenRow]) -> Iterator[tuple[list[int], float]]:
        shortest = min(range(len(rows)), key=lambda number: len(rows[number].ids))
        for batches in rounds_of(rows, self._settings.micro_batch_tokens, self._size, packs=self._learning.packs):
            # FSDP averages gradients. A rank with nothing left still runs a pass, or the others would wait for it.
            yield (batches[self._rank], self._size) if batches[self._rank] else ([shortest], 0)

    def _gathered(self, dtype: torch.dtype | None = None) -> dict[str, Tensor]:
        shards: dict[str, Any] = self._trained
        whole = ((name, weight.detach().to(dtype or weight.dtype).full_tensor()) for name, weight in shards.items())
        return {name: weight.cpu() for name, weight in whole if self._rank == 0}


class Rank:
    """The process of one GPU. Its learners take turns, and so share the memory of their passes."""

    def __init__(self, on_gpu: bool, rank: int, size: int, meeting: Path) -> None:
        if on_gpu:
            torch.cuda.set_device(0)  # Ray shows it one GPU, and FSDP would go by a LOCAL_RANK that a launcher has left
            os.environ.setdefault("NCCL_CUMEM_ENABLE", "0")  # as on the engines, which join a group with it
        backend = "cpu:gloo,cuda:nccl" if on_gpu else "gloo"
        dist.init_process_group(backend, init_method=meeting.as_uri(), rank=rank, world_size=size)
        self._shards: list[Shard] = []

    def add(self, settings: Learning, **more: Any) -> None:
        """Load a shard of one more learner."""
        self._shards.append(Shard(settings, **more))

    def call(self, learner: int, method: str, *arguments: Any, **named: Any) -> Any:
        """A method of the shard with this number."""
        return getattr(self._shards[learner], method)(*arguments, **named)


class RankGroup:
    """The actors of all ranks."""

    def __init__(self, size: int, placement: Placement, scratch: Path) -> None:
        meeting = scratch / f"ranks-{uuid.uuid4().hex}"
        actor: Any = ray.remote(Rank)
        self._device = "cuda" if placement.on_gpus else "cpu"
        self._loading: list[Any] = []
        self._learners = 0
        self._submitting = threading.Lock()
        self.ranks = [
            actor.options(**placement.rank(n)).remote(placement.on_gpus, n, size, meeting) for n in range(size)
        ]

    def add(self, settings: Learning, **more: Any) -> "ShardedLearner":
        """Begin to load a learner. `more` is as for `TorchLearner`."""
        placed = settings.model_copy(update={"device": self._device})
        self._loading += [rank.add.remote(placed, **more) for rank in self.ranks]
        self._learners += 1
        return ShardedLearner(self, self._learners - 1)

    def wait_until_loaded(self) -> None:
        """Raises what loading a learner raised."""
        _results(self._loading)
        self._loading = []

    def call(self, *arguments: Any, **named: Any) -> list[Any]:
        """`Rank.call` on every rank."""
        self.wait_until_loaded()
        shared = [ray.put(argument) if isinstance(argument, list) else argument for argument in arguments]
        with self._submitting:  # another thread revives engines, and all ranks must get calls in one order
            calls = [rank.call.remote(*shared, **named) for rank in self.ranks]
        return _results(calls)


class ShardedLearner:
    """One learner of a `RankGroup`."""

    def __init__(self, group: RankGroup, number: int) -> None:
        self._group = group
        self._number = number

    def score(self, rows: Sequence[TokenRow], *, by_reference: bool = False) -> Scores:
        return _summed(self.call("score", rows, by_reference=by_reference))

    def update(self, rows: Sequence[TokenRow], objective: Loss, lr: float) -> Update:
        parts: list[Update] = self.call("update", rows, objective, lr)
        terms = {name: sum(part.terms[name] for part in parts) for name in parts[0].terms}
        return Update(_summed([part.scores for part in parts]), terms, parts[0].grad_norm)

    def save(self, folder: Path) -> None:
        self.call("save", folder.absolute())

    def load(self, folder: Path) -> None:
        self.call("load", folder.absolute())

    def export(self, folder: Path, notes: dict[str, Any]) -> None:
        self.call("export", folder.absolute(), notes)

    def call(self, method: str, *arguments: Any, **named: Any) -> list[Any]:
        """A method of `Shard`, on every rank."""
        return self._group.call(self._number, method, *arguments, **named)


def _results(calls: list[Any]) -> list[Any]:
    """The first rank to fail ends the wait, since the others would wait for it for ever."""
    pending = calls
    try:
        while pending:
            done, pending = ray.wait(pending)
            ray.get(done)
    except (torch.OutOfMemoryError, OptionError, DataError, OSError) as error:
        raise getattr(error, "cause", error) from None
    except ray.exceptions.RayError as error:
        raise BackendError(
            f"A learner failed: {last_line(error)}\nThe same command resumes from the last checkpoint."
        ) from None
    return list(ray.get(calls))


def _summed(parts: Sequence[Scores]) -> Scores:
    return Scores(*(torch.stack(matrices).sum(0) for matrices in zip(*parts, strict=True)))
