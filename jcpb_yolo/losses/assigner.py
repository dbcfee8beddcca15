"""Which cells learn which object. Cost follows the (object, cell inside it) pairs, never objects × cells."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from jcpb_yolo.geometry import enclosing_boxes, rotated_iou
from jcpb_yolo.geometry.boxes import turned

_SCORE_POWER, _IOU_POWER = 0.5, 6.0  # YOLO's alignment metric
_CENTRE_STRIDES, _MOST_STRIDES = 1.5, 8  # FCOS's centre sampling, and the range of each level


class Level(NamedTuple):
    """One feature map. Cells are numbered row by row, level after level."""

    rows: int
    columns: int
    stride: float


class Assignment(NamedTuple):
    """One entry per positive cell."""

    image: Tensor
    cell: Tensor
    target: Tensor  # index of its object
    score: Tensor  # what its class score should be


def covering(boxes: Tensor, side: float) -> Tensor:
    """Boxes (..., 5) with no side under `side`, so that a thin object still covers some cells."""
    return torch.cat([boxes[..., :2], boxes[..., 2:4].clamp(min=side), boxes[..., 4:]], -1)


def box_frame(points: Tensor, boxes: Tensor) -> Tensor:
    """Points (..., 2) measured from their boxes' centres, along and across them."""
    return turned(points - boxes[..., :2], -boxes[..., 4])


def cells_inside(boxes: Tensor, levels: Sequence[Level]) -> tuple[Tensor, Tensor]:
    """Every (box index, cell index) pair whose cell centre lies in the box."""
    bounds = enclosing_boxes(boxes)
    box_indices, cell_indices, first_cell = [], [], 0
    for rows, columns, stride in levels:
        start = (bounds[:, :2] / stride - 0.5).ceil().clamp(min=0)
        stop = torch.minimum((bounds[:, 2:] / stride + 0.5).floor(), boxes.new_tensor([columns, rows]))
        start, span = start.long(), (stop - start).clamp(min=0).long()
        counts = span[:, 0] * span[:, 1]
        box = torch.repeat_interleave(counts)
        nth = torch.arange(len(box), device=boxes.device) - (counts.cumsum(0) - counts)[box]
        column, row = start[box, 0] + nth % span[box, 0], start[box, 1] + nth // span[box, 0]
        own = boxes[box]
        inside = (2 * box_frame((torch.stack([column, row], 1) + 0.5) * stride, own).abs() <= own[:, 2:4]).all(1)
        box_indices.append(box[inside])
        cell_indices.append((first_cell + row * columns + column)[inside])
        first_cell += rows * columns
    return torch.cat(box_indices), torch.cat(cell_indices)


def _cells_near(boxes: Tensor, levels: Sequence[Level]) -> tuple[Tensor, Tensor]:
    return cells_inside(covering(boxes, 2 * min(level.stride for level in levels)), levels)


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
    logits: Tensor,
    predicted: Tensor,
    levels: Sequence[Level],
    boxes: Tensor,
    classes: Tensor,
    images: Tensor,
    top_k: int,
    keep: int | None = None,
) -> Assignment:
    """Give each object its `top_k` best-aligned cells; a cell that several want goes to the one it fits best.

    With `keep`, an object then holds on to only that many of its cells.
    `logits` is (B, A, classes) and `predicted` (B, A, 5). `boxes` (N, 5), `classes` and `images` (N,) are the objects.
    """
    target, cell = _cells_near(boxes, levels)
    image = images[target]
    iou = rotated_iou(predicted[image, cell], boxes[target], aligned=True)
    alignment = logits[image, cell, classes[target]].float().sigmoid() ** _SCORE_POWER * iou**_IOU_POWER

    chosen = best_in_group(alignment, target, top_k)
    chosen = chosen[best_in_group(iou[chosen], (image * predicted.shape[1] + cell)[chosen], 1)]
    if keep and keep < top_k:
        chosen = chosen[best_in_group(alignment[chosen], target[chosen], keep)]
    image, cell, target, iou, alignment = (values[chosen] for values in (image, cell, target, iou, alignment))
    best_alignment, best_iou = (maximum_in_group(values, target, len(boxes)) for values in (alignment, iou))
    return Assignment(image, cell, target, alignment / best_alignment.clamp(min=1e-30) * best_iou)


@torch.no_grad()
def assign_by_overlap(
    cells: Tensor, predicted: Tensor, levels: Sequence[Level], boxes: Tensor, images: Tensor
) -> Assignment:
    """Give each of `cells` (B, K) the object around it that its box in `predicted` (B, K, 5) fits best.

    The result's `cell` counts along K, and its `score` is the IoU.
    """
    batch, count = cells.shape
    places = cells.new_full((batch, sum(level.rows * level.columns for level in levels)), -1)
    places.scatter_(1, cells, torch.arange(count, device=cells.device).expand(batch, -1))
    target, cell = _cells_near(boxes, levels)
    place = places[images[target], cell]
    target, place = target[place >= 0], place[place >= 0]
    image = images[target]
    iou = rotated_iou(predicted[image, place], boxes[target], aligned=True)
    chosen = best_in_group(iou, image * count + place, 1)
    return Assignment(image[chosen], place[chosen], target[chosen], iou[chosen])


@torch.no_grad()
def assign_by_centre(cells: Tensor, levels: Sequence[Level], boxes: Tensor, images: Tensor) -> Assignment:
    """FCOS's rule, with centreness as the score. `cells` (A, 3) holds each cell's centre and stride.

    A cell near an object's centre takes it if its level suits the distance to the far edge; the smallest object wins.
    """
    finest, coarsest = cells[:, 2].min().item(), cells[:, 2].max().item()
    reach = covering(boxes, 1.5 * finest)
    target, cell = cells_inside(reach, levels)
    offset, half, stride = box_frame(cells[cell, :2], reach[target]).abs(), reach[target, 2:4] / 2, cells[cell, 2]
    far_edge = (half + offset).amax(1) / stride
    suits = ((far_edge > _MOST_STRIDES / 2) | (stride == finest)) & ((far_edge <= _MOST_STRIDES) | (stride == coarsest))
    chosen = (suits & (offset.amax(1) < _CENTRE_STRIDES * stride)).nonzero()[:, 0]
    image = images[target]
    chosen = chosen[best_in_group(-half[chosen].prod(1), (image * len(cells) + cell)[chosen], 1)]
    centreness = ((half - offset) / (half + offset))[chosen].clamp(min=0).prod(1).sqrt()
    return Assignment(image[chosen], cell[chosen], target[chosen], centreness)
