"""A training step on a GPU, as two CUDA graphs: a batch's gradients, and the update with the running average.

They are two because several batches, or several processes, may add to one update. A graph needs fixed shapes, so the
labels are padded with boxes that lie outside the image. Their room only grows, so a run captures a few times at most.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from jcpb_yolo.data.batches import IGNORED_KEYS, OBJECT_KEYS, Batch
from jcpb_yolo.nn.cuda_graphs import CaptureFailed, Graph, agrees
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.training.muon import MuSGD
from jcpb_yolo.training.step import Step, Verdict

T = TypeVar("T")

_OUTSIDE = (-9.0, -9.0, 0.02, 0.01, 0.0)
_TOLERANCE = 0.05  # of a change's norm; half-precision sums depend on their order
_RATES = ("lr", "momentum")  # what the schedule changes in an optimiser's group


class Room(NamedTuple):
    objects: int = 64
    ignored: int = 64
    object_cells: int = 4096
    ignored_cells: int = 4096


class GraphedGradients:
    """`Step.accumulate` for batches of one shape, with their images on the device and their labels on the host."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._room = Room()
        self._is_trusted = True
        self._static: Batch = {}
        self.graph: Graph[Tensor] | None = None

    def __call__(self, batch: Batch) -> Tensor:
        if not self._is_trusted:
            return self._step.accumulate(batch)
        needed = Room(len(batch["bboxes"]), len(batch["ignored"]), *self._step.model.count_cells(batch))
        fits = all(need <= room for need, room in zip(needed, self._room, strict=True))
        if self.graph and fits and batch["img"].shape == self._static["img"].shape:
            for key, values in self._padded(batch).items():
                self._static[key].copy_(values, non_blocking=True)
            return self.graph.replay().clone()
        self._room = Room(*(max(room, 2 * need) for need, room in zip(needed, self._room, strict=True)))
        return self._capture(batch)

    def _padded(self, batch: Batch) -> Batch:
        padded = {"img": batch["img"]}
        for keys, count in ((OBJECT_KEYS, self._room.objects), (IGNORED_KEYS, self._room.ignored)):
            for key in filter(batch.__contains__, keys):
                padded[key] = torch.zeros(count, *batch[key].shape[1:], pin_memory=True)
                if key == keys[0]:
                    padded[key][:] = torch.tensor(_OUTSIDE)
                padded[key][: len(batch[key])] = batch[key]
        return padded

    def _capture(self, batch: Batch) -> Tensor:
        """Eager code does this batch, and a graph is kept if it does the same."""
        step = self._step
        self.graph = None
        torch.cuda.empty_cache()  # the last graph's memory makes room for eager code
        self._static = {key: values.to(step.device, copy=True) for key, values in self._padded(batch).items()}
        self._static["room"] = self._room[2:]
        scale = [step.loss_scale.scale, step.loss_scale.streak] if step.loss_scale else []
        before = _Snapshot([step.total], [step.sound_statistics, *step.model.buffers()], scale)
        accumulate = partial(step.accumulate, self._static)
        result = accumulate()
        if result[-1] != Verdict.ADDED:  # it can prove nothing
            return result
        try:
            with _any_algorithms():
                self.graph = _checked_graph(accumulate, before)
        except CaptureFailed as problem:
            self._is_trusted = False
            LOGGER.warning(f"Training without a CUDA graph, which is slower: {problem}")
        return result


class GraphedUpdate:
    """`Step.update`, with the rates in a tensor, which a replay reads anew."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._is_trusted = True
        self._rates = torch.zeros(len(self._host_rates(0.0)), device=step.device)
        self._constants: object = None
        self.graph: Graph[None] | None = None

    @staticmethod
    def suits(step: Step) -> bool:
        return isinstance(step.optimizer, MuSGD) or all(group.get("fused") for group in step.optimizer.param_groups)

    def __call__(self, averaged_share: float) -> None:
        rates = torch.tensor(self._host_rates(averaged_share), pin_memory=True)
        self._rates.copy_(rates, non_blocking=True)
        constants = self._current_constants()
        if not self._is_trusted or constants != self._constants:  # the optimiser may have to create its state
            self.graph = None
            self._constants = constants
            self._update()
        elif self.graph:
            self.graph.replay()
        else:
            self._capture()

    def _host_rates(self, averaged_share: float) -> list[float]:
        return [averaged_share, *(group.get(key, 0.0) for group in self._step.optimizer.param_groups for key in _RATES)]

    def _current_constants(self) -> object:
        """All that a graph holds fixed, and that a batch or a callback might change."""
        groups = self._step.optimizer.param_groups
        settings = [{key: group[key] for key in group.keys() - {"params", *_RATES}} for group in groups]
        return settings, list(self._step.is_used)

    def _capture(self) -> None:
        step = self._step
        moments = [value for own in step.optimizer.state.values() for value in own.values() if torch.is_tensor(value)]
        before = _Snapshot([step.total], step.parameters, moments, step.average.tensors)
        self._update()
        try:
            self.graph = _checked_graph(self._update, before)
        except CaptureFailed as problem:
            self._is_trusted = False
            LOGGER.warning(f"Updating weights without a CUDA graph, which is slower: {problem}")

    def _update(self) -> None:
        """Callbacks and checkpoints expect numbers in the optimiser's groups, so the tensors stay only this long."""
        groups = self._step.optimizer.param_groups
        usual = [dict(group) for group in groups]
        is_captured = torch.cuda.is_current_stream_capturing()
        for group, rates in zip(groups, self._rates[1:].split(len(_RATES)), strict=True):
            replaced = dict(zip(_RATES, rates, strict=True)) | {"capturable": is_captured}
            group.update({key: value for key, value in replaced.items() if key in group})
        try:
            self._step.update(self._rates[0])
        finally:
            for group, values in zip(groups, usual, strict=True):
                group.update(values)


class _Snapshot:
    """The values of some kinds of tensors, and the random state."""

    def __init__(self, *kinds: list[Tensor]) -> None:
        self.kinds = [kind for kind in kinds if kind]
        self._values = [[tensor.detach().clone() for tensor in kind] for kind in self.kinds]
        self._generator = torch.cuda.default_generators[torch.cuda.current_device()]
        self._random_state = self._generator.get_state()

    @torch.no_grad()
    def restore(self) -> None:
        for kind, values in zip(self.kinds, self._values, strict=True):
            torch._foreach_copy_(kind, values)
        self._generator.set_state(self._random_state)

    @torch.no_grad()
    def changes(self) -> list[Tensor]:
        """Since it was taken, as one vector for each kind."""
        return [
            torch.cat([(now.float() - then.float()).flatten() for now, then in zip(kind, values, strict=True)])
            for kind, values in zip(self.kinds, self._values, strict=True)
        ]


def _checked_graph(function: Callable[[], T], before: _Snapshot) -> Graph[T]:
    """A graph of `function`, which has just run from the state `before`. The state stays as that run left it."""
    expected = before.changes()
    after = _Snapshot(*before.kinds)
    try:
        torch.cuda.empty_cache()  # what that run freed can't serve the graph's stream
        graph = Graph(function)
        before.restore()
        graph.replay()
        if not all(map(partial(agrees, tolerance=_TOLERANCE), before.changes(), expected)):
            raise CaptureFailed("its results differ")
        return graph
    finally:
        after.restore()


@contextmanager
def _any_algorithms() -> Iterator[None]:
    """torch's deterministic scatters read back. Ours need none: they add zeros or integers, or take a maximum."""
    was_enabled = torch.are_deterministic_algorithms_enabled()
    only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(False)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(was_enabled, warn_only=only_warns)
