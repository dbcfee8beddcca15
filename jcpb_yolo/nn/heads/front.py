"""Which of a box's four edges is its front.

A map says where things look like a front or a back, which is the same however an object is turned, and so is
learned from few examples. Each box reads it just inside its edges. The answer is the expected direction: it doesn't
depend on how the box is written, has no jump on the circle, and shortens where the front is in doubt.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from ultralytics.nn.modules import Conv

from jcpb_yolo.nn.roi_align import extent_of

_CHANNELS = 16
_REACH = 0.35  # from the centre, in sides


class Front(nn.Module):
    def __init__(self, ch: list[int]) -> None:
        super().__init__()
        self.reduce = nn.ModuleList(Conv(c, _CHANNELS, 1) for c in ch)
        self.out = nn.Sequential(Conv(_CHANNELS, _CHANNELS, 3), nn.Conv2d(_CHANNELS, 2, 1))

    def forward(self, maps: list[Tensor], stride: float, boxes: Tensor) -> Tensor:
        """Logits (B, A, 4) for the edges of `boxes` (B, A, 5), clockwise from the one that θ points at."""
        *finer, fused = (reduce(x) for reduce, x in zip(self.reduce, maps, strict=True))
        for x in reversed(finer):
            fused = x + functional.interpolate(fused, size=x.shape[2:], mode="nearest")
        looks = self.out(fused).float()
        normals = edge_normals(boxes)
        points = boxes[..., None, :2] + normals * (_REACH * boxes[..., [2, 3, 2, 3], None])
        grid = points * (2 / stride / extent_of(looks)) - 1
        front, back = functional.grid_sample(looks, grid, align_corners=False).unbind(1)
        return front + back[..., [2, 3, 0, 1]]


def edge_normals(boxes: Tensor) -> Tensor:
    cos, sin = boxes[..., 4].cos(), boxes[..., 4].sin()
    return torch.stack([cos, sin, -sin, cos, -cos, -sin, sin, -cos], -1).unflatten(-1, (4, 2))


def expected_direction(logits: Tensor, boxes: Tensor) -> Tensor:
    return (logits.softmax(-1)[..., None] * edge_normals(boxes)).sum(-2)


def front_loss(logits: Tensor, boxes: Tensor, true: Tensor, weights: Tensor) -> Tensor:
    """Cross-entropy against the edges that the `true` directions (N, 2) lie between."""
    wanted = (edge_normals(boxes) * true[:, None]).sum(-1).clamp(min=0).square()
    return -(wanted * logits.log_softmax(-1) * weights[:, None]).sum() / (wanted.sum(-1) * weights).sum().clamp(min=1)
