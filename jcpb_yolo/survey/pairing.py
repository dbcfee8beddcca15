"""Which of two rasters' boxes are the same object, though the rasters lie a few pixels apart."""

import numpy as np
import shapely

from jcpb_yolo.geometry import fit_boxes, polygon_overlaps, rotated_iou
from jcpb_yolo.imagery.georeference import METRES_PER_DEGREE
from jcpb_yolo.survey.findings import Findings

MOST_SHIFT = 8  # px of the coarser raster, as are the rest
_AGREEING = 1.0  # between the shifts that two objects suggest
_LEAST_VOTES = 2.5
_MOST_VOTERS = 2000
_SLACK = 1.5  # that is forgiven once the shift is known
_SLACK_WITHOUT_SHIFT = 5.0
_SAME_SHAPE = 0.6  # IoU, with the centres put together
_SAME_OBJECT = 0.4  # IoU
_PLAINLY_THERE = 0.6  # IoU
_PART = 0.7  # of the smaller box; a border may have cut the rest off


def pair_up(one: Findings, other: Findings, gsd: float) -> np.ndarray:
    """(2, pairs) of indices. An object has one partner, but for further boxes on the very same spot."""
    if not (len(one.scores) and len(other.scores)):
        return np.empty((2, 0), int)
    origin = (one.outlines[0, 0] + other.outlines[0, 0]) / 2
    scale = np.array([np.cos(np.radians(origin[1])), 1]) * METRES_PER_DEGREE / gsd
    corners = (one.outlines - origin) * scale
    other_corners = (other.outlines - origin) * scale
    near = _reaching(corners, other_corners)
    other_near = _reaching(other_corners, corners)
    if not (len(near) and len(other_near)):
        return np.empty((2, 0), int)
    i, j = _pairs(
        _Side(corners[near], one.classes[near], one.scores[near]),
        _Side(other_corners[other_near], other.classes[other_near], other.scores[other_near]),
    )
    return np.array([near[i], other_near[j]])


class _Side:
    def __init__(self, corners: np.ndarray, classes: np.ndarray, scores: np.ndarray) -> None:
        self.corners = corners
        self.boxes = fit_boxes(corners)
        self.classes = classes
        self.scores = scores


def _reaching(corners: np.ndarray, others: np.ndarray) -> np.ndarray:
    start = others.min((0, 1)) - MOST_SHIFT
    stop = others.max((0, 1)) + MOST_SHIFT
    return np.flatnonzero(((corners.max(1) > start) & (corners.min(1) < stop)).all(1))


def _pairs(one: _Side, other: _Side) -> np.ndarray:
    reach = MOST_SHIFT + one.boxes[:, 2] / 2
    i, j = shapely.STRtree(shapely.points(other.boxes[:, :2])).query(shapely.points(one.boxes[:, :2]), "dwithin", reach)
    offsets = other.boxes[j, :2] - one.boxes[i, :2]
    likeness = _iou_at(one.boxes[i], other.boxes[j], 0 * offsets)
    weights = (likeness > _SAME_SHAPE) * np.minimum(2 * np.minimum(one.scores[i], other.scores[j]), 1)
    shift = _common_shift(offsets, weights)
    slack = _SLACK_WITHOUT_SHIFT if shift is None else _SLACK
    shift = np.zeros(2) if shift is None else shift
    offsets -= shift
    distances = np.linalg.norm(offsets, axis=1, keepdims=True)
    forgiven = offsets * (1 - slack / np.maximum(distances, slack))
    iou = _iou_at(one.boxes[i], other.boxes[j], offsets)
    is_candidate = _iou_at(one.boxes[i], other.boxes[j], forgiven) > _SAME_OBJECT
    is_same_class = one.classes[i] == other.classes[j]
    order = np.lexsort((distances[:, 0], -iou.round(1), ~is_same_class))
    is_chosen = _one_each(i, j, order[is_candidate[order]]) | (iou > _PLAINLY_THERE)
    chosen = np.array([i[is_chosen], j[is_chosen]])
    return np.concatenate([chosen, _parts(one, other, shift, chosen)], 1)


def _iou_at(boxes: np.ndarray, others: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    moved = np.column_stack([boxes[:, :2] + offsets, others[:, 2:]])
    return rotated_iou(boxes, moved, aligned=True)


def _common_shift(offsets: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    """The offset on which most like objects agree. In a row of parked cars, the next car is a wrong vote too."""
    voters = np.flatnonzero((weights > 0) & (np.linalg.norm(offsets, axis=1) <= MOST_SHIFT))
    voters = voters[:: len(voters) // _MOST_VOTERS + 1]
    if not len(voters):
        return None
    votes = offsets[voters]
    distances = np.linalg.norm(votes[:, None] - votes, axis=-1)
    support = weights[voters] * np.exp(-0.5 * (distances / _AGREEING) ** 2)
    best = support[support.sum(1).argmax()]
    return np.average(votes, 0, best) if best.sum() >= _LEAST_VOTES else None


def _one_each(i: np.ndarray, j: np.ndarray, order: np.ndarray) -> np.ndarray:
    is_chosen = np.zeros(len(i), bool)
    taken: set[int] = set()
    other_taken: set[int] = set()
    for pair, own, partner in zip(order.tolist(), i[order].tolist(), j[order].tolist(), strict=True):
        if own not in taken and partner not in other_taken:
            is_chosen[pair] = True
            taken.add(own)
            other_taken.add(partner)
    return is_chosen


def _parts(one: _Side, other: _Side, shift: np.ndarray, paired: np.ndarray) -> np.ndarray:
    """Among the boxes that are left over, those that lie inside one of their class."""
    i, j, shared = polygon_overlaps(one.corners + shift, other.corners)
    smaller = np.minimum(one.boxes[i, 2:4].prod(1), other.boxes[j, 2:4].prod(1))
    is_free = ~np.isin(i, paired[0]) & ~np.isin(j, paired[1])
    is_part = is_free & (shared > _PART * smaller) & (one.classes[i] == other.classes[j])
    return np.array([i[is_part], j[is_part]], int)
