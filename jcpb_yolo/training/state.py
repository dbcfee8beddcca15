"""What a checkpoint holds of an unfinished run. The keys are those of checkpoint format 1."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import torch

from jcpb_yolo.files import Document
from jcpb_yolo.runtime import LOGGER

if TYPE_CHECKING:
    from jcpb_yolo.training.loop import Trainer


def state_of(trainer: "Trainer") -> Document:
    """The averaged weights are the checkpoint's model."""
    return {
        "epoch": trainer.epoch,
        "is_over": trainer.stop,
        "weights": trainer.model.state_dict(),
        "optimizer": trainer.optimizer.state_dict(),
        "scaler": trainer.step.loss_scale.state_dict() if trainer.step.loss_scale else {},
        "ema_updates": trainer.ema.updates,
        "best_fitness": trainer.best_fitness,
        "stopper": {"best_fitness": trainer.stopper.best_fitness, "best_epoch": trainer.stopper.best_epoch},
        "results": trainer.folder.results,
    } | _oriented_labels(trainer)


def _oriented_labels(trainer: "Trainer") -> Document:
    if not (samples := trainer.dataset.oriented):
        return {}
    corners = torch.from_numpy(np.concatenate([sample.corners for sample in samples]))
    is_upright = torch.from_numpy(np.concatenate([sample.slack > 0 for sample in samples]))
    return {"oriented": {"times": trainer.orientings, "corners": corners, "is_upright": is_upright}}


def restore_labels(trainer: "Trainer", state: Document) -> None:
    """As the run had oriented them. If the labels have changed since, it orients them anew."""
    samples = trainer.dataset.train
    stored = state.get("oriented")
    ends = np.cumsum([len(sample.classes) for sample in samples])
    if not stored or len(stored["corners"]) != ends[-1]:
        return
    corners, flags = (np.split(stored[key].numpy(), ends[:-1]) for key in ("corners", "is_upright"))
    oriented = [replace(own, corners=c, upright=flag) for own, c, flag in zip(samples, corners, flags, strict=True)]
    trainer.dataset = replace(trainer.dataset, oriented=oriented)
    trainer.orientings = stored["times"]


def restore(trainer: "Trainer", state: Document) -> None:
    """Into a trainer whose model and average both start as the checkpoint's model."""
    model, optimizer = trainer.model, trainer.optimizer
    model.load_state_dict(state["weights"])
    for stored, group in zip(state["optimizer"]["param_groups"], optimizer.param_groups, strict=True):
        stored["fused"] = group.get("fused")  # the device may be another
    optimizer.load_state_dict(state["optimizer"])
    trainer.ema.updates = state["ema_updates"]
    trainer.epoch = state["epoch"]
    trainer.start_epoch = state["epoch"] + 1
    trainer.stop = bool(state.get("is_over"))
    trainer.best_fitness = state["best_fitness"]
    vars(trainer.stopper).update(state.get("stopper", {}))
    if hasattr(model.model[-1], "one2one_cv2") and trainer.start_epoch:  # the stock loss shifts weight by the epoch
        model.criterion = model.init_criterion()
        model.criterion.updates = state["epoch"]
        model.criterion.update()
    LOGGER.info(f"Resuming after epoch {trainer.start_epoch} of {trainer.epochs}")
