"""`distill_model=`: the student's feature maps learn to hold what a teacher's do.

The two have other widths, so each batch fits its own linear map between them, by ridge regression, and the loss is
what that map leaves unexplained. Nothing is trained but the student, so checkpoints and resuming need nothing more. The
teacher's head is not used, so it may have any classes.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from jcpb_yolo.checkpoint import load_checkpoint
from jcpb_yolo.data.batches import Batch
from jcpb_yolo.errors import InputError
from jcpb_yolo.losses.assigner import Level, at_least, cells_inside
from jcpb_yolo.nn.heads.base import Targets
from jcpb_yolo.nn.model import OrientedModel, targets_of
from jcpb_yolo.settings import TrainSettings

_BACKGROUND_WEIGHT = 0.1  # of a cell, against one on an object
_RIDGE = 0.1  # or a coarse map, with fewer cells than channels, would fit anything


@contextmanager
def head_inputs(model: OrientedModel) -> Iterator[list[Tensor]]:
    """The list fills with the feature maps that the model's head is given."""
    maps: list[Tensor] = []
    with model.model[-1].register_forward_pre_hook(lambda _, inputs: maps.extend(inputs[0])):
        yield maps


class Teacher:
    def __init__(self, model: OrientedModel, gain: float) -> None:
        self._model = model
        self._gain = gain

    @classmethod
    def for_run(
        cls, settings: TrainSettings, student: OrientedModel, device: torch.device, layout: torch.memory_format
    ) -> "Teacher | None":
        if not settings.distill_model:
            return None
        model = load_checkpoint(settings.distill_model).model
        channels = model.yaml.get("channels", 3)
        if channels != student.yaml.get("channels", 3):
            raise InputError(f"distill_model={settings.distill_model} takes {channels} bands, and this run doesn't")
        if {*model.model[-1].stride.tolist()}.isdisjoint(student.model[-1].stride.tolist()):
            raise InputError(f"distill_model={settings.distill_model} has no feature map of a stride that we have")
        return cls(model.fuse(verbose=False).to(device, memory_format=layout), settings.dis)

    @torch.no_grad()
    def features(self, images: Tensor) -> list[Tensor]:
        with head_inputs(self._model) as maps:
            self._model(images)
        return maps

    def loss(self, own: list[Tensor], taught: list[Tensor], batch: Batch) -> Tensor:
        """The mean over the maps of a size that both models have."""
        targets = targets_of(batch)
        by_size = {features.shape[2:]: features for features in taught}
        terms = []
        for features in own:
            if features.shape[2:] in by_size:
                weights = _cell_weights(features, batch["img"].shape[2], targets)
                terms.append(unexplained(_as_rows(features), _as_rows(by_size[features.shape[2:]]), weights))
        return self._gain * torch.stack(terms).mean()


def unexplained(inputs: Tensor, wanted: Tensor, weights: Tensor) -> Tensor:
    """The share of the variance of `wanted` (N, D) that a linear map of `inputs` (N, C) leaves, with weights (N,)."""
    shares = (weights / weights.sum())[:, None]
    inputs = _standardised(inputs, shares)
    wanted = _standardised(wanted, shares)
    with torch.no_grad():
        weighted = (inputs * shares).T
        ridge = _RIDGE * torch.eye(inputs.shape[1], device=inputs.device)
        mapping = torch.linalg.solve_ex(weighted @ inputs + ridge, weighted @ wanted).result
    return (shares * (inputs @ mapping - wanted).square()).sum(0).mean()


def _standardised(rows: Tensor, shares: Tensor) -> Tensor:
    centred = rows - (shares * rows).sum(0)
    variance = (shares * centred.square()).sum(0).mean()
    return centred * (variance + 1e-8).rsqrt()


def _as_rows(features: Tensor) -> Tensor:
    return features.permute(0, 2, 3, 1).flatten(0, 2).float()


def _cell_weights(features: Tensor, image_height: int, targets: Targets) -> Tensor:
    images, _, rows, columns = features.shape
    level = Level(rows, columns, image_height / rows)
    box, cell = cells_inside(at_least(targets.boxes, 2 * level.stride), [level])
    weights = torch.full((images, rows * columns), _BACKGROUND_WEIGHT, device=features.device)
    weights[targets.images[box], cell] = 1.0
    return weights.flatten()
