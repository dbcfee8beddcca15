import math

import numpy as np
import pytest

from jcpb_yolo.geometry import canonical, rotated_nms
from jcpb_yolo.geometry.merging import merged_boxes
from tests.helpers import random_boxes, true_iou


def merged(boxes, scores, classes=None):
    classes = np.zeros(len(boxes)) if classes is None else np.array(classes, float)
    return merged_boxes(np.array(boxes, float), np.array(scores), classes, np.array([0]), 0.3)[0]


def test_boxes_are_weighted_by_score_and_neighbours_and_other_classes_have_no_say():
    boxes = [[50, 50, 40, 10, 0], [54, 50, 44, 12, 0], [50, 57, 40, 10, 0], [51, 51, 40, 10, 0]]
    assert merged(boxes, [0.6, 0.2, 0.5, 0.5], [0, 0, 0, 1]) == pytest.approx([51, 50, 41, 10.5, 0], abs=1e-4)


def test_angles_average_across_the_boundary_and_across_a_squares_edges():
    across = merged([[0, 0, 40, 10, math.pi / 2 - 0.02], [0, 0, 40, 10, -math.pi / 2 + 0.04]], [0.5, 0.5])
    assert across == pytest.approx([0, 0, 40, 10, -math.pi / 2 + 0.01], abs=0.03)
    square = merged([[0, 0, 21, 20, 0.3], [0, 0, 21, 20, 0.32 - math.pi / 2]], [0.5, 0.5])
    assert true_iou(square, [0, 0, 20.5, 20.5, 0.31]) > 0.999


def test_a_box_without_duplicates_stays_as_it_is():
    for box in random_boxes(100, 500):
        assert merged([box], [0.4]) == pytest.approx(canonical(box), abs=1e-4)


@pytest.mark.parametrize(("ratio", "degrees", "iou"), [(3, 45, 0.308), (9, 45, 0.085), (6, 15, 0.444), (6, 30, 0.2)])
def test_the_shape_rule_scales_by_the_ious_in_the_papers_figure(ratio, degrees, iou):
    crossing = np.array([[0, 0, 10 * ratio, 10, 0], [0, 0, 10 * ratio, 10, math.radians(degrees)]])
    assert true_iou(*crossing) == pytest.approx(iou, abs=1e-3)
    assert rotated_nms(crossing, np.array([0.9, 0.8]), 0.5).tolist() == [0, 1]
    assert rotated_nms(crossing, np.array([0.9, 0.8]), 0.99, by_shape=True).tolist() == [0]


def test_the_shape_rule_equals_a_plain_loop_on_shapely():
    boxes, kept = canonical(random_boxes(150, 150)), []
    for i, box in enumerate(boxes):
        if all(true_iou(boxes[k], box) <= 0.3 * true_iou(boxes[k], [*boxes[k, :4], box[4]]) for k in kept):
            kept.append(i)
    assert rotated_nms(boxes, -np.arange(150.0), 0.3, by_shape=True).tolist() == kept
    assert len(kept) < len(rotated_nms(boxes, -np.arange(150.0), 0.3))
