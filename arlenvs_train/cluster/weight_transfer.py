"""Sending a sharded model to vLLM by its own transfer: CUDA IPC on shared GPUs, and otherwise NCCL."""

import socket
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import ray
import torch
from vllm.distributed.weight_transfer.base import ModuleSource, WeightTransferInitRequest, materialize_full_tensor
from vllm.distributed.weight_transfer.clients import RayVLLMWeightSyncClient
from vllm.distributed.weight_transfer.ipc_engine import IPCTrainerInitInfo
from vllm.distributed.weight_transfer.nccl_engine import NCCLTrainerInitInfo

_LEAST_BUFFER_BYTES = 1 << 30


class CastSource(ModuleSource):  # type: ignore[misc]
    """A model's weights in the engines' precision. Each is cast before it is gathered, which halves that too."""

    def __init__(self, module: torch.nn.Module, dtype: torch.dtype) -> None:
        super().__init__(module)
        self._dtype = dtype

    def metadata(self) -> list[Any]:
        return [replace(meta, dtype=self._dtype) for meta in super().metadata()]

    def __iter__(self) -> Iterator[tuple[str, torch.Tensor]]:
        for name, weight in self._module.named_parameters():
            yield name, materialize_full_tensor(weight.detach().to(self._dtype))


class OneGroupClient(RayVLLMWeightSyncClient):  # type: ignore[misc]
    """Puts all servers into one NCCL group, so that one broadcast serves them. vLLM would number each from 1."""

    def __init__(self, servers: list[Any], gpus_each: int) -> None:
        super().__init__(servers)
        self._gpus_each = gpus_each

    def init_weight_transfer_engine(self, init_info: dict[str, Any]) -> None:
        offsets = (init_info | {"rank_offset": 1 + number * self._gpus_each} for number in range(len(self.handles)))
        requests = zip(self.handles, map(WeightTransferInitRequest, offsets), strict=True)
        ray.get([server.init_weight_transfer_engine.remote(request) for server, request in requests])


def channel(source: CastSource, servers: list[Any], gpus_each: int | None, rank: int) -> dict[str, Any]:
    """The arguments of vLLM's `trainer_init`, for servers with `gpus_each` of their own or, with None, on ours."""
    largest = max(torch.Size(meta.shape).numel() * meta.dtype.itemsize for meta in source.metadata())
    # The buffer must hold the largest weight, and an embedding can pass vLLM's usual size.
    shared = {"rank": rank, "packed": True, "packed_buffer_size_bytes": max(largest, _LEAST_BUFFER_BYTES)}
    if gpus_each is None:
        return {"init_info": IPCTrainerInitInfo(**shared), "client": RayVLLMWeightSyncClient(servers), "source": source}
    address = ray.util.get_node_ip_address()
    with socket.create_server((address, 0)) as free:
        port = free.getsockname()[1]
    size = 1 + gpus_each * len(servers)
    info = NCCLTrainerInitInfo(master_address=address, master_port=port, world_size=size, **shared)
    return {"init_info": info, "client": OneGroupClient(servers, gpus_each), "source": source}
