"""General Sutherland-Hodgman clipping: intersection polygons, boxes cut by a border, and quadrilateral labels."""

import numpy as np

from jcpb_yolo.geometry.arrays import Array, as_float64, is_tensor
from jcpb_yolo.geometry.boxes import box_corners, canonical, enclosing_boxes
from jcpb_yolo.geometry.jit import kernel
from jcpb_yolo.geometry.rtree import STACK_SIZE, RTree, build_rtree, find_leaves

_MOST_VERTICES = 64  # a clip at most doubles them, and a quadrilateral is clipped four times


def polygon_area(polygons: np.ndarray) -> np.ndarray:
    """Areas (...) of simple polygons (..., K, 2)."""
    x, y = np.moveaxis(polygons[..., 1:, :] - polygons[..., :1, :], -1, 0)
    return np.abs((x[..., :-1] * y[..., 1:] - y[..., :-1] * x[..., 1:]).sum(-1)) / 2


def corner_turns(polygons: np.ndarray) -> np.ndarray:
    """How polygons (N, K, 2) turn at each corner (N, K): positive is clockwise on screen."""
    edges = np.roll(polygons, -1, 1) - polygons
    following = np.roll(edges, -1, 1)
    return edges[..., 0] * following[..., 1] - edges[..., 1] * following[..., 0]


def intersection_polygon(a: Array, b: Array) -> Array:
    """Vertices (K, 2) of the region that two boxes (5,) share, clockwise on screen. K is 0 if they share no area."""
    subject, window = (box_corners(as_float64(box).reshape(5)) for box in (a, b))
    scratch = np.empty((2, _MOST_VERTICES, 2))
    polygon = scratch[0, : _clip(subject, window, scratch)]
    polygon = polygon[np.abs(polygon - np.roll(polygon, 1, 0)).sum(-1) > 1e-9]
    if min(polygon_area(polygon), polygon_area(window)) < 1e-12:
        polygon = polygon[:0]
    return (a if a.is_floating_point() else a.float()).new_tensor(polygon) if is_tensor(a) else polygon


def crop_boxes(boxes: np.ndarray, window: tuple[float, float, float, float]) -> tuple[np.ndarray, np.ndarray]:
    """Shrink boxes (N, 5) to their parts inside the upright `window` (x0, y0, x1, y1), without turning them.

    Also returns the share of each box's area that is inside.
    """
    x0, y0, x1, y1 = window
    bounds = enclosing_boxes(boxes)
    inside = (bounds[:, :2] >= (x0, y0)).all(1) & (bounds[:, 2:] <= (x1, y1)).all(1)
    cut = ~inside & (bounds[:, :2] < (x1, y1)).all(1) & (bounds[:, 2:] > (x0, y0)).all(1)
    cropped = boxes.astype(np.float64)
    visible = inside.astype(np.float64)
    if cut.any():
        corners = np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]], np.float64)
        parts, visible[cut] = _crop(cropped[cut], box_corners(cropped[cut]), corners)
        cropped[cut] = canonical(parts)
    return cropped, visible


def polygon_overlaps(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every overlapping pair among simple quadrilaterals `a` (N, 4, 2) and `b` (M, 4, 2), convex or not.

    Returns indices into `a` (ascending), indices into `b`, and the areas shared. Cost follows the number of
    neighbours, not N × M.
    """
    a = as_float64(a).reshape(-1, 4, 2)
    b = as_float64(b).reshape(-1, 4, 2)
    b = np.where(corner_turns(b).sum(1)[:, None, None] < 0, b[:, ::-1], b)  # clockwise, as a clipping window must be
    return _overlaps(a, b, (corner_turns(b) > 0).all(1), build_rtree(np.concatenate([b.min(1), b.max(1)], 1)))


@kernel
def _clip(subject: np.ndarray, window: np.ndarray, scratch: np.ndarray) -> int:
    """Clip `subject` by the convex, clockwise `window`. The vertices end in `scratch[0]`; returns their number."""
    count = len(subject)
    side = len(window) % 2
    for k in range(count):
        scratch[side, k, 0] = subject[k, 0]
        scratch[side, k, 1] = subject[k, 1]
    for edge in range(len(window)):
        x0, y0 = window[edge - 1, 0], window[edge - 1, 1]
        dx, dy = window[edge, 0] - x0, window[edge, 1] - y0
        if not count:
            return 0
        kept = 0
        x = scratch[side, count - 1, 0]
        y = scratch[side, count - 1, 1]
        depth = dx * (y - y0) - dy * (x - x0)
        for k in range(count):
            px = x
            py = y
            previous_depth = depth
            x = scratch[side, k, 0]
            y = scratch[side, k, 1]
            depth = dx * (y - y0) - dy * (x - x0)
            if (previous_depth >= 0) != (depth >= 0):
                t = previous_depth / (previous_depth - depth)
                scratch[1 - side, kept, 0] = px + t * (x - px)
                scratch[1 - side, kept, 1] = py + t * (y - py)
                kept += 1
            if depth >= 0:
                scratch[1 - side, kept, 0] = x
                scratch[1 - side, kept, 1] = y
                kept += 1
        count = kept
        side = 1 - side
    return count


@kernel
def _signed_area(polygon: np.ndarray, count: int) -> float:
    total = 0.0
    for k in range(2, count):
        total += (polygon[k - 1, 0] - polygon[0, 0]) * (polygon[k, 1] - polygon[0, 1])
        total -= (polygon[k - 1, 1] - polygon[0, 1]) * (polygon[k, 0] - polygon[0, 0])
    return total / 2


@kernel
def _crop(boxes: np.ndarray, corners: np.ndarray, window: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    parts = boxes.copy()
    visible = np.zeros(len(boxes))
    scratch = np.empty((2, _MOST_VERTICES, 2))
    for i in range(len(boxes)):
        count = _clip(corners[i], window, scratch)
        area = _signed_area(scratch[0], count)
        if area <= 0:
            continue
        cos = np.cos(boxes[i, 4])
        sin = np.sin(boxes[i, 4])
        x = scratch[0, :count, 0]
        y = scratch[0, :count, 1]
        along = x * cos + y * sin
        across = y * cos - x * sin
        u = (along.min() + along.max()) / 2
        v = (across.min() + across.max()) / 2
        parts[i, 0] = u * cos - v * sin
        parts[i, 1] = u * sin + v * cos
        parts[i, 2] = along.max() - along.min()
        parts[i, 3] = across.max() - across.min()
        visible[i] = area / abs(boxes[i, 2] * boxes[i, 3])
    return parts, visible


@kernel
def _shared_area(a: np.ndarray, b: np.ndarray, triangle: np.ndarray, scratch: np.ndarray) -> float:
    # Any simple quadrilateral is the signed sum of its two fan triangles, and triangles are convex.
    total = 0.0
    for first in (1, 2):
        for axis in range(2):
            triangle[0, axis] = b[0, axis]
            triangle[1, axis] = b[first, axis]
            triangle[2, axis] = b[first + 1, axis]
        turn = _signed_area(triangle, 3)
        if turn < 0:
            for axis in range(2):
                triangle[1, axis], triangle[2, axis] = triangle[2, axis], triangle[1, axis]
        total += np.sign(turn) * _signed_area(scratch[0], _clip(a, triangle, scratch))
    return abs(total)


@kernel
def _overlaps(
    a: np.ndarray, b: np.ndarray, is_convex: np.ndarray, tree: RTree
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    # Empty lists of a type that numba can see.
    rows = [0][:0]
    columns = [0][:0]
    areas = [0.0][:0]
    stack = np.empty(STACK_SIZE, np.int64)
    found = np.empty(len(b) + 1, np.uint64)
    triangle = np.empty((3, 2))
    scratch = np.empty((2, _MOST_VERTICES, 2))
    for i in range(len(a)):
        x = (a[i, 0, 0], a[i, 1, 0], a[i, 2, 0], a[i, 3, 0])
        y = (a[i, 0, 1], a[i, 1, 1], a[i, 2, 1], a[i, 3, 1])
        for k in range(find_leaves(tree, min(x), min(y), max(x), max(y), stack, found)):
            j = tree.order[found[k]]
            if is_convex[j]:
                area = abs(_signed_area(scratch[0], _clip(a[i], b[j], scratch)))
            else:
                area = _shared_area(a[i], b[j], triangle, scratch)
            if area > 1e-9:
                rows.append(i)
                columns.append(j)
                areas.append(area)
    return np.array(rows), np.array(columns), np.array(areas)
