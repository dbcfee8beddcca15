"""Reading feature maps between their pixels, with a gradient that every device computes, and computes repeatably.

torch's own gradient is missing on Apple GPUs before 2026. On CUDA its additions come in any order, so no run repeats.
"""

from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_STEPS = 2.0**36  # of the largest gradient, when summed as integers; 2²⁶ of those still fit into 64 bits


def sample(maps: Tensor, grid: Tensor) -> Tensor:
    """`grid_sample`, bilinear and with zeros outside. No gradient reaches `grid`."""
    must_repeat = maps.is_cuda and torch.backends.cudnn.deterministic
    if maps.requires_grad and (must_repeat or maps.is_mps):
        return _Sampling.apply(maps, grid.detach())
    return functional.grid_sample(maps, grid.detach(), align_corners=False)


def maps_gradient(gradient: Tensor, grid: Tensor, height: int, width: int, as_integers: bool) -> Tensor:
    """Each sample's `gradient` (B, C, rows, columns), spread over the four pixels that it was read from.

    A sum of integers is the same in any order.
    """
    batch, channels = gradient.shape[:2]
    rows = gradient.permute(0, 2, 3, 1).reshape(-1, channels).float()
    unit = (rows.abs().amax() / _STEPS).clamp(min=torch.finfo(torch.float32).tiny)  # it carries any NaN to the result
    rows = rows / unit
    x = ((grid[..., 0].flatten(1) + 1) * width - 1) / 2
    y = ((grid[..., 1].flatten(1) + 1) * height - 1) / 2
    first_pixel = torch.arange(batch, device=grid.device)[:, None] * (height * width)
    total = rows.new_zeros(batch * height * width, channels, dtype=torch.int64 if as_integers else torch.float32)
    for column, line in product((x.floor(), x.floor() + 1), (y.floor(), y.floor() + 1)):
        is_inside = (column >= 0) & (column < width) & (line >= 0) & (line < height)
        weight = ((1 - (x - column).abs()) * (1 - (y - line).abs())).where(is_inside, 0.0)
        pixel = first_pixel + (line.long() * width + column.long()).where(is_inside, 0)
        total.index_add_(0, pixel.flatten(), (rows * weight.view(-1, 1)).to(total.dtype))
    return (total * unit).view(batch, height, width, channels).permute(0, 3, 1, 2)


class _Sampling(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, grid: Tensor) -> Tensor:
        context.save_for_backward(grid)
        context.size = maps.shape[2:]
        return functional.grid_sample(maps, grid, align_corners=False)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (grid,) = context.saved_tensors
        height, width = context.size
        return maps_gradient(gradient, grid, height, width, as_integers=not grid.is_mps), None
