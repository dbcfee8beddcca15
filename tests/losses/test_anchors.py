import math

import pytest
import torch
from torchvision.ops import box_iou

from jcpb_yolo.geometry import enclosing_boxes
from jcpb_yolo.losses.anchors import anchor_sizes, anchor_table, match_anchors, sample
from jcpb_yolo.losses.angled_anchors import fit_shapes, match_angled
from jcpb_yolo.losses.assigner import Level, assign_by_centre
from jcpb_yolo.losses.heatmap import heatmap_loss, spread_heat
from jcpb_yolo.nn.heads.dense import cell_table
from tests.helpers import random_boxes

LEVELS = [Level(256 // stride, 256 // stride, stride) for stride in (8, 16, 32)]
CELLS = cell_table(LEVELS, torch.device("cpu"))
FIRST_IMAGE = torch.zeros(50, dtype=torch.long)


@pytest.mark.parametrize(("positive", "negative"), [(0.5, 0.4), (0.7, 0.3)])
def test_sparse_anchor_matching_equals_the_dense_rule(positive, negative):
    anchors, boxes = (
        anchor_table(CELLS, anchor_sizes([4, 6])),
        torch.tensor(random_boxes(50, 256, sizes=(4, 150))).float(),
    )
    match = match_anchors(anchors, LEVELS, boxes, FIRST_IMAGE, positive, negative)
    iou = box_iou(enclosing_boxes(boxes), enclosing_boxes(torch.nn.functional.pad(anchors, [0, 1])))
    is_best = (iou >= iou.amax(1, keepdim=True) - 1e-4).any(0)

    def among(indices):
        return torch.isin(torch.arange(len(anchors)), indices)

    assert torch.equal(among(match.anchor) & ~is_best, (iou.amax(0) >= positive) & ~is_best)
    assert torch.equal(among(match.near[1]) & ~is_best, (iou.amax(0) >= negative) & ~is_best)
    ordinary = ~is_best[match.anchor]
    assert torch.equal(match.target[ordinary], iou.argmax(0)[match.anchor[ordinary]])
    assert len(match.target.unique()) >= 48


def test_sampling_caps_positives_and_marks_padding():
    is_positive = torch.arange(100) < torch.tensor([[50], [2]])
    indices, is_real = sample(is_positive, torch.arange(100) >= torch.tensor([[50], [97]]), 16, 0.25)
    assert (is_positive.gather(1, indices) & is_real).sum(1).tolist() == [4, 2]
    assert is_real.sum(1).tolist() == [16, 5]


def test_fcos_picks_the_level_by_size_and_scores_centreness():
    boxes = torch.tensor([[100.0, 100, 40, 24, 0], [136, 136, 150, 40, math.pi / 4], [30, 200, 60, 2, 0]])
    _, cell, target, centreness = assign_by_centre(CELLS, LEVELS, boxes, FIRST_IMAGE)
    assert [CELLS[cell[target == i], 2].unique().tolist() for i in range(3)] == [[8], [16], [8]]
    (beside,) = centreness[(CELLS[cell] == torch.tensor([108, 100, 8])).all(1)]
    assert beside == pytest.approx(math.sqrt(12 / 28))


def test_anchor_shapes_find_the_datas_clusters_whatever_its_size():
    true = torch.tensor([[12.0, 10], [60, 10], [120, 30]])
    sizes = true.repeat(100, 1) * (1 + 0.05 * torch.randn(300, 2, generator=torch.Generator().manual_seed(0)))
    assert torch.allclose(fit_shapes(sizes, 3), true, rtol=0.03)
    assert torch.allclose(fit_shapes(true[:1], 9), true[0])


def test_an_object_takes_the_anchor_of_its_shape_and_angle_in_the_nearest_cells():
    angles = torch.tensor([-1.05, 0, 1.05])[:, None]
    shapes = torch.stack([torch.cat([torch.tensor([[4.0 * s, s]] * 3), angles], 1) for s in (8, 16, 32)])
    _, anchor, _ = match_angled(shapes, LEVELS, torch.tensor([[100.0, 50, 60, 15, 0.9]]), FIRST_IMAGE)
    assert (anchor % 3).tolist() == [2] * 4
    assert sorted(CELLS[anchor // 3].tolist()) == [[x, y, 16] for x in (88, 104) for y in (40, 56)]


def test_the_heatmap_has_one_peak_an_object_and_the_papers_focal_loss():
    boxes = torch.tensor([[100.0, 100, 120, 30, 0], [30, 200, 3, 3, 0]])
    spread = spread_heat(CELLS[:1024], LEVELS[0], boxes, FIRST_IMAGE)
    assert CELLS[spread.cell[spread.heat == 1], :2].tolist() == [[100, 100], [28, 196]]
    assert torch.zeros(2).index_add(0, spread.target, spread.weight).tolist() == pytest.approx([1, 1])
    loss = heatmap_loss(torch.zeros(1, 1024, 1), spread, FIRST_IMAGE)[0, :, 0].view(32, 32)
    beside = math.exp(-((8 / 20) ** 2) / 2)
    expected = [math.log(2) / 4 * weight for weight in (1, (1 - beside) ** 4, 1)]
    assert [loss[12, 12], loss[12, 13], loss[0, 0]] == pytest.approx(expected, rel=1e-3)
