"""This process's place among those that `torchrun` or `device=0,1` started. Alone, nothing here imports torch."""

import atexit
import os
from collections.abc import Callable, Iterable
from datetime import timedelta
from types import ModuleType
from typing import TYPE_CHECKING, TypeVar, cast

from jcpb_yolo.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")

COUNT = int(os.environ.get("WORLD_SIZE", "1")) if "LOCAL_RANK" in os.environ else 1
RANK, LOCAL_RANK = (int(os.environ[key]) if COUNT > 1 else 0 for key in ("RANK", "LOCAL_RANK"))
MEETING_FILE = "JCPB_MEETING_FILE"  # the variable that names it, if they meet through a file
_PATIENCE = timedelta(days=7)  # one process may get far slower files; torchrun itself ends all if one dies


def device_list(device: object) -> list[str]:
    """`device=` as one entry per process."""
    parts = device if isinstance(device, list | tuple) else str("" if device is None else device).split(",")
    return [text for part in parts if (text := str(part).strip("[]() "))]


def own_device(device: T) -> T | str:
    """This process's entry of `device=`, or by default its own GPU."""
    devices = device_list(device)
    if COUNT == 1 or len(devices) == 1:
        return device
    if not devices:
        import torch

        return str(LOCAL_RANK) if torch.cuda.is_available() else "cpu"
    if len(devices) != int(os.environ.get("LOCAL_WORLD_SIZE", COUNT)):
        raise InputError(f"device={device}: list one device for each process on this machine, or leave it unset")
    return devices[LOCAL_RANK]


def join() -> ModuleType:
    """torch.distributed, started. Objects and CPU tensors go over gloo, and CUDA tensors over NCCL."""
    import torch
    from torch import distributed

    if not distributed.is_initialized():
        has_nccl = torch.cuda.is_available() and distributed.is_nccl_available()
        backend = "cpu:gloo,cuda:nccl" if has_nccl else "gloo"
        store = distributed.FileStore(file, COUNT) if (file := os.environ.get(MEETING_FILE)) else None
        distributed.init_process_group(backend, timeout=_PATIENCE, world_size=COUNT, rank=RANK, store=store)
        atexit.register(lambda: distributed.destroy_process_group() if distributed.is_initialized() else None)
    return distributed


def gathered(value: T) -> list[T]:
    """Every process's `value`, by rank. It waits for all of them."""
    values = [value] * COUNT
    if COUNT > 1:
        join().all_gather_object(values, value)
    return values


def from_first(make: Callable[[], T]) -> T:
    """What the first process makes, in all of them."""
    values = [make() if RANK == 0 else None]
    if COUNT > 1:
        join().broadcast_object_list(values)
    return cast(T, values[0])


def copy_from_first(tensors: Iterable["Tensor"]) -> None:
    """Overwrite each process's `tensors` with the first one's."""
    if COUNT == 1:
        return
    for tensor in tensors:
        shared = tensor.contiguous()
        join().broadcast(shared, 0)
        tensor.copy_(shared)


def shards(weights: Iterable[float]) -> list[int]:
    """A number for each item, shared by neighbours until their `weights` add up to 1.

    A shard goes to one process whole, and no batch spans two, so rounding doesn't depend on the number of processes.
    """
    numbers = []
    number = 0
    load = 0.0
    for weight in weights:
        numbers.append(number)
        if (load := load + weight) > 1 - 1e-9:
            number += 1
            load = 0.0
    return numbers


def is_own(shard: int) -> bool:
    return shard % COUNT == RANK
