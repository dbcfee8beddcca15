"""CenterNet's targets and loss."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from jcpb_yolo.losses.assigner import Level, at_least, best_in_group, box_frame, cells_inside

_SIGMAS_PER_SIDE = 6
_LEAST_REGRESSED = 0.3  # of a peak's heat


class Spread(NamedTuple):
    """One entry per object and cell inside it."""

    image: Tensor
    cell: Tensor
    target: Tensor
    heat: Tensor  # exactly 1 at the object's peak
    weight: Tensor  # in the box losses; an object's add up to 1


@torch.no_grad()
def spread_heat(cells: Tensor, level: Level, boxes: Tensor, images: Tensor) -> Spread:
    """A Gaussian on each object, turned and stretched as it is."""
    reach = at_least(boxes, 3 * level.stride)
    target, cell = cells_inside(reach, [level])
    offset = box_frame(cells[cell, :2], reach[target]) / reach[target, 2:4]
    heat = (-(offset * _SIGMAS_PER_SIDE).square().sum(1) / 2).exp().clamp(max=0.999)
    heat[best_in_group(heat, target, 1)] = 1
    image = images[target]
    weight = torch.zeros_like(heat)
    hottest = best_in_group(heat, image * len(cells) + cell, 1)
    weight[hottest] = (heat * (heat >= _LEAST_REGRESSED))[hottest]
    total = weight.new_zeros(len(boxes)).index_add(0, target, weight)
    return Spread(image, cell, target, heat, weight / total[target].clamp(min=1e-6))


def heatmap_loss(logits: Tensor, spread: Spread, classes: Tensor) -> Tensor:
    """CornerNet's focal loss for each of `logits` (B, cells, classes): misses near a peak cost less."""
    index = (spread.image * logits.shape[1] + spread.cell) * logits.shape[2] + classes[spread.target]
    heat = logits.new_zeros(logits.numel()).scatter_reduce(0, index, spread.heat, "amax").view(logits.shape)
    score = logits.sigmoid()
    at_peak = -((1 - score) ** 2) * functional.logsigmoid(logits)
    return torch.where(heat == 1, at_peak, -((1 - heat) ** 4) * score**2 * functional.logsigmoid(-logits))
