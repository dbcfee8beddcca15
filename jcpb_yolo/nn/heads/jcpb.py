"""The JCPB head: YOLO's towers, with a box coding that has no jump anywhere."""

import math
import re
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from ultralytics.nn.modules import Conv, DWConv

from jcpb_yolo.config import LossSettings, from_mapping
from jcpb_yolo.losses.assigner import Level, Objects, assign, assign_by_overlap, cell_pairs, marked, widened, with_spare
from jcpb_yolo.nn.box_codings import scaled
from jcpb_yolo.nn.heads import dense
from jcpb_yolo.nn.heads.base import Gains, Head, Targets, candidates
from jcpb_yolo.nn.heads.carried import CarriedHead
from jcpb_yolo.nn.heads.front import Front, expected_direction, front_loss
from jcpb_yolo.nn.heads.second_look import Revision, SecondLook, revised
from jcpb_yolo.nn.objective import BoxObjective

_CONTEXT_LEVELS = 2  # that the second look reads besides its fine map
_POOR_IOU, _PERFECT_IOU = 0.4, 0.95  # where a revised box's score should be 0 and 1
_RESCORING_GAIN = 4.0  # relative to `cls=`
_FRONT_GAIN = 8.0  # relative to `angle=`


class DenseOutputs(NamedTuple):
    geometry: Tensor  # (B, A, 4 + coder channels): centre offset, log size, angle code
    boxes: Tensor  # (B, A, 5): the same in input pixels
    logits: Tensor  # (B, A, nc)
    cells: Tensor  # (A, 3): centre x, centre y, stride
    levels: list[Level]
    one2one: "DenseOutputs | None" = None  # the NMS-free branch's, in training
    revision: Revision | None = None
    fronts: Tensor | None = None  # (B, 4, A): a logit for each edge


class JCPB(Head):
    """Each cell predicts a centre offset in image axes, log sizes and an angle code.

    YOLO's left-top-right-bottom distances lie in the box's own frame, which flips when θ wraps; these don't.
    The towers keep the stock names (cv2 box, cv3 class, cv4 angle) so that stock weights load into them. From such
    weights it is `carried`: it keeps their last layers too, rewrites what they give, and adds its own, from zero.

    With `second_look`, the builder puts a fine map before the levels, on which the best boxes are revised.
    With `quality`, the box tower adds to every class logit, so that scores know how well a box fits.
    With `heading`, each box also gets a vector toward its front.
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
        second_look: bool = False,
        heading: bool = False,
        carried: dict[str, object] | None = None,
    ) -> None:
        super().__init__()
        self.nc = nc
        self.objective = BoxObjective(angle_coder, loss)
        self.second_look = SecondLook(ch[: 1 + _CONTEXT_LEVELS]) if second_look else None
        ch = ch[1:] if second_look else ch
        width = max(16, ch[0] // 4)
        usual = CarriedHead(box_width=width, class_width=max(ch[0], min(nc, 100)), angle_width=width)
        self.layout = layout = from_mapping(CarriedHead, carried, "options.carried.") if carried else usual

        def last_layers(inputs: int, outputs: int) -> nn.ModuleList:
            return nn.ModuleList(nn.Conv2d(inputs, outputs, 1) for _ in ch)

        self.cv2 = nn.ModuleList(_tower(c, layout.box_width) for c in ch)
        self.cv3 = nn.ModuleList(_class_tower(c, layout, nc) for c in ch)
        self.cv4 = nn.ModuleList(_tower(c, layout.angle_width) for c in ch)
        self.box_out = last_layers(layout.box_width, 4)
        self.angle_out = last_layers(layout.angle_width, self.objective.coder.channels)
        self.quality_out = last_layers(layout.box_width, 1) if quality else None
        self.edges_out = last_layers(layout.box_width, 4 * layout.edge_bins) if layout.edge_bins else None
        self.turn_out = last_layers(layout.angle_width, 1) if layout.edge_bins else None
        self.front = Front(ch) if heading else None
        self.has_end2end = end2end
        self.cells_per_object = self.objective.settings.top_k
        self.one2one = (
            JCPB(ch, nc, angle_coder, loss, quality=quality, heading=heading, carried=carried) if end2end else None
        )
        if self.one2one:
            self.one2one.cells_per_object = 1

    def set_strides(self, strides: Tensor) -> None:
        self.detail_stride = float(strides[0])
        strides = strides[1:] if self.second_look else strides
        super().set_strides(strides)
        if self.one2one:
            self.one2one.set_strides(strides)
        for i, stride in enumerate(strides.tolist()):
            # Start as YOLO does: boxes four cells wide, and about five objects in a 640 px image.
            self.get_parameter(f"box_out.{i}.bias").data = torch.tensor([0, 0, math.log(4), math.log(4)])
            self.get_parameter(f"cv3.{i}.2.bias").data.fill_(math.log(5 / self.nc / (640 / stride) ** 2))
            if self.edges_out:
                self.get_parameter(f"edges_out.{i}.bias").data.fill_(2.0)
        self.clear_corrections()

    def clear_corrections(self) -> None:
        """Zero what a carried head adds to the stock head's boxes and scores."""
        if not self.edges_out:
            return
        if self.one2one:
            self.one2one.clear_corrections()
        layers = [self.box_out, self.angle_out, self.quality_out, self.second_look and self.second_look.out]
        for parameter in (parameter for layer in layers if layer for parameter in layer.parameters()):
            nn.init.zeros_(parameter)

    def fresh_parameters(self) -> list[nn.Parameter]:
        return [parameter for part in (self.second_look, self.front) if part for parameter in part.parameters()]

    def class_parameters(self) -> list[str]:
        return [name for name, _ in self.named_parameters() if re.fullmatch(r"(one2one\.)?cv3\.\d+\.2\.\w+", name)]

    def run(self, features: list[Tensor]) -> DenseOutputs:
        levels = features[1:] if self.second_look else features
        if self.one2one and self.end2end and not self.training:
            return self.one2one.run(levels)
        raw = self._towers(levels)
        if self.one2one and self.training:  # detached, so that its sparse targets don't slow the body's learning
            raw = raw._replace(one2one=self.one2one.run([x.detach() for x in levels]))
        return raw._replace(revision=self._revise(features, raw))

    def _towers(self, features: list[Tensor]) -> DenseOutputs:
        levels = dense.levels_of(features, self.stride)
        geometry = dense.as_rows([self.locate(level, x) for level, x in enumerate(features)])
        logits = dense.as_rows([tower(x) for tower, x in zip(self.cv3, features, strict=True)])
        if self.quality_out:
            geometry, logits = geometry[..., 1:], logits + geometry[..., :1]
        if self.edges_out:
            coder = self.objective.coder
            edges, corrections, turn = geometry.split([4 * self.layout.edge_bins, 4 + coder.channels, 1], -1)
            geometry = self.layout.geometry(edges, turn[..., 0], coder) + corrections
        cells = dense.cell_table(levels, logits.device)
        boxes = self.boxes(geometry, cells)
        fronts = self.front(features, levels[0].stride, boxes.detach()) if self.front else None
        return DenseOutputs(geometry, boxes, logits, cells, levels, fronts=fronts)

    def _revise(self, features: list[Tensor], raw: DenseOutputs) -> Revision | None:
        if not self.second_look:
            return None
        maps = features[: 1 + _CONTEXT_LEVELS]
        return self.second_look(maps, self.detail_stride, raw.boxes.detach(), raw.logits.detach())

    def locate(self, level: int, x: Tensor) -> Tensor:
        """One level's maps from its `box_layers`, then from its `angle_layers`."""
        box, angle = self.cv2[level](x), self.cv4[level](x)
        from_box = [dense.unrounded(layer, box) for layer in self.box_layers(level)]
        from_angle = [dense.unrounded(layer, angle) for layer in self.angle_layers(level)]
        return torch.cat(from_box + from_angle, 1)

    def box_layers(self, level: int) -> list[nn.Module]:
        return [layers[level] for layers in (self.quality_out, self.edges_out, self.box_out) if layers]

    def angle_layers(self, level: int) -> list[nn.Module]:
        return [layers[level] for layers in (self.angle_out, self.turn_out) if layers]

    def boxes(self, geometry: Tensor, cells: Tensor) -> Tensor:
        """Boxes (..., 5) in input pixels."""
        centre = cells[..., :2] + geometry[..., :2] * cells[..., 2:]
        size = scaled(geometry[..., 2:4], cells[..., 2:])
        return torch.cat([centre, size, self.objective.coder.decode(geometry[..., 4:])[..., None]], -1)

    def decode(self, raw: DenseOutputs) -> Tensor:
        boxes, logits = revised(raw.boxes, raw.logits, raw.revision) if raw.revision else (raw.boxes, raw.logits)
        decoded = candidates(boxes, logits.sigmoid())
        if raw.fronts is None:
            return decoded
        return torch.cat([decoded, expected_direction(raw.fronts, raw.boxes)], 1)

    def losses(self, raw: DenseOutputs, targets: Targets, gains: Gains) -> dict[str, Tensor]:
        terms = (self.one2one if self.one2one and self.end2end else self)._terms(raw, targets, gains)
        if self.one2one and raw.one2one:
            extra = self.one2one._terms(raw.one2one, targets, gains)
            terms = {name: term + extra[name] for name, term in terms.items()}
        return terms

    def _terms(self, raw: DenseOutputs, targets: Targets, gains: Gains) -> dict[str, Tensor]:
        """Its shapes depend only on those of `targets`: a slot that is not taken has a weight of 0."""
        boxes = with_spare(targets.boxes)
        classes, images = (functional.pad(values, [0, 1]) for values in (targets.classes, targets.images))
        slack = None if targets.slack is None else functional.pad(targets.slack, [0, 1])
        pairs = cell_pairs(widened(boxes, raw.levels), raw.levels, targets.room)
        objects = Objects(boxes, classes, images, pairs, slack)
        top_k = self.objective.settings.top_k
        (batch, cells, _) = raw.logits.shape
        cell, is_taken, score = (
            table.flatten() for table in assign(raw.logits, raw.boxes, objects, top_k, self.cells_per_object)
        )
        target = torch.arange(len(cell), device=cell.device) // top_k
        row = images[target] * cells + cell

        wanted = (
            score.new_zeros(raw.logits.numel())
            .scatter_add_(0, row * self.nc + classes[target], score)
            .view_as(raw.logits)
        )
        counted = dense.outside_slivers(targets, raw.levels, batch) | marked(row, is_taken, batch * cells).view(
            batch, cells
        )
        class_loss = functional.binary_cross_entropy_with_logits(
            raw.logits, wanted, gains.per_class(counted), reduction="sum"
        )
        geometry = raw.geometry.flatten(0, 1).index_select(
            0, row
        )  # plain indexing's gradient is slow where rows repeat
        # The root lets an object's weaker cells learn its box too.
        predicted = self.boxes(geometry, raw.cells[cell])
        weights = score.sqrt()
        box = self.objective(
            objects.as_labelled(predicted, target),
            geometry[:, 4:],
            boxes[target],
            objects.weighted(weights, target),
            gains,
            has_angle=None if slack is None else slack[target] == 0,
        )
        class_loss = gains.cls * class_loss / score.sum().clamp(min=1)
        terms = {"box_loss": box["box_loss"], "cls_loss": class_loss, "angle_loss": box["angle_loss"]}
        if raw.fronts is not None and targets.headings is not None:
            true = functional.pad(targets.headings, [0, 0, 0, 1])[target]
            loss = front_loss(
                raw.fronts.transpose(1, 2).flatten(0, 1).index_select(0, row), predicted.detach(), true, weights
            )
            terms["front_loss"] = gains.angle * _FRONT_GAIN * loss
        if raw.revision:
            box_loss, score_loss = self._revision_losses(raw, raw.revision, objects, counted)
            terms["box_loss"] = terms["box_loss"] + gains.box * box_loss
            terms["cls_loss"] = terms["cls_loss"] + gains.cls * _RESCORING_GAIN * score_loss
        return terms

    def _revision_losses(
        self, raw: DenseOutputs, revision: Revision, objects: Objects, counted: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The second look's box loss, and that of its scores, which should say how well its boxes fit."""
        target, iou = assign_by_overlap(revision.cells, revision.boxes, objects, raw.logits.shape[1])
        logits, classes = (values.gather(1, revision.cells) for values in raw.logits.detach().max(-1))
        weights = objects.weighted(iou * (iou > _POOR_IOU), target)
        total = weights.sum().clamp(min=1)
        boxes = objects.as_labelled(revision.boxes, target)
        box_loss = self.objective.box_loss(boxes.flatten(0, 1), objects.boxes[target.flatten()])

        fit = ((iou - _POOR_IOU) / (_PERFECT_IOU - _POOR_IOU)).clamp(0, 1)
        wanted = fit * (classes == objects.classes[target])
        score_loss = functional.binary_cross_entropy_with_logits(
            logits + revision.logit_change, wanted, counted.gather(1, revision.cells).float(), reduction="sum"
        )
        return (box_loss * weights.flatten()).sum() / total, score_loss / total


def _tower(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(Conv(inputs, width, 3), Conv(width, width, 3))


def _class_tower(inputs: int, layout: CarriedHead, classes: int) -> nn.Sequential:
    width = layout.class_width
    if layout.plain_class_tower:
        return nn.Sequential(*_tower(inputs, width), nn.Conv2d(width, classes, 1))
    separable = (nn.Sequential(DWConv(c, c, 3), Conv(c, width, 1)) for c in (inputs, width))
    return nn.Sequential(*separable, nn.Conv2d(width, classes, 1))
