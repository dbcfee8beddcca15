"""The JCPB head: YOLO's towers, with a box coding that has no jump anywhere."""

import math
import re
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from ultralytics.nn.modules import Conv, DWConv

from jcpb_yolo.config import LossSettings, choose
from jcpb_yolo.geometry import rotated_iou
from jcpb_yolo.losses.angle import apbs_weight, aspect_ratio, code_loss, shape_aware_angle_loss
from jcpb_yolo.losses.assigner import Level, assign, cells_inside
from jcpb_yolo.losses.box import BOX_LOSSES
from jcpb_yolo.nn.coders import ANGLE_CODERS
from jcpb_yolo.nn.heads.base import Gains, Head, Targets

_LOG_SIZE_LIMIT = 7.0  # keeps exp() finite; 1,096 strides is past any object


class DenseOutputs(NamedTuple):
    geometry: Tensor  # (B, A, 4 + coder channels): centre offset, log size, angle code
    logits: Tensor  # (B, A, nc)
    cells: Tensor  # (A, 3): centre x, centre y, stride
    levels: list[Level]
    one2one: "DenseOutputs | None" = None  # the NMS-free branch's, in training


class JCPB(Head):
    """Each cell predicts a centre offset in image axes, log sizes and an angle code.

    YOLO's left-top-right-bottom distances lie in the box's own frame, which flips when θ wraps; these don't.
    The towers keep the stock names (cv2 box, cv3 class, cv4 angle) so that stock weights load into them. The last
    box and angle layers have their own names, because the stock ones mean something else.

    With `end2end`, a second set of towers learns one cell per object, and `nms=False` uses it in place of NMS.
    """

    def __init__(
        self, ch: list[int], nc: int, angle_coder: str = "avdm", loss: LossSettings | None = None, end2end: bool = False
    ) -> None:
        super().__init__()
        self.nc, self.settings = nc, loss or LossSettings()
        self.coder = choose("angle_coder", angle_coder, ANGLE_CODERS)
        self.box_loss = choose("loss.box", self.settings.box, BOX_LOSSES)
        width, class_width = max(16, ch[0] // 4), max(ch[0], min(nc, 100))
        self.cv2 = nn.ModuleList(nn.Sequential(Conv(c, width, 3), Conv(width, width, 3)) for c in ch)
        self.cv3 = nn.ModuleList(
            nn.Sequential(
                nn.Sequential(DWConv(c, c, 3), Conv(c, class_width, 1)),
                nn.Sequential(DWConv(class_width, class_width, 3), Conv(class_width, class_width, 1)),
                nn.Conv2d(class_width, nc, 1),
            )
            for c in ch
        )
        self.cv4 = nn.ModuleList(nn.Sequential(Conv(c, width, 3), Conv(width, width, 3)) for c in ch)
        self.box_out = nn.ModuleList(nn.Conv2d(width, 4, 1) for _ in ch)
        self.angle_out = nn.ModuleList(nn.Conv2d(width, self.coder.channels, 1) for _ in ch)
        self.has_end2end, self.cells_per_object = end2end, self.settings.top_k
        self.one2one = JCPB(ch, nc, angle_coder, loss) if end2end else None
        if self.one2one:
            self.one2one.cells_per_object = 1

    def set_strides(self, strides: Tensor) -> None:
        super().set_strides(strides)
        if self.one2one:
            self.one2one.set_strides(strides)
        for i, stride in enumerate(strides.tolist()):
            # Start as YOLO does: boxes four cells wide, and about five objects in a 640 px image.
            self.get_parameter(f"box_out.{i}.bias").data = torch.tensor([0, 0, math.log(4), math.log(4)])
            self.get_parameter(f"cv3.{i}.2.bias").data.fill_(math.log(5 / self.nc / (640 / stride) ** 2))

    def class_parameters(self) -> list[str]:
        return [name for name, _ in self.named_parameters() if re.fullmatch(r"(one2one\.)?cv3\.\d+\.2\.\w+", name)]

    def run(self, features: list[Tensor]) -> DenseOutputs:
        if self.one2one and self.training:  # detached, so that its sparse targets don't slow the body's learning
            return self._towers(features)._replace(one2one=self.one2one.run([x.detach() for x in features]))
        return self.one2one.run(features) if self.one2one and self.end2end else self._towers(features)

    def _towers(self, features: list[Tensor]) -> DenseOutputs:
        geometry, logits, cells, levels = [], [], [], []
        for i, (x, stride) in enumerate(zip(features, self.stride.tolist(), strict=True)):
            box, angle = self.cv2[i](x), self.cv4[i](x)
            # Mixed precision would round the outputs to a pixel or more on large objects.
            with torch.autocast(x.device.type, enabled=False):
                dtype = self.get_parameter(f"box_out.{i}.bias").dtype
                box, angle = self.box_out[i](box.to(dtype)), self.angle_out[i](angle.to(dtype))
            geometry.append(torch.cat([box, angle], 1).flatten(2))
            logits.append(self.cv3[i](x).flatten(2))
            levels.append(Level(x.shape[2], x.shape[3], stride))
            cells.append(_cell_table(levels[-1], x.device))
        geometry_rows, logit_rows = (torch.cat(maps, 2).transpose(1, 2).float() for maps in (geometry, logits))
        return DenseOutputs(geometry_rows, logit_rows, torch.cat(cells), levels)

    def boxes(self, geometry: Tensor, cells: Tensor) -> Tensor:
        """Boxes (..., 5) in input pixels."""
        centre = cells[..., :2] + geometry[..., :2] * cells[..., 2:]
        size = geometry[..., 2:4].clamp(-_LOG_SIZE_LIMIT, _LOG_SIZE_LIMIT).exp() * cells[..., 2:]
        return torch.cat([centre, size, self.coder.decode(geometry[..., 4:])[..., None]], -1)

    def decode(self, raw: DenseOutputs) -> Tensor:
        boxes = self.boxes(raw.geometry, raw.cells)
        return torch.cat([boxes[..., :4], raw.logits.sigmoid(), boxes[..., 4:]], -1).transpose(1, 2)

    def losses(self, raw: DenseOutputs, targets: Targets, gains: Gains) -> dict[str, Tensor]:
        terms = (self.one2one if self.one2one and self.end2end else self)._terms(raw, targets, gains)
        if self.one2one and raw.one2one:
            extra = self.one2one._terms(raw.one2one, targets, gains)
            terms = {name: term + extra[name] for name, term in terms.items()}
        return terms

    def _terms(self, raw: DenseOutputs, targets: Targets, gains: Gains) -> dict[str, Tensor]:
        settings = self.settings
        everywhere = self.boxes(raw.geometry.detach(), raw.cells)
        image, cell, target, score = assign(
            raw.logits,
            everywhere,
            raw.levels,
            targets.boxes,
            targets.classes,
            targets.images,
            settings.top_k,
            self.cells_per_object,
        )
        total_score = score.sum().clamp(min=1)

        wanted = torch.zeros_like(raw.logits)
        wanted[image, cell, targets.classes[target]] = score
        counted = torch.ones_like(raw.logits[..., :1])
        region, ignored_cell = cells_inside(targets.ignored_boxes, raw.levels)
        counted[targets.ignored_images[region], ignored_cell] = 0
        counted[image, cell] = 1
        weights = counted if gains.class_weights is None else counted * gains.class_weights
        class_loss = functional.binary_cross_entropy_with_logits(raw.logits, wanted, weights, reduction="sum")

        geometry, true = raw.geometry[image, cell], targets.boxes[target]
        predicted, code, ratio = self.boxes(geometry, raw.cells[cell]), geometry[:, 4:], aspect_ratio(true)
        box_loss = self.box_loss(predicted, true)
        if settings.apbs:
            iou = rotated_iou(predicted.detach(), true, aligned=True)
            box_loss = box_loss * apbs_weight(iou, ratio, settings.apbs_alpha, settings.apbs_beta)
        angle_loss = (
            settings.code * code_loss(code, self.coder.encode(true[:, 4]), ratio)
            + settings.shape_angle * shape_aware_angle_loss(predicted[:, 4], true[:, 4], ratio, settings.square_ratio)
            + settings.unit_circle * self.coder.constraint_loss(code)
        )
        return {
            "box_loss": gains.box * (box_loss * score).sum() / total_score,
            "cls_loss": gains.cls * class_loss / total_score,
            "angle_loss": gains.box * gains.angle * (angle_loss * score).sum() / total_score,
        }


def _cell_table(level: Level, device: torch.device) -> Tensor:
    rows, columns = ((torch.arange(count, device=device).float() + 0.5) * level.stride for count in level[:2])
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    return torch.stack([x, y, torch.full_like(x, level.stride)], -1).flatten(0, 1)
