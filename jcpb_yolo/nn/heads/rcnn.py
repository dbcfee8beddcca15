"""Oriented R-CNN (Xie et al., 2021), with the additions of PFR-Rotate and relation mining as options."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from jcpb_yolo.geometry import rotated_iou
from jcpb_yolo.losses.anchors import sample
from jcpb_yolo.losses.assigner import at_least
from jcpb_yolo.nn.attention import PolarizedAttention
from jcpb_yolo.nn.box_codings import from_deltas, to_deltas
from jcpb_yolo.nn.heads import dense
from jcpb_yolo.nn.heads.base import Gains, Head, Targets, candidates
from jcpb_yolo.nn.heads.rpn import OrientedRPN, RotatedRPN, RpnOutputs
from jcpb_yolo.nn.relations import RelationMining
from jcpb_yolo.nn.roi_align import extent_of, rotated_roi_align

_POOLED = 7
_COARSEST_POOLED = 32
_DELTA_UNITS = (0.1, 0.1, 0.2, 0.2, 0.1)
_POSITIVE, _POSITIVE_SHARE = 0.5, 0.25
_NEAR_SLIVER = 0.3


class RcnnOutputs(NamedTuple):
    rpn: RpnOutputs
    proposals: Tensor  # (B, R, 5)
    is_real: Tensor  # (B, R)
    maps: list[Tensor]  # the levels that regions are read from


class RegionOutputs(NamedTuple):
    logits: Tensor  # (B, R, nc + 1), background last
    deltas: Tensor  # (B, R, 5)
    graph_loss: Tensor


class OrientedRCNN(Head):
    """An RPN proposes turned regions, and two layers of width `c2` classify and refine each."""

    has_fixed_cells = False

    def __init__(
        self,
        ch: list[int],
        nc: int,
        c2: int = 1024,
        *,
        proposals: int = 2000,
        sampled: int = 512,
        bin_samples: int = 2,
        turned_anchors: bool = False,
        rpn_attention: bool = False,
        polarized: bool = False,
        sharpness: float = 15.0,
        class_response: str = "sharp",
        box_response: str = "folded",
        relations: bool = False,
        cross_attention: bool = True,
        attention_mask: bool = True,
        graph_loss: float = 0.1,
    ) -> None:
        super().__init__()
        if min(proposals, sampled) < 8 or bin_samples < 1:
            raise ValueError("options.proposals and options.sampled must be at least 8, and bin_samples at least 1")
        self.nc = nc
        self.proposals = proposals
        self.sampled = sampled
        self.bin_samples = bin_samples
        width = dense.pyramid_width(ch)
        self.graph_gain = graph_loss
        self.rpn = (RotatedRPN if turned_anchors else OrientedRPN)(width, len(ch), rpn_attention)
        responses = {"class": class_response, "box": box_response}
        attentions = (
            [PolarizedAttention(width, task, sharpness, response) for task, response in responses.items()]
            if polarized
            else [nn.Identity()]
        )
        self.branches = nn.ModuleList(
            nn.Sequential(
                attention, nn.Flatten(), nn.Linear(width * _POOLED**2, c2), nn.ReLU(), nn.Linear(c2, c2), nn.ReLU()
            )
            for attention in attentions
        )
        self.relations = (
            RelationMining(c2, c2 // 4, crosses=cross_attention, is_masked=attention_mask) if relations else None
        )
        self.class_out = nn.Linear(c2, nc + 1)
        self.box_out = nn.Linear(c2, 5)
        nn.init.normal_(self.class_out.weight, std=0.01)
        nn.init.normal_(self.box_out.weight, std=0.001)

    def set_strides(self, strides: Tensor) -> None:
        if (strides[1:] != 2 * strides[:-1]).any() or strides[0] > _COARSEST_POOLED:
            raise ValueError(f"its levels must go from fine to coarse, doubling in stride; got {strides.tolist()}")
        super().set_strides(strides)
        self.pooled_strides = [stride for stride in strides.tolist() if stride <= _COARSEST_POOLED]

    def class_parameters(self) -> list[str]:
        return ["class_out.weight", "class_out.bias"]

    def run(self, features: list[Tensor]) -> RcnnOutputs:
        rpn = self.rpn(features, dense.levels_of(features, self.stride))
        with torch.autocast(rpn.logits.device.type, enabled=False):
            return RcnnOutputs(rpn, *self.rpn.propose(rpn, self.proposals), features[: len(self.pooled_strides)])

    def _judge(self, maps: list[Tensor], regions: Tensor, is_real: Tensor) -> RegionOutputs:
        pooled = rotated_roi_align(maps, self.pooled_strides, regions, _POOLED, self.bin_samples).flatten(0, 1)
        precision = maps[0].dtype
        graph_loss = regions.new_zeros(())
        is_mixed = precision != self.class_out.weight.dtype  # as the rest of the network ran
        with torch.autocast(pooled.device.type, precision if is_mixed else None, enabled=is_mixed):
            features = [branch(pooled.to(precision)).view(*is_real.shape, -1) for branch in self.branches]
            if self.relations:
                features[0], graph_loss = self.relations(features[0], regions, is_real)
        logits = dense.unrounded(self.class_out, features[0])
        deltas = dense.unrounded(self.box_out, features[-1])
        return RegionOutputs(logits.float(), deltas.float(), graph_loss)

    def decode(self, raw: RcnnOutputs) -> Tensor:
        logits, deltas, _ = self._judge(raw.maps, raw.proposals, raw.is_real)
        boxes = from_deltas(deltas * deltas.new_tensor(_DELTA_UNITS), raw.proposals)
        # A region outside the image holds no evidence, so its scores would be only the classes' priors.
        centres = raw.proposals[..., :2]
        size = extent_of(raw.maps[0]) * self.pooled_strides[0]
        is_inside = ((centres >= 0) & (centres <= size)).float().amin(-1)
        return candidates(boxes, logits.softmax(-1)[..., :-1] * (raw.is_real * is_inside)[..., None])

    def losses(self, raw: RcnnOutputs, targets: Targets, gains: Gains) -> dict[str, Tensor]:
        gains = gains.relative()
        chosen = [self._training_regions(raw, targets, image) for image in range(len(raw.proposals))]
        regions, owner, is_real = (torch.stack(parts) for parts in zip(*chosen, strict=True))
        logits, deltas, graph_loss = self._judge(raw.maps, regions, is_real)
        is_object = is_real & (owner >= 0)
        count = is_real.sum().clamp(min=1)
        classes = functional.pad(targets.classes, [0, 1], value=self.nc)[owner[is_real]]  # −1 picks the background
        weights = None if gains.class_weights is None else functional.pad(gains.class_weights, [0, 1], value=1)
        class_loss = functional.cross_entropy(logits[is_real], classes, weights, reduction="sum")
        wanted = to_deltas(targets.boxes[owner[is_object]], regions[is_object]) / deltas.new_tensor(_DELTA_UNITS)
        return {
            "box_loss": gains.box * functional.smooth_l1_loss(deltas[is_object], wanted, reduction="sum") / count,
            "cls_loss": gains.cls * class_loss / count,
            "rpn_loss": self.rpn.loss(raw.rpn, targets, gains),
        } | ({"graph_loss": self.graph_gain * graph_loss} if self.relations else {})

    def _training_regions(self, raw: RcnnOutputs, targets: Targets, image: int) -> tuple[Tensor, Tensor, Tensor]:
        """A sample of one image's proposals and objects: the boxes, each one's object or −1, and which are real."""
        own = (targets.images == image).nonzero()[:, 0]
        objects = targets.boxes[own]
        regions = torch.cat([raw.proposals[image], at_least(objects, 1)])
        is_real = functional.pad(raw.is_real[image], [0, len(own)], value=True)
        # A last column at the threshold stands for the background, and serves an image without objects.
        best = functional.pad(rotated_iou(regions, objects), [0, 1], value=_POSITIVE).argmax(1)
        owner = functional.pad(own, [0, 1], value=-1)[best]
        on_sliver = (rotated_iou(regions, targets.ignored_boxes[targets.ignored_images == image]) > _NEAR_SLIVER).any(1)
        kinds = is_real & (owner >= 0), is_real & (owner < 0) & ~on_sliver
        indices, is_real = sample(kinds[0][None], kinds[1][None], min(self.sampled, self.proposals), _POSITIVE_SHARE)
        return regions[indices[0]], owner[indices[0]], is_real[0]
