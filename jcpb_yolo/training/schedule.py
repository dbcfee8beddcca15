"""When the optimiser steps, and at what rate; and stochastic weight averaging."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.optim import Optimizer

from jcpb_yolo.errors import InputError
from jcpb_yolo.settings import TrainSettings

MOST_WARM_UP = 0.15  # of a run
_STEP = 0.1
_CYCLE_START, _CYCLE_END = 0.25, 0.0025  # of lr0


def first_averaged_epoch(epochs: int, swa: float) -> int:
    """The last `swa` epochs each run through one cycle of the rate, and the model is the mean of where they end."""
    epoch = epochs - int(swa * epochs if swa < 1 else swa)
    if epoch < 1:
        raise InputError(f"swa={swa} leaves no ordinary epoch among epochs={epochs}")
    return epoch


def batches_per_step(settings: TrainSettings) -> int:
    return max(round(settings.nbs / settings.batch), 1)


@dataclass
class Schedule:
    settings: TrainSettings
    batches: int  # in an epoch
    epochs: int  # under time=, the trainer changes it

    @property
    def _first_averaged(self) -> int:
        swa = self.settings.swa
        return first_averaged_epoch(self.epochs, min(swa, self.epochs // 2) if self.settings.time else swa)

    @property
    def close_mosaic(self) -> int:
        """Under time=, the same share of the run as of `epochs=`, unless the user has set it."""
        settings = self.settings
        if not settings.time or "close_mosaic" in settings.given:
            return settings.close_mosaic
        return math.ceil(settings.close_mosaic / settings.epochs * self.epochs)

    def is_averaged(self, epoch: int) -> bool:
        return epoch >= self._first_averaged

    def set_rates(self, optimizer: Optimizer, epoch: int, batch: int) -> None:
        settings = self.settings
        warmth = self._warmth(epoch, batch)
        for group in optimizer.param_groups:
            rate = group["initial_lr"] * self._share_of_rate(epoch, batch / self.batches)
            cold_rate = settings.warmup_bias_lr if group["param_group"] == "bias" else 0.0
            group["lr"] = rate if self.is_averaged(epoch) else cold_rate + warmth * (rate - cold_rate)
            if "momentum" in group:
                group["momentum"] = settings.warmup_momentum + warmth * (settings.momentum - settings.warmup_momentum)

    def is_step_due(self, epoch: int, batch: int, waiting: int) -> bool:
        """Steps grow to `nbs` images over the warm-up. An epoch always ends on one: a checkpoint holds no gradients."""
        wanted = round(1 + self._warmth(epoch, batch) * (batches_per_step(self.settings) - 1))
        return waiting >= wanted or batch + 1 == self.batches

    @torch.no_grad()
    def add_to_average(self, average: nn.Module, model: nn.Module, epoch: int) -> None:
        """BatchNorm's statistics are averaged too, which spares another pass over the data."""
        for mean, tensor in zip(average.state_dict().values(), model.state_dict().values(), strict=True):
            if mean.is_floating_point():
                mean.lerp_(tensor, 1 / (epoch - self._first_averaged + 1))

    def _warmth(self, epoch: int, batch: int) -> float:
        """From 0 to 1 over the warm-up."""
        most = MOST_WARM_UP * self.epochs if self.settings.time else self.epochs - 1
        warm_up = round(min(self.settings.warmup_epochs, most) * self.batches)
        return float(np.interp(epoch * self.batches + batch, [0, warm_up], [0, 1])) if warm_up else 1.0

    def _share_of_rate(self, epoch: int, progress: float) -> float:
        settings = self.settings
        if self.is_averaged(epoch):
            return _CYCLE_START + (_CYCLE_END - _CYCLE_START) * progress
        if settings.lr_steps:
            return _STEP ** sum(epoch >= step for step in settings.lr_steps)
        done = epoch / self._first_averaged
        return 1 + (settings.lrf - 1) * ((1 - math.cos(math.pi * done)) / 2 if settings.cos_lr else done)
