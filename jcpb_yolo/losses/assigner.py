"""Which cells learn which object. Cost follows the (object, cell inside it) pairs, never objects × cells.

JCPB's assignment has fixed shapes and reads nothing back, so that a GPU can replay it as a graph.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from jcpb_yolo.geometry import enclosing_boxes, rotated_iou
from jcpb_yolo.geometry.boxes import turned
from jcpb_yolo.losses.upright import bounds_along, label_weights

_SCORE_POWER, _IOU_POWER = 0.5, 6.0  # YOLO's alignment metric
_CENTRE_STRIDES, _MOST_STRIDES = 1.5, 8  # FCOS's centre sampling, and the range of each level


class Level(NamedTuple):
    """One feature map. Cells are numbered row by row, level after level."""

    rows: int
    columns: int
    stride: float


class CellPairs(NamedTuple):
    """Slots for the cells under each box's upright bounds, box after box."""

    box: Tensor
    cell: Tensor
    is_inside: Tensor  # the cell's centre lies in the box; false in a spare slot


class Objects(NamedTuple):
    """A batch's, with at least one box, which may lie outside the images."""

    boxes: Tensor  # (N, 5)
    classes: Tensor
    images: Tensor
    pairs: CellPairs
    slack: Tensor | None = None  # above 0 for an upright label

    def as_labelled(self, predicted: Tensor, target: Tensor) -> Tensor:
        """Boxes (M, 5) as their objects' labels would show them: for an upright one, only their bounds."""
        if self.slack is None:
            return predicted
        return bounds_along(predicted, self.boxes[target]).where(self.slack[target, None] > 0, predicted)

    def iou(self, predicted: Tensor, target: Tensor) -> Tensor:
        return rotated_iou(self.as_labelled(predicted, target), self.boxes[target], aligned=True)

    def weighted(self, weights: Tensor, target: Tensor) -> Tensor:
        return weights if self.slack is None else weights * label_weights(self.slack[target])


class Assignment(NamedTuple):
    """One entry per positive cell."""

    image: Tensor
    cell: Tensor
    target: Tensor  # index of its object
    score: Tensor  # what its class score should be


def at_least(boxes: Tensor, side: float) -> Tensor:
    """Boxes (..., 5) with no side under `side`, so that a thin object still covers some cells."""
    return torch.cat([boxes[..., :2], boxes[..., 2:4].clamp(min=side), boxes[..., 4:]], -1)


def box_frame(points: Tensor, boxes: Tensor) -> Tensor:
    """Points (..., 2) measured from their boxes' centres, along and across them."""
    return turned(points - boxes[..., :2], -boxes[..., 4])


def widened(boxes: Tensor, levels: Sequence[Level]) -> Tensor:
    """The boxes whose cells an object may take."""
    return at_least(boxes, 2 * min(level.stride for level in levels))


def with_spare(boxes: Tensor) -> Tensor:
    """`boxes` and one that covers no cell, so that an index into them always exists."""
    spare = boxes.new_ones(1, 5)
    spare[:, :2] = -1000.0
    return torch.cat([boxes, spare])


def count_cells(boxes: Tensor, levels: Sequence[Level]) -> int:
    """The slots that `cell_pairs` needs, with a margin for another device's rounding."""
    return int(1.01 * _spans(boxes, levels)[1].prod(-1).sum()) + 1


def cell_pairs(boxes: Tensor, levels: Sequence[Level], room: int | None = None) -> CellPairs:
    """For one box or more, in `room` slots; by default as many as they need."""
    start, span = (values.flatten(0, 1) for values in _spans(boxes, levels))
    counts = span[:, 0] * span[:, 1]
    ends = counts.cumsum(0)
    slot = torch.arange(int(ends[-1]) + 1 if room is None else room, device=boxes.device)
    group = torch.searchsorted(ends, slot, right=True).clamp(max=len(ends) - 1)  # a box on a level
    box = group // len(levels)
    level = group % len(levels)
    nth = slot - (ends - counts)[group]
    across = span[group, 0].clamp(min=1)
    place = start[group] + torch.stack([nth % across, nth // across], 1)

    rows, columns, strides = (filled(values, boxes) for values in zip(*levels, strict=True))
    sizes = (rows * columns).long()
    own = boxes[box]
    offset = box_frame((place + 0.5) * strides[level, None], own)
    is_inside = (2 * offset.abs() <= own[:, 2:4]).all(1) & (slot < ends[-1])
    cell = (sizes.cumsum(0) - sizes)[level] + place[:, 1] * columns.long()[level] + place[:, 0]
    return CellPairs(box, cell * is_inside, is_inside)


def cells_inside(boxes: Tensor, levels: Sequence[Level]) -> tuple[Tensor, Tensor]:
    """Every (box index, cell index) pair whose cell centre lies in the box."""
    pairs = cell_pairs(with_spare(boxes), levels)
    return pairs.box[pairs.is_inside], pairs.cell[pairs.is_inside]


def _spans(boxes: Tensor, levels: Sequence[Level]) -> tuple[Tensor, Tensor]:
    """(N, levels, 2): the first column and row under each box's upright bounds, and how many there are."""
    rows, columns, strides = (filled(values, boxes) for values in zip(*levels, strict=True))
    bounds = enclosing_boxes(boxes)[:, None] / strides[:, None]
    start = (bounds[..., :2] - 0.5).ceil().clamp(min=0)
    stop = torch.minimum((bounds[..., 2:] + 0.5).floor(), torch.stack([columns, rows], 1))
    return start.long(), (stop - start).clamp(min=0).long()


def filled(values: Sequence[float], like: Tensor) -> Tensor:
    """`values` as a vector, filled on the device: a graph can't copy from the host."""
    return torch.cat([like.new_full((1,), value) for value in values])


def marked(indices: Tensor, counts: Tensor, size: int) -> Tensor:
    """(size,): true at those `indices` where `counts` is."""
    return counts.new_zeros(size, dtype=torch.float32).scatter_reduce_(0, indices, counts.float(), "amax") > 0


def _winners(merit: Tensor, competes: Tensor, places: Tensor, size: int) -> Tensor:
    """Which entries take their place, of `size`: that of the most `merit`, and of equals the first."""
    for key in (merit, -torch.arange(len(merit), device=merit.device).to(merit.dtype)):
        key = key.where(competes, -torch.inf)
        most = key.new_full((size,), -torch.inf).scatter_reduce_(0, places, key, "amax")
        competes = competes & (key == most[places])
    return competes


def best_in_group(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """Indices of the `count` largest values of each group."""
    order = values.argsort(descending=True, stable=True)
    order = order[groups[order].argsort(stable=True)]
    sorted_groups = groups[order]
    rank = torch.arange(len(order), device=order.device) - torch.searchsorted(sorted_groups, sorted_groups)
    return order[rank < count]


def maximum_in_group(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """For each of the non-negative `values`, the largest of its group. There are `count` groups."""
    return values.new_zeros(count).scatter_reduce(0, groups, values, "amax")[groups]


@torch.no_grad()
def assign(
    logits: Tensor, predicted: Tensor, objects: Objects, top_k: int, keep: int | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Give each object its `top_k` best-aligned cells; a cell that several want goes to the one it fits best.

    `logits` is (B, A, classes) and `predicted` (B, A, 5). With `keep`, an object then holds on to only that many cells.
    Returns tables (N, top_k): each cell, whether it is taken, and what its class score should be.
    """
    (target, cell, is_inside) = objects.pairs
    (batch, cells, _) = logits.shape
    image = objects.images[target]
    iou = objects.iou(predicted[image, cell], target)
    alignment = logits[image, cell, objects.classes[target]].float().sigmoid() ** _SCORE_POWER * iou**_IOU_POWER

    order = alignment.where(is_inside, -1.0).argsort(descending=True, stable=True)
    order = order[target[order].argsort(stable=True)]
    each = torch.arange(len(objects.boxes), device=target.device)
    slots = torch.searchsorted(target, each)[:, None] + torch.arange(top_k, device=target.device)
    best = order[slots.clamp(max=len(order) - 1)]
    is_taken = is_inside[best] & (target[best] == each[:, None]) & (slots < len(order))
    cell = cell[best]
    iou = iou[best]
    alignment = alignment[best]

    places = (objects.images[:, None] * cells + cell).flatten()
    is_taken = _winners(iou.flatten(), is_taken.flatten(), places, batch * cells).view_as(is_taken)
    if keep and keep < top_k:
        is_taken = is_taken & (is_taken.cumsum(1) <= keep)
    iou = iou.where(is_taken, 0.0)
    alignment = alignment.where(is_taken, 0.0)
    return cell, is_taken, alignment / alignment.amax(1, keepdim=True).clamp(min=1e-30) * iou.amax(1, keepdim=True)


@torch.no_grad()
def assign_by_overlap(chosen: Tensor, predicted: Tensor, objects: Objects, cells: int) -> tuple[Tensor, Tensor]:
    """Give each of the `chosen` (B, K) of an image's `cells` the object around it that its box (B, K, 5) fits best.

    Returns (B, K): the object's index, and the IoU, which is 0 where there is none.
    """
    (target, cell, is_inside) = objects.pairs
    (batch, count) = chosen.shape
    ranks = torch.arange(count, device=chosen.device).expand(batch, -1)
    image = objects.images[target]
    rank = chosen.new_full((batch, cells), -1).scatter_(1, chosen, ranks)[image, cell]
    competes = is_inside & (rank >= 0)
    places = image * count + rank.clamp(min=0)
    iou = objects.iou(predicted.flatten(0, 1)[places], target)
    wins = _winners(iou, competes, places, batch * count)
    best_target = target.new_zeros(batch * count).scatter_reduce_(0, places, target * wins, "amax")
    best_iou = iou.new_zeros(batch * count).scatter_reduce_(0, places, iou * wins, "amax")
    return best_target.view_as(chosen), best_iou.view_as(chosen)


@torch.no_grad()
def assign_by_centre(cells: Tensor, levels: Sequence[Level], boxes: Tensor, images: Tensor) -> Assignment:
    """FCOS's rule, with centreness as the score. `cells` (A, 3) holds each cell's centre and stride.

    A cell near an object's centre takes it if its level suits the distance to the far edge; the smallest object wins.
    """
    finest = cells[:, 2].min().item()
    coarsest = cells[:, 2].max().item()
    reach = at_least(boxes, 1.5 * finest)
    target, cell = cells_inside(reach, levels)
    offset = box_frame(cells[cell, :2], reach[target]).abs()
    half = reach[target, 2:4] / 2
    stride = cells[cell, 2]
    far_edge = (half + offset).amax(1) / stride
    suits = ((far_edge > _MOST_STRIDES / 2) | (stride == finest)) & ((far_edge <= _MOST_STRIDES) | (stride == coarsest))
    chosen = (suits & (offset.amax(1) < _CENTRE_STRIDES * stride)).nonzero()[:, 0]
    image = images[target]
    chosen = chosen[best_in_group(-half[chosen].prod(1), (image * len(cells) + cell)[chosen], 1)]
    centreness = ((half - offset) / (half + offset))[chosen].clamp(min=0).prod(1).sqrt()
    return Assignment(image[chosen], cell[chosen], target[chosen], centreness)
