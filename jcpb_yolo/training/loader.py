"""Handing out training batches."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import numpy as np
import torch
from torch.utils.data import DataLoader, Sampler
from torch.utils.data.dataloader import _BaseDataLoaderIter

from jcpb_yolo import processes
from jcpb_yolo.data.augment import TrainingViews, ViewKey
from jcpb_yolo.data.batches import collate


class EpochSampler(Sampler[ViewKey]):
    """Shuffles by (seed, epoch), and sends the epoch with each index, so that workers hold no state.

    Each process takes an equal share, which is a multiple of `multiple`; a few views are repeated to make it so.
    """

    def __init__(self, length: int, seed: int, multiple: int = 1) -> None:
        self.length = length
        self.seed = seed
        self.multiple = multiple
        self.epoch = 0
        self.may_mix = True

    def __len__(self) -> int:
        return -(-self.length // (processes.COUNT * self.multiple)) * self.multiple

    def __iter__(self) -> Iterator[ViewKey]:
        order = np.random.default_rng([self.seed, self.epoch]).permutation(self.length)
        for index in np.resize(order, (len(self), processes.COUNT))[:, processes.RANK].tolist():
            yield self.epoch, index, self.may_mix


class TrainingLoader(DataLoader):
    sampler: EpochSampler

    def __init__(self, views: TrainingViews, batch: int, workers: int, pin_memory: bool, full_batches: bool) -> None:
        """With `full_batches`, an epoch's last batch is filled up, so that all have one shape."""
        batch = min(batch, len(views))
        super().__init__(
            views,  # type: ignore[arg-type]
            batch_size=batch,
            sampler=EpochSampler(len(views), views.seed, batch if full_batches else 1),
            num_workers=workers,
            collate_fn=collate,
            pin_memory=pin_memory,
            persistent_workers=workers > 0,
            generator=torch.Generator(),  # leaves the global random state alone
        )

    def __iter__(self) -> _BaseDataLoaderIter:
        with _script_hidden():
            return super().__iter__()


@contextmanager
def _script_hidden() -> Iterator[None]:
    """A spawned worker, as on Windows, would run the user's script again, training included. It needs none of it."""
    script = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = script
