"""Relation mining (Xiao and Li, 2023): regions exchange what they look like and where they lie."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_FAR, _FAR_LOGIT = 1e9, 1e4
_TYPICAL_PLACE, _TYPICAL_SIDE = 256, 32  # px


def _neighbours_of(x: Tensor, graph: Tensor) -> Tensor:
    """(B, R, K, D): the rows of `x` (B, R, D) that `graph` (B, R, K) names."""
    first_rows = torch.arange(x.shape[0], device=x.device)[:, None, None] * x.shape[1]
    return x.flatten(0, 1).index_select(0, (graph + first_rows).flatten()).view(*graph.shape, int(x.shape[2]))


class DynamicGraph(nn.Module):
    """Links each region to its nearest in feature space, then a max-relative graph convolution and an FFN."""

    def __init__(self, width: int, neighbours: int) -> None:
        super().__init__()
        self.neighbours = neighbours
        self.norm = nn.LayerNorm(width)
        self.update = nn.Linear(2 * width, width)
        self.ffn = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor, is_real: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The new features, each region's neighbours with itself among them, and its closeness (B, R, R) to all."""
        nodes = self.norm(x)
        with torch.autocast(x.device.type, enabled=False):
            points = nodes.float()
            closeness = 2 * points @ points.transpose(1, 2) - points.square().sum(-1)[:, None]
            closeness = torch.where(is_real[:, None], closeness / int(x.shape[2]), -_FAR)
        graph = closeness.topk(self.neighbours + 1, dim=-1).indices
        x = x + self.update(torch.cat([nodes, _neighbours_of(nodes, graph).amax(2) - nodes], -1))
        return x + self.ffn(x), graph, closeness


class GraphAttention(nn.Module):
    """Attention masked to a graph's edges. Only those are computed, so memory is linear in the regions.

    Unless `is_masked`, every region attends to all that are real.
    """

    def __init__(self, width: int, heads: int, is_masked: bool = True) -> None:
        super().__init__()
        self.is_masked = is_masked
        self.heads = heads
        self.head_width = width // heads
        self.norm = nn.LayerNorm(width)
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(self, x: Tensor, source: Tensor, graph: Tensor, is_real: Tensor) -> Tensor:
        split = (self.heads, self.head_width)
        source = self.norm(source)
        if not self.is_masked:
            parts = self.query(self.norm(x)), self.key(source), self.value(source)
            query, key, value = (part.unflatten(2, split).transpose(1, 2) for part in parts)
            bias = torch.where(is_real, 0.0, -_FAR_LOGIT).to(query.dtype)[:, None, None]
            return x + self.out(
                functional.scaled_dot_product_attention(query, key, value, bias).transpose(1, 2).flatten(2)
            )
        query = self.query(self.norm(x)).view(*graph.shape[:2], 1, *split)
        keys, values = (_neighbours_of(f(source), graph).view(*graph.shape, *split) for f in (self.key, self.value))
        weights = ((query * keys).sum(-1, keepdim=True) / self.head_width**0.5).softmax(2)
        return x + self.out((weights * values).sum(2).flatten(2))


def soft_adjacency(closeness: Tensor, is_real: Tensor) -> Tensor:
    """A stand-in (B, R, R) with a gradient for the graph. Like the graph, it ignores the features' scale.

    A region is left out of its own row: it is nearest to itself in every graph, and would take all the weight.
    """
    is_other = is_real[:, None] & ~torch.eye(is_real.shape[1], dtype=torch.bool, device=is_real.device)
    weights = is_other / is_other.sum(-1, keepdim=True).clamp(min=1)
    closeness = torch.where(is_other, closeness, 0.0)
    centred = closeness - (closeness * weights).sum(-1, keepdim=True)
    spread = ((centred.square() * weights).sum(-1, keepdim=True) + 1e-20).sqrt()
    return torch.where(is_other, centred / spread, -_FAR).softmax(-1)


class _Stream(nn.Module):
    def __init__(self, width: int, neighbours: int, heads: int, crosses: bool, is_masked: bool) -> None:
        super().__init__()
        self.graph = DynamicGraph(width, neighbours)
        self.own, self.cross = (GraphAttention(width, heads, is_masked) if crosses else None for _ in range(2))

    def forward(self, x: Tensor, is_real: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, graph, closeness = self.graph(x, is_real)
        return self.own(x, x, graph, is_real) if self.own else x, graph, closeness


class RelationMining(nn.Module):
    """New features (B, R, c1) for regions, from a semantic and a spatial stream."""

    def __init__(
        self,
        c1: int,
        width: int = 256,
        blocks: int = 3,
        neighbours: int = 4,
        heads: int = 4,
        crosses: bool = True,
        is_masked: bool = True,
    ) -> None:
        super().__init__()
        self.semantic_in = nn.Linear(c1, width)
        self.spatial_parts = nn.ModuleList(nn.Linear(2, width // 4) for _ in ("place", "size", "angle"))
        self.spatial_in = nn.Linear(3 * (width // 4), width)
        self.semantic, self.spatial = (
            nn.ModuleList(_Stream(width, neighbours, heads, crosses, is_masked) for _ in range(blocks))
            for _ in range(2)
        )
        self.out = nn.Linear(c1 + 2 * width, c1)

    def forward(self, features: Tensor, boxes: Tensor, is_real: Tensor) -> tuple[Tensor, Tensor]:
        """Also returns the graph loss: how much the two streams disagree on who is near whom."""
        turn = torch.cat([(2 * boxes[..., 4:]).cos(), (2 * boxes[..., 4:]).sin()], -1)
        parts = boxes[..., :2] / _TYPICAL_PLACE, (boxes[..., 2:4].clamp(min=1) / _TYPICAL_SIDE).log(), turn
        embedded = [layer(part.to(features.dtype)) for layer, part in zip(self.spatial_parts, parts, strict=True)]
        look = self.semantic_in(features)
        place = self.spatial_in(torch.cat(embedded, -1).relu())
        loss = boxes.new_zeros(())
        blocks: Any = zip(self.semantic, self.spatial, strict=True)
        for semantic, spatial in blocks:
            look, look_graph, alike = semantic(look, is_real)
            place, place_graph, near = spatial(place, is_real)
            if semantic.cross:
                look, place = (
                    semantic.cross(look, place, place_graph, is_real),
                    spatial.cross(place, look, look_graph, is_real),
                )
            if self.training:
                disagreement = (soft_adjacency(alike, is_real) - soft_adjacency(near, is_real)).abs().sum(-1)
                loss = loss + (disagreement * is_real).sum() / is_real.sum().clamp(min=1) / len(self.semantic)
        return self.out(torch.cat([features, look, place], -1)).relu(), loss
