"""Learning-rate steps and stochastic weight averaging, which the engine lacks."""

import math
from dataclasses import dataclass

import torch
from torch import nn

from jcpb_yolo.config import Settings
from jcpb_yolo.errors import InputError

_STEP = 0.1
_CYCLE_START, _CYCLE_END = 0.25, 0.0025  # of lr0


@dataclass
class Schedule:
    """The last `swa` epochs each run through one cycle of the rate, and the model is the mean of where they end."""

    epochs: int
    settings: Settings
    final_share: float  # `lrf`
    cosine: bool

    def __post_init__(self) -> None:
        swa = self.settings.swa
        self.first_averaged = self.epochs - int(swa * self.epochs if swa < 1 else swa)
        if self.first_averaged < 1:
            raise InputError(f"swa={swa} leaves no ordinary epoch among epochs={self.epochs}")

    def rate(self, epoch: int, progress: float = 0.0) -> float:
        """The share of `lr0` at `progress`, from 0 to 1, through `epoch`."""
        if epoch >= self.first_averaged:
            return _CYCLE_START + (_CYCLE_END - _CYCLE_START) * progress
        if self.settings.lr_steps:
            return _STEP ** sum(epoch >= step for step in self.settings.lr_steps)
        done = epoch / self.first_averaged
        return 1 + (self.final_share - 1) * ((1 - math.cos(math.pi * done)) / 2 if self.cosine else done)

    @torch.no_grad()
    def add_to_average(self, average: nn.Module, model: nn.Module, epoch: int) -> None:
        """BatchNorm's statistics are averaged too, which spares another pass over the data."""
        for mean, tensor in zip(average.state_dict().values(), model.state_dict().values(), strict=True):
            if mean.is_floating_point():
                mean.lerp_(tensor, 1 / (epoch - self.first_averaged + 1))
