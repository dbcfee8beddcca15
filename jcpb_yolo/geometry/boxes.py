"""The box convention, and conversions to and from it.

A box is `(cx, cy, w, h, θ)` in pixels, with `w ≥ h` and θ in [−π/2, π/2). θ is the long edge's angle from +x toward
+y, which is clockwise on screen. Pixel `i` covers `[i, i + 1)`.

    (50, 20, 40, 10, 0)       lies flat, from x = 30 to 70
    (50, 20, 40, 10, π/4)     points to the lower right
    (50, 20, 40, 10, −π/2)    stands upright, from y = 0 to 40

Every box that the package returns is in this form. Geometry functions accept any w, h and θ.
"""

import math

import numpy as np

from jcpb_yolo.geometry.arrays import Array, namespace

SQUARE_RATIO = 1.1  # below this w/h, a box is taken to look the same after a quarter turn


def canonical(boxes: Array) -> Array:
    """The same rectangles (..., 5), with `w ≥ h` and θ in [−π/2, π/2)."""
    xp = namespace(boxes)
    w, h = abs(boxes[..., 2]), abs(boxes[..., 3])
    angle = xp.where(w < h, boxes[..., 4] + math.pi / 2, boxes[..., 4])
    angle = (angle + math.pi / 2) % math.pi - math.pi / 2
    # In float32 the ends round to just outside the interval, so upright boxes get the nearest value inside it.
    lowest = -math.pi / 2 if angle.dtype == xp.float64 else -1.5707962513
    angle = xp.where((angle >= math.pi / 2) | (angle < lowest), lowest, angle)
    return xp.stack([boxes[..., 0], boxes[..., 1], xp.maximum(w, h), xp.minimum(w, h), angle], -1)


def half_angle(cos: Array, sin: Array) -> Array:
    """½ atan2(sin, cos), by the half-angle identity: atan2 exports with a NaN at (0, 0) and a wrong sign at ±π."""
    xp = namespace(cos)
    arctan = np.arctan if xp is np else xp.atan  # NumPy 1 has only the one name, and OpenVINO only the other
    from_axis = arctan(sin / (xp.sqrt(cos * cos + sin * sin + 1e-6) + abs(cos)))
    from_upright = xp.where(sin > 0, math.pi / 2 - from_axis, -math.pi / 2 - from_axis)
    return xp.where(cos >= 0, from_axis, from_upright)


def turned(vectors: Array, angle: Array) -> Array:
    """Vectors (..., 2) turned by `angle` (...), clockwise on screen."""
    xp = namespace(vectors)
    x = vectors[..., 0]
    y = vectors[..., 1]
    cos = xp.cos(angle)
    sin = xp.sin(angle)
    return xp.stack([x * cos - y * sin, x * sin + y * cos], -1)


def box_corners(boxes: Array) -> Array:
    """Corners (..., 4, 2) of boxes (..., 5), clockwise on screen, from the top left of the unturned box."""
    xp = namespace(boxes)
    cos, sin = xp.cos(boxes[..., 4]), xp.sin(boxes[..., 4])
    along = xp.stack([cos, sin], -1) * abs(boxes[..., 2:3]) / 2
    across = xp.stack([-sin, cos], -1) * abs(boxes[..., 3:4]) / 2
    offsets = xp.stack([-along - across, along - across, along + across, across - along], -2)
    return boxes[..., None, :2] + offsets


def enclosing_boxes(boxes: Array) -> Array:
    """The upright boxes (..., 4) around boxes (..., 5), as x0, y0, x1, y1."""
    xp = namespace(boxes)
    cos = abs(xp.cos(boxes[..., 4]))
    sin = abs(xp.sin(boxes[..., 4]))
    w, h = abs(boxes[..., 2]), abs(boxes[..., 3])
    half = xp.stack([w * cos + h * sin, w * sin + h * cos], -1) / 2
    return xp.concatenate([boxes[..., :2] - half, boxes[..., :2] + half], -1)


def upright_bounds(corners: np.ndarray) -> np.ndarray:
    """The corners (N, 4, 2) of the upright boxes around shapes (N, K, 2)."""
    x0, y0, x1, y1 = np.concatenate([corners.min(1), corners.max(1)], 1).T
    return np.column_stack([x0, y0, x1, y0, x1, y1, x0, y1]).reshape(-1, 4, 2)


def fit_boxes(points: np.ndarray) -> np.ndarray:
    """The smallest boxes (N, 5) around sets of a few points (N, K, 2), in any order. Cost grows as K³."""
    points = np.asarray(points, dtype=np.float64)
    first, second = np.triu_indices(points.shape[1], 1)
    # The smallest box lies along an edge of the hull, and every such edge joins two of the points.
    edges = points[:, second] - points[:, first]
    angles = np.arctan2(edges[..., 1], edges[..., 0])
    cos, sin = np.cos(angles), np.sin(angles)
    x, y = np.ascontiguousarray(points.T)[..., None]  # NumPy reduces a leading axis far faster than a short last one
    along = x * cos + y * sin
    across = y * cos - x * sin
    start_u, start_v = along.min(0), across.min(0)
    w, h = along.max(0) - start_u, across.max(0) - start_v
    best = np.arange(len(points)), (w * h).argmin(axis=1)
    u = start_u[best] + w[best] / 2
    v = start_v[best] + h[best] / 2
    cos, sin = cos[best], sin[best]
    return canonical(np.stack([u * cos - v * sin, u * sin + v * cos, w[best], h[best], angles[best]], -1))


def transform_boxes(boxes: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Boxes (N, 5) under an affine `matrix` (2, 3) or (3, 3).

    Exact for rotation, flips and uniform scale. Otherwise the result keeps the mapped long edge and the mapped area.
    """
    linear = matrix[:2, :2]
    direction = np.stack([np.cos(boxes[:, 4]), np.sin(boxes[:, 4])], -1) @ linear.T
    stretch = np.hypot(direction[:, 0], direction[:, 1])
    area_gain = abs(linear[0, 0] * linear[1, 1] - linear[0, 1] * linear[1, 0])
    centres = boxes[:, :2] @ linear.T + matrix[:2, 2]
    angles = np.arctan2(direction[:, 1], direction[:, 0])
    return canonical(np.column_stack([centres, boxes[:, 2] * stretch, boxes[:, 3] * area_gain / stretch, angles]))


def projected(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Points (..., 2) under a homography (3, 3)."""
    moved = points @ matrix[:, :2].T + matrix[:, 2]
    return moved[..., :2] / moved[..., 2:]


def projected_boxes(matrix: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Boxes (N, 5) under a homography (3, 3). Each keeps the mapped ends of its two axes."""
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    axes = np.stack([np.column_stack([cos, sin]) * boxes[:, 2:3], np.column_stack([-sin, cos]) * boxes[:, 3:4]])
    along, across = projected(matrix, boxes[:, :2] + axes / 2) - projected(matrix, boxes[:, :2] - axes / 2)
    sides = [np.hypot(*along.T), np.hypot(*across.T)]
    return np.column_stack([projected(matrix, boxes[:, :2]), *sides, np.arctan2(along[:, 1], along[:, 0])])


def angle_error(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """Radians between the long edges of paired boxes (N, 5); to the nearest edge where the true box is near-square."""
    predicted, true = canonical(predicted), canonical(true)
    period = np.where(true[:, 2] < SQUARE_RATIO * true[:, 3], math.pi / 2, math.pi)
    return np.abs((predicted[:, 4] - true[:, 4] + period / 2) % period - period / 2)
