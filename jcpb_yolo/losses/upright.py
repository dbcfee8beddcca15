"""What an upright label says about the oriented box inside it.

The label fixes four of the box's five numbers: its centre, and its extent along each of the label's axes. So a loss
compares it with a predicted box's bounds. Training views are turned, so the network can't see the label's axes, and
only the true box fits the labels of all objects that look alike. A trained model's guess then supplies the fifth one.
"""

import math

import torch
from torch import Tensor

from jcpb_yolo.geometry import canonical

# How far a guess is usually off: as a share of a side, plus pixels.
_LENGTH_ERROR, _WIDTH_ERROR, _PIXEL_ERROR = 0.04, 0.2, 0.7
_END_ERROR = 0.15  # of the width: how far a guess's ends lie to the side
_LABEL_ERROR, _LABEL_PIXELS = 0.005, 0.2
_HALF_WEIGHT_SLACK = 0.03
_ROUNDS = 4
_QUARTER = math.pi / 2


def bounds_along(boxes: Tensor, labels: Tensor) -> Tensor:
    """The bounds (N, 5) of `boxes` along the axes of their `labels`."""
    along, across = _reaches(boxes[..., 2:4], boxes[..., 4] - labels[..., 4])
    return torch.cat([boxes[..., :2], along + across, labels[..., 4:]], -1)


def label_weights(slack: Tensor) -> Tensor:
    """How much a label counts in a box loss. A cut one would teach boxes that are too wide."""
    return 1 / (1 + (slack / _HALF_WEIGHT_SLACK).square())


def mean_boxes(boxes: Tensor, weights: Tensor) -> Tensor:
    """(N, 5) from boxes (N, K, 5), each written so that its angle is nearest to the first one's."""
    turn = boxes[..., 4] - boxes[:, :1, 4]
    quarters = (turn / _QUARTER).round()
    is_crosswise = (quarters % 2 != 0)[..., None]
    sides = torch.where(is_crosswise, boxes[..., 2:4].flip(-1), boxes[..., 2:4])
    angles = boxes[..., 4] - quarters * _QUARTER
    aligned = torch.cat([boxes[..., :2], sides, angles[..., None]], -1)
    shares = weights / weights.sum(1, keepdim=True).clamp(min=1e-30)
    return (aligned * shares[..., None]).sum(1)


def fitted(guesses: Tensor, labels: Tensor, slack: Tensor) -> Tensor:
    """The boxes (N, 5) nearest to `guesses` whose bounds are `labels`, give or take `slack` (N,), a share of a side.

    It is an iterated Kalman update of log length, log width and turn.
    """
    guesses = canonical(guesses)
    sides = guesses[:, 2:4].clamp(min=0.5)
    turn = (guesses[:, 4] - labels[:, 4] + _QUARTER) % math.pi - _QUARTER
    length, width = sides.unbind(1)
    length_error = _LENGTH_ERROR + _PIXEL_ERROR / length
    width_error = _WIDTH_ERROR + _PIXEL_ERROR / width
    turn_error = (_END_ERROR * width + _PIXEL_ERROR) / length
    prior = torch.stack([length_error, width_error, turn_error], 1).square()
    noise = (_LABEL_ERROR + slack[:, None] + _LABEL_PIXELS / labels[:, 2:4]).square()

    start = torch.cat([sides.log(), turn.abs()[:, None]], 1)  # the bounds are the same for a turn either way
    state = start
    for _ in range(_ROUNDS):
        reached, slopes = _log_extents(state)
        miss = labels[:, 2:4].log() - reached + (slopes * (state - start)[:, None]).sum(-1)
        state = start + _kalman_step(slopes, prior, noise, miss)
        state = torch.cat([state[:, :2].clamp(-2, 10), state[:, 2:].clamp(0, _QUARTER)], 1)

    centre_variance = (_END_ERROR * width + _PIXEL_ERROR).square()
    trust = centre_variance / (centre_variance + (slack * labels[:, 2] / 2).square())
    centre = guesses[:, :2] + trust[:, None] * (labels[:, :2] - guesses[:, :2])
    angle = labels[:, 4] + state[:, 2].copysign(turn)
    return canonical(torch.cat([centre, state[:, :2].exp(), angle[:, None]], 1))


def _reaches(sides: Tensor, turn: Tensor) -> tuple[Tensor, Tensor]:
    """(..., 2) each: how far a box's length and its width reach along axes that are turned against its own."""
    shares = torch.stack([turn.cos(), turn.sin()], -1).abs()
    return sides[..., :1] * shares, sides[..., 1:] * shares.flip(-1)


def _log_extents(state: Tensor) -> tuple[Tensor, Tensor]:
    """(N, 2), and its slopes (N, 2, 3) by the state."""
    turn = state[:, 2].clamp(1e-4, _QUARTER - 1e-4)
    along, across = _reaches(state[:, :2].exp(), turn)
    total = along + across
    tangent = turn.tan()
    by_share = torch.stack([-tangent, 1 / tangent], 1)
    by_turn = along * by_share + across * by_share.flip(1)
    return total.log(), torch.stack([along, across, by_turn], -1) / total[..., None]


def _kalman_step(slopes: Tensor, prior: Tensor, noise: Tensor, miss: Tensor) -> Tensor:
    """The 2 × 2 system is solved by hand, since torch's solver reads back from a GPU."""
    spread = slopes * prior[:, None]
    variance = (spread * slopes).sum(-1) + noise
    covariance = (spread[:, 0] * slopes[:, 1]).sum(-1, keepdim=True)
    determinant = variance.prod(1, keepdim=True) - covariance.square()
    pull = (variance.flip(1) * miss - covariance * miss.flip(1)) / determinant.clamp(min=1e-12)
    return (spread * pull[..., None]).sum(1)
