"""The JCPB head: YOLO's towers, with a box coding that has no jump anywhere."""

import math
import re
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from ultralytics.nn.modules import Conv, DWConv

from jcpb_yolo.config import LossSettings
from jcpb_yolo.losses.assigner import Level, assign
from jcpb_yolo.nn.box_codings import scaled
from jcpb_yolo.nn.heads import dense
from jcpb_yolo.nn.heads.base import Gains, Head, Targets, candidates
from jcpb_yolo.nn.objective import BoxObjective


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

    With `quality`, the box tower adds to every class logit, so that scores know how well a box fits.
    With `end2end`, a second set of towers learns one cell per object, and `nms=False` uses it in place of NMS.
    """

    def __init__(
        self,
        ch: list[int],
        nc: int,
        angle_coder: str = "avdm",
        loss: LossSettings | None = None,
        end2end: bool = False,
        *,
        quality: bool = False,
    ) -> None:
        super().__init__()
        self.nc, self.objective = nc, BoxObjective(angle_coder, loss)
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
        self.angle_out = nn.ModuleList(nn.Conv2d(width, self.objective.coder.channels, 1) for _ in ch)
        self.quality_out = nn.ModuleList(nn.Conv2d(width, 1, 1) for _ in ch) if quality else None
        self.has_end2end, self.cells_per_object = end2end, self.objective.settings.top_k
        self.one2one = JCPB(ch, nc, angle_coder, loss, quality=quality) if end2end else None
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
        levels = dense.levels_of(features, self.stride)
        geometry = dense.as_rows([self.locate(level, x) for level, x in enumerate(features)])
        logits = dense.as_rows([tower(x) for tower, x in zip(self.cv3, features, strict=True)])
        if self.quality_out:
            geometry, logits = geometry[..., 1:], logits + geometry[..., :1]
        return DenseOutputs(geometry, logits, dense.cell_table(levels, logits.device), levels)

    def locate(self, level: int, x: Tensor) -> Tensor:
        """One level's maps of the quality logit if there is one, the box and the angle code."""
        box, angle = self.cv2[level](x), self.cv4[level](x)
        from_box = [dense.unrounded(layer, box) for layer in self.box_layers(level)]
        return torch.cat([*from_box, dense.unrounded(self.angle_out[level], angle)], 1)

    def box_layers(self, level: int) -> list[nn.Module]:
        return [layers[level] for layers in (self.quality_out, self.box_out) if layers]

    def boxes(self, geometry: Tensor, cells: Tensor) -> Tensor:
        """Boxes (..., 5) in input pixels."""
        centre, size = cells[..., :2] + geometry[..., :2] * cells[..., 2:], scaled(geometry[..., 2:4], cells[..., 2:])
        return torch.cat([centre, size, self.objective.coder.decode(geometry[..., 4:])[..., None]], -1)

    def decode(self, raw: DenseOutputs) -> Tensor:
        return candidates(self.boxes(raw.geometry, raw.cells), raw.logits.sigmoid())

    def losses(self, raw: DenseOutputs, targets: Targets, gains: Gains) -> dict[str, Tensor]:
        terms = (self.one2one if self.one2one and self.end2end else self)._terms(raw, targets, gains)
        if self.one2one and raw.one2one:
            extra = self.one2one._terms(raw.one2one, targets, gains)
            terms = {name: term + extra[name] for name, term in terms.items()}
        return terms

    def _terms(self, raw: DenseOutputs, targets: Targets, gains: Gains) -> dict[str, Tensor]:
        everywhere, top_k = self.boxes(raw.geometry.detach(), raw.cells), self.objective.settings.top_k
        objects = targets.boxes, targets.classes, targets.images
        image, cell, target, score = assign(raw.logits, everywhere, raw.levels, *objects, top_k, self.cells_per_object)

        wanted = torch.zeros_like(raw.logits)
        wanted[image, cell, targets.classes[target]] = score
        counted = dense.outside_slivers(targets, raw.levels, len(wanted))
        counted[image, cell] = True
        class_loss = functional.binary_cross_entropy_with_logits(
            raw.logits, wanted, gains.per_class(counted), reduction="sum"
        )
        geometry = raw.geometry[image, cell]
        # The root lets an object's weaker cells learn its box too.
        predicted, weights = self.boxes(geometry, raw.cells[cell]), score.sqrt()
        box = self.objective(predicted, geometry[:, 4:], targets.boxes[target], weights, gains)
        class_loss = gains.cls * class_loss / score.sum().clamp(min=1)
        return {"box_loss": box["box_loss"], "cls_loss": class_loss, "angle_loss": box["angle_loss"]}
