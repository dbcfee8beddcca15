"""Angle coders: how a head's output channels stand for an angle. Channels lie on the last axis."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor

from jcpb_yolo.losses.angle import unit_circle_loss


class AngleCoder(ABC):
    channels: int

    @abstractmethod
    def encode(self, angle: Tensor) -> Tensor:
        """The code (..., channels) of angles (...) in [−π/2, π/2)."""

    @abstractmethod
    def decode(self, code: Tensor) -> Tensor:
        """The angles (...) of any codes (..., channels)."""

    def constraint_loss(self, code: Tensor) -> Tensor:
        """How far each code is from the valid ones."""
        return code.new_zeros(code.shape[:-1])


class AVDM(AngleCoder):
    """Angle vector decomposition: `(cos 2θ, sin 2θ)`, which is continuous where θ wraps."""

    channels = 2

    def encode(self, angle: Tensor) -> Tensor:
        return torch.stack([(2 * angle).cos(), (2 * angle).sin()], -1)

    def decode(self, code: Tensor) -> Tensor:
        # ½ atan2 by the half-angle identity: atan2 exports to ONNX with a NaN at (0, 0) and a wrong sign at ±π.
        cos, sin = code[..., 0], code[..., 1]
        length = (cos * cos + sin * sin + 1e-6).sqrt()
        from_axis = (sin / (length + cos.abs())).atan()
        from_upright = torch.where(sin > 0, math.pi / 2 - from_axis, -math.pi / 2 - from_axis)
        return torch.where(cos >= 0, from_axis, from_upright)

    def constraint_loss(self, code: Tensor) -> Tensor:
        return unit_circle_loss(code)


class Direct(AngleCoder):
    """Plain regression of θ, the baseline: its target jumps at ±90°."""

    channels = 1

    def encode(self, angle: Tensor) -> Tensor:
        return angle[..., None]

    def decode(self, code: Tensor) -> Tensor:
        return code[..., 0]


ANGLE_CODERS: dict[str, AngleCoder] = {"avdm": AVDM(), "direct": Direct()}
