"""Rotated RoIAlign, as `grid_sample`, which exports."""

from itertools import product

import torch
from torch import Tensor
from torch.nn import functional

from jcpb_yolo.nn.sampling import sample

_CELLS_ACROSS = 14  # a region is read from the finest level on which it spans under twice this many cells


def rotated_roi_align(
    maps: list[Tensor], strides: list[float], boxes: Tensor, size: int = 7, samples: int = 2
) -> Tensor:
    """Regions `boxes` (B, R, 5) of a pyramid, each turned upright: (B, R, C, size, size).

    Each level's stride is twice the one before. At angle 0 this is torchvision's `roi_align(aligned=True)`.
    """
    # One tall picture of all the levels, so that no shape depends on which level a region takes.
    atlas = torch.cat([functional.pad(x, [0, maps[0].shape[3] - x.shape[3]]) for x in maps], 2).float()
    extents = torch.stack([extent_of(x) for x in maps])
    tops = extents[:, 1].cumsum(0) - extents[:, 1]
    side = (boxes[..., 2] * boxes[..., 3]).clamp(min=1).sqrt()
    level = (side / (_CELLS_ACROSS * strides[0])).log2().floor().clamp(0, len(maps) - 1).long()
    extent = extents[level][:, :, None]
    origin = functional.pad(tops[level][..., None, None], [1, 0])
    scaled = boxes[..., None, :4] / boxes.new_tensor(strides)[level][..., None, None]
    cos, sin = boxes[..., 4:].cos(), boxes[..., 4:].sin()

    bins = torch.arange(size * size, device=boxes.device)
    total = torch.zeros((), device=boxes.device)
    for right, down in product([(i + 0.5) / samples for i in range(samples)], repeat=2):
        along = ((bins % size + right) / size - 0.5) * scaled[..., 2]
        across = ((bins // size + down) / size - 0.5) * scaled[..., 3]
        points = scaled[..., :2] + torch.stack([along * cos - across * sin, along * sin + across * cos], -1) - 0.5
        is_inside = ((points >= -1) & (points <= extent)).float().amin(-1, keepdim=True)
        grid = (torch.minimum(points.clamp(min=0), extent - 1) + origin + 0.5) / extent_of(atlas) * 2 - 1
        total = total + sample(atlas, torch.where(is_inside > 0, grid, -9.0))
    pooled = (total / samples**2).transpose(1, 2)
    return pooled.reshape(boxes.shape[0], boxes.shape[1], int(atlas.shape[1]), size, size)


def extent_of(x: Tensor) -> Tensor:
    """Width and height as a tensor, which follows the input's size in an export."""
    return torch.stack([torch.ones_like(line, dtype=torch.float32).sum() for line in (x[0, 0, 0], x[0, 0, :, 0])])
