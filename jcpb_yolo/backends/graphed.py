"""A network's forward pass, replayed as one CUDA graph for each input shape that comes again."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from jcpb_yolo.nn.cuda_graphs import CaptureFailed, Graph, Pool, agrees
from jcpb_yolo.runtime import LOGGER

Outputs = tuple[Tensor, object]  # decoded, and raw
_MOST_GRAPHS = 48
_TOLERANCE = 1e-3


class _Captured(NamedTuple):
    images: Tensor
    graph: Graph[Outputs]
    held: list[Tensor]  # a stock head keeps its anchors for one shape, and would free those that the graph reads


class GraphedForward:
    """For one thread, which must be done with a result before its next call."""

    def __init__(self, forward: Callable[[Tensor], Outputs], module: nn.Module) -> None:
        self._forward = forward
        self._module = module
        self._is_trusted = True
        self._seen: set[torch.Size] = set()
        self._captured: dict[torch.Size, _Captured] = {}
        self._pool: Pool | None = None

    @property
    def is_replaying(self) -> bool:
        return self._is_trusted and bool(self._captured)

    def __call__(self, images: Tensor) -> Outputs:
        if captured := self._captured.get(images.shape):
            captured.images.copy_(images)
            return captured.graph.replay()
        if self._is_trusted and images.shape in self._seen and len(self._captured) < _MOST_GRAPHS:
            try:
                return self._capture(images)
            except CaptureFailed as problem:
                self._is_trusted = False
                LOGGER.warning(f"Predicting without a CUDA graph, which is slower: {problem}")
        self._seen.add(images.shape)
        return self._forward(images)

    def _capture(self, images: Tensor) -> Outputs:
        """The graph is kept only if it gives what eager code gives."""
        self._pool = self._pool or Pool()  # here, on the thread that has the device
        graph = Graph(partial(self._forward, images), self._pool)
        outputs = graph.replay()
        if not agrees(outputs[0], graph.take_rehearsal()[0], _TOLERANCE):
            raise CaptureFailed("its results differ")
        held = [value for block in self._module.modules() for value in vars(block).values() if torch.is_tensor(value)]
        self._captured[images.shape] = _Captured(images, graph, held)
        return outputs
