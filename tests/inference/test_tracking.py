import csv
import math
from pathlib import Path

import cv2
import numpy as np
import pytest

from jcpb_yolo import YOLO
from jcpb_yolo.detections import Detections
from jcpb_yolo.errors import InputError
from jcpb_yolo.geometry import canonical
from jcpb_yolo.tracking.camera import Camera
from jcpb_yolo.tracking.tracker import Tracker
from jcpb_yolo.tracking.tracker_settings import TrackerSettings
from tests.helpers import painted, put, put_video, run_finder

SIZE = (400, 400)
BLANK = painted(SIZE, [])


def follow(frames, images=None, fps=None, follows_camera=True, **settings):
    """Each frame's (boxes, ids), for frames of boxes with an optional score."""
    tracker, camera, results = Tracker(TrackerSettings(**settings), 1), Camera(), []
    for index, boxes in enumerate(frames):
        rows = np.array([[*canonical(np.array(b[:5], float)), (*b, 0.9)[5], 0] for b in boxes]).reshape(-1, 7)
        found, image = Detections.from_table(rows), images[index] if images else BLANK
        size = image.shape[1::-1]
        motion = camera.update(image, size, found.corners) if images and follows_camera else None
        tracked = tracker.update(found, image, size, fps and index / fps, motion).shown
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
    ground = cv2.GaussianBlur(rng.integers(0, 255, (160, 280, 3), np.uint8), None, 2)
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
    assert any(ids.tolist() != [1, 2, 3, 4] for _, ids in follow(frames, images, follows_camera=False))


def test_each_video_gets_its_own_tracks_in_the_csv():
    for name, y in (("a", 30), ("b", 100)):
        put_video(f"in/{name}.avi", [painted((160, 128), [[40 + 4 * t, y, 40, 16, 0.2]]) for t in range(6)])
    run_finder("in", "track", save_csv=True)
    rows = csv.DictReader(Path("runs/obb/track/predictions.csv").read_text().splitlines())
    assert [(Path(r["file"]).stem, r["frame"], r["id"]) for r in rows] == [(n, f, "1") for n in "ab" for f in "123456"]


def test_one_object_has_one_track_and_its_class_goes_by_vote():
    tracker, car = Tracker(TrackerSettings(), 2), [30, 30, 20, 8, 0]
    for scores in ((0.8, 0.5), (0.7, 0.4), (0.4, 0.6), (0.5, 0.6), (0.8, 0.3)):
        found = Detections(np.array([car, car], float), np.array(scores), np.arange(2))
        tracked = tracker.update(found, BLANK, SIZE, None, None).shown
        assert (tracked.classes.tolist(), tracked.ids.tolist()) == ([0], [1])


@pytest.mark.parametrize("fps", [30, 5, 2])
def test_a_car_keeps_its_id_under_a_bridge_and_round_a_bend(fps):
    def car(t):
        turn = np.clip((t - 4) / 2.5, 0, 1) * math.pi / 2
        x = 30 + 50 * min(t, 4) + 80 * math.sin(turn)
        return [x, 60 + 80 * (1 - math.cos(turn)) + 50 * max(t - 6.5, 0), 32, 13, turn]

    frames = [[] if 1.4 < t < 3.5 else [car(t)] for t in np.arange(0, 9, 1 / fps)]
    assert {int(own) for _, ids in follow(frames, fps=fps) for own in ids} == {1}


def test_an_object_may_move_sideways():
    assert all(ids.tolist() == [1] for _, ids in follow([[[40 + 6 * t, 90, 50, 14, 1.5]] for t in range(40)], fps=10))


def test_colour_decides_where_position_cannot():
    frames = [[[x + 45 * t, 100, 32, 13, 0] for x in (60, 120)] for t in range(5)]
    images = [np.dstack([painted(SIZE, boxes[:1])[..., :2], painted(SIZE, boxes)[..., 2]]) for boxes in frames]
    for boxes, ids in follow(frames, images, fps=1, follows_camera=False):
        assert ids[boxes[:, 0].argsort()].tolist() == [1, 2]


def test_track_buffer_and_match_thresh_work():
    frames = [[] if 5 <= t < 12 else [[50 + 5 * t, 50, 30, 12, 0]] for t in range(16)]
    assert [follow(frames, track_buffer=buffer)[-1][1].tolist() for buffer in (7, 6)] == [[1], [2]]
    assert follow(frames, match_thresh=0.0)[-1][1].tolist() == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("track_bufer: 300", "unknown key 'track_bufer'. Did you mean 'track_buffer'"),
        ("gmc_method: nonw", "gmc_method is 'nonw'"),
        ("match_thresh: 80", "match_thresh is 80; expected a number from 0 to 1"),
        ("tracker_type: ocsort", "tracker_type is 'ocsort'"),
        ("with_reid: True", "with_reid is not supported"),
    ],
)
def test_a_trackers_key_is_refused_by_name(text, message):
    with pytest.raises(InputError, match=message):
        TrackerSettings.named(str(put("mine.yaml", text)))


def test_ultralytics_own_files_are_read():
    from ultralytics.utils import ROOT

    for name in ("botsort.yaml", "bytetrack.yaml"):
        assert TrackerSettings.named(str(ROOT / "cfg/trackers" / name)).gmc_method == (name == "botsort.yaml")
    assert not TrackerSettings.named(str(put("mine.yaml", "fuse_score: False"))).fuse_score


def test_reading_an_exports_names_keeps_the_tracks(trained, scenes):
    model = YOLO(YOLO(trained).export(format="torchscript"))
    first, second = (cv2.imread(str(file)) for file in sorted((scenes.parent / "images/val").iterdir())[:2])
    assert len(model.track(first, persist=True)[0])
    assert model.names
    assert len(model.track(second, persist=True)[0]) < len(model.track(second)[0])
