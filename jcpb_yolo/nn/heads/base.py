"""The interface between a head and the engine."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from torch import Tensor, nn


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
        return self.decode(raw) if self.export else (self.decode(raw), raw)
