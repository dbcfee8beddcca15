"""A batch's gradients, and the optimiser's step. Nothing here reads back from the device."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from jcpb_yolo import processes
from jcpb_yolo.data.batches import Batch
from jcpb_yolo.nn.model import OrientedModel


class Step:
    """Gradients are summed in one flat tensor, apart from the model's own, so that a bad batch spoils only itself."""

    def __init__(
        self,
        model: OrientedModel,
        optimizer: Optimizer,
        precision: torch.dtype,
        network: nn.Module,
        most_norm: float = 10.0,
    ) -> None:
        """`network` is `model`, or its compiled form."""
        self.model, self.optimizer, self.precision, self._network = model, optimizer, precision, network
        self._most_norm = most_norm
        self._parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        device = self._parameters[0].device
        self.scaler = torch.amp.GradScaler(device.type, enabled=precision == torch.float16)
        self.total = torch.zeros(sum(parameter.numel() for parameter in self._parameters), device=device)
        self._latest = torch.zeros_like(self.total)
        self._total_parts, self._latest_parts = self._parts(self.total), self._parts(self._latest)
        self._is_used = [processes.COUNT > 1] * len(self._parameters)  # processes must agree on what they step
        self.statistics = [buffer for buffer in model.buffers() if buffer.is_floating_point() and buffer.ndim]
        self.sound_statistics = self._flat_statistics()
        self.loss_names: tuple[str, ...] = ()

    def accumulate(self, batch: Batch) -> Tensor:
        """Add a batch's gradients, if they are finite. Returns its loss terms, and then 1 if they were, or 0."""
        with self._autocast():
            outputs = self._network(batch["img"])
        loss, terms = self.model.loss(batch, outputs)
        self.loss_names, loss = tuple(terms), loss.sum()
        gradients = torch.autograd.grad(self.scaler.scale(loss), self._parameters, allow_unused=True)
        with torch.no_grad():
            self._gather(gradients)
            # The scaler must see the overflows of a finite loss.
            is_sound = loss.isfinite() if self.scaler.is_enabled() else (loss + self._latest.norm()).isfinite()
            self.total += self._latest.where(is_sound, 0.0)
            self._undo_statistics_unless(is_sound)
            return torch.stack([*(term.float().reshape(()) for term in terms.values()), is_sound.float()])

    @torch.no_grad()
    def apply(self) -> None:
        """Step on what all processes have accumulated."""
        if processes.COUNT > 1:
            processes.join().all_reduce(self.total)
        for parameter, gradient, is_used in zip(self._parameters, self._total_parts, self._is_used, strict=True):
            parameter.grad = gradient if is_used else None
        self.scaler.unscale_(self.optimizer)
        self.total *= (self._most_norm / (self.total.norm() + 1e-6)).clamp(max=1.0)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.total.zero_()

    def _autocast(self) -> AbstractContextManager[object]:
        if self.precision == torch.float32:
            return nullcontext()
        return torch.autocast(
            self.total.device.type, self.precision, cache_enabled=False
        )  # a graph can't use the cache

    def _gather(self, gradients: tuple[Tensor | None, ...]) -> None:
        present = [index for index, gradient in enumerate(gradients) if gradient is not None]
        if len(present) < len(gradients):
            self._latest.zero_()
        torch._foreach_copy_([self._latest_parts[index] for index in present], [gradients[index] for index in present])  # type: ignore[misc]
        for index in present:
            self._is_used[index] = True

    def _undo_statistics_unless(self, is_sound: Tensor) -> None:
        """BatchNorm took the batch in before its loss was known."""
        if self.statistics:
            self.sound_statistics.copy_(self._flat_statistics().where(is_sound, self.sound_statistics))
            parts = self.sound_statistics.split([buffer.numel() for buffer in self.statistics])
            torch._foreach_copy_(
                self.statistics, [part.view_as(buffer) for part, buffer in zip(parts, self.statistics, strict=True)]
            )

    def _flat_statistics(self) -> Tensor:
        return torch.cat([self.total[:0], *(buffer.flatten() for buffer in self.statistics)])

    def _parts(self, flat: Tensor) -> list[Tensor]:
        """Views of `flat`, each laid out as its parameter is."""
        parts = flat.split([parameter.numel() for parameter in self._parameters])
        return [part.as_strided(own.shape, own.stride()) for part, own in zip(parts, self._parameters, strict=True)]
