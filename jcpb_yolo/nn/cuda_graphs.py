"""A small network's time on a GPU goes mostly to launching its kernels, and a CUDA graph launches them as one."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Generic, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")


class CaptureFailed(Exception):
    """Eager code still works after this."""


class Pool:
    """Memory for graphs that are dropped together. They may share it if each result is used before the next replay.

    It has its own stream: memory that a stream has freed serves no other, and cuBLAS keeps a workspace for each stream.
    """

    def __init__(self) -> None:
        self.handle = torch.cuda.graph_pool_handle()
        self.stream = torch.cuda.Stream()


class Graph(Generic[T]):
    """Repeats `function`'s work on the same tensors. Each replay overwrites the last one's result."""

    def __init__(self, function: Callable[[], T], pool: Pool | None = None) -> None:
        self._graph = torch.cuda.CUDAGraph()
        pool = pool or Pool()
        stream = pool.stream
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):  # cuBLAS sets itself up for each stream, which it can't do in a capture
            self._rehearsal = [function()]
        torch.cuda.current_stream().wait_stream(stream)
        try:
            with _capturing(self._graph, pool):
                self._result = function()
        except RuntimeError as error:
            _recover(pool)
            raise CaptureFailed(str(error.__context__ or error).partition("\n")[0]) from None

    def take_rehearsal(self) -> T:
        """What `function` gave as eager code, just before the capture. It can be taken once."""
        return self._rehearsal.pop()

    def replay(self) -> T:
        self._graph.replay()
        return self._result


def agrees(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    """Whether they differ by less than that share of `expected`'s norm."""
    return bool((found.float() - expected.float()).norm() <= tolerance * expected.float().norm())


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, pool: Pool) -> Iterator[None]:
    was_collecting = gc.isenabled()
    wants_gradients = torch.is_grad_enabled()
    gc.disable()  # freeing an old graph would spoil the capture
    try:
        with (
            torch.inference_mode(False),  # or the generator gets a state that later captures may not change
            torch.set_grad_enabled(wants_gradients),
            torch.cuda.stream(pool.stream),  # after a failure, torch.cuda.graph would leave us on it
            # Other threads go on pinning memory meanwhile.
            torch.cuda.graph(graph, pool.handle, pool.stream, capture_error_mode="thread_local"),
        ):
            yield
    finally:
        if was_collecting:
            gc.enable()


def _recover(pool: Pool) -> None:
    """A failed capture can leave the generator and the allocator waiting for its end, and refusing other work."""
    device = torch.cuda.current_device()
    generator = torch.cuda.default_generators[device]
    generator.graphsafe_set_state(generator.clone_state())
    for name in ("_cuda_endAllocateToPool", "_cuda_endAllocateCurrentStreamToPool"):  # its name by torch's version
        with suppress(AttributeError, RuntimeError):
            getattr(torch._C, name)(device, pool.handle)
    with suppress(RuntimeError):  # the next kernel may report the failure once more
        torch.zeros(1, device="cuda")
