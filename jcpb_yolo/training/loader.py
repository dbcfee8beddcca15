"""Handing out training batches."""

from collections.abc import Iterator

import numpy as np
import torch
from torch.utils.data import DataLoader, Sampler

from jcpb_yolo import processes
from jcpb_yolo.data.augment import TrainingViews, ViewKey
from jcpb_yolo.data.batches import collate


class EpochSampler(Sampler[ViewKey]):
    """Shuffles by (seed, epoch), and sends the epoch with each index, so that workers hold no state.

    Under torchrun each process takes an equal share; a few views are repeated to make it so.
    """

    def __init__(self, length: int, seed: int) -> None:
        self.length, self.seed, self.epoch, self.may_mix = length, seed, 0, True

    def __len__(self) -> int:
        return -(-self.length // processes.COUNT)

    def __iter__(self) -> Iterator[ViewKey]:
        order = np.random.default_rng([self.seed, self.epoch]).permutation(self.length)
        for index in np.resize(order, (len(self), processes.COUNT))[:, processes.RANK].tolist():
            yield self.epoch, index, self.may_mix


class TrainingLoader(DataLoader):
    sampler: EpochSampler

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
