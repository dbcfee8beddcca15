"""The optimiser, with Ultralytics' parameter groups. Their order is part of an unfinished run's checkpoint."""

import torch
from torch import nn
from torch.optim import Optimizer
from ultralytics.engine.trainer import BaseTrainer

from jcpb_yolo.nn.heads.base import Head
from jcpb_yolo.nn.model import OrientedModel
from jcpb_yolo.settings import TrainSettings
from jcpb_yolo.training.muon import MuSGD
from jcpb_yolo.training.schedule import batches_per_step


def build_optimizer(model: OrientedModel, settings: TrainSettings, precision: torch.dtype) -> Optimizer:
    """`precision` is the run's, and so one that the device is fast in."""
    decay = settings.weight_decay * settings.batch * batches_per_step(settings) / settings.nbs
    # It needs a trainer only to choose for optimizer=auto, which the recipe has done.
    optimizer = BaseTrainer.build_optimizer(None, model, settings.optimizer, settings.lr0, settings.momentum, decay)
    if settings.optimizer in {"MuSGD", "SGD"}:
        optimizer = MuSGD(optimizer.param_groups, precision)
    for group in optimizer.param_groups:
        if group["lr"] != settings.lr0:  # MuSGD's groups for a YOLO head's class tower
            group["lr"] = settings.lr0 * settings.class_rate
    if isinstance(head := model.model[-1], Head) and settings.fresh_rate != 1:
        _speed_up(optimizer, head.fresh_parameters(), settings.fresh_rate)
    for group in optimizer.param_groups:
        group["initial_lr"] = group["lr"]
        if "betas" in group:
            group["betas"] = group["betas"][0], settings.beta2
        if type(optimizer) in {torch.optim.Adam, torch.optim.AdamW} and next(model.parameters()).is_cpu:
            group["fused"] = True
    return optimizer


def _speed_up(optimizer: Optimizer, parameters: list[nn.Parameter], factor: float) -> None:
    """Move `parameters` into groups of their own, which learn `factor` times as fast."""
    chosen = set(parameters)
    for group in list(optimizer.param_groups):
        if fast := [parameter for parameter in group["params"] if parameter in chosen]:
            group["params"] = [parameter for parameter in group["params"] if parameter not in chosen]
            optimizer.add_param_group(group | {"params": fast, "lr": group["lr"] * factor})
