"""A batch's forward pass, loss and backward pass as one CUDA graph.

A graph needs fixed shapes, so the labels are padded with boxes that lie outside the image. Their room only grows, so a
run captures a few times at most.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from jcpb_yolo.data.batches import IGNORED_KEYS, OBJECT_KEYS, Batch, to_device
from jcpb_yolo.nn import cuda_graphs
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.training.step import Step

_OUTSIDE = (-9.0, -9.0, 0.02, 0.01, 0.0)
_TOLERANCE = 0.05  # of the gradient's norm; half-precision sums depend on their order


class Room(NamedTuple):
    objects: int = 64
    ignored: int = 64
    object_cells: int = 4096
    ignored_cells: int = 4096


class GraphedStep:
    """`Step.accumulate` for batches whose images are on the device, and whose labels are still on the host."""

    def __init__(self, step: Step) -> None:
        self._step, self._room, self._is_trusted = step, Room(), True
        self._static: Batch = {}
        self._replay: Callable[[], Tensor] | None = None

    def __call__(self, batch: Batch) -> Tensor:
        images = batch["img"]
        is_usual = not self._static or images.shape == self._static["img"].shape  # an epoch's last batch may be smaller
        if not (self._is_trusted and is_usual):
            return self._step.accumulate(to_device(batch, images.device))
        needed = Room(len(batch["bboxes"]), len(batch["ignored"]), *self._step.model.count_cells(batch))
        if self._replay is None or any(need > room for need, room in zip(needed, self._room, strict=True)):
            self._room = Room(*(max(room, 2 * need) for need, room in zip(needed, self._room, strict=True)))
            return self._capture(batch)
        self._fill(batch)
        return self._replay().clone()

    def _padded(self, batch: Batch) -> Batch:
        padded = {"img": batch["img"]}
        for keys, count in ((OBJECT_KEYS, self._room.objects), (IGNORED_KEYS, self._room.ignored)):
            for key in filter(batch.__contains__, keys):
                padded[key] = torch.zeros(count, *batch[key].shape[1:], pin_memory=batch["img"].is_cuda)
                if key == keys[0]:
                    padded[key][:] = torch.tensor(_OUTSIDE)
                padded[key][: len(batch[key])] = batch[key]
        return padded

    def _fill(self, batch: Batch) -> None:
        for key, values in self._padded(batch).items():
            self._static[key].copy_(values, non_blocking=True)

    def _capture(self, batch: Batch) -> Tensor:
        """The graph is kept only if it repeats eager code's result for this batch, which is the one that counts."""
        step, device = self._step, batch["img"].device
        self._replay = None  # frees the last graph's memory
        self._static = {key: values.to(device, copy=True) for key, values in self._padded(batch).items()}
        self._static["room"] = self._room[2:]
        before = _Snapshot(step)
        expected_terms = step.accumulate(self._static)
        after = _Snapshot(step)
        try:
            with _any_algorithms():
                replay = cuda_graphs.capture(lambda: step.accumulate(self._static))
            before.restore()
            agrees = cuda_graphs.agrees(replay(), expected_terms, _TOLERANCE)
            agrees &= cuda_graphs.agrees(step.total - before.total, after.total - before.total, _TOLERANCE)
            problem = None if agrees else "its results differ"
        except RuntimeError as error:
            problem = str(error).partition("\n")[0]
        after.restore()
        if not problem:
            self._replay = replay
        elif expected_terms[-1] and after.total.isfinite().all():  # a bad batch or an overflow proves nothing
            self._is_trusted = False
            LOGGER.warning(f"Training without a CUDA graph, which is slower: {problem}")
        return expected_terms


class _Snapshot:
    """All that a batch changes."""

    def __init__(self, step: Step) -> None:
        self._tensors = [step.total, step.sound_statistics, *step.model.buffers()]
        self._values = [tensor.clone() for tensor in self._tensors]
        self.total, device = self._values[0], step.total.device
        self._generator = (
            torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.default_generator
        )
        self._random_state = self._generator.get_state()

    def restore(self) -> None:
        for tensor, value in zip(self._tensors, self._values, strict=True):
            tensor.copy_(value)
        self._generator.set_state(self._random_state)


@contextmanager
def _any_algorithms() -> Iterator[None]:
    """torch's deterministic scatters read back. Where our indices repeat, they add zeros or take a maximum."""
    was_enabled, only_warns = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    torch.use_deterministic_algorithms(False)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_enabled, warn_only=only_warns)
