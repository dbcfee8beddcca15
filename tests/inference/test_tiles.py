import numpy as np
import pytest

from jcpb_yolo.geometry import rotated_iou
from tests.helpers import BrightBoxFinder, painted, run_finder


def assert_found_once_and_whole(prediction, boxes, least_iou=0.85):
    assert len(prediction.detections) == len(boxes)
    assert rotated_iou(boxes, prediction.detections.boxes).max(1).min() > least_iou
    assert (prediction.detections.boxes[:, 2] >= prediction.detections.boxes[:, 3]).all()


@pytest.mark.parametrize("seed", range(4))
def test_objects_on_seams_come_out_once_and_whole(seed):
    rng = np.random.default_rng(seed)
    centres = np.mgrid[60:1150:110, 60:850:110].reshape(2, -1).T + rng.uniform(-8, 8, (80, 2))
    boxes = np.column_stack([centres, rng.uniform(30, 85, 80), rng.uniform(18, 26, 80), rng.uniform(-2, 2, 80)])
    assert_found_once_and_whole(run_finder(painted((1130, 900), boxes), tile=256, batch=4)[0], boxes)


@pytest.mark.parametrize("angle", [0, 0.3, 0.78, -1.2])
def test_long_neighbours_across_several_tiles_stay_two(angle):
    across = np.array([-np.sin(angle), np.cos(angle), 0, 0, 0]) * 20
    boxes = np.array([450, 450, 700, 30, angle]) + np.array([across, -across])
    assert_found_once_and_whole(run_finder(painted((900, 900), boxes), tile=256)[0], boxes)


@pytest.mark.parametrize("input_size", [None, [256, 256], [192, 320]])
@pytest.mark.parametrize("given", [{"augment": True}, {"scales": [0.7, 1, 1.6]}, {"augment": True, "tile": 200}])
def test_test_time_views_all_map_back_to_the_same_boxes(input_size, given):
    network, boxes = BrightBoxFinder(), np.array([[90, 70, 110, 40, 0.5], [270, 150, 90, 50, -1.0]])
    network.input_size, network.any_size = input_size, input_size is None
    assert_found_once_and_whole(run_finder(painted((380, 230), boxes), network=network, **given)[0], boxes)
    assert sum(shape[0] for shape in network.batches) >= 3
    assert input_size is None or {shape[1:3] for shape in network.batches} == {tuple(input_size)}


def test_a_harbour_of_600_is_kept_and_a_cap_is_reported(capsys):
    image = painted((640, 640), [[10 + 21 * x, 15 + 31 * y, 20, 8, 1.3] for x in range(30) for y in range(20)])
    assert len(run_finder(image, imgsz=640)[0].detections) == 600
    assert "max_det" not in capsys.readouterr().out
    assert len(run_finder(image, imgsz=640, max_det=300)[0].detections) == 300
    assert "more than max_det=300" in capsys.readouterr().out
