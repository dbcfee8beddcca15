"""What heads that predict at every cell share."""

import math
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional

from jcpb_yolo.losses.assigner import Level, cell_pairs, marked, with_spare
from jcpb_yolo.nn.heads.base import Gains, Targets

RARE = -math.log(99)  # the logit of 1%, where a focal loss starts


def levels_of(features: list[Tensor], strides: Tensor) -> list[Level]:
    return [Level(x.shape[2], x.shape[3], stride) for x, stride in zip(features, strides.tolist(), strict=True)]


def summed_top_down(layers: nn.ModuleList, maps: list[Tensor]) -> Tensor:
    """The sum of `maps`, finest first, each through its own layer, at the finest one's size."""
    *finer, total = (layer(x) for layer, x in zip(layers, maps, strict=True))
    for x in reversed(finer):
        total = x + functional.interpolate(total, size=x.shape[2:], mode="nearest")
    return total


def cell_table(levels: list[Level], device: torch.device) -> Tensor:
    """(cells, 3): each cell's centre x, centre y and stride. Calls share it, so never change it in place."""
    is_traced = torch.jit.is_tracing() or torch.compiler.is_compiling()  # then the sizes may be symbols
    is_captured = device.type == "cuda" and torch.cuda.is_current_stream_capturing()  # the cache would free its table
    return (_cell_table.__wrapped__ if is_traced or is_captured else _cell_table)(tuple(levels), device)


@lru_cache(maxsize=8)
@torch.inference_mode(False)  # so that training can use a table that val made
def _cell_table(levels: tuple[Level, ...], device: torch.device) -> Tensor:
    tables = []
    for level in levels:
        rows, columns = ((torch.arange(count, device=device).float() + 0.5) * level.stride for count in level[:2])
        y, x = torch.meshgrid(rows, columns, indexing="ij")
        tables.append(torch.stack([x, y, torch.full_like(x, level.stride)], -1).flatten(0, 1))
    return torch.cat(tables)


def as_rows(maps: list[Tensor], anchors: int = 1) -> Tensor:
    """Maps (B, anchors × C, H, W) as float32 rows (B, cells × anchors, C)."""
    rows = torch.cat([x.flatten(2) for x in maps], 2).transpose(1, 2).float()
    return rows if anchors == 1 else rows.reshape(rows.shape[0], -1, int(rows.shape[2]) // anchors)


def unrounded(layer: nn.Module, x: Tensor) -> Tensor:
    """`layer(x)` outside mixed precision, which would round boxes to a pixel or more on large objects."""
    x = x.to(next(layer.parameters()).dtype)
    with full_precision(x):
        return layer(x)


def full_precision(like: Tensor) -> AbstractContextManager[object]:
    """Entering `torch.autocast` costs more than a small layer, so it is done only where needed."""
    kind = like.device.type
    is_mixed = kind != "meta" and torch.is_autocast_enabled(kind)
    return torch.autocast(kind, enabled=False) if is_mixed else nullcontext()


def output_layer(c1: int, c2: int, kernel: int = 3, bias: float = 0.0) -> nn.Conv2d:
    """A convolution that starts by giving about `bias`."""
    layer = nn.Conv2d(c1, c2, kernel, padding=kernel // 2)
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.constant_(layer.get_parameter("bias"), bias)
    return layer


def tower(channels: int, depth: int, normalised: bool) -> nn.Sequential:
    """3×3 convolutions that all levels share, so without BatchNorm."""
    layers: list[nn.Module] = []
    for _ in range(depth):
        conv = nn.Conv2d(channels, channels, 3, padding=1, bias=not normalised)
        nn.init.kaiming_normal_(conv.weight)
        layers += [conv, nn.GroupNorm(channels // 8, channels) if normalised else nn.Identity(), nn.ReLU()]
    return nn.Sequential(*layers)


def pyramid_width(ch: list[int]) -> int:
    if len(set(ch)) > 1:
        raise ValueError(f"its levels share weights, so they need one width, as an FPN row gives; got {ch}")
    return ch[0]


def outside_slivers(targets: Targets, levels: list[Level], batch: int, anchors: int = 1) -> Tensor:
    """(B, cells × anchors): false in the regions that are neither object nor background."""
    cells = sum(rows * columns for rows, columns, _ in levels)
    pairs = cell_pairs(with_spare(targets.ignored_boxes), levels, targets.ignored_room)
    image = functional.pad(targets.ignored_images, [0, 1])[pairs.box]
    counted = ~marked(image * cells + pairs.cell, pairs.is_inside, batch * cells).view(batch, cells)
    return counted[..., None].expand(-1, -1, anchors).flatten(1).clone()


def focal_loss(logits: Tensor, counted: Tensor, positives: tuple[Tensor, Tensor, Tensor], gains: Gains) -> Tensor:
    """Per positive, over the `counted` rows of `logits` (B, A, classes). `positives` are image, row and class."""
    from torchvision.ops import sigmoid_focal_loss  # slow to import, and the JCPB head doesn't need it

    wanted = torch.zeros_like(logits)
    wanted[positives] = 1
    weights = gains.per_class(counted.index_put(positives[:2], counted.new_ones(())))
    return gains.cls * (sigmoid_focal_loss(logits, wanted) * weights).sum() / max(len(positives[0]), 1)
