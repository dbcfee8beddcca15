"""The head of CenterNet with angle-sensitive spatial attention."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from jcpb_yolo.config import LossSettings
from jcpb_yolo.losses.assigner import Level
from jcpb_yolo.losses.heatmap import heatmap_loss, spread_heat
from jcpb_yolo.nn.attention import SpatialAttention
from jcpb_yolo.nn.box_codings import from_edge_offsets, scaled, to_edge_offsets
from jcpb_yolo.nn.heads import dense
from jcpb_yolo.nn.heads.base import Gains, Head, Targets, candidates
from jcpb_yolo.nn.objective import BoxObjective

_USUAL_SIZE = 8  # cells; where sizes start


class CentreOutputs(NamedTuple):
    heat: Tensor  # (B, nc, H, W) logits
    edges: Tensor  # (B, A, 8): the upright box in pixels, and the corners' places on its edges
    codes: Tensor  # (B, A, coder channels)
    cells: Tensor  # (A, 3)
    level: Level


class AngleCenterNet(Head):
    """Objects are the peaks of a heatmap. The angle map only steers attention; boxes come from edge offsets.

    With `upright`, it gives the enclosing upright boxes that it predicts on the way.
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
    ) -> None:
        super().__init__()
        if len(ch) != 1:
            raise ValueError(f"it takes one feature map; got {len(ch)}")
        self.nc, self.objective, self.upright = nc, BoxObjective(angle_coder, loss), upright
        self.heat_tower, self.box_tower, self.angle_tower = (
            nn.Sequential(nn.Conv2d(ch[0], c2, 3, padding=1), nn.ReLU()) for _ in range(3)
        )
        self.heat_out, self.box_out = dense.output_layer(c2, nc, 1, dense.RARE), dense.output_layer(c2, 8, 1)
        self.angle_out = dense.output_layer(c2, self.objective.coder.channels, 1)
        self.attention = SpatialAttention() if angle_attention else None

    def class_parameters(self) -> list[str]:
        return ["heat_out.weight", "heat_out.bias"]

    def run(self, features: list[Tensor]) -> CentreOutputs:
        (x,), levels = features, dense.levels_of(features, self.stride)
        cells, angles = dense.cell_table(levels, x.device), dense.unrounded(self.angle_out, self.angle_tower(x))
        attended = x * self.attention(angles).sigmoid() if self.attention else x
        heat = dense.unrounded(self.heat_out, self.heat_tower(attended)).float()
        box = dense.as_rows([dense.unrounded(self.box_out, self.box_tower(x))])
        centre, size = cells[:, :2] + box[..., :2] * cells[:, 2:], scaled(box[..., 2:4], _USUAL_SIZE * cells[:, 2:])
        edges = torch.cat([centre, size, box[..., 4:] + 0.5], -1)
        return CentreOutputs(heat, edges, dense.as_rows([angles]), cells, levels[0])

    def decode(self, raw: CentreOutputs) -> Tensor:
        peaks = raw.heat.sigmoid() * (raw.heat >= functional.max_pool2d(raw.heat, 3, 1, 1))
        if self.upright:
            boxes = torch.cat([raw.edges[..., :4], torch.zeros_like(raw.edges[..., :1])], -1)
        else:
            boxes = from_edge_offsets(raw.edges)
        return candidates(boxes, dense.as_rows([peaks]))

    def losses(self, raw: CentreOutputs, targets: Targets, gains: Gains) -> dict[str, Tensor]:
        gains, logits = gains.relative(), dense.as_rows([raw.heat])
        spread = spread_heat(raw.cells, raw.level, targets.boxes, targets.images)
        counted = dense.outside_slivers(targets, [raw.level], len(logits))
        counted[spread.image, spread.cell] = True
        heat_loss = heatmap_loss(logits, spread, targets.classes) * gains.per_class(counted)

        own = spread.weight > 0
        chosen, weight, true = (
            (spread.image[own], spread.cell[own]),
            spread.weight[own],
            targets.boxes[spread.target[own]],
        )
        edges, wanted = raw.edges[chosen], to_edge_offsets(true)
        offset_loss = ((edges[:, :2] - wanted[:, :2]) / wanted[:, 2:4].clamp(min=raw.level.stride)).abs().sum(1)
        size_loss = (edges[:, 2:4] / wanted[:, 2:4]).log().abs().sum(1)
        edge_loss = (edges[:, 4:] - wanted[:, 4:]).abs().sum(1) / 2
        count = max(len(targets.boxes), 1)
        return {
            **self.objective(from_edge_offsets(edges), raw.codes[chosen], true, weight, gains),
            "cls_loss": gains.cls * heat_loss.sum() / count,
            "l1_loss": gains.box * ((offset_loss + size_loss + edge_loss) * weight).sum() / count,
        }
