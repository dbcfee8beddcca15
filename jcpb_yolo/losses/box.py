"""Box losses. Each takes paired boxes (N, 5), returns (N,), and computes half precision as float32."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from jcpb_yolo.geometry import rotated_iou

_SHORTEST_SIDE = 0.01  # px; a box without width has no Gaussian
_EPS = 1e-7


class _Gaussians(NamedTuple):
    """Two boxes as Gaussians, in the true box's frame, where its covariance is diagonal.

    Lengths are in units of the true box's size, so every loss is the same at any scale.
    """

    x: Tensor  # the predicted centre
    y: Tensor
    xx: Tensor  # the predicted covariance
    yy: Tensor
    xy: Tensor
    det: Tensor
    true_xx: Tensor  # the true covariance, whose determinant is 1
    true_yy: Tensor

    @property
    def det_of_sum(self) -> Tensor:
        # Expanded into positive terms; xx * yy − xy² would cancel for slender boxes.
        return self.det + 1 + self.xx * self.true_yy + self.yy * self.true_xx


def upcast(values: Tensor) -> Tensor:
    return values if values.dtype == torch.float64 else values.float()


def _gaussians(predicted: Tensor, true: Tensor) -> _Gaussians:
    predicted, true = upcast(predicted), upcast(true)
    half, true_half = (box[..., 2:4].abs().clamp(min=_SHORTEST_SIDE) / 2 for box in (predicted, true))
    unit = true_half.prod(-1, keepdim=True).sqrt()
    along, across = (half / unit).square().unbind(-1)
    true_xx, true_yy = (true_half / unit).square().unbind(-1)
    dx, dy = ((predicted[..., :2] - true[..., :2]) / unit).unbind(-1)
    cos_t = true[..., 4].cos()
    sin_t = true[..., 4].sin()
    turn = predicted[..., 4] - true[..., 4]
    cos, sin = turn.cos(), turn.sin()
    return _Gaussians(
        x=dx * cos_t + dy * sin_t,
        y=dy * cos_t - dx * sin_t,
        xx=along * cos**2 + across * sin**2,
        yy=along * sin**2 + across * cos**2,
        xy=(along - across) * sin * cos,
        det=along * across,
        true_xx=true_xx,
        true_yy=true_yy,
    )


def wasserstein_distance(predicted: Tensor, true: Tensor) -> Tensor:
    """The squared 2-Wasserstein distance, divided by a quarter of the true box's area."""
    g = _gaussians(predicted, true)
    shared = (g.xx * g.true_xx + g.yy * g.true_yy + 2 * g.det.sqrt()).sqrt()
    return (g.x**2 + g.y**2 + g.xx + g.yy + g.true_xx + g.true_yy - 2 * shared).clamp(min=0)


def kl_divergence(predicted: Tensor, true: Tensor) -> Tensor:
    """KL(predicted ‖ true)."""
    g = _gaussians(predicted, true)
    return (((g.x**2 + g.xx) / g.true_xx + (g.y**2 + g.yy) / g.true_yy - g.det.log()) / 2 - 1).clamp(min=0)


def bhattacharyya_distance(predicted: Tensor, true: Tensor) -> Tensor:
    """Between Gaussians with the boxes' own variance (side² / 12), as ProbIoU defines them."""
    g = _gaussians(predicted, true)
    offset = (g.yy + g.true_yy) * g.x**2 + (g.xx + g.true_xx) * g.y**2 - 2 * g.xy * g.x * g.y
    return (0.75 * offset / g.det_of_sum + (g.det_of_sum / (4 * g.det.sqrt())).log() / 2).clamp(min=0)


def _bounded(distance: Tensor) -> Tensor:
    """Shape a squared distance into [0, 1). The root keeps the pull on boxes that nearly fit."""
    return 1 - 1 / (1 + (distance + _EPS).sqrt().log1p())


def iou_loss(predicted: Tensor, true: Tensor) -> Tensor:
    return 1 - rotated_iou(predicted, true, aligned=True)


def log_iou_loss(predicted: Tensor, true: Tensor) -> Tensor:
    """Pulls harder than `iou_loss` on poor boxes, and about as hard at an IoU of 0.65."""
    return -0.75 * (0.1 + 0.9 * rotated_iou(predicted, true, aligned=True)).log()


def gwd_loss(predicted: Tensor, true: Tensor) -> Tensor:
    return _bounded(wasserstein_distance(predicted, true))


def kld_loss(predicted: Tensor, true: Tensor) -> Tensor:
    return _bounded(kl_divergence(predicted, true))


def probiou_loss(predicted: Tensor, true: Tensor) -> Tensor:
    return (1 - (-bhattacharyya_distance(predicted, true)).exp() + _EPS).sqrt()


def _kalman_overlap(g: _Gaussians) -> Tensor:
    """At most 1/3, and blind to the centres."""
    volume = g.det.sqrt()
    shared = volume / g.det_of_sum.sqrt()
    return shared / (volume + 1 - shared)


def _centre_loss(g: _Gaussians, gain: float) -> Tensor:
    centre = torch.stack([g.x, g.y], -1) * gain
    return functional.smooth_l1_loss(centre, torch.zeros_like(centre), reduction="none", beta=1 / 9)


def kfiou_loss(predicted: Tensor, true: Tensor) -> Tensor:
    g = _gaussians(predicted, true)
    return 1 - 3 * _kalman_overlap(g) + _centre_loss(g, 1).mean(-1)


def mmrotate_gwd_loss(predicted: Tensor, true: Tensor) -> Tensor:
    """This and the next two have the shapes and weights of MMRotate's configs, to which JCPB's angle weights belong."""
    size = 2 * _gaussians(predicted, true).det ** (1 / 8)
    return 5 * ((wasserstein_distance(predicted, true) + _EPS).sqrt() / size).log1p()


def mmrotate_kld_loss(predicted: Tensor, true: Tensor) -> Tensor:
    return 1 - 1 / (1 + (2 * kl_divergence(predicted, true)).log1p())


def mmrotate_kfiou_loss(predicted: Tensor, true: Tensor) -> Tensor:
    """Less a constant. For the anchor's sides, in which it measures the centre, the true box's size stands."""
    g = _gaussians(predicted, true)
    return 5 * (1 / 3 - _kalman_overlap(g) + _centre_loss(g, 0.5).sum(-1))


BOX_LOSSES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "iou": iou_loss,
    "log_iou": log_iou_loss,
    "gwd": gwd_loss,
    "kld": kld_loss,
    "kfiou": kfiou_loss,
    "probiou": probiou_loss,
    "mmrotate_gwd": mmrotate_gwd_loss,
    "mmrotate_kld": mmrotate_kld_loss,
    "mmrotate_kfiou": mmrotate_kfiou_loss,
}
