"""The interface between a head and the engine."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from jcpb_yolo.geometry import canonical


class Targets(NamedTuple):
    """A batch's objects, in input pixels."""

    boxes: Tensor  # (N, 5)
    classes: Tensor  # (N,)
    images: Tensor  # (N,) index in the batch
    ignored_boxes: Tensor  # (M, 5) regions that are neither object nor background
    ignored_images: Tensor  # (M,)


class Gains(NamedTuple):
    """The run's `box=`, `cls=` and `angle=`, and per-class weights from `cls_pw=`."""

    box: float
    cls: float
    angle: float
    class_weights: Tensor | None = None


class Head(nn.Module, ABC):
    """The last row of a model. It takes a list of feature maps."""

    nc: int
    stride: Tensor
    export = False
    end2end = False  # give final boxes (B, max_det, 7) without NMS; only a head with `has_end2end` can
    has_end2end = False
    max_det = 300
    agnostic_nms = False

    def set_strides(self, strides: Tensor) -> None:
        """Called once by the builder, with the measured stride of each input."""
        self.stride = strides

    @abstractmethod
    def run(self, features: list[Tensor]) -> Any:
        """The network's raw outputs, in whatever form `decode` and `losses` want."""

    @abstractmethod
    def decode(self, raw: Any) -> Tensor:
        """Candidates (B, 4 + nc + 1, A) in Ultralytics' layout: cx, cy, w, h, class scores, θ."""

    @abstractmethod
    def losses(self, raw: Any, targets: Targets, gains: Gains) -> dict[str, Tensor]:
        """Scalar loss terms by name."""

    def class_parameters(self) -> list[str]:
        """Names of the parameters that hold one row per class, so that pretrained rows can follow their class."""
        return []

    def forward(self, features: list[Tensor]) -> Any:
        raw = self.run(features)
        if self.training:
            return raw
        output = self._best(self.decode(raw)) if self.end2end else self.decode(raw)
        return output if self.export else (output, raw)

    def _best(self, candidates: Tensor) -> Tensor:
        """The highest-scoring candidates, as cx, cy, w, h, score, class, θ."""
        scores, classes = candidates[:, 4:-1].max(1, keepdim=True)
        rows = torch.cat([candidates[:, :4], scores, classes.to(scores.dtype), candidates[:, -1:]], 1).transpose(1, 2)
        padding = torch.zeros_like(rows[:, :1]).expand(-1, self.max_det, -1)  # so that any image has enough rows
        rows = torch.cat([rows, padding], 1)
        rows = rows.gather(1, rows[..., 4].topk(self.max_det, dim=1).indices[..., None].expand(-1, -1, 7))
        boxes = canonical(rows[..., [0, 1, 2, 3, 6]])
        return torch.cat([boxes[..., :4], rows[..., 4:6], boxes[..., 4:]], -1)
