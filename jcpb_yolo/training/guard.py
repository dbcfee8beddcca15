"""An epoch's losses, and the watch for batches that were passed over."""

from collections import Counter, deque

import numpy as np
from torch import Tensor

from jcpb_yolo.errors import bullet_list
from jcpb_yolo.nn.devices import Download
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.training.step import Verdict

_MOST_IN_A_ROW = 5  # bad batches
_MOST_PER_IMAGE = 3  # bad batches with the same image, and no good one between
_MOST_UNREAD = 8  # batches that the host may be ahead of a GPU


class LossGuard:
    """If bad batches keep coming, it stops the training. On a GPU its figures are a few batches old."""

    def __init__(self) -> None:
        self._strikes = Counter[str]()
        self._in_a_row = 0
        self._unread = deque[tuple[Download, list[str]]]()
        self.latest = self.mean = np.zeros(0)
        self.start_epoch(0)

    def start_epoch(self, epoch: int) -> None:
        self._epoch = epoch
        self._sound_batches = 0

    def add(self, result: Tensor, images: list[str]) -> None:
        """`result` is what `Step.accumulate` gave."""
        self._unread.append((Download(result), images))
        while self._unread and (self._unread[0][0].is_done or len(self._unread) > _MOST_UNREAD or not len(self.mean)):
            self._read_one()

    def read_all(self) -> None:
        while self._unread:
            self._read_one()

    def _read_one(self) -> None:
        download, images = self._unread.popleft()
        *terms, verdict = download.wait().tolist()
        if not len(self.mean):
            self.latest = self.mean = np.full(len(terms), np.nan)
        if verdict == Verdict.NOT_FINITE:
            self._pass_over(images)
        else:
            self._accept(np.array(terms), images)

    def _accept(self, terms: np.ndarray, images: list[str]) -> None:
        self._sound_batches += 1
        self._in_a_row = 0
        self.latest = terms
        self.mean = terms if self._sound_batches == 1 else self.mean + (terms - self.mean) / self._sound_batches
        for image in images:
            del self._strikes[image]

    def _pass_over(self, images: list[str]) -> None:
        self._in_a_row += 1
        self._strikes.update(set(images))
        most = max(self._strikes.values())
        epoch = self._epoch + 1
        if self._in_a_row < _MOST_IN_A_ROW and most < _MOST_PER_IMAGE:
            LOGGER.warning(f"A batch of epoch {epoch} gave a non-finite loss or gradient and was passed over.")
            return
        suspects = sorted(image for image, count in self._strikes.items() if count == most)
        raise FloatingPointError(
            f"the loss keeps being non-finite, so training stopped in epoch {epoch}; the last checkpoint is sound. "
            f"Try a lower lr0 or amp=False, or check the images that were most often in those batches:"
            f"{bullet_list(suspects)}"
        )
