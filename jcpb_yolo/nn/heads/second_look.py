"""A second look at the best boxes: features from across each edge move that edge, and rescore the box.

One small network serves all four edges, each in its own frame. So it learns from four examples a box, and its answer
is the same however the box is written: it has no angle boundary, and no trouble with squares.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional
from ultralytics.nn.modules import Conv

from jcpb_yolo.geometry.boxes import turned
from jcpb_yolo.nn.heads import dense
from jcpb_yolo.nn.roi_align import extent_of
from jcpb_yolo.nn.sampling import sample

_CHANNELS, _HIDDEN = 16, 64
_STOPS_ACROSS, _STOPS_ALONG = 5, 3
_JITTER = 0.5  # half steps
_FEWEST_BOXES, _CELLS_PER_BOX = 56, 40  # so that it costs about the same share of the network at any size
_MOST_BOXES = 3000  # TensorRT's TopK stops at 3,840
_TRUST = 0.5  # the mean of both looks' logits ranks better than either
_STEP_SHARE, _STEP_PIXELS = 0.08, 1.5  # between samples across an edge: of the box's extent, plus a constant


class Revision(NamedTuple):
    cells: Tensor  # (B, K) indices of the cells that were looked at
    boxes: Tensor  # (B, K, 5)
    logit_change: Tensor  # (B, K), for every class


class SecondLook(nn.Module):
    stops: Tensor

    def __init__(self, ch: list[int]) -> None:
        """`ch` are the channels of a fine map, and of the coarser ones that give it context."""
        super().__init__()
        self.reduce = nn.ModuleList(Conv(c, _CHANNELS, 1) for c in ch)
        across = torch.arange(_STOPS_ACROSS) - (_STOPS_ACROSS - 1) / 2  # in steps
        along = (torch.arange(_STOPS_ALONG) + 0.5) / _STOPS_ALONG - 0.5  # in shares of the edge
        stops = torch.cartesian_prod(across, along)
        self.register_buffer("stops", stops.T.contiguous(), persistent=False)
        self.edge = nn.Sequential(nn.Linear(len(stops) * _CHANNELS + 5, _HIDDEN), nn.LayerNorm(_HIDDEN), nn.SiLU())
        self.whole = nn.Linear(_HIDDEN, _HIDDEN)
        self.own = nn.Linear(_HIDDEN, _HIDDEN)
        self.out = nn.Linear(_HIDDEN, 3)
        nn.init.zeros_(self.out.weight)  # it changes nothing until it has learned something
        nn.init.zeros_(self.out.bias)

    def forward(self, maps: list[Tensor], stride: float, boxes: Tensor, logits: Tensor) -> Revision:
        """Revise the best of `boxes` (B, A, 5), by their `logits` (B, A, nc). `stride` is the first map's."""
        best_logits, cells = logits.amax(-1).topk(_box_count(boxes.shape[1]), dim=1)
        boxes = boxes.gather(1, cells[..., None].expand(-1, -1, 5))
        if self.training:  # the first look fits its training images better than it will fit others
            noise = _JITTER * torch.randn(*cells.shape, 4, 2, device=boxes.device)
            boxes = _moved(boxes, noise[..., 0], noise[..., 1])
        detail = dense.summed_top_down(self.reduce, maps).float()
        with dense.full_precision(boxes):
            edges = dense.unrounded(self.edge, self._edge_features(detail, stride, boxes, best_logits))
            edges = functional.silu(self.own(edges) + self.whole(edges.mean(2, keepdim=True)))
            shift, tilt, fit = self.out(edges).float().unbind(-1)
        return Revision(cells, _moved(boxes, shift, tilt), fit.sum(-1))

    def _edge_features(self, detail: Tensor, stride: float, boxes: Tensor, logits: Tensor) -> Tensor:
        """(B, K, 4, features): the samples across each edge, then its sizes, its direction and its box's logit."""
        extent, length, step = (values[..., None] for values in _edge_sizes(boxes))
        normal = boxes[..., 4:, None] + torch.arange(4, device=boxes.device)[:, None] * (math.pi / 2)
        cos, sin = normal.cos(), normal.sin()
        outward = extent / 2 + self.stops[0].float() * step
        sideways = self.stops[1].float() * length
        x = boxes[..., :1, None] + outward * cos - sideways * sin
        y = boxes[..., 1:2, None] + outward * sin + sideways * cos
        grid = torch.stack([x, y], -1) * (2 / stride / extent_of(detail)) - 1
        samples = sample(detail, grid.flatten(1, 2)).transpose(1, 2).flatten(2)
        samples = samples.reshape(boxes.shape[0], -1, 4, int(samples.shape[2]))
        score = logits.sigmoid()[..., None, None].expand_as(cos)
        return torch.cat([samples, (extent / 16).log(), (length / 16).log(), cos, sin, 4 * score], -1)


def _box_count(cells: Any) -> Any:
    wanted = _FEWEST_BOXES + cells // _CELLS_PER_BOX
    if torch.jit.is_tracing():  # sizes are tensors then, and a dynamic export must follow them
        return torch.minimum(wanted, cells).clamp(max=_MOST_BOXES)
    return min(wanted, cells, _MOST_BOXES)


def _edge_sizes(boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For each edge (..., 4), clockwise from the one that θ points at: the box's extent across it, its own length,
    and the step between its samples."""
    w, h = boxes[..., 2], boxes[..., 3]
    extent = torch.stack([w, h, w, h], -1)
    return extent, torch.stack([h, w, h, w], -1), _STEP_SHARE * extent + _STEP_PIXELS


def _moved(boxes: Tensor, shift: Tensor, tilt: Tensor) -> Tensor:
    """Boxes whose edges (..., 4) move outward by `shift`, and at their ends by `tilt`, both in half steps."""
    _, length, step = _edge_sizes(boxes)
    outward = shift * step / 2
    centre = boxes[..., :2] + turned((outward[..., :2] - outward[..., 2:]) / 2, boxes[..., 4])
    growth = (outward[..., :2] + outward[..., 2:]) / boxes[..., 2:4]
    turn = (tilt * step * length).sum(-1, keepdim=True) / length.square().sum(-1, keepdim=True)  # by least squares
    return torch.cat([centre, boxes[..., 2:4] * growth.clamp(-1, 1).exp(), boxes[..., 4:] + turn], -1)


def revised(boxes: Tensor, logits: Tensor, revision: Revision) -> tuple[Tensor, Tensor]:
    """Every cell's box (B, A, 5) and logits (B, A, nc), with the revised ones in their places."""
    boxes = boxes.scatter(1, revision.cells[..., None].expand(-1, -1, 5), revision.boxes)
    change = torch.zeros_like(logits[..., 0]).scatter(1, revision.cells, revision.logit_change)
    return boxes, logits + _TRUST * change[..., None]
