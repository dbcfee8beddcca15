"""Oriented R-CNN's region proposal network: midpoint-offset boxes from upright anchors."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import nms

from jcpb_yolo.losses.anchors import anchor_sizes, anchor_table, match_anchors, sample
from jcpb_yolo.losses.assigner import Level, at_least
from jcpb_yolo.nn.attention import AdaptiveAttention
from jcpb_yolo.nn.box_codings import from_midpoint_offsets, scaled, to_midpoint_offsets
from jcpb_yolo.nn.heads import dense
from jcpb_yolo.nn.heads.base import Gains, Targets, best_rows

_SHAPES = anchor_sizes([8])
_POSITIVE, _NEGATIVE, _SAMPLED = 0.7, 0.3, 256
_NMS_IOU = 0.8
_OFFSET_UNIT = 0.5


class RpnOutputs(NamedTuple):
    logits: Tensor  # (B, A)
    deltas: Tensor  # (B, A, 6)
    anchors: Tensor  # (A, 4)
    levels: list[Level]


class OrientedRPN(nn.Module):
    """With `attention`, it is PFR-Rotate's ATT-ORPN."""

    def __init__(self, width: int, levels: int, attention: bool) -> None:
        super().__init__()
        self.attention = nn.ModuleList(AdaptiveAttention(width) if attention else nn.Identity() for _ in range(levels))
        self.tower, self.out = dense.tower(width, 1, False), dense.output_layer(width, len(_SHAPES) * 7, 1)

    def forward(self, features: list[Tensor], levels: list[Level]) -> RpnOutputs:
        maps = [self.tower(attend(x)) for attend, x in zip(self.attention, features, strict=True)]
        rows = dense.as_rows([dense.unrounded(self.out, x) for x in maps], len(_SHAPES))
        anchors = anchor_table(dense.cell_table(levels, rows.device), _SHAPES)
        return RpnOutputs(rows[..., 0], rows[..., 1:], anchors, levels)

    def propose(self, raw: RpnOutputs, count: int) -> tuple[Tensor, Tensor]:
        """The best boxes (B, count, 5) after NMS within each level, and which of them are not padding."""
        deltas, anchors, first, kept = raw.deltas.detach(), raw.anchors, 0, []
        centre, size = anchors[:, :2] + deltas[..., :2] * anchors[:, 2:], scaled(deltas[..., 2:4], anchors[:, 2:])
        odds = raw.logits.detach().clamp(-60, 60).exp()  # onnxruntime's sigmoid rounds the weak ones into ties
        table = torch.cat([odds[..., None], centre, size, deltas[..., 4:] * _OFFSET_UNIT], -1)
        for rows, columns, _ in raw.levels:
            stop = first + rows * columns * len(_SHAPES)
            best, first = best_rows(table[:, first:stop], 0, count), stop
            bounds = torch.cat([best[..., 1:3] - best[..., 3:5] / 2, best[..., 1:3] + best[..., 3:5] / 2], -1)
            kept.append(best * _survivors(bounds, best[..., 0])[..., None])
        best = best_rows(torch.cat(kept, 1), 0, count)
        return at_least(from_midpoint_offsets(best[..., 1:]), 1), best[..., 0] > 0

    def loss(self, raw: RpnOutputs, targets: Targets, gains: Gains) -> Tensor:
        match = match_anchors(raw.anchors, raw.levels, targets.boxes, targets.images, _POSITIVE, _NEGATIVE)
        background = dense.outside_slivers(targets, raw.levels, len(raw.logits), len(_SHAPES))
        background[match.near] = False
        owner = torch.full_like(background, -1, dtype=torch.long).index_put((match.image, match.anchor), match.target)
        indices, is_real = sample(owner >= 0, background, _SAMPLED, 0.5)
        image, anchor = is_real.nonzero()[:, 0], indices[is_real]
        is_object = owner[image, anchor] >= 0
        score_loss = functional.binary_cross_entropy_with_logits(
            raw.logits[image, anchor], is_object.float(), reduction="sum"
        )
        image, anchor = image[is_object], anchor[is_object]
        true, (centre, size) = to_midpoint_offsets(targets.boxes[owner[image, anchor]]), raw.anchors[anchor].split(2, 1)
        wanted = torch.cat([(true[:, :2] - centre) / size, (true[:, 2:4] / size).log(), true[:, 4:] / _OFFSET_UNIT], 1)
        box_loss = functional.smooth_l1_loss(raw.deltas[image, anchor], wanted, reduction="sum", beta=1 / 9)
        return (gains.cls * score_loss + gains.box * box_loss) / is_real.sum().clamp(min=1)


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
    def forward(context: Any, bounds: Tensor, scores: Tensor) -> Tensor:
        kept = nms(bounds[0], scores[0, 0], _NMS_IOU)  # tracing needs only the right type and rank
        return functional.pad(kept[:, None], [2, 0])

    @staticmethod
    def symbolic(graph: Any, bounds: Any, scores: Any) -> Any:
        most, iou = (graph.op("Constant", value_t=torch.tensor([value])) for value in (1 << 20, _NMS_IOU))
        return graph.op("NonMaxSuppression", bounds, scores, most, iou)
