"""Exact greedy NMS as ONNX operators that TensorRT's parser supports: no plugin, and no loop.

Only boxes over the score threshold are compared, and only neighbours among them are clipped, so the cost follows
the scene and not the limits.
"""

import io
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import onnx
import torch
from torch import Tensor, nn

from jcpb_yolo.geometry import canonical, enclosing_boxes
from jcpb_yolo.geometry.iou_torch import aligned_iou
from jcpb_yolo.geometry.merging import LEAST_IOU, as_vectors, from_vectors

_BISECTIONS = 14


@dataclass
class GraphNms:
    conf: float
    iou: float
    max_det: int
    agnostic: bool
    candidates: int  # per image; past it, the threshold rises
    depth: int  # the longest chain of "A drops B, so B spares C" that is followed to its end
    by_shape: bool = False
    merge: bool = False


class _Pairs(NamedTuple):
    """Candidates whose upright boxes touch, each pair once."""

    image: Tensor
    first: Tensor  # slots
    second: Tensor
    one: Tensor  # their rows
    other: Tensor
    iou: Tensor


class _FinalBoxes(nn.Module):
    def __init__(self, settings: GraphNms) -> None:
        super().__init__()
        self.settings, self.slots = settings, max(settings.candidates, settings.max_det) + 1

    def forward(self, raw: Tensor) -> Tensor:
        """(B, 4 + nc + 1, A) to (B, max_det, 7): cx, cy, w, h, score, class, θ, best first, padded with zeros."""
        table = self._candidates(raw)
        used, pairs = self._neighbours(table)
        scores, order = (table[..., 5] * self._survivors(table, pairs)).topk(self.settings.max_det, dim=1)
        table = self._merged(table, used, pairs) if self.settings.merge else table
        rows = table.gather(1, order[..., None].expand(-1, -1, 7))
        boxes = canonical(rows[..., :5])
        return torch.where(scores[..., None] > 0, torch.cat([boxes[..., :4], rows[..., 5:], boxes[..., 4:]], -1), 0.0)

    def _candidates(self, raw: Tensor) -> Tensor:
        """(B, slots, 7) with the candidates first. A running count places them: TensorRT's TopK ends at 3,840."""
        scores, classes = raw[:, 4:-1].max(1)
        limit = self.settings.candidates
        low, high = torch.full_like(scores[:, :1], self.settings.conf), torch.ones_like(scores[:, :1])
        for step in range(_BISECTIONS):  # for the lowest threshold, from conf up, that few enough pass
            middle = (low + high) / 2 if step else low
            too_many = (scores > middle).float().sum(1, keepdim=True) > limit
            low, high = torch.where(too_many, middle, low), torch.where(too_many, high, middle)
        passes = (scores > high).float()
        position = passes.cumsum(1)
        slot = torch.where(passes > 0, position - 1, self.slots - 1.0).long()  # the rest go to a spare slot, as zeros
        rows = torch.cat([raw[:, :4], raw[:, -1:], scores[:, None], classes[:, None].float()], 1).transpose(1, 2)
        rows = torch.where(passes[..., None] > 0, rows, 0.0)
        empty = torch.zeros_like(rows[:, :1]).expand(-1, self.slots, -1)
        return empty.scatter(1, slot[..., None].expand(-1, -1, 7), rows)

    def _neighbours(self, table: Tensor) -> tuple[Tensor, _Pairs]:
        """The slots that some image uses, and the pairs among them."""
        index = torch.arange(self.slots, dtype=torch.float32)
        count = (table[..., 5] > 0).float().sum(1).amax(0).clamp(min=1)
        used = (index < count).float().nonzero()[:, 0]
        rows, index = table.index_select(1, used), index.index_select(0, used)
        x0, y0, x1, y1 = enclosing_boxes(rows[..., :5]).unbind(-1)
        near = (x0[:, :, None] < x1[:, None]) & (x1[:, :, None] > x0[:, None]) & (index[:, None] < index)
        near = near & (y0[:, :, None] < y1[:, None]) & (y1[:, :, None] > y0[:, None])
        if not self.settings.agnostic:
            near = near & (rows[:, :, None, 6] == rows[:, None, :, 6])
        image, first, second = near.nonzero().unbind(1)
        one, other = (table.reshape(-1, 7).index_select(0, image * self.slots + slot) for slot in (first, second))
        return used, _Pairs(image, first, second, one, other, aligned_iou(one[:, :5], other[:, :5]))

    def _survivors(self, table: Tensor, pairs: _Pairs) -> Tensor:
        """(B, slots): 1 where greedy NMS keeps the candidate."""
        first, second = (pairs.image * self.slots + slot for slot in (pairs.first, pairs.second))
        one, other, flat, limit = pairs.one, pairs.other, table.reshape(-1, 7), self.settings.iou
        first_wins = one[:, 5] >= other[:, 5]
        if self.settings.by_shape:
            better, worse = (canonical(torch.where(first_wins[:, None], a, b)) for a, b in ((one, other), (other, one)))
            overlaps = pairs.iou > limit * aligned_iou(better, torch.cat([better[:, :4], worse[:, 4:]], 1))
        else:
            overlaps = pairs.iou > limit
        winner = torch.where(first_wins, first, second)
        loser = torch.where(overlaps, torch.where(first_wins, second, first), self.slots - 1)

        # Each round settles one more link of every chain; the fixed point is the greedy answer.
        everyone, nobody = torch.ones_like(flat[:, 0]), torch.zeros_like(one[:, 0])
        alive = everyone
        for _ in range(self.settings.depth):
            alive = everyone.scatter(0, torch.where(alive.index_select(0, winner) > 0, loser, self.slots - 1), nobody)
        return alive.reshape(-1, self.slots)

    def _merged(self, table: Tensor, used: Tensor, pairs: _Pairs) -> Tensor:
        """`table` with each box as its neighbourhood's mean. A matrix product does the sums: scatters can't add."""
        rows, count = table.index_select(1, used), used.shape[0]
        links = torch.zeros_like(rows[..., :1]) * torch.zeros_like(rows[..., 0])[:, None]
        votes = (pairs.iou > max(self.settings.iou, LEAST_IOU)).float()
        links = (
            links.flatten().scatter(0, (pairs.image * count + pairs.first) * count + pairs.second, votes).view_as(links)
        )
        own = torch.cat([as_vectors(rows), torch.ones_like(rows[..., :1])], -1) * rows[..., 5:6].clamp(min=1e-12)
        sums = own + links @ own + links.transpose(1, 2) @ own
        rows = torch.cat([from_vectors(sums[..., :7] / sums[..., 7:]), rows[..., 5:]], -1)
        return table.scatter(1, used[None, :, None].expand_as(rows), rows)


def append_nms(network: onnx.ModelProto, settings: GraphNms) -> onnx.ModelProto:
    """`network`, a raw export, ending in final boxes."""
    batch, channels, _ = network.graph.output[0].type.tensor_type.shape.dim
    opset = next(entry.version for entry in network.opset_import if not entry.domain)
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the tracer's, about constants
        torch.onnx.export(
            _FinalBoxes(settings),
            (torch.rand(batch.dim_value or 2, channels.dim_value, 64),),
            buffer,  # type: ignore[arg-type]
            input_names=["raw"],
            output_names=["boxes"],
            dynamic_axes={"raw": {2: "anchors"} | ({} if batch.dim_value else {0: "batch"})},
            opset_version=opset,
            dynamo=False,
        )
    tail = onnx.compose.add_prefix(onnx.load_from_string(buffer.getvalue()), "nms/")
    graph, name = network.graph, network.graph.output[0].name
    for node in graph.node:
        node.output[:] = ["nms/raw" if output == name else output for output in node.output]
    graph.node.extend([*tail.graph.node, onnx.helper.make_node("Identity", ["nms/boxes"], [name])])
    graph.initializer.extend(tail.graph.initializer)
    shape = [batch.dim_value or "batch", settings.max_det, 7]
    graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    del graph.value_info[:]
    return network
