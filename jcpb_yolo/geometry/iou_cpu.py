"""The compiled exact IoU of rectangles.

This is Sutherland-Hodgman clipping without vertex lists. In the frame where box A is `[−a, a] × [−b, b]`, Green's
theorem makes the intersection's area the integral of `clamp(x, −a, a) dy` around box B, over the parts with
`|y| ≤ b`. Each edge's share has a closed form without branches, so the loops below compile to SIMD.
"""

import numpy as np

from jcpb_yolo.geometry.jit import inlined, kernel

X, Y, HALF_W, HALF_H, COS, SIN, REACH_X, REACH_Y = range(8)  # rows of a box table
_TINY = 1e-30
_ROUNDING = 1e-10  # disjoint boxes sum to rounding error; below this the IoU is exactly 0


def box_table(boxes: np.ndarray) -> np.ndarray:
    """Boxes (N, 5) as the kernels' (8, N) table. A box with a NaN or an infinity becomes empty."""
    return _fill_table(np.where(np.isfinite(boxes).all(axis=1, keepdims=True), boxes, 0.0))


@kernel
def _fill_table(boxes: np.ndarray) -> np.ndarray:
    table = np.empty((8, len(boxes)))
    for i in range(len(boxes)):
        half_w, half_h = abs(boxes[i, 2]) / 2, abs(boxes[i, 3]) / 2
        cos, sin = np.cos(boxes[i, 4]), np.sin(boxes[i, 4])
        table[X, i] = boxes[i, 0]
        table[Y, i] = boxes[i, 1]
        table[HALF_W, i] = half_w
        table[HALF_H, i] = half_h
        table[COS, i], table[SIN, i] = cos, sin
        table[REACH_X, i] = half_w * abs(cos) + half_h * abs(sin)
        table[REACH_Y, i] = half_w * abs(sin) + half_h * abs(cos)
    return table


@inlined
def _clamp(value: float, limit: float) -> float:
    value = value if value < limit else limit
    return value if value > -limit else -limit


@inlined
def _edge_area(x0: float, y0: float, x1: float, y1: float, slope: float, a: float, b: float) -> float:
    start_y, end_y = _clamp(y0, b), _clamp(y1, b)
    start_x = x0 + (start_y - y0) * slope
    end_x = x1 + (end_y - y1) * slope
    start, end = _clamp(start_x, a), _clamp(end_x, a)
    run = end_x - start_x
    share_inside = (end - start) / (run if abs(run) > _TINY else 1.0)
    return (end_y - start_y) * (end - share_inside * ((start + end) * 0.5 - start_x))


@inlined
def table_iou(first: np.ndarray, i: int, second: np.ndarray, j: int) -> float:
    """IoU of column `i` of one box table with column `j` of another."""
    a = first[HALF_W, i]
    b = first[HALF_H, i]
    cos_a = first[COS, i]
    sin_a = first[SIN, i]
    half_w, half_h = second[HALF_W, j], second[HALF_H, j]
    dx = second[X, j] - first[X, i]
    dy = second[Y, j] - first[Y, i]
    x = dx * cos_a + dy * sin_a
    y = dy * cos_a - dx * sin_a
    cos = second[COS, j] * cos_a + second[SIN, j] * sin_a
    sin = second[SIN, j] * cos_a - second[COS, j] * sin_a
    ux = half_w * cos
    uy = half_w * sin
    vx = -half_h * sin
    vy = half_h * cos
    x0 = x - ux - vx
    y0 = y - uy - vy
    x1 = x + ux - vx
    y1 = y + uy - vy
    x2 = x + ux + vx
    y2 = y + uy + vy
    x3 = x - ux + vx
    y3 = y - uy + vy
    product = sin * cos
    inverse = 1.0 / (product if abs(product) > _TINY else 1e300)  # one division serves both slopes
    slope_u = cos * cos * inverse
    slope_v = -sin * sin * inverse
    shared = (
        _edge_area(x0, y0, x1, y1, slope_u, a, b)
        + _edge_area(x1, y1, x2, y2, slope_v, a, b)
        + _edge_area(x2, y2, x3, y3, slope_u, a, b)
        + _edge_area(x3, y3, x0, y0, slope_v, a, b)
    )
    area_a, area_b = 4 * a * b, 4 * half_w * half_h
    smaller = area_a if area_a < area_b else area_b
    shared = shared if shared < smaller else smaller
    iou = shared / (area_a + area_b - shared + _TINY)
    return iou if iou > _ROUNDING else 0.0


@kernel
def iou_with_all(first: np.ndarray, i: int, second: np.ndarray, count: int, out: np.ndarray) -> None:
    """`out[j]` = IoU of box `i` of `first` with box `j` of `second`, for `j < count`."""
    for j in range(count):
        out[j] = table_iou(first, i, second, j)


@kernel
def aligned_iou(first: np.ndarray, second: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    for i in range(np.uint64(start), np.uint64(stop)):  # unsigned: no wrap-around test, so the loop vectorises
        out[i] = table_iou(first, i, second, i)


@kernel
def pairwise_iou(first: np.ndarray, second: np.ndarray, start: int, stop: int, out: np.ndarray) -> None:
    """Fill rows `start:stop` of the zeroed matrix `out`, clipping only pairs whose upright boxes touch."""
    total = second.shape[1]
    touches = np.empty(total, np.uint8)
    neighbours = np.empty(total + 1, np.uint32)
    packed = np.empty((SIN + 1, total))
    values = np.empty(total, out.dtype)
    for i in range(start, stop):
        x = first[X, i]
        y = first[Y, i]
        reach_x = first[REACH_X, i]
        reach_y = first[REACH_Y, i]
        count = 0
        for j in range(total):
            near = (abs(second[X, j] - x) < second[REACH_X, j] + reach_x) & (
                abs(second[Y, j] - y) < second[REACH_Y, j] + reach_y
            )
            touches[j] = near
            count += near
        if 3 * count > total:  # gathering would cost more than it saves
            iou_with_all(first, i, second, total, out[i])
            continue
        count = 0
        for j in range(total):
            neighbours[count] = j
            count += touches[j]
        for row in range(SIN + 1):
            for k in range(count):
                packed[row, k] = second[row, neighbours[k]]
        iou_with_all(first, i, packed, count, values)
        for k in range(count):
            out[i, neighbours[k]] = values[k]
