"""Examples as the batches that the engine's losses and plots take."""

from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
import torch
from torch.utils.data import DataLoader, Sampler

from jcpb_yolo import processes
from jcpb_yolo.data.augment import Example, TrainingViews


def collate(examples: list[Example]) -> dict[str, Any]:
    """Images as 8-bit RGB; boxes with their lengths as shares of the image's sides, as the engine has them."""
    images = np.stack([cv2.cvtColor(example.image, cv2.COLOR_BGR2RGB) for example in examples])
    height, width = images.shape[1:3]
    batch: dict[str, Any] = {
        "img": torch.from_numpy(images).permute(0, 3, 1, 2),
        "im_file": [example.name for example in examples],
        "cls": torch.from_numpy(np.concatenate([example.objects.classes for example in examples])).float()[:, None],
    }
    for key, index_key, parts in (
        ("bboxes", "batch_idx", [example.objects.boxes for example in examples]),
        ("ignored", "ignored_idx", [example.objects.ignored for example in examples]),
    ):
        batch[key] = torch.from_numpy(np.concatenate(parts) / (width, height, width, height, 1)).float()
        batch[index_key] = torch.from_numpy(np.repeat(np.arange(len(parts)), [len(part) for part in parts])).float()
    return batch


class EpochSampler(Sampler):
    """Shuffles by (seed, epoch), and sends the epoch with each index, so that workers hold no state.

    Under torchrun each process takes an equal share; a few views are repeated to make it so.
    """

    def __init__(self, length: int, seed: int) -> None:
        self.length, self.seed, self.epoch, self.may_mix = length, seed, 0, True

    def __len__(self) -> int:
        return -(-self.length // processes.COUNT)

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __iter__(self) -> Iterator[tuple[int, int, bool]]:
        order = np.random.default_rng([self.seed, self.epoch]).permutation(self.length)
        for index in np.resize(order, (len(self), processes.COUNT))[:, processes.RANK].tolist():
            yield self.epoch, index, self.may_mix


class TrainingLoader(DataLoader):
    def __init__(self, views: TrainingViews, batch: int, workers: int, pin_memory: bool, drop_last: bool) -> None:
        super().__init__(
            views,  # type: ignore[arg-type]
            batch_size=min(batch, len(views)),
            sampler=EpochSampler(len(views), views.seed),
            num_workers=workers,
            collate_fn=collate,
            pin_memory=pin_memory,
            drop_last=drop_last,
            persistent_workers=workers > 0,
            generator=torch.Generator(),  # leaves the global random state alone
        )

    def __iter__(self) -> Iterator[dict[str, Any]]:  # type: ignore[override]
        # A generator, so workers start on first use: the engine opens each epoch's iterator twice.
        yield from super().__iter__()

    def reset(self) -> None:
        """The engine calls this when mosaic ends; the sampler already carries that."""
