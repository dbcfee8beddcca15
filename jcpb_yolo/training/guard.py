"""An epoch's losses, and the watch for batches that were passed over."""

from collections import Counter

import numpy as np
import torch
from torch import Tensor

from jcpb_yolo.errors import bullet_list
from jcpb_yolo.runtime import LOGGER

_MOST_IN_A_ROW = 5  # bad batches
_MOST_PER_IMAGE = 3  # bad batches with the same image, and no good one between
_BATCHES_PER_READ = 8  # on a GPU, where a read waits for all queued work


class LossGuard:
    """If bad batches keep coming, it stops the training."""

    def __init__(self) -> None:
        self._strikes, self._in_a_row = Counter[str](), 0
        self._unread: list[tuple[Tensor, list[str]]] = []
        self.start_epoch(0)

    def start_epoch(self, epoch: int) -> None:
        self._epoch, self._sound_batches = epoch, 0
        self.latest = self.mean = np.zeros(1)

    def add(self, result: Tensor, images: list[str]) -> None:
        """`result` is what `Step.accumulate` gave."""
        self._unread.append((result, images))
        if result.is_cpu or not self._sound_batches or len(self._unread) >= _BATCHES_PER_READ:
            self.read()

    def read(self) -> None:
        unread, self._unread = self._unread, []
        rows = torch.stack([result for result, _ in unread]).tolist() if unread else []
        for (*terms, is_sound), (_, images) in zip(rows, unread, strict=True):
            self.mean = np.resize(self.mean, len(terms))
            if is_sound:
                self._accept(np.array(terms), images)
            else:
                self._pass_over(images)

    def _accept(self, terms: np.ndarray, images: list[str]) -> None:
        self._sound_batches, self._in_a_row = self._sound_batches + 1, 0
        self.latest, self.mean = terms, self.mean + (terms - self.mean) / self._sound_batches
        for image in images:
            del self._strikes[image]

    def _pass_over(self, images: list[str]) -> None:
        self._in_a_row += 1
        self._strikes.update(set(images))
        most, epoch = max(self._strikes.values()), self._epoch + 1
        if self._in_a_row < _MOST_IN_A_ROW and most < _MOST_PER_IMAGE:
            LOGGER.warning(f"A batch of epoch {epoch} gave a non-finite loss or gradient and was passed over.")
            return
        suspects = sorted(image for image, count in self._strikes.items() if count == most)
        raise FloatingPointError(
            f"the loss keeps being non-finite, so training stopped in epoch {epoch}; the last checkpoint is sound. "
            f"Try a lower lr0 or amp=False, or check the images that were most often in those batches:"
            f"{bullet_list(suspects)}"
        )
