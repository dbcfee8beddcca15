"""Which of a box's four edges is its front.

A map says where things look like a front or a back, which is the same however an object is turned, and so is
learned from few examples. Each box reads it just inside its edges. The answer is the expected direction: it doesn't
depend on how the box is written, has no jump on the circle, and shortens where the front is in doubt.
"""

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from jcpb_yolo.geometry.boxes import turned
from jcpb_yolo.nn.heads import dense
from jcpb_yolo.nn.roi_align import extent_of
from jcpb_yolo.nn.sampling import sample

_CHANNELS = 16
_SURE = 30.0  # keeps exp() finite
_REACH = 0.35  # from the centre, in sides


class Front(nn.Module):
    def __init__(self, ch: list[int]) -> None:
        super().__init__()
        self.reduce = nn.ModuleList(Conv(c, _CHANNELS, 1) for c in ch)
        self.out = nn.Sequential(Conv(_CHANNELS, _CHANNELS, 3), nn.Conv2d(_CHANNELS, 2, 1))

    def forward(self, maps: list[Tensor], stride: float, boxes: Tensor) -> Tensor:
        """Logits (B, 4, A) for the edges of `boxes` (B, A, 5), clockwise from the one that θ points at."""
        looks = self.out(dense.summed_top_down(self.reduce, maps)).float()
        # Boxes lie along the last axis throughout, which runs several times as fast as a short one.
        x, y, length, width, angle = boxes.transpose(1, 2).split(1, 1)
        cos, sin = angle.cos() * _REACH, angle.sin() * _REACH
        right = torch.cat([length * cos, -width * sin], 1)
        down = torch.cat([length * sin, width * cos], 1)
        gain_x, gain_y = (2 / stride / extent_of(looks)).unbind()
        xs = torch.cat([x + right, x - right], 1) * gain_x - 1
        ys = torch.cat([y + down, y - down], 1) * gain_y - 1
        front, back = sample(looks, torch.stack([xs, ys], -1)).unbind(1)
        return front + torch.cat([back[:, 2:], back[:, :2]], 1)


def expected_direction(logits: Tensor, boxes: Tensor) -> Tensor:
    """(B, 2, A), from logits (B, 4, A)."""
    odds = logits.clamp(-_SURE, _SURE).exp()
    along, across = ((odds[:, :2] - odds[:, 2:]) / odds.sum(1, keepdim=True)).unbind(1)
    cos, sin = boxes[..., 4].cos(), boxes[..., 4].sin()
    return torch.stack([along * cos - across * sin, along * sin + across * cos], 1)


def front_loss(logits: Tensor, boxes: Tensor, true: Tensor, weights: Tensor) -> Tensor:
    """Cross-entropy of logits (N, 4) against the edges that the `true` directions (N, 2) lie between."""
    in_frame = turned(true, -boxes[:, 4])
    wanted = torch.cat([in_frame, -in_frame], 1).clamp(min=0).square()
    return -(wanted * logits.log_softmax(-1) * weights[:, None]).sum() / (wanted.sum(-1) * weights).sum().clamp(min=1)
