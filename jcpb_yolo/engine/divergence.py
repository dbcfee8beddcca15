"""Keeping a non-finite loss out of the model."""

from collections import Counter

import torch
from torch import Tensor, nn

from jcpb_yolo.errors import bullet_list
from jcpb_yolo.runtime import LOGGER

_MOST_IN_A_ROW = 5  # bad batches
_MOST_PER_IMAGE = 3  # bad batches with the same image, and no good one between


class LossGuard:
    """A bad batch is undone and passed over. If that keeps happening, training stops."""

    def __init__(self, model: nn.Module) -> None:
        self._buffers = [buffer for buffer in model.buffers() if buffer.is_floating_point()]
        self._good_buffers = [buffer.clone() for buffer in self._buffers]
        self._strikes, self._in_a_row = Counter[str](), 0

    def accepts(self, loss: Tensor, images: list[str], epoch: int) -> bool:
        is_finite = bool(loss.isfinite())
        if self._buffers:  # BatchNorm's statistics took the batch in before the loss was known
            pair = self._good_buffers, self._buffers
            torch._foreach_copy_(*(pair if is_finite else pair[::-1]))
        if is_finite:
            self._in_a_row = 0
            for image in images:
                del self._strikes[image]
            return True
        self._in_a_row += 1
        self._strikes.update(set(images))
        most = max(self._strikes.values())
        if self._in_a_row < _MOST_IN_A_ROW and most < _MOST_PER_IMAGE:
            LOGGER.warning(f"A batch of epoch {epoch + 1} gave a non-finite loss and was passed over.")
            return False
        suspects = sorted(image for image, count in self._strikes.items() if count == most)
        raise FloatingPointError(
            f"the loss keeps being non-finite, so training stopped in epoch {epoch + 1}; the last checkpoint is sound. "
            f"Try a lower lr0 or amp=False, or check the images that were most often in those batches:"
            f"{bullet_list(suspects)}"
        )
