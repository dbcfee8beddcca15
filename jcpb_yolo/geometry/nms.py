"""Greedy non-maximum suppression on exact IoU."""

import numpy as np

from jcpb_yolo.geometry.arrays import Array, as_box_rows, as_float64, is_tensor, namespace
from jcpb_yolo.geometry.boxes import canonical
from jcpb_yolo.geometry.iou_cpu import COS, REACH_X, SIN, X, box_table, iou_with_all
from jcpb_yolo.geometry.jit import kernel
from jcpb_yolo.geometry.rtree import STACK_SIZE, RTree, build_rtree, find_leaves
from jcpb_yolo.geometry.triton_check import uses_triton

_MOST_FOR_THE_CPU = 2000  # boxes on a GPU; up to so many, the way through the host is the faster


def rotated_nms(boxes: Array, scores: Array, iou: float, classes: Array | None = None, by_shape: bool = False) -> Array:
    """Indices of the boxes (N, 5) that greedy NMS keeps, best first; ties go to the lower index.

    A box is dropped if a better, kept box of its class overlaps it by more than `iou`. Memory is linear in N.
    With `by_shape`, `iou` is multiplied by the kept box's IoU with itself turned to the other's angle, so slender
    boxes that cross count as duplicates while those side by side do not.
    """
    boxes = as_box_rows(boxes, "boxes")
    for name, values in (("scores", scores), ("classes", classes)):
        if values is not None and tuple(np.shape(values)) != (len(boxes),):
            raise ValueError(f"{name} must have shape ({len(boxes)},), one per box; got {tuple(np.shape(values))}")
    if not 0 <= iou <= 1:
        raise ValueError(f"iou must be from 0 to 1; got {iou}")
    if not is_tensor(boxes):
        return _compiled_nms(boxes, scores, iou, classes, by_shape)

    torch = namespace(boxes)
    if boxes.device.type == "cpu" or by_shape or len(boxes) <= _MOST_FOR_THE_CPU or not uses_triton(boxes):
        return torch.from_numpy(_compiled_nms(boxes, scores, iou, classes, by_shape)).to(boxes.device)

    from jcpb_yolo.geometry.iou_triton import greedy_nms

    ranking = torch.argsort(-torch.as_tensor(scores, device=boxes.device), stable=True)
    classes = torch.zeros_like(ranking) if classes is None else torch.as_tensor(classes, device=boxes.device)
    return ranking[greedy_nms(boxes[ranking], classes[ranking], iou)]


def index_boxes(boxes: np.ndarray) -> tuple[RTree, np.ndarray, np.ndarray]:
    """A tree over `boxes`, their table in the order of its leaves, and each box's leaf."""
    table = box_table(boxes)
    centre = table[X : X + 2]
    reach = table[REACH_X:]
    tree = build_rtree(np.concatenate([centre - reach, centre + reach]).T)
    leaf_of = np.empty_like(tree.order)
    leaf_of[tree.order] = np.arange(len(boxes))
    return tree, table.take(tree.order, axis=1), leaf_of


def _compiled_nms(boxes: Array, scores: Array, iou: float, classes: Array | None, by_shape: bool) -> np.ndarray:
    ranking = np.argsort(-as_float64(scores), kind="stable")
    groups = np.zeros(len(boxes)) if classes is None else as_float64(classes)
    tree, table, leaf_of = index_boxes(canonical(as_float64(boxes)) if by_shape else as_float64(boxes))
    return ranking[_suppress(tree, table, groups[tree.order], leaf_of[ranking], float(iou), bool(by_shape))]


@kernel
def _suppress(
    tree: RTree, table: np.ndarray, groups: np.ndarray, ranking: np.ndarray, threshold: float, by_shape: bool
) -> np.ndarray:
    """Which ranks are kept. `table` and `groups` are in leaf order; `ranking` lists leaves, best first."""
    total = len(ranking)
    bounds = tree.bounds
    undecided = np.ones(total, np.bool_)
    kept = np.zeros(total, np.bool_)
    stack = np.empty(STACK_SIZE, np.int64)
    found = np.empty(total + 1, np.uint64)
    packed = np.empty((SIN + 1, total))
    overlaps = np.empty(total)
    possible = np.ones(total)
    for rank in range(total):
        leaf = ranking[rank]
        if not undecided[leaf]:
            continue
        undecided[leaf], kept[rank] = False, True
        rivals = 0
        for k in range(
            find_leaves(tree, bounds[0, leaf], bounds[1, leaf], bounds[2, leaf], bounds[3, leaf], stack, found)
        ):
            other = found[k]
            found[rivals] = other
            rivals += undecided[other] & (groups[other] == groups[leaf])
        for row in range(SIN + 1):
            for k in range(rivals):
                packed[row, k] = table[row, found[k]]
        iou_with_all(table, leaf, packed, rivals, overlaps)
        if by_shape:
            for row in range(COS):  # every row but the angle's
                packed[row, :rivals] = table[row, leaf]
            iou_with_all(table, leaf, packed, rivals, possible)
        for k in range(rivals):
            undecided[found[k]] = overlaps[k] <= threshold * possible[k]
    return kept
