"""Task-aligned assignment on exact IoU. Cost follows the (object, cell inside it) pairs, never objects × cells."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from jcpb_yolo.geometry import enclosing_boxes, rotated_iou

_SCORE_POWER, _IOU_POWER = 0.5, 6.0  # YOLO's alignment metric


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


def cells_inside(boxes: Tensor, levels: Sequence[Level]) -> tuple[Tensor, Tensor]:
    """Every (box index, cell index) pair whose cell centre lies in the box."""
    bounds, cos, sin = enclosing_boxes(boxes), boxes[:, 4].cos(), boxes[:, 4].sin()
    box_indices, cell_indices, first_cell = [], [], 0
    for rows, columns, stride in levels:
        start = (bounds[:, :2] / stride - 0.5).ceil().clamp(min=0)
        stop = torch.minimum((bounds[:, 2:] / stride + 0.5).floor(), boxes.new_tensor([columns, rows]))
        start, span = start.long(), (stop - start).clamp(min=0).long()
        counts = span[:, 0] * span[:, 1]
        box = torch.repeat_interleave(counts)
        nth = torch.arange(len(box), device=boxes.device) - (counts.cumsum(0) - counts)[box]
        column, row = start[box, 0] + nth % span[box, 0], start[box, 1] + nth // span[box, 0]
        dx, dy = (column + 0.5) * stride - boxes[box, 0], (row + 0.5) * stride - boxes[box, 1]
        along, across = dx * cos[box] + dy * sin[box], dy * cos[box] - dx * sin[box]
        inside = (2 * along.abs() <= boxes[box, 2]) & (2 * across.abs() <= boxes[box, 3])
        box_indices.append(box[inside])
        cell_indices.append((first_cell + row * columns + column)[inside])
        first_cell += rows * columns
    return torch.cat(box_indices), torch.cat(cell_indices)


def _best_in_group(values: Tensor, groups: Tensor, count: int) -> Tensor:
    """Indices of the `count` largest values of each group."""
    order = values.argsort(descending=True, stable=True)
    order = order[groups[order].argsort(stable=True)]
    sorted_groups = groups[order]
    rank = torch.arange(len(order), device=order.device) - torch.searchsorted(sorted_groups, sorted_groups)
    return order[rank < count]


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
    reach = boxes.clone()
    reach[:, 2:4].clamp_(min=2 * min(level.stride for level in levels))  # a thin object still covers some cells
    target, cell = cells_inside(reach, levels)
    image = images[target]
    iou = rotated_iou(predicted[image, cell], boxes[target], aligned=True)
    alignment = logits[image, cell, classes[target]].float().sigmoid() ** _SCORE_POWER * iou**_IOU_POWER

    chosen = _best_in_group(alignment, target, top_k)
    chosen = chosen[_best_in_group(iou[chosen], (image * predicted.shape[1] + cell)[chosen], 1)]
    if keep and keep < top_k:
        chosen = chosen[_best_in_group(alignment[chosen], target[chosen], keep)]
    image, cell, target, iou, alignment = (values[chosen] for values in (image, cell, target, iou, alignment))

    def best_of_object(values: Tensor) -> Tensor:
        return values.new_zeros(len(boxes)).scatter_reduce(0, target, values, "amax")[target]

    score = alignment / best_of_object(alignment).clamp(min=1e-30) * best_of_object(iou)
    return Assignment(image, cell, target, score)
