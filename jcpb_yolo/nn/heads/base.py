"""The interface between a head and the engine."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from jcpb_yolo.geometry import canonical

_DEFAULT_BOX, _DEFAULT_CLS = 7.5, 0.5


class Targets(NamedTuple):
    """A batch's objects, in input pixels."""

    boxes: Tensor  # (N, 5)
    classes: Tensor  # (N,)
    images: Tensor  # (N,) index in the batch
    ignored_boxes: Tensor  # (M, 5) regions that are neither object nor background
    ignored_images: Tensor  # (M,)
    # Slots for the cells around the objects, and around the ignored boxes. Unset, they are counted, which reads back.
    room: int | None = None
    ignored_room: int | None = None
    headings: Tensor | None = None  # (N, 2) toward the front; 0 for an object without one
    slack: Tensor | None = None  # (N,) how loosely an upright label bounds its object; 0 for an oriented box


class Gains(NamedTuple):
    """The run's `box=`, `cls=` and `angle=`, and per-class weights from `cls_pw=`."""

    box: float
    cls: float
    angle: float
    class_weights: Tensor | None = None

    def relative(self) -> "Gains":
        """As multiples of their defaults, for a head whose paper weights its terms near 1."""
        return self._replace(box=self.box / _DEFAULT_BOX, cls=self.cls / _DEFAULT_CLS)

    def per_class(self, counted: Tensor) -> Tensor:
        """Weights (..., 1 or classes) for a class loss, from the mask of rows that count."""
        return counted[..., None] * (1.0 if self.class_weights is None else self.class_weights)


def candidates(boxes: Tensor, scores: Tensor) -> Tensor:
    """Boxes (B, A, 5) and class scores (B, A, nc) in the layout that `Head.decode` returns."""
    return torch.cat([boxes[..., :4], scores, boxes[..., 4:]], -1).transpose(1, 2)


def best_rows(rows: Tensor, column: int, count: int) -> Tensor:
    """The `count` of `rows` (B, N, C) that are largest in `column`, padded with zeros."""
    rows = torch.cat([rows, torch.zeros_like(rows[:, :1]).expand(-1, count, -1)], 1)
    return rows.gather(1, rows[..., column].topk(count, dim=1).indices[..., None].expand(-1, -1, int(rows.shape[2])))


class Head(nn.Module, ABC):
    """The last row of a model. It takes a list of feature maps."""

    nc: int
    stride: Tensor
    export = False
    end2end = False  # give final boxes (B, max_det, 7) without NMS; only a head with `has_end2end` can
    has_end2end = False
    has_fixed_cells = True  # candidates come in an order that the image doesn't change
    max_det = 300
    agnostic_nms = False

    def set_strides(self, strides: Tensor) -> None:
        """Called once by the builder, with the measured stride of each input."""
        self.stride = strides

    def fit_to(self, boxes: Tensor) -> None:
        """Called before a new run, with the train split's boxes (N, 5) in input pixels."""

    @abstractmethod
    def run(self, features: list[Tensor]) -> Any:
        """The network's raw outputs, in whatever form `decode` and `losses` want."""

    @abstractmethod
    def decode(self, raw: Any) -> Tensor:
        """Candidates (B, 4 + nc + 1, A) in Ultralytics' layout: cx, cy, w, h, class scores, θ.

        A heading's x and y may follow.
        """

    @abstractmethod
    def losses(self, raw: Any, targets: Targets, gains: Gains) -> dict[str, Tensor]:
        """Scalar loss terms by name."""

    def class_parameters(self) -> list[str]:
        """Names of the parameters that hold one row per class, so that pretrained rows can follow their class."""
        return []

    def fresh_parameters(self) -> list[nn.Parameter]:
        """The parameters that published weights lack, which therefore learn at a higher rate."""
        return []

    def forward(self, features: list[Tensor]) -> Any:
        raw = self.run(features)
        if self.training:
            return raw
        output = self._best(self.decode(raw)) if self.end2end else self.decode(raw)
        return output if self.export else (output, raw)

    def _best(self, decoded: Tensor) -> Tensor:
        """The highest-scoring candidates, as cx, cy, w, h, score, class, θ and any heading."""
        scores, classes = decoded[:, 4 : 4 + self.nc].max(1, keepdim=True)
        rows = torch.cat([decoded[:, :4], scores, classes.to(scores.dtype), decoded[:, 4 + self.nc :]], 1).transpose(
            1, 2
        )
        rows = best_rows(rows, 4, self.max_det)
        boxes = canonical(torch.cat([rows[..., :4], rows[..., 6:7]], -1))  # a list of indices would come from the host
        return torch.cat([boxes[..., :4], rows[..., 4:6], boxes[..., 4:], rows[..., 7:]], -1)
