"""RetinaNet (Lin et al., 2017) for oriented boxes, as the JCPB paper uses it."""

from typing import NamedTuple

import torch
from torch import Tensor

from jcpb_yolo.config import LossSettings
from jcpb_yolo.losses.anchors import anchor_sizes, anchor_table, match_anchors
from jcpb_yolo.losses.assigner import Level
from jcpb_yolo.nn.box_codings import scaled
from jcpb_yolo.nn.coders import Direct
from jcpb_yolo.nn.heads import dense
from jcpb_yolo.nn.heads.base import Gains, Head, Targets, candidates
from jcpb_yolo.nn.objective import BoxObjective

_SHAPES = anchor_sizes([4 * 2 ** (step / 3) for step in range(3)])
_POSITIVE, _NEGATIVE = 0.5, 0.4


class RetinaOutputs(NamedTuple):
    boxes: Tensor  # (B, A, 5)
    codes: Tensor  # (B, A, coder channels)
    logits: Tensor  # (B, A, nc)
    anchors: Tensor  # (A, 4)
    levels: list[Level]


class RetinaNet(Head):
    """Nine upright anchors a cell. As in the paper, a coder adds a layer and the box layer's own angle goes unused."""

    def __init__(
        self, ch: list[int], nc: int, n: int = 4, angle_coder: str = "avdm", loss: LossSettings | None = None
    ) -> None:
        super().__init__()
        self.nc = nc
        self.objective = BoxObjective(angle_coder, loss)
        width = dense.pyramid_width(ch)
        self.class_tower = dense.tower(width, n, False)
        self.box_tower = dense.tower(width, n, False)
        self.class_out = dense.output_layer(width, len(_SHAPES) * nc, bias=dense.RARE)
        self.box_out = dense.output_layer(width, len(_SHAPES) * 5)
        coder = self.objective.coder
        self.angle_out = None if isinstance(coder, Direct) else dense.output_layer(width, len(_SHAPES) * coder.channels)

    def run(self, features: list[Tensor]) -> RetinaOutputs:
        levels = dense.levels_of(features, self.stride)
        count = len(_SHAPES)
        anchors = anchor_table(dense.cell_table(levels, features[0].device), _SHAPES)
        logits = dense.as_rows([self.class_out(self.class_tower(x)) for x in features], count)
        maps = [self.box_tower(x) for x in features]
        deltas = dense.as_rows([dense.unrounded(self.box_out, x) for x in maps], count)
        codes = deltas[..., 4:]
        if self.angle_out is not None:
            codes = dense.as_rows([dense.unrounded(self.angle_out, x) for x in maps], count)
        long_and_short = torch.stack([anchors[:, 2:].amax(1), anchors[:, 2:].amin(1)], 1)
        centre = anchors[:, :2] + deltas[..., :2] * anchors[:, 2:]
        size = scaled(deltas[..., 2:4], long_and_short)
        boxes = torch.cat([centre, size, self.objective.coder.decode(codes)[..., None]], -1)
        return RetinaOutputs(boxes, codes, logits, anchors, levels)

    def decode(self, raw: RetinaOutputs) -> Tensor:
        return candidates(raw.boxes, raw.logits.sigmoid())

    def losses(self, raw: RetinaOutputs, targets: Targets, gains: Gains) -> dict[str, Tensor]:
        gains = gains.relative()
        background = dense.outside_slivers(targets, raw.levels, len(raw.logits), len(_SHAPES))
        match = match_anchors(raw.anchors, raw.levels, targets.boxes, targets.images, _POSITIVE, _NEGATIVE)
        background[match.near] = False
        chosen = (match.image, match.anchor)
        true = targets.boxes[match.target]
        return {
            **self.objective(raw.boxes[chosen], raw.codes[chosen], true, torch.ones_like(true[:, 0]), gains),
            "cls_loss": dense.focal_loss(raw.logits, background, (*chosen, targets.classes[match.target]), gains),
        }
