"""Attention blocks of the angle-attention CenterNet and PFR-Rotate."""

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import Conv

from jcpb_yolo.config import choose

# For each task, with the paper's equations: 4, 2 and 3, and 5, 6 and 7.
_RESPONSES = {"class": ("sharp", "plain", "falling"), "box": ("folded", "arched", "inverse")}
_LEAST_ATTENTION = 0.01  # equation 7 has a pole at 0


class SpatialAttention(nn.Module):
    """Logits (B, 1, H, W) from each place's largest and mean value."""

    def __init__(self, kernel: int = 7) -> None:
        super().__init__()
        self.conv = nn.Conv2d(2, 1, kernel, padding=kernel // 2)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv(torch.cat([x.amax(1, keepdim=True), x.mean(1, keepdim=True)], 1))


class ChannelAttention(nn.Module):
    """Logits (B, C, 1, 1) from each channel's mean."""

    def __init__(self, c1: int) -> None:
        super().__init__()
        hidden = max(c1 // 16, 8)
        self.layers = nn.Sequential(nn.Linear(c1, hidden), nn.ReLU(), nn.Linear(hidden, c1))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x.mean((2, 3)))[..., None, None]


class AdaptiveAttention(nn.Module):
    """ATT-ORPN's block: a pooled branch beside a convolutional one weights the input, with a residual."""

    def __init__(self, c1: int) -> None:
        super().__init__()
        self.pooled = ChannelAttention(c1)
        self.local = Conv(c1, c1)

    def forward(self, x: Tensor) -> Tensor:
        return x + x * (self.pooled(x) + self.local(x)).sigmoid()


class PolarizedAttention(nn.Module):
    """Spatial beside channel attention, then a response for one `task`, with a residual.

    `class` sharpens high attention. `box` folds it down, which leaves an object's outline. `sharpness` is the
    paper's η. `response` names another of the paper's equations than the one that it chose.
    """

    def __init__(self, c1: int, task: str = "class", sharpness: float = 15.0, response: str | None = None) -> None:
        super().__init__()
        if task not in {"class", "box"}:
            raise ValueError(f"task must be class or box; got {task}")
        responses = _RESPONSES[task]
        self.kind = choose(f"{task}_response", response or responses[0], {name: name for name in responses})
        self.sharpness = sharpness
        self.spatial = SpatialAttention(3)
        self.channel = ChannelAttention(c1)

    def response(self, attention: Tensor) -> Tensor:
        """The paper leaves the constant of 6 and 7 open. Ours makes them 0 at full attention, as 5 is."""
        match self.kind:
            case "sharp":
                return (self.sharpness * (attention - 0.5)).sigmoid()
            case "falling":
                return (0.5 - attention).sigmoid()
            case "folded":
                return 0.5 - (attention - 0.5).abs()
            case "arched":
                return 0.25 - (attention - 0.5).square()
            case "inverse":
                return 0.5 / attention.clamp(min=_LEAST_ATTENTION) - 0.5
        return attention

    def forward(self, x: Tensor) -> Tensor:
        return x + x * self.response((self.spatial(x) + self.channel(x)).sigmoid())
