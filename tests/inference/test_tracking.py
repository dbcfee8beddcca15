import csv
import math
from pathlib import Path

import cv2
import numpy as np

from jcpb_yolo.detections import Detections
from jcpb_yolo.geometry import canonical
from jcpb_yolo.tracking.tracker import Tracker, TrackerSettings
from tests.helpers import painted, put_video, run_finder

BLANK = painted((64, 64), [])


def follow(frames, images=None, **settings):
    """Each frame's (boxes, ids), for frames of boxes with an optional score."""
    tracker, results = Tracker(TrackerSettings(**settings)), []
    for index, boxes in enumerate(frames):
        rows = np.array([[*canonical(np.array(b[:5], float)), (*b, 0.9)[5], 0] for b in boxes]).reshape(-1, 7)
        tracked = tracker.update(Detections.from_table(rows), images[index] if images else BLANK)
        results.append((tracked.boxes, tracked.ids))
    return results


def test_ships_that_cross_and_pass_close_keep_their_ids():
    frames = [
        [[20 + 6 * t, 100, 60, 9, 0], [260 - 6 * t, 110, 60, 9, 0], [140, 6 * t - 20, 60, 9, 1.57]] for t in range(40)
    ]
    assert all(ids.tolist() == [1, 2, 3] for _, ids in follow(frames))


def test_an_id_survives_a_gap_and_low_scores_but_a_flicker_gets_none():
    frames = [[[20 + 5 * t, 50, 30, 12, 0, 0.15 if 5 <= t < 8 else 0.9]] if not 12 <= t < 20 else [] for t in range(25)]
    frames[3].append([300, 300, 30, 12, 0])
    assert [ids.tolist() for _, ids in follow(frames)] == [[1]] * 12 + [[]] * 8 + [[1]] * 5


def test_near_squares_turn_smoothly_in_the_convention():
    rng = np.random.default_rng(0)
    ground = cv2.GaussianBlur(rng.integers(0, 255, (120, 280, 3), np.uint8), None, 2)
    panning = [ground[:, t : t + 160] for t in range(120)]
    frames = [[[100, 100, *rng.uniform(37, 43, 2), 0.03 * t]] for t in range(120)]
    boxes = np.array([rows[0] for rows, _ in follow(frames, panning)])
    steps = (np.diff(boxes[:, 4]) + math.pi / 2) % math.pi - math.pi / 2
    assert np.allclose(steps, 0.03)
    assert (boxes[:, 2] >= boxes[:, 3]).all()


def test_a_jerking_camera_does_not_swap_parked_cars():
    ground = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 255, (240, 400, 3), np.uint8), None, 2)
    shifts = [0, 0, 0, 12, 12, 24, 12, 0]
    frames = [[[100 + 12 * car - shift, 100, 22, 10, 1.57] for car in range(4)] for shift in shifts]
    images = [ground[:, shift : shift + 320] for shift in shifts]
    assert all(ids.tolist() == [1, 2, 3, 4] for _, ids in follow(frames, images))
    assert any(ids.tolist() != [1, 2, 3, 4] for _, ids in follow(frames, images, gmc_method=None))


def test_each_video_gets_its_own_tracks_in_the_csv():
    for name, y in (("a", 30), ("b", 100)):
        put_video(f"in/{name}.avi", [painted((160, 128), [[40 + 4 * t, y, 40, 16, 0.2]]) for t in range(6)])
    run_finder("in", "track", save_csv=True)
    rows = csv.DictReader(Path("runs/obb/track/predictions.csv").read_text().splitlines())
    assert [(Path(r["file"]).stem, r["frame"], r["id"]) for r in rows] == [(n, f, "1") for n in "ab" for f in "123456"]


def test_one_object_has_one_track_and_its_class_goes_by_vote():
    tracker, car = Tracker(TrackerSettings()), [30, 30, 20, 8, 0]
    for scores in ((0.8, 0.5), (0.7, 0.4), (0.4, 0.6), (0.5, 0.6), (0.8, 0.3)):
        tracked = tracker.update(Detections(np.array([car, car], float), np.array(scores), np.arange(2)), BLANK)
        assert (tracked.classes.tolist(), tracked.ids.tolist()) == ([0], [1])
