"""A packed R-tree over upright boxes, so that only neighbours are ever compared, however sizes are spread."""

import math
from typing import NamedTuple

import numpy as np

from jcpb_yolo.geometry.jit import kernel

FAN_OUT = 16
STACK_SIZE = 16 * FAN_OUT  # enough for 16 levels


class RTree(NamedTuple):
    order: np.ndarray  # leaf -> index of the caller's box
    bounds: np.ndarray  # (4, nodes): x0, y0, x1, y1; the leaves, then each level above, padded to whole families
    first_child: np.ndarray  # per node; -1 for leaves


def build_rtree(bounds: np.ndarray) -> RTree:
    """Index upright boxes (N, 4) by sort-tile-recursive packing."""
    order = np.argsort(bounds[:, 0] + bounds[:, 2])
    strip = np.empty(len(order), np.uint16)  # 16 bits, which NumPy sorts by radix
    strip[order] = np.arange(len(order)) // (FAN_OUT * max(math.ceil(math.sqrt(len(order) / FAN_OUT)), 1))
    order = np.argsort(bounds[:, 1] + bounds[:, 3])
    order = order[np.argsort(strip[order], kind="stable")]
    return RTree(order, *_pack(np.ascontiguousarray(bounds[order])))


@kernel
def _pack(leaves: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    capacity = len(leaves) + len(leaves) // (FAN_OUT - 1) + STACK_SIZE + FAN_OUT
    bounds = np.empty((4, capacity))
    bounds[:2], bounds[2:] = 1e300, -1e300  # inside out, so padding touches nothing
    bounds[:, : len(leaves)] = leaves.T
    first_child = np.full(capacity, -1)
    start = 0
    count = max(len(leaves), 1)
    while True:
        families = (count + FAN_OUT - 1) // FAN_OUT
        above = start + families * FAN_OUT
        for family in range(families):
            node = above + family
            child = start + family * FAN_OUT
            first_child[node] = child
            for side in range(2):
                bounds[side, node] = bounds[side, child : child + FAN_OUT].min()
                bounds[side + 2, node] = bounds[side + 2, child : child + FAN_OUT].max()
        if families == 1:
            return bounds, first_child[: above + 1]
        start, count = above, families


@kernel
def find_leaves(tree: RTree, x0: float, y0: float, x1: float, y1: float, stack: np.ndarray, found: np.ndarray) -> int:
    """Put the leaves that overlap the window into `found`, which has a spare slot, and return their number."""
    bounds, first_child = tree.bounds, tree.first_child
    stack[0] = first_child[-1]
    depth = 1
    count = 0
    while depth:
        depth -= 1
        first = np.uint64(stack[depth])
        at_leaves = first_child[first] < 0
        for offset in range(FAN_OUT):
            node = first + np.uint64(offset)
            hit = (bounds[0, node] < x1) & (bounds[1, node] < y1) & (bounds[2, node] > x0) & (bounds[3, node] > y0)
            if at_leaves:
                found[count] = node
                count += hit
            else:
                stack[depth] = first_child[node]
                depth += hit
    return count
