"""A batch's gradients, and the optimiser's step. Nothing here reads back from the device."""

from contextlib import AbstractContextManager, nullcontext
from enum import IntEnum

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from jcpb_yolo import processes
from jcpb_yolo.data.batches import Batch, to_device
from jcpb_yolo.nn.model import OrientedModel
from jcpb_yolo.training.average import RunningAverage
from jcpb_yolo.training.distillation import Teacher, head_inputs
from jcpb_yolo.training.loss_scale import LossScale


class Verdict(IntEnum):
    """What became of a batch."""

    NOT_FINITE = 0  # it was passed over
    ADDED = 1
    OVERFLOWED = 2  # in float16: it was passed over, and the loss scale is now lower


class Step:
    """Gradients are summed in one flat tensor, apart from the model's own, so that a bad batch spoils only itself."""

    def __init__(
        self,
        model: OrientedModel,
        optimizer: Optimizer,
        average: RunningAverage,
        precision: torch.dtype,
        network: nn.Module,
        most_norm: float = 10.0,
        teacher: Teacher | None = None,
    ) -> None:
        """`network` is `model`, or its compiled form."""
        self.model = model
        self.optimizer = optimizer
        self.average = average
        self.precision = precision
        self._network = network
        self._most_norm = most_norm
        self._teacher = teacher
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.device = self.parameters[0].device
        self.loss_scale = LossScale(self.device) if precision == torch.float16 else None
        self.total = torch.zeros(sum(parameter.numel() for parameter in self.parameters), device=self.device)
        self._latest = torch.zeros_like(self.total)
        self._total_parts = self._parts(self.total)
        self._latest_parts = self._parts(self._latest)
        self.is_used = [processes.COUNT > 1] * len(self.parameters)  # processes must agree on what they step
        self._statistics = [buffer for buffer in model.buffers() if buffer.is_floating_point() and buffer.ndim]
        self.sound_statistics = self._flat_statistics()
        self.loss_names: tuple[str, ...] = ()

    def accumulate(self, batch: Batch) -> Tensor:
        """Add a batch's gradients, if they are finite. Returns its loss terms, and then its `Verdict`."""
        batch = to_device(batch, self.device)
        loss, terms = self._loss(batch)
        self.loss_names = tuple(terms)
        scaled = loss * self.loss_scale.scale if self.loss_scale else loss
        gradients = torch.autograd.grad(scaled, self.parameters, allow_unused=True)
        with torch.no_grad():
            verdict = self._add(gradients, loss)
            self._undo_statistics_unless(verdict != Verdict.NOT_FINITE)
            return torch.stack([*(term.float().reshape(()) for term in terms.values()), verdict])

    def sum_over_processes(self) -> None:
        if processes.COUNT > 1:
            processes.join().all_reduce(self.total)

    @torch.no_grad()
    def update(self, averaged_share: float | Tensor) -> None:
        """Step on the accumulated gradients, and give the new weights that share in the running average."""
        for parameter, gradient, is_used in zip(self.parameters, self._total_parts, self.is_used, strict=True):
            parameter.grad = gradient if is_used else None
        self.total *= (self._most_norm / (self.total.norm() + 1e-6)).clamp(max=1.0)
        self.optimizer.step()
        self.average.blend(averaged_share)
        self.total.zero_()

    def _loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The sum over the batch's images, and the mean of each term."""
        images = batch["img"]
        if not self._teacher:
            return self._own_loss(batch)
        with head_inputs(self.model) as features:
            loss, terms = self._own_loss(batch)
        with self._autocast():
            taught = self._teacher.features(images)
        term = self._teacher.loss(features, taught, batch)
        return loss + len(images) * term, terms | {"dis_loss": term.detach()}

    def _own_loss(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        with self._autocast():
            outputs = self._network(batch["img"])
        losses, terms = self.model.loss(batch, outputs)
        return losses.sum(), terms

    def _autocast(self) -> AbstractContextManager[object]:
        if self.precision == torch.float32:
            return nullcontext()
        return torch.autocast(self.device.type, self.precision, cache_enabled=False)  # a graph can't use the cache

    def _add(self, gradients: tuple[Tensor | None, ...], loss: Tensor) -> Tensor:
        present = {index: gradient for index, gradient in enumerate(gradients) if gradient is not None}
        if len(present) < len(gradients):
            self._latest.zero_()
        torch._foreach_copy_([self._latest_parts[index] for index in present], list(present.values()))
        for index in present:
            self.is_used[index] = True
        if self.loss_scale:
            self._latest /= self.loss_scale.scale
        is_finite = (loss + self._latest.norm()).isfinite()
        self.total += self._latest.where(is_finite, 0.0)
        if not self.loss_scale:
            return is_finite.float()
        has_overflowed = self.loss_scale.update(loss.isfinite() & ~is_finite)
        return is_finite.float().masked_fill(has_overflowed, Verdict.OVERFLOWED)

    def _undo_statistics_unless(self, is_sound: Tensor) -> None:
        """BatchNorm took the batch in before its loss was known."""
        if self._statistics:
            self.sound_statistics.copy_(self._flat_statistics().where(is_sound, self.sound_statistics))
            parts = self.sound_statistics.split([buffer.numel() for buffer in self._statistics])
            shaped = [part.view_as(buffer) for part, buffer in zip(parts, self._statistics, strict=True)]
            torch._foreach_copy_(self._statistics, shaped)

    def _flat_statistics(self) -> Tensor:
        return torch.cat([self.total[:0], *(buffer.flatten() for buffer in self._statistics)])

    def _parts(self, flat: Tensor) -> list[Tensor]:
        """Views of `flat`, each laid out as its parameter is."""
        parts = flat.split([parameter.numel() for parameter in self.parameters])
        return [part.as_strided(own.shape, own.stride()) for part, own in zip(parts, self.parameters, strict=True)]
