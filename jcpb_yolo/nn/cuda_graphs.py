"""A small network's time on a GPU goes mostly to launching its kernels, and a CUDA graph launches them as one."""

from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP_CALLS = 2


def capture(function: Callable[[], Tensor], pool: object = None) -> Callable[[], Tensor]:
    """A function that repeats `function`'s work on the same tensors. Each call overwrites the last one's result."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(_WARM_UP_CALLS):
            function()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    # Other threads go on pinning memory meanwhile.
    with torch.cuda.graph(graph, pool=pool, capture_error_mode="thread_local"):  # type: ignore[arg-type]
        result = function()

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


def agrees(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    """Whether they differ by less than that share of `expected`'s norm."""
    return bool((found.float() - expected.float()).norm() <= tolerance * expected.float().norm())
