import math

import numpy as np
import pytest
import torch

from jcpb_yolo.geometry import angle_error, canonical, rotated_iou, transform_boxes
from jcpb_yolo.nn import box_codings as codings
from jcpb_yolo.nn.coders import ANGLE_CODERS
from tests.helpers import corners_of, random_boxes, shape_of

EDGE_CASES = [[50, 50, w, 10, turn * math.pi / 4] for w in (10, 40) for turn in range(-2, 3)]
BOXES = torch.from_numpy(canonical(np.vstack([random_boxes(2000, 500), EDGE_CASES])))
PRIORS = torch.from_numpy(random_boxes(len(BOXES), 500, seed=1))
ANGLES = torch.linspace(-math.pi / 2, math.pi / 2, 721, dtype=torch.float64)[:-1]


def from_axis_ends(code, priors):
    """Only training uses this coding, so the package needs no inverse."""
    ends = torch.complex(code[:, 0:4:2], code[:, 1:4:2]) * torch.polar(priors[:, 2:3], priors[:, 4:])
    centre, axis = torch.view_as_real(ends.mean(1)) + priors[:, :2], ends[:, 1] - ends[:, 0]
    return torch.column_stack([centre, axis.abs(), code[:, 4].exp() * priors[:, 3], axis.angle()])


@pytest.mark.parametrize(
    "there_and_back",
    [
        lambda boxes: codings.from_midpoint_offsets(codings.to_midpoint_offsets(boxes)),
        lambda boxes: codings.from_edge_offsets(codings.to_edge_offsets(boxes)),
        lambda boxes: codings.from_deltas(codings.to_deltas(boxes, PRIORS), PRIORS),
        lambda boxes: from_axis_ends(codings.to_axis_ends(boxes, PRIORS), PRIORS),
    ],
    ids=["midpoint offsets", "edge offsets", "deltas", "axis ends"],
)
def test_box_codings_round_trip(there_and_back):
    assert rotated_iou(there_and_back(BOXES), BOXES, aligned=True).min() > 0.9999


def test_midpoint_offsets_name_the_top_and_right_corners():
    for box, (x, y, w, h, alpha, beta) in zip(BOXES[:50], codings.to_midpoint_offsets(BOXES).tolist(), strict=False):
        corners = corners_of(box)
        assert (x - w / 2, y - h / 2, x + w / 2, y + h / 2) == pytest.approx(shape_of(box).bounds)
        assert corners[corners[:, 1].argmin(), 0] == pytest.approx(x + alpha * w)
        assert corners[corners[:, 0].argmax(), 1] == pytest.approx(y + beta * h)


def test_deltas_never_turn_more_than_45_degrees():
    assert codings.to_deltas(BOXES, PRIORS)[:, 4].abs().max() <= math.pi / 4 + 1e-9


def test_a_non_uniform_resize_converts_angles_by_the_tangent_and_back():
    boxes = canonical(random_boxes(500, 300) * (1, 1, 0, 0, 1) + (0, 0, 60, 8, 0))
    resized = transform_boxes(boxes, np.diag([416 / 1280, 416 / 659, 1]))
    assert np.tan(resized[:, 4]) == pytest.approx(np.tan(boxes[:, 4]) * 1280 / 659)
    assert transform_boxes(resized, np.diag([1280 / 416, 659 / 416, 1])) == pytest.approx(boxes)


def degrees_apart(a, b):
    boxes = (np.column_stack([np.tile([0, 0, 4, 1], (len(angles), 1)), angles]) for angles in (a, b))
    return np.degrees(angle_error(*boxes))


@pytest.mark.parametrize("name", ANGLE_CODERS)
def test_angle_coders_round_trip_and_their_loss_is_least_at_the_truth(name):
    coder, ratio = ANGLE_CODERS[name], torch.full_like(ANGLES, 5)
    assert coder.encode(ANGLES).shape == (len(ANGLES), coder.channels)
    assert degrees_apart(coder.decode(coder.encode(ANGLES)), ANGLES).max() < {"csl": 2.01, "csl1": 0.51}.get(name, 0.01)
    assert coder.loss(coder.encode(ANGLES), ANGLES, ratio).max() < 1e-6
    assert coder.loss(coder.encode(ANGLES.roll(80)), ANGLES, ratio).min() > 0.05


@pytest.mark.parametrize("name", sorted(ANGLE_CODERS.keys() - {"direct"}))
def test_only_plain_regression_jumps_at_the_boundary(name):
    below, above = ANGLE_CODERS[name].encode(torch.tensor([math.pi / 2 - 1e-6, -math.pi / 2], dtype=torch.float64))
    assert torch.allclose(below, above, atol=1e-3)


@pytest.mark.parametrize("name", ["avdm4", "pscd"])
def test_the_4_theta_pair_alone_gives_a_squares_angle(name):
    coder = ANGLE_CODERS[name]
    code = coder.encode(ANGLES)
    code[:, : coder.channels // 2] = 0
    assert (2 * (coder.decode(code) - ANGLES)).sin().abs().max() < 1e-3
    square, loss = torch.ones_like(ANGLES), coder.loss
    assert torch.allclose(loss(code + 0.1, ANGLES, square), loss(code + 0.1, ANGLES + math.pi / 2, square))
