"""Exact greedy NMS and merging as ONNX operators with fixed shapes: no loop, no plugin, and nothing data-dependent.

Comparing all pairs of candidates would cost more than the network. But greedy NMS has only one answer in which no two
kept boxes overlap and every other box overlaps a better one that is kept. So each candidate gets an owner:

1. A guess: the best of its near-twins in a spatial order. Those that own themselves, about one an object, contend.
2. Greedy NMS among the contenders alone. A loser, and whatever it owns, passes to its suppressor.
3. A check of every candidate against its owner. One that the owner doesn't suppress becomes a contender, and 2 repeats.

When the check finds none, the answer is exact. If it isn't, or any limit is hit, the last output row says so. For
merging, a candidate votes for its owner and for one other kept box; predict lets it vote for any number.
"""

import io
import warnings
from dataclasses import dataclass
from typing import NamedTuple

import onnx
import torch
from torch import Tensor, nn

from jcpb_yolo.geometry import canonical
from jcpb_yolo.geometry.boxes import enclosing_boxes
from jcpb_yolo.geometry.iou_torch import finite_iou
from jcpb_yolo.geometry.merging import LEAST_IOU, as_vectors, from_vectors

MOST_TOP_K = 3584  # TensorRT needs under 3,840
_CELLS_PER_CANDIDATE, _FEWEST_CANDIDATES = 3, 1024
_CANDIDATES_PER_CONTENDER = 6
_HARBOUR = 800  # objects. Shrunk to a small input, a packed harbour has only two candidates for each
_FEWEST_CONTENDERS = 256
_TWINS, _TWIN_REACH = 8, 0.35  # on each side in the spatial order; the reach is a share of the short side
_SCAN_STEPS = 7  # a box is the mean of up to 2⁷ votes
_SCORE = 5
_CLASS = 6
_HEADING = 7


@dataclass
class GraphNms:
    conf: float
    iou: float
    max_det: int
    agnostic: bool
    candidates: int  # per image; past it, the weakest go
    depth: int  # the longest chain of "A drops B, so B spares C" that is followed; rivals and rounds grow with it
    by_shape: bool = False
    merge: bool = False
    has_heading: bool = False  # then two more rows come in, and two more columns go out


def default_candidates(height: int, width: int) -> int:
    """A third of a YOLO's cells. A packed harbour fills a fifth."""
    cells = sum((height // stride) * (width // stride) for stride in (8, 16, 32))
    return max(cells // _CELLS_PER_CANDIDATE, _FEWEST_CANDIDATES)


class _Outcome(NamedTuple):
    owner: Tensor
    neighbour: Tensor  # the kept box, besides its owner, that each candidate most likely overlaps
    left_out: Tensor  # the contenders that got no place
    is_unsettled: Tensor


class _FinalBoxes(nn.Module):
    """Candidates are held best first, so an index is also a rank."""

    def __init__(self, settings: GraphNms) -> None:
        super().__init__()
        self.settings = settings
        self.count = settings.candidates
        wanted = max(self.count // _CANDIDATES_PER_CONTENDER, min(self.count // 2, _HARBOUR), _FEWEST_CONTENDERS)
        self.contenders = min(wanted, self.count, MOST_TOP_K)
        self.rivals = min(settings.depth + settings.depth // 2 + 1, self.contenders - 1)  # of each contender
        self.rounds = 2 + settings.depth // 16

    def forward(self, raw: Tensor) -> Tensor:
        """(B, 4 + nc + 1, A) to (B, max_det, 7): cx, cy, w, h, score, class, θ, best first, padded with zeros."""
        table, is_crowded = self._candidates(raw)
        is_real = table[..., _SCORE] > 0
        own = torch.arange(self.count).expand_as(is_real)
        owner = self._guess_owners(table)
        least = max(self.settings.iou, LEAST_IOU)
        for rounds_left in reversed(range(self.rounds)):
            owner, neighbour, left_out, is_unsettled = self._contest(table, owner, (owner == own) & is_real)
            iou, is_suppressed = self._overlap(_take(table, owner), table)
            if rounds_left and self.settings.merge:  # one that can't vote for its owner must find its own neighbour
                is_suppressed = is_suppressed & (iou > least)
            is_orphan = is_real & ~is_suppressed & (owner != own)
            owner = torch.where(is_orphan, own, owner)
        is_kept = is_real & (owner == own) & ~left_out
        kept = self._first(is_kept, min(self.settings.max_det, self.contenders))
        rows = _take(table, kept)
        if self.settings.merge:
            neighbour_iou = finite_iou(_take(table, neighbour)[..., :5], table[..., :5])
            ballots = [
                (owner, is_kept | (is_real & (iou > least))),
                (neighbour, (neighbour != owner) & (neighbour_iou > least)),
            ]
            means = self._means(table, ballots, kept)
            boxes, headings = from_vectors(means), self._heading(means)
        else:
            boxes = canonical(rows[..., :5])
            headings = self._heading(rows)
        rows = torch.cat([boxes[..., :4], rows[..., _SCORE:_HEADING], boxes[..., 4:], *headings], -1)
        rows = torch.where(_take_flags(is_kept, kept)[..., None], rows, 0.0)
        return self._padded(rows, is_crowded | _any(left_out), is_unsettled | _any(is_orphan))

    def _heading(self, rows: Tensor) -> list[Tensor]:
        """As parts to join, since an empty slice would stay in the graph."""
        return [rows[..., _HEADING:]] if self.settings.has_heading else []

    def _candidates(self, raw: Tensor) -> tuple[Tensor, Tensor]:
        """(B, count, 7) as cx, cy, w, h, θ, score, class, padded with zeros; and whether some were left out."""
        angle = int(raw.shape[1]) - 1 - 2 * self.settings.has_heading
        scores, classes = raw[:, 4:angle].max(1)
        parts = [raw[:, :4], raw[:, angle : angle + 1], scores[:, None], classes[:, None].float()]
        columns = torch.cat([*parts, raw[:, -2:]] if self.settings.has_heading else parts, 1)
        passes = (scores > self.settings.conf) & (columns.abs().sum(1) < 1e30)
        spare = torch.zeros_like(scores[:, :1]).expand(-1, self.count)  # a small input has fewer cells
        scores = torch.cat([torch.where(passes, scores, 0.0), spare], 1)
        cells = _largest(scores, self.count)
        is_real = scores.gather(1, cells) > 0
        cells = torch.where(is_real, cells, 0)
        table = columns.gather(2, cells[:, None].expand(-1, int(columns.shape[1]), -1)).transpose(1, 2)
        return torch.where(is_real[..., None], table, 0.0), passes.float().sum(1) > self.count

    def _guess_owners(self, table: Tensor) -> Tensor:
        """A wrong guess costs only a contender's place."""
        x, y, w, h, _, score, category = table.unbind(-1)[:_HEADING]
        size = (w * h).abs().sqrt().clamp(min=1)
        octave = (size.log() / 1.386).floor()  # of four
        strip = (y / (1.386 * octave).exp() / 2).floor()
        group = octave if self.settings.agnostic else octave + 8 * category
        order = _largest(torch.where(score > 0, 2e7 - (strip * 61 + group) % 4093 * 4096 - x % 4096, 0.0), self.count)
        window = (torch.arange(self.count) + torch.arange(-_TWINS, _TWINS + 1)[:, None]).clamp(0, self.count - 1)
        reach = _TWIN_REACH * torch.minimum(w.abs(), h.abs())
        x, y, reach, group = (values.gather(1, order) for values in (x, y, reach, group))
        is_twin = group[:, window] == group[:, None]
        for values in (x, y):
            is_twin = is_twin & ((values[:, window] - values[:, None]).abs() <= reach[:, None])
        best = torch.where(is_twin, order.float()[:, window], float(self.count)).amin(1).long()
        owner = torch.zeros_like(order).scatter(1, order, best)
        for _ in range(2):  # a twin's twin
            owner = owner.gather(1, owner)
        return owner

    def _contest(self, table: Tensor, owner: Tensor, contends: Tensor) -> _Outcome:
        """Greedy NMS among the contenders."""
        chosen = self._first(contends, self.contenders)
        rows = _take(table, chosen)
        is_real = _take_flags(contends, chosen)
        own = torch.where(is_real, self.contenders - torch.arange(self.contenders).float(), 0.0)
        merit, rivals = self._near(rows, own).topk(self.rivals + 1, dim=2)
        has_more = merit[..., -1] > own
        merit = merit[..., :-1]
        rivals = rivals[..., :-1].flatten(1)
        iou, suppresses = self._overlap(_take(rows, rivals).unflatten(1, (self.contenders, -1)), rows[:, :, None])
        threats = torch.where(suppresses & (merit > own[..., None]), merit, 0.0)

        # Each step settles one more link of every chain; the fixed point is the greedy answer.
        alive = before = is_real.float()
        for _ in range(self.settings.depth + 1):
            standing = alive.gather(1, rivals).view_as(threats)
            strongest = (threats * standing).amax(2)
            before = alive
            alive = (is_real & (strongest == 0)).float()
        suppressor = chosen.gather(1, (self.contenders - strongest).clamp(max=self.contenders - 1).long())
        heirs = owner.scatter(1, chosen, torch.where(is_real & (strongest > 0), suppressor, owner.gather(1, chosen)))
        is_other = (merit > 0) & (merit != own[..., None]) & (merit != strongest[..., None])
        closeness, closest = (iou * standing * is_other.float()).max(2)
        closest = chosen.gather(1, rivals.view_as(threats).gather(2, closest[..., None])[..., 0])
        return _Outcome(
            owner=heirs.gather(1, owner),
            neighbour=owner.scatter(1, chosen, torch.where(closeness > 0, closest, chosen)).gather(1, owner),
            left_out=contends.float().scatter(1, chosen, torch.zeros_like(own)) > 0,
            is_unsettled=_any((alive != before) | (has_more & (alive > 0))),
        )

    def _near(self, rows: Tensor, merit: Tensor) -> Tensor:
        """(B, i, j): the `merit` of j if it may overlap i by more than the threshold; otherwise 0.

        Boxes of IoU over t share over t of each. Along any axis, a box of half extent e has at most (1 − δ/e) / 2 of
        its area beyond δ from its centre. So for t ≤ ½ their centres are under e₁ + (1 − 2t)·e₂ apart, and likewise
        with 1 and 2 swapped, whose mean is (1 − t)(e₁ + e₂): their upright boxes still meet when shrunk by 1 − t.
        """
        shrink = 1.0 if self.settings.by_shape else 1 - min(self.settings.iou, 0.5)
        x0, y0, x1, y1 = enclosing_boxes(rows[..., :5] * rows.new_tensor([1, 1, shrink, shrink, 1])).unbind(-1)
        near = (x0[:, :, None] < x1[:, None]) & (x1[:, :, None] > x0[:, None])
        near = near & (y0[:, :, None] < y1[:, None]) & (y1[:, :, None] > y0[:, None])
        if not self.settings.agnostic:
            near = near & (rows[:, :, None, _CLASS] == rows[:, None, :, _CLASS])
        return near.float() * merit[:, None]

    def _overlap(self, better: Tensor, worse: Tensor) -> tuple[Tensor, Tensor]:
        """The IoU of paired rows, and whether the better one suppresses the other."""
        iou = finite_iou(better[..., :5], worse[..., :5])
        limit = self.settings.iou
        if not self.settings.by_shape:
            return iou, iou > limit
        better = canonical(better[..., :5])
        angle = canonical(worse[..., :5])[..., 4:]
        return iou, iou > limit * finite_iou(better, torch.cat([better[..., :4], angle.expand_as(better[..., 4:])], -1))

    def _means(self, table: Tensor, ballots: list[tuple[Tensor, Tensor]], kept: Tensor) -> Tensor:
        """The mean vector of the votes for each of `kept`. A ballot says whom each candidate names, and if that counts.

        Scatters can't add, so the votes are sorted, and each run of them is summed into its first.
        """
        named, counts = (torch.cat(parts, 1) for parts in zip(*ballots, strict=True))
        voters = torch.arange(self.count).repeat(len(ballots)).expand_as(named)
        keys = torch.where(counts, 2.0 * (self.count - named) - (named != voters).float(), 0.0)
        order = _largest(keys, self.count)
        rows = _take(table, voters.gather(1, order))
        is_vote = keys.gather(1, order) > 0
        weights = torch.where(is_vote, rows[..., _SCORE], 0.0)[:, None]
        votes = torch.cat([as_vectors(rows), *self._heading(rows)], -1)
        sums = torch.cat([votes.transpose(1, 2) * weights, weights], 1)
        run = named.gather(1, order).float()[:, None]
        for shift in (2**step for step in range(_SCAN_STEPS) if 2**step < self.count):
            later = sums[..., shift:] * (run[..., shift:] == run[..., :-shift]).float()
            sums = torch.cat([sums[..., :-shift] + later, sums[..., -shift:]], -1)
        place = torch.zeros_like(named).scatter(1, order, torch.arange(self.count).expand_as(order)).gather(1, kept)
        sums = _take(sums.transpose(1, 2), place)
        return sums[..., :-1] / sums[..., -1:].clamp(min=1e-30)

    def _first(self, flags: Tensor, count: int) -> Tensor:
        """`count` indices: those of the first true `flags` in order, then others."""
        return (flags.float() * self.count - torch.arange(self.count).float()).topk(count, dim=1).indices

    def _padded(self, rows: Tensor, is_cut: Tensor, is_inexact: Tensor) -> Tensor:
        """To `max_det` rows. If the last is padding, its first two columns tell of the limits that were hit."""
        spare = torch.zeros_like(rows[:, :1])
        if missing := self.settings.max_det - int(rows.shape[1]):  # onnxruntime misjudges the shape of an empty part
            rows = torch.cat([rows, spare.expand(-1, missing, -1)], 1)
        notice = torch.cat([torch.stack([is_cut.float(), is_inexact.float()], -1)[:, None], spare[..., 2:]], -1)
        return torch.cat([rows[:, :-1], torch.where(rows[:, -1:, 4:5] > 0, rows[:, -1:], notice)], 1)


def _largest(keys: Tensor, count: int) -> Tensor:
    """The indices of the `count` largest of `keys` (B, N), which are not negative, in order."""
    parts: list[Tensor] = []
    for start in range(0, count, MOST_TOP_K):
        if parts:
            keys = keys.scatter(1, parts[-1], torch.full_like(parts[-1], -1, dtype=keys.dtype))
        parts.append(keys.topk(min(count - start, MOST_TOP_K), dim=1).indices)
    return torch.cat(parts, 1)


def _take(rows: Tensor, indices: Tensor) -> Tensor:
    return rows.gather(1, indices[..., None].expand(-1, -1, int(rows.shape[2])))


def _take_flags(flags: Tensor, indices: Tensor) -> Tensor:
    return flags.float().gather(1, indices) > 0


def _any(flags: Tensor) -> Tensor:
    return flags.float().amax(1) > 0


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
    graph = network.graph
    name = network.graph.output[0].name
    for node in graph.node:
        node.output[:] = ["nms/raw" if output == name else output for output in node.output]
    graph.node.extend([*tail.graph.node, onnx.helper.make_node("Identity", ["nms/boxes"], [name])])
    graph.initializer.extend(tail.graph.initializer)
    shape = [batch.dim_value or "batch", settings.max_det, 7 + 2 * settings.has_heading]
    graph.output[0].CopyFrom(onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape))
    del graph.value_info[:]
    return network
