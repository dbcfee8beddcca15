"""Angle coders: how a head's output channels stand for an angle. Channels lie on the last axis."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn import functional

from jcpb_yolo.geometry.boxes import half_angle
from jcpb_yolo.losses.angle import code_loss, unit_circle_loss
from jcpb_yolo.nn.box_codings import wrapped


class AngleCoder(ABC):
    channels: int
    is_differentiable = True  # whether a loss on the decoded angle can train it

    @abstractmethod
    def encode(self, angle: Tensor) -> Tensor:
        """The code (..., channels) of angles (...) in [−π/2, π/2)."""

    @abstractmethod
    def decode(self, code: Tensor) -> Tensor:
        """The angles (...) of any codes (..., channels)."""

    def encode_box(self, w: Tensor, h: Tensor, angle: Tensor) -> Tensor:
        """The code of boxes whose edge `w`, which need not be the long one, lies at any `angle`."""
        return self.encode(wrapped(torch.where(w < h, angle + math.pi / 2, angle)))

    def loss(self, code: Tensor, angle: Tensor, ratio: Tensor) -> Tensor:
        """How far each code is from that of a box with this `angle` and w/h `ratio`."""
        return code_loss(code, self.encode(angle), ratio)

    def constraint_loss(self, code: Tensor) -> Tensor:
        """How far each code is from the valid ones."""
        return code.new_zeros(code.shape[:-1])


class Direct(AngleCoder):
    """Plain regression of θ, the baseline: its target jumps at ±90°."""

    channels = 1

    def encode(self, angle: Tensor) -> Tensor:
        return angle[..., None]

    def decode(self, code: Tensor) -> Tensor:
        return code[..., 0]


class AVDM(AngleCoder):
    """Angle vector decomposition: `(cos 2θ, sin 2θ)`, which is continuous where θ wraps."""

    channels = 2

    def encode(self, angle: Tensor) -> Tensor:
        return _unit_vector(2 * angle)

    def decode(self, code: Tensor) -> Tensor:
        return half_angle(code[..., 0], code[..., 1])

    def constraint_loss(self, code: Tensor) -> Tensor:
        return unit_circle_loss(code)


class HarmonicAVDM(AngleCoder):
    """AVDM and `(cos 4θ, sin 4θ)`. The second pair is the same after a quarter turn, as a square is.

    The first pair shrinks to nothing for squares, so the whole code is continuous in the object's shape.
    """

    channels = 4

    def encode(self, angle: Tensor) -> Tensor:
        return torch.cat([_unit_vector(2 * angle), _unit_vector(4 * angle)], -1)

    def encode_box(self, w: Tensor, h: Tensor, angle: Tensor) -> Tensor:
        elongation = (2 * (w - h) / torch.minimum(w, h)).clamp(-1, 1)
        return torch.cat([_unit_vector(2 * angle) * elongation[..., None], _unit_vector(4 * angle)], -1)

    def decode(self, code: Tensor) -> Tensor:
        cos, sin = code[..., 0], code[..., 1]
        length = (cos * cos + sin * sin + 1e-6).sqrt()
        doubled = torch.stack([cos * cos - sin * sin, 2 * cos * sin], -1) / length[..., None]
        return _along_long_edge(code[..., :2], code[..., 2:] + doubled)

    def loss(self, code: Tensor, angle: Tensor, ratio: Tensor) -> Tensor:
        long_edge = _unit_vector(2 * angle) * (2 * (ratio - 1)).clamp(max=1)[..., None]
        long_edge_loss = (1 - 1 / ratio).clamp(min=0.3) * (code[..., :2] - long_edge).abs().mean(-1)
        return long_edge_loss + 0.25 * (code[..., 2:] - _unit_vector(4 * angle)).abs().mean(-1)


class PSC(AngleCoder):
    """Phase-shifting coder (Yu and Da, 2023): three cosines of 2θ, a third of a turn apart."""

    channels = 3

    def encode(self, angle: Tensor) -> Tensor:
        return _phase_steps(2 * angle)

    def decode(self, code: Tensor) -> Tensor:
        return half_angle(*_phase_vector(code).unbind(-1))


class DualPSC(AngleCoder):
    """PSC at 2θ and at 4θ. The second gives the angle; the first says which edge is the long one."""

    channels = 6

    def encode(self, angle: Tensor) -> Tensor:
        return torch.cat([_phase_steps(2 * angle), _phase_steps(4 * angle)], -1)

    def decode(self, code: Tensor) -> Tensor:
        return _along_long_edge(_phase_vector(code[..., :3]), _phase_vector(code[..., 3:]))

    def loss(self, code: Tensor, angle: Tensor, ratio: Tensor) -> Tensor:
        any_edge = (code[..., 3:] - _phase_steps(4 * angle)).abs().mean(-1)
        return (code_loss(code[..., :3], _phase_steps(2 * angle), ratio) + any_edge) / 2


class CSL(AngleCoder):
    """Circular smooth label (Yang and Yan, 2020): one class per `degrees`, with a Gaussian window that wraps."""

    is_differentiable = False
    _WINDOW = math.radians(6)

    def __init__(self, degrees: int) -> None:
        self.channels = 180 // degrees

    def encode(self, angle: Tensor) -> Tensor:
        centres = self._centres(torch.arange(self.channels, device=angle.device))
        distance = (angle[..., None] - centres + math.pi / 2) % math.pi - math.pi / 2
        return -((distance / self._WINDOW) ** 2) / 2  # the window's logarithm, as the head gives logits

    def decode(self, code: Tensor) -> Tensor:
        return self._centres(code.argmax(-1)).to(code.dtype)

    def loss(self, code: Tensor, angle: Tensor, ratio: Tensor) -> Tensor:
        divergence = functional.kl_div(code.log_softmax(-1), self.encode(angle).softmax(-1), reduction="none")
        return (1 - 1 / ratio) * divergence.sum(-1)

    def _centres(self, index: Tensor) -> Tensor:
        return (index.float() + 0.5) * (math.pi / self.channels) - math.pi / 2


def _unit_vector(phase: Tensor) -> Tensor:
    return torch.stack([phase.cos(), phase.sin()], -1)


def _phase_steps(phase: Tensor) -> Tensor:
    return torch.stack([(phase + 2 * math.pi * step / 3).cos() for step in range(3)], -1)


def _phase_vector(steps: Tensor) -> Tensor:
    first, second, third = steps.unbind(-1)
    return torch.stack([(2 * first - second - third) / 3, (third - second) / math.sqrt(3)], -1)


def _along_long_edge(twice: Tensor, four_times: Tensor) -> Tensor:
    """Of the two edges that the 4θ vector allows, the one nearer to the 2θ vector."""
    edge = half_angle(*four_times.unbind(-1)) / 2
    return torch.where((twice * _unit_vector(2 * edge)).sum(-1) >= 0, edge, edge + math.pi / 2)


ANGLE_CODERS: dict[str, AngleCoder] = {
    "avdm": AVDM(),
    "avdm4": HarmonicAVDM(),
    "direct": Direct(),
    "csl": CSL(4),
    "csl1": CSL(1),
    "psc": PSC(),
    "pscd": DualPSC(),
}
