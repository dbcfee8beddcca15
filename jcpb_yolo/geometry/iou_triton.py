"""Triton kernels for exact IoU and NMS on CUDA tensors. `iou_cpu.py` explains the formula."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_TILE = 32
_NMS_BLOCK = 1024
_MOST_COLUMNS = 65535 * _TILE  # a launch grid's second axis


@triton.jit
def _clamp(value, limit):
    return tl.maximum(tl.minimum(value, limit), -limit)


@triton.jit
def _edge_area(x0, y0, x1, y1, slope, a, b):
    start_y, end_y = _clamp(y0, b), _clamp(y1, b)
    start_x, end_x = x0 + (start_y - y0) * slope, x1 + (end_y - y1) * slope
    start, end = _clamp(start_x, a), _clamp(end_x, a)
    run = end_x - start_x
    share_inside = (end - start) / tl.where(tl.abs(run) > 1e-20, run, 1.0)
    return (end_y - start_y) * (end - share_inside * ((start + end) * 0.5 - start_x))


@triton.jit
def _load(table, index, count):
    row, present = table + index * 7, index < count
    x, y = tl.load(row, present, 0.0), tl.load(row + 1, present, 0.0)
    half_w, half_h = tl.load(row + 2, present, 0.0), tl.load(row + 3, present, 0.0)
    return x, y, half_w, half_h, tl.load(row + 4, present, 0.0), tl.load(row + 5, present, 0.0)


@triton.jit
def _tile_iou(first, i, rows, second, j, columns):
    """IoU of the boxes `i` (a column of indices) with the boxes `j` (a row)."""
    xa, ya, a, b, cos_a, sin_a = _load(first, i, rows)
    xb, yb, half_w, half_h, cos_b, sin_b = _load(second, j, columns)
    dx, dy = xb - xa, yb - ya
    x, y = dx * cos_a + dy * sin_a, dy * cos_a - dx * sin_a
    cos, sin = cos_b * cos_a + sin_b * sin_a, sin_b * cos_a - cos_b * sin_a
    ux, uy, vx, vy = half_w * cos, half_w * sin, -half_h * sin, half_h * cos
    inverse = 1.0 / tl.where(tl.abs(sin * cos) > 1e-20, sin * cos, 1e30)
    slope_u, slope_v = cos * cos * inverse, -sin * sin * inverse
    x0, y0, x1, y1 = x - ux - vx, y - uy - vy, x + ux - vx, y + uy - vy
    x2, y2, x3, y3 = x + ux + vx, y + uy + vy, x - ux + vx, y - uy + vy
    shared = _edge_area(x0, y0, x1, y1, slope_u, a, b) + _edge_area(x1, y1, x2, y2, slope_v, a, b)
    shared += _edge_area(x2, y2, x3, y3, slope_u, a, b) + _edge_area(x3, y3, x0, y0, slope_v, a, b)
    area_a, area_b = 4 * a * b, 4 * half_w * half_h
    shared = tl.minimum(shared, tl.minimum(area_a, area_b))
    iou = shared / (area_a + area_b - shared + 1e-30)
    return tl.where(iou > 1e-6, iou, 0.0)


@triton.jit
def iou_kernel(first, rows, second, columns, out, TILE: tl.constexpr):
    i = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    j = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    iou = _tile_iou(first, i, rows, second, j, columns)
    tl.store(out + i.to(tl.int64) * columns + j, iou, (i < rows) & (j < columns))


@triton.jit
def rivals_kernel(table, rows, columns, threshold, out, TILE: tl.constexpr):
    """`out[i, j]`: box i, if kept, drops the later box j."""
    i = (tl.program_id(0) * TILE + tl.arange(0, TILE))[:, None]
    j = (tl.program_id(1) * TILE + tl.arange(0, TILE))[None, :]
    same_class = tl.load(table + i * 7 + 6, i < rows, 0.0) == tl.load(table + j * 7 + 6, j < columns, 0.0)
    drops = (_tile_iou(table, i, rows, table, j, columns) > threshold) & same_class & (i < j)
    tl.store(out + i.to(tl.int64) * columns + j, drops.to(tl.int8), (i < rows) & (j < columns))


@triton.jit
def settle_kernel(rivals, rows, columns, alive, BLOCK: tl.constexpr):
    """Walk one block in order, so that only kept boxes drop others."""
    j = tl.arange(0, BLOCK)
    state = tl.load(alive + j, j < rows, 0).to(tl.int32)
    row = rivals + j
    i = 0
    while i < rows:
        is_kept = tl.sum(tl.where(j == i, state, 0))
        state = state * (1 - is_kept * tl.load(row, j < rows, 0).to(tl.int32))
        row += columns
        i += 1
    tl.store(alive + j, state.to(tl.int8), j < rows)


def _table(boxes: Tensor, classes: Tensor | None = None) -> Tensor:
    """(N, 7): centre, half sides, cosine, sine, class. Half precision is computed as float32."""
    boxes = boxes if boxes.dtype == torch.float64 else boxes.float()
    boxes = boxes.where(boxes.isfinite().all(-1, keepdim=True), 0.0)
    classes = torch.zeros_like(boxes[:, 0]) if classes is None else classes.to(boxes.dtype)
    return torch.column_stack([boxes[:, :2], boxes[:, 2:4].abs() / 2, boxes[:, 4].cos(), boxes[:, 4].sin(), classes])


def _grid(rows: int, columns: int) -> tuple[int, int]:
    if columns > _MOST_COLUMNS:
        raise ValueError(f"the Triton kernels take at most {_MOST_COLUMNS:,} boxes; got {columns:,}")
    return triton.cdiv(rows, _TILE), triton.cdiv(columns, _TILE)


@torch.no_grad()
def pairwise_iou(first: Tensor, second: Tensor) -> Tensor:
    dtype = torch.promote_types(first.dtype, second.dtype)
    first, second = _table(first.to(dtype)), _table(second.to(dtype))
    out = first.new_empty(len(first), len(second))
    if out.numel():
        with torch.cuda.device_of(out):
            iou_kernel[_grid(*out.shape)](first, len(first), second, len(second), out, _TILE)
    return out


@torch.no_grad()
def greedy_nms(boxes: Tensor, classes: Tensor, threshold: float) -> Tensor:
    """Indices that greedy NMS keeps among `boxes`, which are sorted best first. Memory is linear in their number."""
    table, alive = _table(boxes, classes), boxes.new_ones(len(boxes), dtype=torch.int8)
    with torch.cuda.device_of(table):
        for start in range(0, len(boxes), _NMS_BLOCK):
            rest, columns = alive[start:], len(boxes) - start
            rivals = alive.new_empty(rows := min(_NMS_BLOCK, columns), columns)
            rivals_kernel[_grid(rows, columns)](table[start:], rows, columns, float(threshold), rivals, _TILE)
            settle_kernel[(1,)](rivals, rows, columns, rest, _NMS_BLOCK)
            rest[rows:] *= 1 - (rivals[:, rows:] * rest[:rows, None]).amax(0)
    return alive.nonzero()[:, 0]
