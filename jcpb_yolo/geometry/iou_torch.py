"""Exact IoU in plain torch: differentiable, and on any device. `iou_cpu.py` explains the formula."""

import torch
from torch import Tensor

from jcpb_yolo.geometry.boxes import enclosing_boxes

_TINY = 1e-9
_ROUNDING = 1e-6
_PAIRS_PER_CHUNK = 1 << 20


def _upcast(boxes: Tensor) -> Tensor:
    return boxes if boxes.dtype == torch.float64 else boxes.float()


def _clamp(value: Tensor, limit: Tensor) -> Tensor:
    return torch.maximum(torch.minimum(value, limit), -limit)


def _ratio(top: Tensor, bottom: Tensor, otherwise: Tensor | float) -> Tensor:
    usable = bottom.abs() > _TINY
    return torch.where(usable, top / torch.where(usable, bottom, 1.0), otherwise)


def _edge_ends(centre: Tensor, along: Tensor, across: Tensor) -> tuple[Tensor, Tensor]:
    """One coordinate (4, ...) of where a box's edges start, and of where they end."""
    back = centre - along
    front = centre + along
    corners = [back - across, front - across, front + across, back + across]
    return torch.stack(corners), torch.stack([*corners[1:], corners[0]])


def aligned_iou(first: Tensor, second: Tensor) -> Tensor:
    """IoU (...) of boxes (..., 5) that broadcast together. Half precision is computed as float32."""
    return finite_iou(*(_upcast(b).where(b.isfinite().all(-1, keepdim=True), 0.0) for b in (first, second)))


def finite_iou(first: Tensor, second: Tensor) -> Tensor:
    """As `aligned_iou`, for finite float32 or float64 boxes. Corners lie along the first axis, which vectorises."""
    first_x, first_y, first_w, first_h, first_angle = first.unbind(-1)
    x, y, w, h, angle = second.unbind(-1)
    a, b, half_w, half_h = (side.abs() / 2 for side in (first_w, first_h, w, h))
    dx = x - first_x
    dy = y - first_y
    turn = angle - first_angle
    cos_a = first_angle.cos()
    sin_a = first_angle.sin()
    cos = turn.cos()
    sin = turn.sin()
    x0, x1 = _edge_ends(dx * cos_a + dy * sin_a, half_w * cos, -half_h * sin)
    y0, y1 = _edge_ends(dy * cos_a - dx * sin_a, half_w * sin, half_h * cos)

    slope = _ratio(x1 - x0, y1 - y0, 0.0)
    start_y, end_y = _clamp(y0, b), _clamp(y1, b)
    start_x = x0 + (start_y - y0) * slope
    end_x = x1 + (end_y - y1) * slope
    start, end = _clamp(start_x, a), _clamp(end_x, a)
    # The limit for an upright edge leaves the value alone but keeps the gradient right.
    share_inside = _ratio(end - start, end_x - start_x, (start_x.abs() < a).to(a.dtype))
    shared = ((end_y - start_y) * (end - share_inside * ((start + end) / 2 - start_x))).sum(0)

    area_a, area_b = 4 * a * b, 4 * half_w * half_h
    shared = torch.where(torch.minimum(area_a, area_b) > 0, shared, 0.0)
    iou = (shared / (area_a + area_b - shared).clamp(min=1e-18)).clamp(max=1.0)
    return torch.where(iou > _ROUNDING, iou, 0.0)


def pairwise_iou(first: Tensor, second: Tensor) -> Tensor:
    """IoU (N, M), clipping only the pairs whose upright boxes touch, a chunk of rows at a time."""
    first, second = _upcast(first), _upcast(second)
    others = enclosing_boxes(second.detach())
    blocks = []
    for rows in first.split(max(_PAIRS_PER_CHUNK // max(len(second), 1), 1)):
        own = enclosing_boxes(rows.detach())[:, None]
        i, j = ((own[..., :2] <= others[:, 2:]) & (own[..., 2:] >= others[:, :2])).all(-1).nonzero(as_tuple=True)
        values = aligned_iou(rows[i], second[j])
        blocks.append(values.new_zeros(len(rows), len(second)).index_put((i, j), values))
    return torch.cat(blocks)
