"""The head of CenterNet with angle-sensitive spatial attention."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from jcpb_yolo.config import LossSettings, choose
from jcpb_yolo.geometry import canonical
from jcpb_yolo.losses.assigner import Level
from jcpb_yolo.losses.heatmap import heatmap_loss, spread_heat
from jcpb_yolo.nn.attention import SpatialAttention
from jcpb_yolo.nn.box_codings import (
    from_edge_offsets,
    from_upright_and_angle,
    scaled,
    through_edge_offsets,
    to_edge_offsets,
    with_acute_angle,
)
from jcpb_yolo.nn.heads import dense
from jcpb_yolo.nn.heads.base import Gains, Head, Targets, candidates
from jcpb_yolo.nn.objective import BoxObjective

_USUAL_SIZE = 8  # cells; where sizes start
_SIZE_GAIN = 0.1  # CenterNet's, for sizes in cells
_ENDLESS_RATIO = 1e6  # a w/h at which no coder fades its loss out
_QUARTER = math.pi / 2  # an angle is coded as a share of it


class _Coding(NamedTuple):
    """A centre, two sizes, and up to four shares."""

    encode: Callable[[Tensor], Tensor]
    decode: Callable[[Tensor], Tensor]


def _with_angle(placed: Tensor, boxes: Tensor) -> Tensor:
    return torch.cat([placed[..., :4], with_acute_angle(boxes)[..., 4:] / _QUARTER], -1)


# The paper's methods 1 to 4, after ours.
_CODINGS = {
    "averaged_offsets": _Coding(to_edge_offsets, from_edge_offsets),
    "four_offsets": _Coding(to_edge_offsets, through_edge_offsets),
    "two_offsets": _Coding(
        lambda boxes: to_edge_offsets(boxes)[..., :6],
        lambda code: from_edge_offsets(code[..., [0, 1, 2, 3, 4, 5, 4, 5]]),
    ),
    "upright_and_angle": _Coding(
        lambda boxes: _with_angle(to_edge_offsets(boxes), boxes),
        lambda code: from_upright_and_angle(code[..., :4], code[..., 4].clamp(0, 1) * _QUARTER),
    ),
    "sides_and_angle": _Coding(
        lambda boxes: _with_angle(with_acute_angle(boxes), boxes),
        lambda code: canonical(torch.cat([code[..., :4], code[..., 4:5] * _QUARTER], -1)),
    ),
}


class CentreOutputs(NamedTuple):
    heat: Tensor  # (B, nc, H, W) logits
    edges: Tensor  # (B, A, 8): the box, in the head's coding
    codes: Tensor  # (B, A, coder channels)
    cells: Tensor  # (A, 3)
    level: Level


class AngleCenterNet(Head):
    """Objects are the peaks of a heatmap. The angle map only steers attention; boxes come from edge offsets.

    With `upright`, it gives the enclosing upright boxes that it predicts on the way. With `plain_l1`, a box is learned
    as in the paper: at its peak alone, and by L1 distances in cells.
    """

    def __init__(
        self,
        ch: list[int],
        nc: int,
        c2: int = 64,
        angle_coder: str = "direct",
        loss: LossSettings | None = None,
        *,
        angle_attention: bool = True,
        upright: bool = False,
        coding: str = "averaged_offsets",
        plain_l1: bool = False,
    ) -> None:
        super().__init__()
        if len(ch) != 1:
            raise ValueError(f"it takes one feature map; got {len(ch)}")
        self.nc = nc
        self.objective = BoxObjective(angle_coder, loss)
        self.upright = upright
        self.coding = choose("coding", coding, {name: name for name in _CODINGS})
        self.plain_l1 = plain_l1
        if upright and self.coding == "sides_and_angle":
            raise ValueError("options.upright needs a coding that holds the upright box")
        self.heat_tower, self.box_tower, self.angle_tower = (
            nn.Sequential(nn.Conv2d(ch[0], c2, 3, padding=1), nn.ReLU()) for _ in range(3)
        )
        self.heat_out = dense.output_layer(c2, nc, 1, dense.RARE)
        self.box_out = dense.output_layer(c2, 8, 1)
        self.angle_out = dense.output_layer(c2, self.objective.coder.channels, 1)
        self.attention = SpatialAttention() if angle_attention else None

    def class_parameters(self) -> list[str]:
        return ["heat_out.weight", "heat_out.bias"]

    def run(self, features: list[Tensor]) -> CentreOutputs:
        (x,) = features
        levels = dense.levels_of(features, self.stride)
        cells = dense.cell_table(levels, x.device)
        angles = dense.unrounded(self.angle_out, self.angle_tower(x))
        attended = x * self.attention(angles).sigmoid() if self.attention else x
        heat = dense.unrounded(self.heat_out, self.heat_tower(attended)).float()
        box = dense.as_rows([dense.unrounded(self.box_out, self.box_tower(x))])
        centre = cells[:, :2] + box[..., :2] * cells[:, 2:]
        size = scaled(box[..., 2:4], _USUAL_SIZE * cells[:, 2:])
        edges = torch.cat([centre, size, box[..., 4:] + 0.5], -1)
        return CentreOutputs(heat, edges, dense.as_rows([angles]), cells, levels[0])

    def decode(self, raw: CentreOutputs) -> Tensor:
        peaks = raw.heat.sigmoid() * (raw.heat >= functional.max_pool2d(raw.heat, 3, 1, 1))
        if self.upright:
            boxes = torch.cat([raw.edges[..., :4], torch.zeros_like(raw.edges[..., :1])], -1)
        else:
            boxes = _CODINGS[self.coding].decode(raw.edges)
        return candidates(boxes, dense.as_rows([peaks]))

    def losses(self, raw: CentreOutputs, targets: Targets, gains: Gains) -> dict[str, Tensor]:
        gains = gains.relative()
        logits = dense.as_rows([raw.heat])
        spread = spread_heat(raw.cells, raw.level, targets.boxes, targets.images)
        counted = dense.outside_slivers(targets, [raw.level], len(logits))
        counted[spread.image, spread.cell] = True
        heat_loss = heatmap_loss(logits, spread, targets.classes) * gains.per_class(counted)

        own = spread.heat == 1 if self.plain_l1 else spread.weight > 0
        chosen = (spread.image[own], spread.cell[own])
        weight = (spread.heat if self.plain_l1 else spread.weight)[own]
        true = targets.boxes[spread.target[own]]
        coding = _CODINGS[self.coding]
        edges = raw.edges[chosen]
        count = max(len(targets.boxes), 1)
        if self.plain_l1:
            terms = {"angle_loss": self._angle_l1(raw.codes[chosen], true[:, 4], gains) / count}
        else:
            terms = self.objective(coding.decode(edges), raw.codes[chosen], true, weight, gains)
        return {
            "box_loss": torch.zeros_like(heat_loss[0, 0, 0]),  # the paper has none on the decoded box
            **terms,
            "cls_loss": gains.cls * heat_loss.sum() / count,
            "l1_loss": gains.box * (self._l1(edges, coding.encode(true), raw.level.stride) * weight).sum() / count,
        }

    def _angle_l1(self, codes: Tensor, angles: Tensor, gains: Gains) -> Tensor:
        """The paper's loss (4), in which a square counts as much as any object."""
        endless = torch.full_like(angles, _ENDLESS_RATIO)
        losses = self.objective.coder.loss(codes, angles, endless)
        return gains.box * gains.angle * self.objective.settings.code * losses.sum()

    def _l1(self, edges: Tensor, wanted: Tensor, stride: float) -> Tensor:
        errors = (edges[:, : wanted.shape[1]] - wanted).abs()
        if self.plain_l1:  # a share counts as the cells that it moves a corner by
            moves = errors[:, 2:4].sum(1) + errors[:, 4:].sum(1) * wanted[:, 2:4].mean(1)
            return (errors[:, :2].sum(1) + _SIZE_GAIN * moves) / stride
        offset_loss = (errors[:, :2] / wanted[:, 2:4].clamp(min=stride)).sum(1)
        return offset_loss + (edges[:, 2:4] / wanted[:, 2:4]).log().abs().sum(1) + 2 * errors[:, 4:].mean(1)
