"""Anchors with an angle: fitting their shapes to a dataset, and matching objects to them."""

from collections.abc import Sequence

import cv2
import torch
from torch import Tensor

from jcpb_yolo.geometry import rotated_iou
from jcpb_yolo.losses.assigner import Level, best_in_group, cells_inside

_GOOD_FIT = 0.9  # of an object's best anchor's IoU


def fit_shapes(sizes: Tensor, count: int) -> Tensor:
    """`count` typical sizes among `sizes` (N, 2), smallest first, by k-means on their logarithms."""
    points = sizes.clamp(min=1).log().float()
    points = points[points.sum(1).argsort(stable=True)].repeat_interleave(-(-count // len(points)), 0)
    start = (torch.arange(len(points)) * count // len(points)).int()  # equal shares by area, so nothing is random
    until = (cv2.TERM_CRITERIA_MAX_ITER, 100, 0)
    centres = cv2.kmeans(points.numpy(), count, start.numpy()[:, None], until, 1, cv2.KMEANS_USE_INITIAL_LABELS)[2]
    shapes = torch.from_numpy(centres).exp()
    return shapes[shapes.prod(1).argsort(stable=True)]


@torch.no_grad()
def match_angled(
    shapes: Tensor, levels: Sequence[Level], boxes: Tensor, images: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Image, anchor and object of each positive. `shapes` is (levels, anchors a cell, 3): sides and angle.

    An object takes the anchors that fit it best when put on its centre, in the four cells nearest to that centre.
    """
    per_cell = shapes.shape[1]
    objects, anchors = (torch.nn.functional.pad(values, (2, 0)) for values in (boxes[:, 2:], shapes.flatten(0, 1)))
    iou = rotated_iou(objects, anchors)
    fits = (iou >= _GOOD_FIT * iou.amax(1, keepdim=True)).view(len(boxes), *shapes.shape[:2])
    found = []
    first = 0
    for i, level in enumerate(levels):
        target, shape = fits[:, i].nonzero().unbind(1)
        reach = boxes.new_tensor([2 * level.stride, 2 * level.stride, 0]).expand(len(target), 3)
        pair, cell = cells_inside(torch.cat([boxes[target, :2], reach], 1), [level])
        found.append(torch.stack([target[pair], first + cell * per_cell + shape[pair], i * per_cell + shape[pair]]))
        first += level.rows * level.columns * per_cell
    target, anchor, shape = torch.cat(found, 1)
    chosen = best_in_group(iou[target, shape], images[target] * first + anchor, 1)
    return images[target[chosen]], anchor[chosen], target[chosen]
