"""Exact IoU and NMS in plain torch: differentiable, and on any device. `iou_cpu.py` explains the formula."""

import torch
from torch import Tensor

from jcpb_yolo.geometry.boxes import enclosing_boxes

_TINY = 1e-9
_ROUNDING = 1e-6
_PAIRS_PER_CHUNK = 1 << 20
_NMS_BLOCK = 1024


def _upcast(boxes: Tensor) -> Tensor:
    return boxes if boxes.dtype == torch.float64 else boxes.float()


def _clamp(value: Tensor, limit: Tensor) -> Tensor:
    return torch.maximum(torch.minimum(value, limit), -limit)


def _ratio(top: Tensor, bottom: Tensor, otherwise: Tensor | float) -> Tensor:
    usable = bottom.abs() > _TINY
    return torch.where(usable, top / torch.where(usable, bottom, 1.0), otherwise)


def aligned_iou(first: Tensor, second: Tensor) -> Tensor:
    """IoU (...) of boxes (..., 5) that broadcast together. Half precision is computed as float32."""
    first, second = (_upcast(b).where(b.isfinite().all(-1, keepdim=True), 0.0) for b in (first, second))
    a, b = first[..., 2:3].abs() / 2, first[..., 3:4].abs() / 2
    half_w, half_h = second[..., 2:3].abs() / 2, second[..., 3:4].abs() / 2
    dx, dy = (second[..., :2] - first[..., :2]).split(1, -1)
    cos_a, sin_a, turn = first[..., 4:].cos(), first[..., 4:].sin(), second[..., 4:] - first[..., 4:]
    along, across = half_w * first.new_tensor([-1, 1, 1, -1]), half_h * first.new_tensor([-1, -1, 1, 1])
    x0 = dx * cos_a + dy * sin_a + along * turn.cos() - across * turn.sin()
    y0 = dy * cos_a - dx * sin_a + along * turn.sin() + across * turn.cos()
    x1, y1 = x0.roll(-1, -1), y0.roll(-1, -1)

    slope = _ratio(x1 - x0, y1 - y0, 0.0)
    start_y, end_y = _clamp(y0, b), _clamp(y1, b)
    start_x, end_x = x0 + (start_y - y0) * slope, x1 + (end_y - y1) * slope
    start, end = _clamp(start_x, a), _clamp(end_x, a)
    # The limit for an upright edge leaves the value alone but keeps the gradient right.
    share_inside = _ratio(end - start, end_x - start_x, (start_x.abs() < a).to(a.dtype))
    shared = ((end_y - start_y) * (end - share_inside * ((start + end) / 2 - start_x))).sum(-1)

    area_a, area_b = 4 * (a * b)[..., 0], 4 * (half_w * half_h)[..., 0]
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


@torch.no_grad()
def greedy_nms(boxes: Tensor, classes: Tensor, threshold: float) -> Tensor:
    """Indices that greedy NMS keeps among `boxes`, which are sorted best first. Memory is linear in their number."""

    def suppresses(first: Tensor, second: Tensor) -> Tensor:
        return (pairwise_iou(boxes[first], boxes[second]) > threshold) & (classes[first, None] == classes[second])

    indices = torch.arange(len(boxes), device=boxes.device)
    kept = indices[:0]
    for block in indices.split(_NMS_BLOCK):
        for earlier in kept.split(4 * _NMS_BLOCK):
            block = block[~suppresses(earlier, block).any(0)]
        within = suppresses(block, block).triu(1)
        # Each round settles at least one more box, and the fixed point is the greedy answer.
        alive = torch.ones_like(block, dtype=torch.bool)
        while not torch.equal(alive, update := ~(within & alive[:, None]).any(0)):
            alive = update
        kept = torch.cat([kept, block[alive]])
    return kept
