"""JCPB's angle terms. `ratio` is the true box's w/h; all are (N,) unless stated, and computed as float32 or better."""

import torch
from torch import Tensor

from jcpb_yolo.losses.box import upcast


def aspect_ratio(boxes: Tensor) -> Tensor:
    """Long side over short side of boxes (N, 5); finite for a box without width."""
    sides = upcast(boxes[..., 2:4]).abs().clamp(min=1e-3)
    return sides.amax(-1) / sides.amin(-1)


def unit_circle_loss(vector: Tensor) -> Tensor:
    """How far the AVDM vectors (N, 2) are from unit length."""
    return (upcast(vector).square().sum(-1) - 1).abs()


def shape_aware_angle_loss(
    predicted: Tensor, true: Tensor, ratio: Tensor, square_ratio: float, factor: float | None = None
) -> Tensor:
    """|sin| of the angle error, with period 180°, or 90° where `ratio < square_ratio`; or of `factor` times it."""
    return ((factor or torch.where(ratio < square_ratio, 2.0, 1.0)) * (upcast(true) - upcast(predicted))).sin().abs()


def code_loss(code: Tensor, true_code: Tensor, ratio: Tensor) -> Tensor:
    """Mean L1 distance between angle codes (N, K). It fades out for squares, whose long edge is arbitrary."""
    return (1 - 1 / ratio) * (upcast(code) - true_code).abs().mean(-1)


def apbs_weight(iou: Tensor, ratio: Tensor, alpha: float, beta: float) -> Tensor:
    """APBS: extra weight for near-squares that already fit, whose overlap says little about their angle."""
    return 1 + upcast(iou.detach()) ** beta / (ratio.detach() - 1 + alpha)
