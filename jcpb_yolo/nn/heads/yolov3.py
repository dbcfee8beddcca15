"""The head of Rotated YOLOv3 (Li, Dai, Zhang, Zhang and Shen): angled anchors, and two box codings."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from jcpb_yolo.config import LossSettings
from jcpb_yolo.losses.angled_anchors import fit_shapes, match_angled
from jcpb_yolo.losses.assigner import Level, filled
from jcpb_yolo.nn.box_codings import scaled, to_axis_ends, wrapped
from jcpb_yolo.nn.heads import dense
from jcpb_yolo.nn.heads.base import Gains, Head, Targets, candidates
from jcpb_yolo.nn.objective import BoxObjective

_SHAPES = 3  # a level


class Yolov3Outputs(NamedTuple):
    boxes: Tensor  # (B, A, 5)
    codes: Tensor  # (B, A, coder channels), of the turn from the anchor
    logits: Tensor  # (B, A, 1 + nc): objectness, classes
    second: Tensor | None  # (B, A, 5 + 1 + nc): the training-only coding, with logits of its own
    anchors: Tensor  # (A, 5)
    levels: list[Level]


class RotatedYolo(Head):
    """Three shapes at each of `angles` in every cell. Training fits the shapes to the data."""

    shapes: Tensor  # (levels, 3, 2) long and short side, in input pixels
    is_fitted: Tensor

    def __init__(
        self,
        ch: list[int],
        nc: int,
        angle_coder: str = "direct",
        loss: LossSettings | None = None,
        *,
        angles: int = 3,
        second_coding: bool = True,
    ) -> None:
        super().__init__()
        if type(angles) is not int or angles < 1:
            raise ValueError(f"options.angles must be a whole number from 1; got {angles}")
        self.nc = nc
        self.objective = BoxObjective(angle_coder, loss)
        self.angles = [math.pi * ((i + 0.5) / angles - 0.5) for i in range(angles)]
        self.per_cell = _SHAPES * angles
        self.register_buffer("shapes", torch.empty(len(ch), _SHAPES, 2))
        self.register_buffer("is_fitted", torch.tensor(False))
        self.out = self._layers(ch, 4 + self.objective.coder.channels)
        self.second_out = self._layers(ch, 5) if second_coding else None

    def _layers(self, ch: list[int], box_values: int) -> nn.ModuleList:
        layers = [dense.output_layer(c, self.per_cell * (box_values + 1 + self.nc), 1) for c in ch]
        for layer in layers:
            layer.get_parameter("bias").data.view(self.per_cell, -1)[:, box_values] = dense.RARE
        return nn.ModuleList(layers)

    def set_strides(self, strides: Tensor) -> None:
        super().set_strides(strides)
        self.shapes.copy_(strides[:, None, None] * torch.tensor([[3.0, 3], [5, 2], [8, 1.5]]))

    def fit_to(self, boxes: Tensor) -> None:
        if not self.is_fitted:  # trained weights belong to their anchors
            fitted = fit_shapes(boxes[:, 2:4], self.shapes[..., 0].numel()).view_as(self.shapes)
            self.shapes.copy_(fitted[self.stride.argsort().argsort()])
            self.is_fitted.fill_(True)

    def _cell_anchors(self) -> Tensor:
        """(levels, anchors a cell, 3): long side, short side, angle."""
        sides = self.shapes.float().repeat_interleave(len(self.angles), 1)
        return torch.cat([sides, filled(self.angles * _SHAPES, sides)[:, None].expand(len(self.stride), -1, 1)], -1)

    def run(self, features: list[Tensor]) -> Yolov3Outputs:
        levels = dense.levels_of(features, self.stride)
        tables = []
        for level, own in zip(levels, self._cell_anchors().unbind(), strict=True):
            cells = dense.cell_table([level], own.device)[:, None] + torch.zeros_like(own)
            tables.append(torch.cat([cells[..., :2], own.expand_as(cells), cells[..., 2:]], -1).flatten(0, 1))
        anchors, strides = torch.cat(tables).split([5, 1], 1)
        rows = self._rows(self.out, features)
        codes = rows[..., 4 : -1 - self.nc]
        logits = rows[..., -1 - self.nc :]
        centre = anchors[:, :2] + rows[..., :2] * strides
        size = scaled(rows[..., 2:4], anchors[:, 2:4])
        boxes = torch.cat([centre, size, anchors[:, 4:] + self.objective.coder.decode(codes)[..., None]], -1)
        second = self._rows(self.second_out, features) if self.second_out and self.training else None
        return Yolov3Outputs(boxes, codes, logits, second, anchors, levels)

    def _rows(self, layers: nn.ModuleList, features: list[Tensor]) -> Tensor:
        return dense.as_rows([dense.unrounded(*pair) for pair in zip(layers, features, strict=True)], self.per_cell)

    def decode(self, raw: Yolov3Outputs) -> Tensor:
        return candidates(raw.boxes, raw.logits[..., :1].sigmoid() * raw.logits[..., 1:].sigmoid())

    def losses(self, raw: Yolov3Outputs, targets: Targets, gains: Gains) -> dict[str, Tensor]:
        gains = gains.relative()
        image, anchor, target = match_angled(self._cell_anchors(), raw.levels, targets.boxes, targets.images)
        true = targets.boxes[target]
        prior = raw.anchors[anchor]
        count = max(len(anchor), 1)
        counted = dense.outside_slivers(targets, raw.levels, len(raw.boxes), self.per_cell)
        classes = functional.one_hot(targets.classes[target], self.nc).float()

        def score_loss(logits: Tensor) -> Tensor:
            objects = (image, anchor, torch.zeros_like(anchor))
            class_loss = functional.binary_cross_entropy_with_logits(
                logits[image, anchor, 1:], classes, gains.class_weights, reduction="sum"
            )
            objectness_loss = dense.focal_loss(logits[..., :1], counted, objects, gains._replace(class_weights=None))
            return objectness_loss + gains.cls * class_loss / count

        turn = wrapped(true[:, 4] - prior[:, 4])
        weights = torch.ones_like(true[:, 0])
        predicted = raw.boxes[image, anchor]
        terms = self.objective(predicted, raw.codes[image, anchor], true, weights, gains, turn)
        # A box from a neighbouring cell may start clear of its object, where overlap gives no gradient.
        distance = ((predicted[:, :2] - true[:, :2]) / prior[:, 2:3]).abs().sum(1)
        terms["cls_loss"] = score_loss(raw.logits)
        if raw.second is not None:
            distance = distance + (raw.second[image, anchor, :5] - to_axis_ends(true, prior)).abs().mean(1)
            terms["cls_loss"] = terms["cls_loss"] + score_loss(raw.second[..., 5:])
        return terms | {"box_loss": terms["box_loss"] + gains.box * distance.sum() / count}
