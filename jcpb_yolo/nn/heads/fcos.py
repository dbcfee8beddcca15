"""FCOS (Tian et al., 2019) for oriented boxes, as the JCPB paper uses it."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from jcpb_yolo.config import LossSettings
from jcpb_yolo.losses.assigner import Level, assign_by_centre
from jcpb_yolo.nn.box_codings import scaled
from jcpb_yolo.nn.heads import dense
from jcpb_yolo.nn.heads.base import Gains, Head, Targets, candidates
from jcpb_yolo.nn.objective import BoxObjective


class FcosOutputs(NamedTuple):
    boxes: Tensor  # (B, A, 5)
    codes: Tensor  # (B, A, coder channels)
    logits: Tensor  # (B, A, nc)
    centreness: Tensor  # (B, A, 1)
    levels: list[Level]


class FCOS(Head):
    """Two towers of `n` convolutions, shared by all levels. Boxes are coded as in the JCPB head."""

    def __init__(
        self, ch: list[int], nc: int, n: int = 4, angle_coder: str = "avdm", loss: LossSettings | None = None
    ) -> None:
        super().__init__()
        self.nc = nc
        self.objective = BoxObjective(angle_coder, loss)
        width = dense.pyramid_width(ch)
        self.class_tower = dense.tower(width, n, True)
        self.box_tower = dense.tower(width, n, True)
        self.class_out = dense.output_layer(width, nc, bias=dense.RARE)
        self.box_out = dense.output_layer(width, 5 + self.objective.coder.channels)  # box, centreness, angle code
        self.level_gain = nn.Parameter(torch.ones(len(ch)))

    def class_parameters(self) -> list[str]:
        return ["class_out.weight", "class_out.bias"]

    def run(self, features: list[Tensor]) -> FcosOutputs:
        levels = dense.levels_of(features, self.stride)
        cells = dense.cell_table(levels, features[0].device)
        logits = dense.as_rows([self.class_out(self.class_tower(x)) for x in features])
        maps = [dense.unrounded(self.box_out, self.box_tower(x)) for x in features]
        box = dense.as_rows([x[:, :4] * self.level_gain[i] for i, x in enumerate(maps)])
        rest = dense.as_rows([x[:, 4:] for x in maps])
        centre = cells[:, :2] + box[..., :2] * cells[:, 2:]
        size = scaled(box[..., 2:] + math.log(4), cells[:, 2:])
        boxes = torch.cat([centre, size, self.objective.coder.decode(rest[..., 1:])[..., None]], -1)
        return FcosOutputs(boxes, rest[..., 1:], logits, rest[..., :1], levels)

    def decode(self, raw: FcosOutputs) -> Tensor:
        return candidates(raw.boxes, (raw.logits.sigmoid() * raw.centreness.sigmoid()).sqrt())

    def losses(self, raw: FcosOutputs, targets: Targets, gains: Gains) -> dict[str, Tensor]:
        gains = gains.relative()
        cells = dense.cell_table(raw.levels, raw.logits.device)
        image, cell, target, centreness = assign_by_centre(cells, raw.levels, targets.boxes, targets.images)
        counted = dense.outside_slivers(targets, raw.levels, len(raw.logits))
        centre_loss = functional.binary_cross_entropy_with_logits(
            raw.centreness[image, cell, 0], centreness, reduction="sum"
        )
        return {
            **self.objective(raw.boxes[image, cell], raw.codes[image, cell], targets.boxes[target], centreness, gains),
            "cls_loss": dense.focal_loss(raw.logits, counted, (image, cell, targets.classes[target]), gains),
            "ctr_loss": gains.cls * centre_loss / max(len(cell), 1),
        }
