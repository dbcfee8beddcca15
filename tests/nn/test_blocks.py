import math

import pytest
import torch
from torch.nn import functional
from torchvision.ops import FeaturePyramidNetwork, nms, roi_align

from jcpb_yolo.losses.assigner import Level
from jcpb_yolo.nn.attention import PolarizedAttention
from jcpb_yolo.nn.heads.rpn import OrientedRPN
from jcpb_yolo.nn.necks import FPN, Reassemble
from jcpb_yolo.nn.relations import DynamicGraph, GraphAttention, RelationMining
from jcpb_yolo.nn.roi_align import rotated_roi_align


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("samples", [1, 2])
def test_roi_align_equals_torchvisions_at_angle_0_on_every_level_and_past_the_border(samples):
    strides, maps = [4, 8, 16, 32], [torch.randn(2, 5, 64 >> i, 96 >> i) for i in range(4)]
    boxes = torch.cat(
        [torch.rand(2, 200, 2) * 420 - 20, 2 ** (torch.rand(2, 200, 2) * 8 + 2), torch.zeros(2, 200, 1)], -1
    )
    upright = torch.cat([boxes[..., :2] - boxes[..., 2:4] / 2, boxes[..., :2] + boxes[..., 2:4] / 2], -1)
    level = (4 + (boxes[..., 2:4].prod(-1).sqrt() / 224).log2()).floor().clamp(2, 5).long().flatten() - 2  # FPN's rule
    assert level.unique().tolist() == [0, 1, 2, 3]
    each = [roi_align(x, list(upright), 7, 1 / s, samples, aligned=True) for x, s in zip(maps, strides, strict=True)]
    expected = torch.stack(each)[level, torch.arange(400)]
    assert torch.allclose(rotated_roi_align(maps, strides, boxes, 7, samples).flatten(0, 1), expected, atol=2e-4)


def test_roi_align_turns_with_the_box():
    y, x = torch.meshgrid(*[torch.arange(64.0) + 0.5] * 2, indexing="ij")
    pooled = rotated_roi_align([torch.stack([x, y])[None]], [1], torch.tensor([[[30, 32, 14, 7, 0.5]]]))[0, 0]
    assert pooled[:, 3, 3].tolist() == pytest.approx([30, 32], abs=1e-4)
    assert (pooled[:, 3, 4] - pooled[:, 3, 3]).tolist() == pytest.approx(
        [2 * math.cos(0.5), 2 * math.sin(0.5)], abs=1e-4
    )
    assert (pooled[:, 4, 3] - pooled[:, 3, 3]).tolist() == pytest.approx([-math.sin(0.5), math.cos(0.5)], abs=1e-4)


def test_fpn_equals_torchvisions():
    ours, theirs = FPN([4, 6, 8], 8), FeaturePyramidNetwork([4, 6, 8], 8)
    theirs.load_state_dict(ours.state_dict())
    maps = [torch.randn(1, c, side, side) for c, side in ((4, 16), (6, 8), (8, 4))]
    assert all(map(torch.equal, ours(maps), theirs(dict(enumerate(maps))).values()))


def test_reassembly_is_carafe_plus_the_input():
    block, x, logits = Reassemble(6, 3, 8), torch.randn(2, 6, 5, 7), []
    torch.nn.init.normal_(block.encode.weight)
    block.encode.register_forward_hook(lambda _, __, output: logits.append(output))
    output = block(x)
    kernels = functional.pixel_shuffle(logits[0], 2).softmax(1)
    patches = functional.interpolate(functional.unfold(x, 3, padding=1).view(2, -1, 5, 7), scale_factor=2)
    expected = (patches.view(2, 6, 9, 10, 14) * kernels[:, None]).sum(2) + functional.interpolate(x, scale_factor=2)
    assert torch.allclose(output, expected, atol=1e-5)


def test_polarized_responses_are_the_papers():
    x = torch.tensor([0.1, 0.5, 0.8])
    assert PolarizedAttention(8, "class").response(x).tolist() == pytest.approx([0.002473, 0.5, 0.989013], abs=1e-6)
    assert PolarizedAttention(8, "box").response(x).tolist() == pytest.approx([0.1, 0.5, 0.2])


def test_the_graph_links_nearest_neighbours_and_attention_equals_the_masked_dense_kind():
    x, source = torch.randn(2, 2, 30, 16)
    _, graph, _ = DynamicGraph(16, 4)(x, torch.ones(2, 30, dtype=torch.bool))
    points = functional.layer_norm(x, [16])
    assert torch.equal(graph, torch.cdist(points, points).argsort(-1)[..., :5])
    block, mask = GraphAttention(16, 4), torch.zeros(2, 30, 30, dtype=torch.bool).scatter(2, graph, True)
    parts = block.query(block.norm(x)), block.key(block.norm(source)), block.value(block.norm(source))
    dense = functional.scaled_dot_product_attention(
        *(p.view(2, 30, 4, 4).transpose(1, 2) for p in parts), mask[:, None]
    )
    assert torch.allclose(block(x, source, graph, None), x + block.out(dense.transpose(1, 2).flatten(2)), atol=1e-5)


def test_relations_ignore_order_and_padding_and_the_graph_loss_has_a_gradient():
    block, features, boxes = RelationMining(24, 16), torch.randn(1, 20, 24), torch.rand(1, 20, 5) * 100
    is_real, order = torch.arange(20)[None] < 15, torch.randperm(15)
    output, loss = block(features, boxes, is_real)
    assert torch.allclose(block(features[:, order], boxes[:, order], is_real[:, order])[0], output[:, order], atol=1e-5)
    loss.backward()
    assert block.semantic_in.weight.grad.any() and block.spatial_in.weight.grad.any()


def test_proposals_are_the_best_survivors_of_nms():
    rpn, levels = OrientedRPN(8, 1, False), [Level(12, 12, 4)]
    raw = rpn([torch.randn(1, 8, 12, 12)], levels)
    raw = raw._replace(deltas=torch.zeros_like(raw.deltas), anchors=raw.anchors * torch.tensor([1, 1, 3, 3]))
    boxes, is_real = rpn.propose(raw, 500)
    centre, size = raw.anchors.split(2, 1)
    kept = nms(torch.cat([centre - size / 2, centre + size / 2], 1), raw.logits[0], 0.8)
    assert is_real.sum() == len(kept) < 200
    assert torch.equal(boxes[is_real][:, :2], centre[kept])
