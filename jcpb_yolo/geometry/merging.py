"""Score-weighted merging of the boxes that NMS suppresses into the ones that it keeps."""

import numpy as np

from jcpb_yolo.geometry.arrays import Array, namespace
from jcpb_yolo.geometry.boxes import canonical, half_angle
from jcpb_yolo.geometry.iou_cpu import table_iou
from jcpb_yolo.geometry.jit import kernel
from jcpb_yolo.geometry.nms import index_boxes
from jcpb_yolo.geometry.rtree import STACK_SIZE, RTree, find_leaves

LEAST_IOU = 0.5  # a box that overlaps less may be of a neighbour


def as_vectors(boxes: Array) -> Array:
    """(..., 7) that can be averaged: the same for every way of writing a box, and without a jump at any angle."""
    xp = namespace(boxes)
    x, y, w, h, angle = (boxes[..., i] for i in range(5))
    long_edge = (w - h) / 2 * xp.cos(2 * angle), (w - h) / 2 * xp.sin(2 * angle)
    return xp.stack([x, y, (w + h) / 2, *long_edge, xp.cos(4 * angle), xp.sin(4 * angle)], -1)


def from_vectors(vectors: Array) -> Array:
    xp = namespace(vectors)
    x, y, side, long_x, long_y, edge_x, edge_y = (vectors[..., i] for i in range(7))
    angle = half_angle(edge_x, edge_y) / 2
    excess = long_x * xp.cos(2 * angle) + long_y * xp.sin(2 * angle)
    return canonical(xp.stack([x, y, side + excess, side - excess, angle], -1))


def merged_values(
    values: np.ndarray, boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray, kept: np.ndarray, iou: float
) -> np.ndarray:
    """For each of `kept`, the score-weighted mean `values` of the boxes of its class that overlap it by over `iou`."""
    tree, table, leaf_of = index_boxes(boxes)
    weighted = np.column_stack([values, np.ones(len(boxes))]) * np.maximum(scores, 1e-30)[:, None]
    sums = _sum_neighbours(tree, table, classes[tree.order], weighted[tree.order], leaf_of[kept], max(iou, LEAST_IOU))
    return sums[:, :-1] / sums[:, -1:]


def merged_boxes(
    boxes: np.ndarray, scores: np.ndarray, classes: np.ndarray, kept: np.ndarray, iou: float
) -> np.ndarray:
    return from_vectors(merged_values(as_vectors(boxes), boxes, scores, classes, kept, iou))


@kernel
def _sum_neighbours(
    tree: RTree, table: np.ndarray, groups: np.ndarray, values: np.ndarray, leaves: np.ndarray, threshold: float
) -> np.ndarray:
    sums = values[leaves]
    bounds = tree.bounds
    stack = np.empty(STACK_SIZE, np.int64)
    found = np.empty(len(values) + 1, np.uint64)
    for i, leaf in enumerate(leaves):
        count = find_leaves(tree, bounds[0, leaf], bounds[1, leaf], bounds[2, leaf], bounds[3, leaf], stack, found)
        for other in found[:count]:
            if other != leaf and groups[other] == groups[leaf] and table_iou(table, leaf, table, other) > threshold:
                for column in range(values.shape[1]):
                    sums[i, column] += values[other, column]
    return sums
