"""The network: YAML-built layers on the engine's OBB model."""

import math
from copy import deepcopy
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only
from ultralytics.nn.tasks import BaseModel, OBBModel

from jcpb_yolo.config import InputProfile, PixelMapping
from jcpb_yolo.data.batches import Batch
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import Document
from jcpb_yolo.losses.assigner import Level, count_cells, widened
from jcpb_yolo.nn.builder import build_layers
from jcpb_yolo.nn.heads.base import Gains, Head, Targets


class OrientedModel(OBBModel):
    task = "obb"
    model: Any  # the layers, with the attributes that Ultralytics puts on them
    args: SimpleNamespace  # the run's keys, as the stock loss reads them
    class_weights: Tensor | None = None

    def __init__(self, definition: Document, names: dict[int, str] | None = None, download: bool = False) -> None:
        BaseModel.__init__(self)  # not OBBModel's, whose builder knows only the engine's modules
        self.yaml = deepcopy(definition) | ({"nc": len(names)} if names else {})
        self.model = build_layers(self.yaml, download)
        layers = self.model
        self.save = sorted(
            {
                f % row for row, layer in enumerate(layers) for f in _as_list(layer.f) if f != -1
            }  # outputs that later rows read
        )
        self.nc = self.yaml["nc"]
        self.names = names or {i: str(i) for i in range(self.nc)}
        head = layers[-1]  # the engine sizes its inputs by the largest of these
        self.stride = torch.tensor(sorted({*head.stride.clamp(max=head.size_multiple).tolist(), head.size_multiple}))
        has_front = (True,) * self.nc if getattr(head, "front", None) else ()
        self.profile = InputProfile(
            scaling=PixelMapping.in_file_order(self.yaml.get("channels", 3)), has_front=has_front
        )
        self.criterion: Any = None

    @property
    def end2end(self) -> bool:
        return self.model[-1].end2end

    @end2end.setter
    def end2end(self, wanted: bool) -> None:
        head = self.model[-1]
        if wanted and isinstance(head, Head) and not head.has_end2end:
            raise InputError("nms=False needs a model trained with 'end2end: true' in its YAML")
        head.end2end = wanted

    def loss(self, batch: Batch, preds: object = None) -> tuple[Tensor, dict[str, Tensor]]:
        """The batch's loss terms, scaled by its size as the engine expects, and their values by name."""
        head = self.model[-1]
        images = batch["img"]
        preds = self.forward(images) if preds is None else preds
        if not isinstance(head, Head):
            preds = tree_map_only(Tensor, Tensor.float, preds)
            return super().loss(batch | {"bboxes": _stock_angles(batch["bboxes"])}, preds)
        gains = Gains(self.args.box, self.args.cls, self.args.angle, self.class_weights)
        terms = head.losses(
            preds[1] if isinstance(preds, tuple) and not self.training else preds, targets_of(batch), gains
        )
        return torch.stack(list(terms.values())) * len(images), {name: term.detach() for name, term in terms.items()}

    def count_cells(self, batch: Batch) -> tuple[int, int]:
        """The `room` that a batch needs: how many cells lie around its objects, and around its ignored boxes."""
        targets = targets_of(batch)
        (height, width) = batch["img"].shape[2:]
        levels = [
            Level(int(height // stride), int(width // stride), stride) for stride in self.model[-1].stride.tolist()
        ]
        return count_cells(widened(targets.boxes, levels), levels), count_cells(targets.ignored_boxes, levels)


def targets_of(batch: Batch) -> Targets:
    height, width = batch["img"].shape[2:]

    def in_pixels(boxes: Tensor) -> Tensor:
        x, y, w, h, angle = boxes.unbind(1)
        return torch.stack([x * width, y * height, w * width, h * height, angle], 1)

    classes, images, ignored_images = (batch[key].view(-1).long() for key in ("cls", "batch_idx", "ignored_idx"))
    boxes = in_pixels(batch["bboxes"])
    ignored = in_pixels(batch["ignored"])
    return Targets(boxes, classes, images, ignored, ignored_images, *batch.get("room", ()))._replace(
        headings=batch.get("headings"), slack=batch.get("slack")
    )


def _as_list(source: int | list[int]) -> list[int]:
    return source if isinstance(source, list) else [source]


def _stock_angles(boxes: Tensor) -> Tensor:
    """The same boxes with θ in [−45°, 135°), the range that the stock heads learn."""
    return torch.cat([boxes[:, :4], (boxes[:, 4:] + math.pi / 4) % math.pi - math.pi / 4], 1)
