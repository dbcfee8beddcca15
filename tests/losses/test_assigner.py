import numpy as np
import pytest
import shapely
import torch
from ultralytics.utils.tal import RotatedTaskAlignedAssigner

from jcpb_yolo.geometry import rotated_iou
from jcpb_yolo.losses.assigner import Assignment, Level, Objects, assign, cell_pairs, cells_inside, widened, with_spare
from tests.helpers import random_boxes, shape_of

LEVELS = [Level(16, 20, 8), Level(8, 10, 16), Level(4, 5, 32)]
CENTRES = torch.tensor([[(x + 0.5) * s, (y + 0.5) * s] for h, w, s in LEVELS for y in range(h) for x in range(w)])


def assigned(logits, predicted, boxes, classes, images):
    boxes, classes, images = with_spare(boxes), *(torch.nn.functional.pad(v, [0, 1]) for v in (classes, images))
    objects = Objects(boxes, classes, images, cell_pairs(widened(boxes, LEVELS), LEVELS))
    cell, is_taken, score = assign(logits, predicted, objects, top_k=10)
    target = is_taken.nonzero()[:, 0]
    return Assignment(images[target], cell[is_taken], target, score[is_taken])


def test_cells_inside_match_shapely():
    boxes = random_boxes(30, 170)
    expected = np.array([shapely.contains_xy(shape_of(box), *CENTRES.numpy().T) for box in boxes])
    found = np.zeros_like(expected)
    found[tuple(index.numpy() for index in cells_inside(torch.tensor(boxes), LEVELS))] = True
    assert (found == expected).all()


def test_matches_the_engines_dense_assigner_given_exact_iou():
    torch.manual_seed(0)
    boxes = torch.tensor([[40, 35, 60, 25, 0.4], [115, 90, 50, 30, -1.0], [80, 64, 70, 40, 1.2]])
    classes, images, count = torch.tensor([1, 0, 2]), torch.tensor([0, 0, 1]), len(CENTRES)
    logits = torch.randn(2, count, 3)
    predicted = torch.cat([CENTRES.expand(2, -1, -1), 25 + 30 * torch.rand(2, count, 2), torch.randn(2, count, 1)], -1)
    ours = assigned(logits, predicted, boxes, classes, images)

    dense = RotatedTaskAlignedAssigner(topk=10, num_classes=3, alpha=0.5, beta=6.0, eps=1e-20)
    dense.iou_calculation = lambda a, b: rotated_iou(a, b, aligned=True)
    slots, present = torch.tensor([[0, 1], [2, 2]]), torch.tensor([[1.0, 1], [1, 0]])[..., None]
    expected = dense(logits.sigmoid(), predicted, CENTRES, classes[slots][..., None], boxes[slots], present)[2]
    scores = torch.zeros_like(expected)
    scores[ours.image, ours.cell, classes[ours.target]] = ours.score
    assert len(ours.cell) == 30
    assert torch.allclose(scores, expected, atol=1e-5)


@pytest.mark.parametrize("count", [0, 300])
def test_no_cell_serves_two_objects_and_a_crowd_is_fine(count):
    boxes = torch.tensor(random_boxes(count, 128)).float()
    predicted = torch.cat([CENTRES, torch.tensor([20, 10, 0.0]).expand(len(CENTRES), 3)], 1)[None]
    zeros = torch.zeros(count, dtype=torch.long)
    result = assigned(torch.zeros(1, len(CENTRES), 1), predicted, boxes, zeros, zeros)
    assert len(result.cell.unique()) == len(result.cell) >= count / 2
