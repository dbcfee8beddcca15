"""A PyTorch model on a CUDA device.

cuDNN plans anew for every input shape in every thread, and a graph serves one shape. So one lasting thread does all
of a device's work, on batches of one size or on a lone image. It only queues work; callers wait for their results.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import numpy as np
import torch
from torch import nn

from jcpb_yolo.backends.base import GPU_STREAMS, Streams
from jcpb_yolo.backends.graphed import GraphedForward
from jcpb_yolo.backends.torch import TorchNetwork, Watcher
from jcpb_yolo.config import InputProfile
from jcpb_yolo.nn.devices import Download

_BATCH_PIXELS = 8 * 640 * 640  # enough to keep a GPU busy, and little enough to waste on padding
_LARGEST_BATCH = 32


class CudaNetwork(TorchNetwork):
    def __init__(
        self,
        module: nn.Module,
        device: torch.device,
        profile: InputProfile,
        layout: torch.memory_format,
        batch: int | None,
        replays: bool,
    ) -> None:
        """Without `batch`, it follows from the images' size."""
        super().__init__(module, device, profile, layout)
        self._batch = batch
        self.graphed = GraphedForward(self._forward, module) if replays else None

    @contextmanager
    def streams(self) -> Iterator[Streams]:
        yield Streams(GPU_STREAMS)

    def __call__(self, images: np.ndarray, watch: Watcher | None = None) -> Sequence[np.ndarray]:
        count = len(images)
        size = 1 if count == 1 else self._batch or _usual_batch(images.shape[1] * images.shape[2])
        parts = [list(range(start, min(start + size, count))) for start in range(0, count, size)]
        thread = _device_thread(self.device.index)
        queued = [thread.submit(self._queue, images, part, size, watch) for part in parts]
        return [output for future in queued for output in future.result().wait()]

    @torch.no_grad()
    def _queue(self, images: np.ndarray, part: list[int], size: int, watch: Watcher | None) -> Download:
        rows = np.resize(part, size).tolist()  # filled up with repeats
        pinned = torch.empty(size, *images.shape[1:], dtype=torch.uint8, pin_memory=True)
        np.take(images, rows, axis=0, out=pinned.numpy(), mode="clip")  # the default mode would copy twice
        output, raw = (self.graphed or self._forward)(pinned.to(self.device, non_blocking=True))
        download = Download(output[: len(part)])
        if watch:
            watch(raw, rows)
        return download


def _usual_batch(pixels: int) -> int:
    """A power of two."""
    return min(1 << max(_BATCH_PIXELS // pixels, 1).bit_length() - 1, _LARGEST_BATCH)


@cache
def _device_thread(index: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, f"cuda:{index}", torch.cuda.set_device, (index,))
