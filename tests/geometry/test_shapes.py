import math

import numpy as np
import pytest
import shapely
import torch
from shapely import affinity

from jcpb_yolo import geometry
from tests.helpers import corners_of, random_boxes, shape_iou, shape_of, true_iou


@pytest.mark.parametrize("convert", [np.array, np.float32, torch.tensor, lambda b: torch.tensor(b).float()])
def test_canonical_keeps_the_rectangle_and_the_convention(convert):
    boxes = random_boxes(60, 50)
    boxes[:8, 4] = np.arange(-4, 4) * math.pi / 2
    boxes[8:10, 4] = np.nextafter(math.pi / 2, 0), np.nextafter(-math.pi / 2, -2)
    result = np.asarray(geometry.canonical(convert(boxes)), float)
    assert (result[:, 2] >= result[:, 3]).all()
    assert (result[:, 4] >= -math.pi / 2).all()
    assert (result[:, 4] < math.pi / 2).all()
    assert min(map(true_iou, boxes, result)) > 0.9999


def test_positive_angles_turn_clockwise_on_screen():
    corners = geometry.box_corners(np.array([0, 0, 2 * math.sqrt(2), 0, math.pi / 4]))
    assert corners[1] == pytest.approx([1, 1])


def test_fit_is_the_smallest_box_in_any_order():
    points = np.random.default_rng(0).uniform(0, 50, (80, 4, 2))
    for box, own in zip(geometry.fit_boxes(points), points, strict=True):
        assert box[2] * box[3] == pytest.approx(shapely.MultiPoint(own).minimum_rotated_rectangle.area)
        assert shape_of(box).buffer(1e-6).contains(shapely.MultiPoint(own))


@pytest.mark.parametrize("matrix", [[[0, -2, 5], [2, 0, 1]], [[-1, 0, 9], [0, 1, 0]], [[0.6, 0.8, 0], [0.8, -0.6, 3]]])
def test_transform_follows_the_polygon(matrix):
    boxes, ((a, b, x), (c, d, y)) = random_boxes(20, 50), matrix
    for box, moved in zip(boxes, geometry.transform_boxes(boxes, np.array(matrix, float)), strict=True):
        assert shape_iou(affinity.affine_transform(shape_of(box), [a, b, c, d, x, y]), shape_of(moved)) > 0.9999


def test_intersection_polygon_matches_shapely():
    for a, b in zip(random_boxes(60, 60, 1), random_boxes(60, 60, 2), strict=True):
        polygon, expected = geometry.intersection_polygon(a, b), shape_of(a) & shape_of(b)
        assert (len(polygon) == 0) if expected.is_empty else shape_iou(shapely.Polygon(polygon), expected) > 0.9999
    square, turned = torch.tensor([0, 0, 4, 4, 0.0]), torch.tensor([0, 0, 4, 4, math.pi / 4])
    assert geometry.intersection_polygon(square, turned).shape == torch.Size([8, 2])
    assert len(geometry.intersection_polygon([0, 0, 2, 2, 0], [2, 0, 2, 2, 0])) == 0


def test_a_cut_box_keeps_its_angle_and_hugs_what_is_left():
    boxes, window = geometry.canonical(random_boxes(100, 100)), (20, 30, 80, 70)
    for box, cropped, visible in zip(boxes, *geometry.crop_boxes(boxes, window), strict=True):
        part = shape_of(box) & shapely.box(*window)
        assert visible == pytest.approx(part.area / shape_of(box).area)
        if visible:
            level = affinity.rotate(part, -box[4], (0, 0), use_radians=True)
            assert math.sin(2 * (cropped[4] - box[4])) == pytest.approx(0, abs=1e-9)
            assert cropped[2] * cropped[3] == pytest.approx(level.envelope.area)
            assert shape_of(cropped).buffer(1e-6).contains(part)


def test_overlaps_of_quadrilaterals_convex_or_not():
    rng = np.random.default_rng(0)
    quads = np.array([corners_of(box) for box in random_boxes(160, 200)]) + rng.normal(0, 6, (160, 4, 2))
    quads[::2] = quads[::2, ::-1]
    quads = quads[shapely.is_valid(shapely.polygons(quads))]
    a, b = shapely.polygons(quads[:50]), shapely.polygons(quads[50:])
    assert (shapely.area(b) < shapely.area(shapely.convex_hull(b)) - 1).any()
    i, j, areas = geometry.polygon_overlaps(quads[:50], quads[50:])
    found = np.zeros((len(a), len(b)))
    found[i, j] = areas
    assert np.allclose(found, shapely.area(shapely.intersection(a[:, None], b)))


@pytest.mark.parametrize(("h", "turn", "error"), [(10, 178, 2), (10, 88, 88), (39, 88, 2), (39, 45, 45)])
def test_angle_error_wraps_and_forgives_a_square_its_quarter_turn(h, turn, error):
    true, predicted = np.array([[0, 0, 40, h, 0.3]]), np.array([[0, 0, 40, h, 0.3 + math.radians(turn)]])
    assert math.degrees(geometry.angle_error(predicted, true)[0]) == pytest.approx(error)
