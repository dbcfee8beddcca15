"""A network on a GPU, replayed as one CUDA graph for each input shape that keeps coming."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from jcpb_yolo.nn import cuda_graphs
from jcpb_yolo.runtime import LOGGER

_CALLS_BEFORE_CAPTURE = 3  # so that a single image pays nothing
_MOST_GRAPHS = 48
_TOLERANCE = 1e-3


class _Graph(NamedTuple):
    images: Tensor
    replay: Callable[[], Tensor]
    held: list[Tensor]  # a stock head keeps its anchors for one shape, and would free those that the graph reads


class GraphedNetwork:
    """One thread at a time may call it, and must be done with a result before the next call."""

    def __init__(self, forward: Callable[[Tensor], Tensor], module: nn.Module) -> None:
        self._forward, self._module, self._is_trusted = forward, module, True
        self._graphs: dict[tuple[int, ...], _Graph] = {}
        self._calls = Counter[tuple[int, ...]]()
        self._pool: object = None

    def __call__(self, images: Tensor) -> Tensor:
        count = len(images)
        shape = (1 << (count - 1).bit_length(), *images.shape[1:])  # each new batch size would set cuDNN up anew
        if graph := self._graphs.get(shape):
            graph.images[:count].copy_(images, non_blocking=True)
            return graph.replay()[:count]
        padded = images.new_zeros(shape)
        padded[:count] = images
        expected = self._forward(padded)
        self._calls[shape] += 1
        if self._is_trusted and self._calls[shape] >= _CALLS_BEFORE_CAPTURE and len(self._graphs) < _MOST_GRAPHS:
            self._capture(padded, expected)
        return expected[:count]

    def _capture(self, images: Tensor, expected: Tensor) -> None:
        """The graph is kept only if it gives what eager code gave."""
        static = torch.zeros_like(images)
        try:
            self._pool = self._pool or (torch.cuda.graph_pool_handle() if images.is_cuda else None)
            replay = cuda_graphs.capture(lambda: self._forward(static), self._pool)
            static.copy_(images)
            problem = None if cuda_graphs.agrees(replay(), expected, _TOLERANCE) else "its results differ"
        except RuntimeError as error:
            problem = str(error).partition("\n")[0]
        if problem:
            self._is_trusted = False
            LOGGER.warning(f"Predicting without a CUDA graph, which is slower: {problem}")
            return
        held = [value for module in self._module.modules() for value in vars(module).values() if torch.is_tensor(value)]
        self._graphs[tuple(images.shape)] = _Graph(static, replay, held)
