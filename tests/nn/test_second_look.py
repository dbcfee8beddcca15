import math

import pytest
import torch

from jcpb_yolo.geometry import rotated_iou
from jcpb_yolo.losses.assigner import Level, Objects, assign_by_overlap, cell_pairs
from jcpb_yolo.nn.heads.second_look import SecondLook, revised
from tests.helpers import painted, random_boxes, true_iou


def opinionated_look():
    torch.manual_seed(0)
    look = SecondLook([3]).eval()
    torch.nn.init.normal_(look.out.weight, std=0.5)
    return look


def test_it_starts_by_changing_nothing():
    boxes, logits = torch.tensor(random_boxes(200, 64)).float()[None], torch.randn(1, 200, 3)
    revision = SecondLook([3]).eval()([torch.rand(1, 3, 16, 16)], 4, boxes, logits)
    assert all(map(torch.equal, revised(boxes, logits, revision), (boxes, logits)))


@pytest.mark.parametrize("quarters", [1, 2, -1])
def test_its_answer_is_the_same_however_a_box_is_written(quarters):
    look, maps = opinionated_look(), [torch.randn(1, 3, 16, 24)]
    boxes, logits = torch.tensor(random_boxes(50, 64, sizes=(5, 40))).float()[None], torch.randn(1, 50, 1)
    rewritten = boxes[..., [0, 1, 3, 2, 4] if quarters % 2 else [0, 1, 2, 3, 4]]
    rewritten[..., 4] += quarters * math.pi / 2
    with torch.no_grad():
        first, second = look(maps, 4, boxes, logits), look(maps, 4, rewritten, logits)
    assert rotated_iou(first.boxes[0], boxes[0, first.cells[0]], aligned=True).median() < 0.95
    assert rotated_iou(first.boxes[0], second.boxes[0], aligned=True).min() > 0.999
    assert torch.allclose(first.logit_change, second.logit_change, atol=1e-3)


def test_it_learns_to_pull_loose_boxes_onto_an_unseen_object():
    def example(seed):
        box = random_boxes(1, 16, seed, sizes=(14, 40)) + [24, 24, 0, 0, 0]  # noqa: RUF005 - an array
        image = torch.tensor(painted((64, 64), box)).permute(2, 0, 1)[None] / 255
        true = torch.tensor(box).float().expand(32, 5)
        return image, true, true + torch.randn(32, 5) * torch.tensor([1.5, 1.5, 2, 2, 0.08])

    torch.manual_seed(0)
    look, logits = SecondLook([3]).eval(), torch.zeros(1, 32, 1)
    optimizer = torch.optim.Adam(look.parameters(), 0.003)
    for seed in range(150):
        image, true, loose = example(seed)
        optimizer.zero_grad()
        (-rotated_iou(look([image], 1, loose[None], logits).boxes[0], true, aligned=True)).mean().backward()
        optimizer.step()
    image, true, loose = example(1000)
    tight = look([image], 1, loose[None], logits).boxes[0].detach()
    before, after = (sum(true_iou(box, true[0]) for box in boxes) / 32 for boxes in (loose, tight))
    assert after > before + 0.07


def test_a_revised_box_is_matched_to_the_object_that_it_fits_in_its_own_image():
    objects = torch.tensor([[20.0, 20, 30, 10, 0], [20, 20, 30, 10, 1.5], [20, 20, 30, 12, 1.4]])
    cells, predicted = torch.tensor([[63, 18], [18, 63]]), objects[2].expand(2, 2, 5)
    images = torch.tensor([0, 0, 1])
    labelled = Objects(objects, 0 * images, images, cell_pairs(objects, [Level(8, 8, 8)]))
    target, iou = assign_by_overlap(cells, predicted, labelled, 64)
    assert target[iou > 0].tolist() == [1, 2]
    assert iou.flatten().tolist() == pytest.approx([0, true_iou(objects[1], objects[2]), 1, 0], abs=1e-4)
