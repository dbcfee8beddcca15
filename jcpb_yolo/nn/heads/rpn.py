"""Region proposal networks: Oriented R-CNN's midpoint offsets from upright anchors, and the older turned anchors."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import nms

from jcpb_yolo.geometry import canonical, enclosing_boxes, rotated_iou
from jcpb_yolo.losses.anchors import AnchorMatch, anchor_sizes, anchor_table, match_anchors, sample
from jcpb_yolo.losses.angled_anchors import match_angled
from jcpb_yolo.losses.assigner import Level, at_least, cells_inside
from jcpb_yolo.nn.attention import AdaptiveAttention
from jcpb_yolo.nn.box_codings import from_deltas, from_midpoint_offsets, scaled, to_deltas, to_midpoint_offsets
from jcpb_yolo.nn.heads import dense
from jcpb_yolo.nn.heads.base import Gains, Targets, best_rows

_SHAPES = anchor_sizes([8])
_TURNED_SHAPES = [(8 * r**0.5, 8 / r**0.5, math.pi * (step / 6 - 0.5)) for r in (2, 5, 8) for step in range(6)]
_POSITIVE = 0.7
_NEGATIVE = 0.3
_SAMPLED = 256
_NMS_IOU = 0.8
_OFFSET_UNIT = 0.5


class RpnOutputs(NamedTuple):
    logits: Tensor  # (B, A)
    deltas: Tensor  # (B, A, 6 or 5)
    anchors: Tensor  # (A, 4 or 5)
    levels: list[Level]


class OrientedRPN(nn.Module):
    """With `attention`, it is PFR-Rotate's ATT-ORPN."""

    anchors_per_cell = len(_SHAPES)
    box_values = 6

    def __init__(self, width: int, levels: int, attention: bool) -> None:
        super().__init__()
        self.attention = nn.ModuleList(AdaptiveAttention(width) if attention else nn.Identity() for _ in range(levels))
        self.tower = dense.tower(width, 1, False)
        self.out = dense.output_layer(width, self.anchors_per_cell * (1 + self.box_values), 1)

    def forward(self, features: list[Tensor], levels: list[Level]) -> RpnOutputs:
        maps = [self.tower(attend(x)) for attend, x in zip(self.attention, features, strict=True)]
        rows = dense.as_rows([dense.unrounded(self.out, x) for x in maps], self.anchors_per_cell)
        anchors = self._anchors(dense.cell_table(levels, rows.device))
        return RpnOutputs(rows[..., 0], rows[..., 1:], anchors, levels)

    def propose(self, raw: RpnOutputs, count: int) -> tuple[Tensor, Tensor]:
        """The best boxes (B, count, 5) after NMS within each level, and which of them are not padding."""
        odds = raw.logits.detach().clamp(-60, 60).exp()  # onnxruntime's sigmoid rounds the weak ones into ties
        table = torch.cat([odds[..., None], self._decoded(raw.deltas.detach(), raw.anchors)], -1)
        first = 0
        kept = []
        for rows, columns, _ in raw.levels:
            stop = first + rows * columns * self.anchors_per_cell
            best = best_rows(table[:, first:stop], 0, count)
            first = stop
            kept.append(best * _survivors(self._bounds(best[..., 1:]), best[..., 0])[..., None])
        best = best_rows(torch.cat(kept, 1), 0, count)
        return at_least(self._boxes(best[..., 1:]), 1), best[..., 0] > 0

    def loss(self, raw: RpnOutputs, targets: Targets, gains: Gains) -> Tensor:
        match = self._match(raw, targets)
        background = dense.outside_slivers(targets, raw.levels, len(raw.logits), self.anchors_per_cell)
        background[match.near] = False
        owner = torch.full_like(background, -1, dtype=torch.long).index_put((match.image, match.anchor), match.target)
        indices, is_real = sample(owner >= 0, background, _SAMPLED, 0.5)
        image = is_real.nonzero()[:, 0]
        anchor = indices[is_real]
        is_object = owner[image, anchor] >= 0
        score_loss = functional.binary_cross_entropy_with_logits(
            raw.logits[image, anchor], is_object.float(), reduction="sum"
        )
        image, anchor = image[is_object], anchor[is_object]
        wanted = self._encoded(targets.boxes[owner[image, anchor]], raw.anchors[anchor])
        box_loss = functional.smooth_l1_loss(raw.deltas[image, anchor], wanted, reduction="sum", beta=1 / 9)
        return (gains.cls * score_loss + gains.box * box_loss) / is_real.sum().clamp(min=1)

    def _anchors(self, cells: Tensor) -> Tensor:
        return anchor_table(cells, _SHAPES)

    def _match(self, raw: RpnOutputs, targets: Targets) -> AnchorMatch:
        return match_anchors(raw.anchors, raw.levels, targets.boxes, targets.images, _POSITIVE, _NEGATIVE)

    def _encoded(self, boxes: Tensor, anchors: Tensor) -> Tensor:
        true = to_midpoint_offsets(boxes)
        (centre, size) = anchors.split(2, 1)
        return torch.cat([(true[:, :2] - centre) / size, (true[:, 2:4] / size).log(), true[:, 4:] / _OFFSET_UNIT], 1)

    def _decoded(self, deltas: Tensor, anchors: Tensor) -> Tensor:
        centre = anchors[:, :2] + deltas[..., :2] * anchors[:, 2:]
        size = scaled(deltas[..., 2:4], anchors[:, 2:])
        return torch.cat([centre, size, deltas[..., 4:] * _OFFSET_UNIT], -1)

    def _bounds(self, decoded: Tensor) -> Tensor:
        return torch.cat([decoded[..., :2] - decoded[..., 2:4] / 2, decoded[..., :2] + decoded[..., 2:4] / 2], -1)

    def _boxes(self, decoded: Tensor) -> Tensor:
        return from_midpoint_offsets(decoded)


class RotatedRPN(OrientedRPN):
    """PFR-Rotate's baseline (Ma et al., 2018): anchors of three slender shapes at six angles."""

    anchors_per_cell = len(_TURNED_SHAPES)
    box_values = 5

    def _anchors(self, cells: Tensor) -> Tensor:
        shapes = cells.new_tensor(_TURNED_SHAPES)
        sides = cells[:, None, 2:] * shapes[:, :2]
        angles = shapes[:, 2:].expand_as(sides[..., :1])
        return torch.cat([cells[:, None, :2].expand_as(sides), sides, angles], -1).flatten(0, 1)

    def _match(self, raw: RpnOutputs, targets: Targets) -> AnchorMatch:
        """Besides an object's best anchors, those of its cells that overlap it well are no background."""
        shapes = self._anchors(raw.anchors.new_tensor([[0, 0, level.stride] for level in raw.levels]))[:, 2:]
        image, anchor, target = match_angled(
            shapes.view(len(raw.levels), -1, 3), raw.levels, targets.boxes, targets.images
        )
        near, cell = cells_inside(targets.boxes, raw.levels)
        around = (
            cell[:, None] * self.anchors_per_cell + torch.arange(self.anchors_per_cell, device=cell.device)
        ).flatten()
        near = near.repeat_interleave(self.anchors_per_cell)
        is_near = rotated_iou(raw.anchors[around], targets.boxes[near], aligned=True) > _NEGATIVE
        kept_out = torch.cat([image, targets.images[near[is_near]]]), torch.cat([anchor, around[is_near]])
        return AnchorMatch(image, anchor, target, kept_out)

    def _encoded(self, boxes: Tensor, anchors: Tensor) -> Tensor:
        return to_deltas(boxes, anchors)

    def _decoded(self, deltas: Tensor, anchors: Tensor) -> Tensor:
        return from_deltas(deltas, anchors[None].expand_as(deltas))

    def _bounds(self, decoded: Tensor) -> Tensor:
        return enclosing_boxes(decoded)

    def _boxes(self, decoded: Tensor) -> Tensor:
        return canonical(decoded)


def _survivors(bounds: Tensor, scores: Tensor) -> Tensor:
    """(B, N): 1 where NMS keeps an upright box."""
    if torch.onnx.is_in_onnx_export():  # a loop over images would fix the batch size
        image, _, box = _OnnxNms.apply(bounds, scores[:, None]).unbind(1)
        flat = image * scores.shape[1] + box
        return torch.zeros_like(scores).flatten().scatter(0, flat, torch.ones_like(flat).float()).view_as(scores)
    rows = [
        torch.zeros_like(scores[i]).index_fill(0, nms(bounds[i], scores[i], _NMS_IOU), 1) for i in range(len(scores))
    ]
    return torch.stack(rows)


class _OnnxNms(torch.autograd.Function):
    """ONNX's batched NonMaxSuppression: rows of image, class and box."""

    @staticmethod
    def forward(context: object, bounds: Tensor, scores: Tensor) -> Tensor:
        kept = nms(bounds[0], scores[0, 0], _NMS_IOU)  # tracing needs only the right type and rank
        return functional.pad(kept[:, None], [2, 0])

    @staticmethod
    def symbolic(graph: Any, bounds: torch.Value, scores: torch.Value) -> object:
        most, iou = (graph.op("Constant", value_t=torch.tensor([value])) for value in (1 << 20, _NMS_IOU))
        return graph.op("NonMaxSuppression", bounds, scores, most, iou)
