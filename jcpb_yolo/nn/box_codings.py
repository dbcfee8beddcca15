"""The papers' ways of writing a box as numbers to regress. Values lie on the last axis."""

import math

import torch
from torch import Tensor

from jcpb_yolo.geometry import box_corners, enclosing_boxes
from jcpb_yolo.geometry.boxes import half_angle, turned

_LOG_SIZE_LIMIT = 7.0  # keeps exp() finite; 1,096 times its prior is past any object


def scaled(log_size: Tensor, unit: Tensor | float) -> Tensor:
    return log_size.clamp(-_LOG_SIZE_LIMIT, _LOG_SIZE_LIMIT).exp() * unit


def wrapped(angle: Tensor, period: float = math.pi) -> Tensor:
    return (angle + period / 2) % period - period / 2


def to_midpoint_offsets(boxes: Tensor) -> Tensor:
    """Oriented R-CNN's (..., 6): the enclosing upright box's centre and size, then the top corner's offset from the
    middle of its top edge and the right corner's from the middle of its right edge, as shares of those edges."""
    bounds = enclosing_boxes(boxes)
    corners = box_corners(boxes) - boxes[..., None, :2]
    size = (bounds[..., 2:] - bounds[..., :2]).clamp(min=1e-3)
    top = corners[..., 1].argmin(-1, keepdim=True)
    offsets = torch.cat([corners[..., 0].gather(-1, top), corners[..., 1].gather(-1, (top + 1) % 4)], -1)
    return torch.cat([boxes[..., :2], size, offsets / size], -1)


def from_midpoint_offsets(code: Tensor) -> Tensor:
    """Any six numbers make a parallelogram. The box keeps its long edge and its area."""
    width, height = code[..., 2], code[..., 3]
    top_x, right_y = (code[..., 4:].clamp(-0.5, 0.5) * code[..., 2:4]).unbind(-1)
    first = torch.stack([width / 2 - top_x, right_y + height / 2], -1)
    second = torch.stack([-width / 2 - top_x, height / 2 - right_y], -1)
    area = first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]
    edge = torch.where(first.square().sum(-1, keepdim=True) >= second.square().sum(-1, keepdim=True), first, second)
    length = (edge.square().sum(-1) + 1e-9).sqrt()
    x, y = (edge / length[..., None]).unbind(-1)
    return torch.stack([code[..., 0], code[..., 1], length, area / length, half_angle(x * x - y * y, 2 * x * y)], -1)


def to_edge_offsets(boxes: Tensor) -> Tensor:
    """(..., 8): the enclosing upright box's centre and size, then how far along its top, right, bottom and left edge
    a corner lies, clockwise and as a share."""
    code = to_midpoint_offsets(boxes)
    return torch.cat([code[..., :4], code[..., 4:] + 0.5, code[..., 4:] + 0.5], -1)


def from_edge_offsets(code: Tensor) -> Tensor:
    """Opposite edges of a rectangle have the same offset, so theirs are averaged."""
    return from_midpoint_offsets(torch.cat([code[..., :4], (code[..., 4:6] + code[..., 6:]) / 2 - 0.5], -1))


def through_edge_offsets(code: Tensor) -> Tensor:
    """The box whose edges run midway between the corners that the offsets give. Each offset has its own effect.

    A box around those corners would grow with any noise in them.
    """
    width, height, top, right, bottom, left = code[..., 2:].unbind(-1)
    top, right, bottom, left = (share.clamp(0, 1) - 0.5 for share in (top, right, bottom, left))
    x = torch.stack([top * width, width / 2, -bottom * width, -width / 2], -1)
    y = torch.stack([-height / 2, right * height, height / 2, -left * height], -1)
    angle = from_edge_offsets(code)[..., 4]
    corners = turned(torch.stack([x, y], -1), -angle[..., None])
    middle = corners.mean(-2)
    size = 2 * (corners - middle[..., None, :]).abs().mean(-2)
    return torch.cat([code[..., :2] + turned(middle, angle), size, angle[..., None]], -1)


def from_upright_and_angle(upright: Tensor, angle: Tensor) -> Tensor:
    """The box at `angle`, from 0 to π/2, inside an upright one (..., 4). At 45° many fit, so it is unsteady."""
    width = upright[..., 2]
    height = upright[..., 3]
    cos = angle.cos()
    sin = angle.sin()
    slant = cos * cos - sin * sin
    side = (width * cos - height * sin) / torch.where(slant.abs() < 1e-3, 1e-3, slant)
    offsets = torch.stack([0.5 - side * cos / width, side * sin / height - 0.5], -1)
    return from_midpoint_offsets(torch.cat([upright, offsets], -1))


def with_acute_angle(boxes: Tensor) -> Tensor:
    """The same boxes, written with θ from 0 to π/2."""
    angle = boxes[..., 4:] % math.pi
    sides = torch.where(angle >= math.pi / 2, boxes[..., [3, 2]], boxes[..., 2:4])
    return torch.cat([boxes[..., :2], sides, angle % (math.pi / 2)], -1)


def to_deltas(boxes: Tensor, priors: Tensor) -> Tensor:
    """Boxes (..., 5) seen from turned `priors`: offset along their edges, log sizes, and a turn of at most 45°."""
    turn = wrapped(boxes[..., 4:] - priors[..., 4:])
    size = torch.where(turn.abs() > math.pi / 4, boxes[..., [3, 2]], boxes[..., 2:4])
    offset = turned(boxes[..., :2] - priors[..., :2], -priors[..., 4]) / priors[..., 2:4]
    return torch.cat([offset, (size.clamp(min=1e-3) / priors[..., 2:4]).log(), wrapped(turn, math.pi / 2)], -1)


def from_deltas(deltas: Tensor, priors: Tensor) -> Tensor:
    centre = priors[..., :2] + turned(deltas[..., :2] * priors[..., 2:4], priors[..., 4])
    return torch.cat([centre, scaled(deltas[..., 2:4], priors[..., 2:4]), priors[..., 4:] + deltas[..., 4:]], -1)


def to_axis_ends(boxes: Tensor, priors: Tensor) -> Tensor:
    """(..., 5): the two ends of the long axis, in the prior's frame and in units of its length, and the log width."""
    angle = priors[..., 4] + wrapped(boxes[..., 4] - priors[..., 4])
    half = torch.stack([angle.cos(), angle.sin()], -1) * boxes[..., 2:3] / 2
    ends = [turned(boxes[..., :2] + side - priors[..., :2], -priors[..., 4]) for side in (-half, half)]
    width = (boxes[..., 3:4].clamp(min=1e-3) / priors[..., 3:4]).log()
    return torch.cat([torch.cat(ends, -1) / priors[..., 2:3], width], -1)
