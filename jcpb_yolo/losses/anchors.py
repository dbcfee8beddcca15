"""Upright anchors, matched to the upright boxes around objects. Cost follows the pairs that can overlap enough."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from jcpb_yolo.geometry import enclosing_boxes
from jcpb_yolo.losses.assigner import Level, best_in_group, cells_inside, filled, maximum_in_group

Shapes = list[tuple[float, float]]


class AnchorMatch(NamedTuple):
    """One entry per positive anchor."""

    image: Tensor
    anchor: Tensor
    target: Tensor
    near: tuple[Tensor, Tensor]  # image and anchor of all that are too close to an object to be background


def anchor_sizes(sides: Sequence[float]) -> Shapes:
    """Widths and heights, in strides, of squares with these `sides` reshaped to 1:2, 1:1 and 2:1."""
    return [(side * ratio**0.5, side / ratio**0.5) for ratio in (0.5, 1, 2) for side in sides]


def anchor_table(cells: Tensor, shapes: Shapes) -> Tensor:
    """(cells × shapes, 4): centre and size. `cells` holds centre and stride."""
    sizes = cells[:, None, 2:] * filled([side for shape in shapes for side in shape], cells).view(-1, 2)
    return torch.cat([cells[:, None, :2].expand_as(sizes), sizes], -1).flatten(0, 1)


@torch.no_grad()
def match_anchors(
    anchors: Tensor, levels: Sequence[Level], boxes: Tensor, images: Tensor, positive: float, negative: float
) -> AnchorMatch:
    """An anchor is positive from an IoU of `positive`, or as an object's best, and background under `negative`."""
    bounds = enclosing_boxes(boxes)
    sizes = bounds[:, 2:] - bounds[:, :2]
    target, anchor = _candidates(anchors, levels, boxes[:, :2], sizes, negative)
    own, other = anchors[anchor], sizes[target]
    reach = (own[:, 2:] + other) / 2 - (own[:, :2] - boxes[target, :2]).abs()
    shared = torch.minimum(reach.clamp(min=0), torch.minimum(own[:, 2:], other)).prod(1)
    iou = shared / (own[:, 2:].prod(1) + other.prod(1) - shared)

    is_best = iou >= maximum_in_group(iou, target, len(boxes)) * (1 - 1e-5)
    chosen = ((iou >= positive) | is_best).nonzero()[:, 0]
    image = images[target]
    chosen = chosen[best_in_group((iou + is_best)[chosen], (image * len(anchors) + anchor)[chosen], 1)]
    near = (iou >= negative) | is_best
    return AnchorMatch(image[chosen], anchor[chosen], target[chosen], (image[near], anchor[near]))


def _candidates(
    anchors: Tensor, levels: Sequence[Level], centres: Tensor, sizes: Tensor, least_iou: float
) -> tuple[Tensor, Tensor]:
    """The (object, anchor) pairs that might reach `least_iou`, and always those at the object's centre."""
    per_cell = len(anchors) // sum(rows * columns for rows, columns, _ in levels)
    targets = []
    indices = []
    first = 0
    area = sizes.prod(1)
    for i, level in enumerate(levels):
        shapes = anchors[first : first + per_cell, 2:]
        large_enough = (area >= least_iou * shapes.prod(1).min()) | (i == 0)
        small_enough = (area * least_iou <= shapes.prod(1).max()) | (i == len(levels) - 1)
        own = (large_enough & small_enough).nonzero()[:, 0]
        size = sizes[own, None]
        reach = (size + shapes - 2 * least_iou * torch.maximum(size, shapes)).amax(1).clamp(min=level.stride)
        target, cell = cells_inside(torch.cat([centres[own], reach, torch.zeros_like(reach[:, :1])], 1), [level])
        targets.append(own[target].repeat_interleave(per_cell))
        indices.append((first + cell[:, None] * per_cell + torch.arange(per_cell, device=cell.device)).flatten())
        first += level.rows * level.columns * per_cell
    return torch.cat(targets), torch.cat(indices)


def sample(is_positive: Tensor, is_negative: Tensor, count: int, positive_share: float) -> tuple[Tensor, Tensor]:
    """Random indices (B, count) into masks (B, N), with at most that share of positives, and which of them are real."""
    count = min(count, is_positive.shape[1])
    luck = 1 - torch.rand_like(is_positive, dtype=torch.float32)
    lucky = (luck * is_positive).topk(max(int(count * positive_share), 1), dim=1).indices
    is_taken = torch.zeros_like(is_positive).scatter(1, lucky, True) & is_positive
    priority, indices = (2 * is_taken + luck * is_negative).topk(count, dim=1)
    return indices, priority > 0
