"""What a tracked video gives: trajectories, counts by interval, speeds, and the time that was not counted."""

import json
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest
import shapely
from pyarrow import parquet

from jcpb_yolo import YOLO
from jcpb_yolo.detections import Detections
from jcpb_yolo.errors import InputError, SourcesFailed
from jcpb_yolo.imagery.video import Frame
from jcpb_yolo.labels.vectors import read_vector
from jcpb_yolo.tracking.counting import TrafficCounter
from jcpb_yolo.tracking.ground import Ground
from jcpb_yolo.tracking.tracker import Tracker
from jcpb_yolo.tracking.tracker_settings import TrackerSettings
from tests.helpers import BrightBoxFinder, painted, put, put_video, run_finder
from tests.inference.test_survey import read_csv
from tests.inference.test_traffic import geojson

SIZE = (384, 160)


def texture(seed=0, size=(800, 160)):
    noise = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=size[::-1]), None, 2)
    return np.dstack([np.clip(60 + 150 * noise, 0, 110).astype(np.uint8)] * 3)


def picture(boxes, left=0, ground=None):
    ground = texture() if ground is None else ground
    return np.maximum(ground, painted(ground.shape[1::-1], boxes))[:, left : left + SIZE[0]].copy()


def count(frames, fps=10, x=190, **given):
    lines = put("lines.json", geojson([("gate", shapely.LineString([[x, 5], [x, 155]]))]))
    run_finder(put_video("a.avi", frames, fps), "track", lines=lines, imgsz=384, **{"gsd": 0.2} | given)


def rows(name):
    return read_csv(f"runs/obb/track/{name}.csv")


def counts():
    return {row["direction"]: row["count"] for row in rows("lines")}


def column(name, key):
    return np.array([float(row[key] or "nan") for row in rows(name)])


def test_a_trajectory_has_the_place_speed_acceleration_heading_and_zone():
    times = np.arange(40) / 10
    zones = put("zones.json", geojson([("=middle", shapely.box(150, 0, 250, 160))]))
    count([picture([[30 + 40 * t + 10 * t * t, 80, 26, 12, 0]]) for t in times], zones=zones, save=True)
    assert column("trajectories", "time_s") == pytest.approx(times)
    assert column("trajectories", "east_m") == pytest.approx(6 + 8 * times + 2 * times**2, abs=0.15)
    assert column("trajectories", "speed_kmh")[3:-3] == pytest.approx(3.6 * (8 + 4 * times[3:-3]), rel=0.03)
    assert column("trajectories", "acceleration_m_s2")[8:-8] == pytest.approx(4, abs=0.6)
    assert column("trajectories", "heading_deg") == pytest.approx(90, abs=3)
    assert [row["zone"] for row in rows("trajectories")][::13] == ["", "", "'=middle", ""]
    (crossing,) = (row for row in rows("events") if row["kind"] == "line")
    assert float(crossing["time_s"]) == pytest.approx(20**0.5 - 2, abs=0.02)
    assert float(crossing["speed_kmh"]) == pytest.approx(3.6 * 4 * 20**0.5, rel=0.02)
    page = Path("runs/obb/track/report.html").read_text()
    assert "3.9 of 3.9 seconds were counted" in page
    assert "data:image/jpeg" in page


def test_counts_and_speeds_by_interval_in_order_of_time():
    cars = [(0, 30, 10), (8, 60, 5), (25, 90, 12), (30, 120, 8)]  # first frame, y, and pixels a frame
    frames = [picture([[step * (t - first), y, 26, 12, 0] for first, y, step in cars]) for t in range(60)]
    count(frames, interval=3, trajectories="all.PARQUET")
    right = [(row["start_s"], row["count"]) for row in rows("lines") if row["direction"] == "right"]
    assert right == [("0.0", "1"), ("3.0", "3")]
    assert (np.diff(column("events", "time_s")) > 0).all()
    last = rows("speeds")[-1]
    kmh = np.array([5, 12, 8]) * 7.2
    assert (last["direction"], last["objects"]) == ("both", "3")
    assert [float(last["mean_kmh"]), float(last["p85_kmh"])] == pytest.approx(
        [kmh.mean(), np.percentile(kmh, 85)], rel=0.02
    )
    table = parquet.read_table("runs/obb/track/all.PARQUET")
    assert (len(set(table["id"].to_pylist())), table["zone"].null_count) == (4, len(table))


def test_a_class_that_passes_nothing_gets_no_rows():
    class TwoClasses(BrightBoxFinder):
        def __call__(self, images):
            output = super().__call__(images)
            is_low = output[:, 1:2] > 100
            return np.concatenate([output[:, :4], output[:, 4:5] * ~is_low, output[:, 4:5] * is_low, output[:, 5:]], 1)

    network = TwoClasses()
    network.names = {0: "car", 1: "pool", 2: "ship"}
    count([picture([[150 + 8 * t, 40, 26, 12, 0], [60, 130, 26, 12, 0]]) for t in range(10)], network=network)
    assert {row["class"] for row in rows("tracks")} == {"car", "pool"}
    assert {row["class"] for row in rows("lines")} == {"car"}


def test_there_and_back_and_there_again_is_the_path_that_was_driven():
    count([picture([[190 - 130 * np.cos(t / 90 * 3 * np.pi), 80, 26, 12, 0]]) for t in range(91)])
    (track,) = rows("tracks")
    assert float(track["path_m"]) == pytest.approx(3 * 52, rel=0.02)
    assert float(track["speed_kmh"]) == pytest.approx(3.6 * float(track["path_m"]) / float(track["last_s"]), abs=0.01)
    assert counts() == {"left": "1", "right": "2"}


@pytest.mark.parametrize("lefts", [[*range(0, 120, 4), *range(120, -1, -4)], range(0, 200, 4)])
def test_a_parked_bus_that_the_frames_edge_cuts_crosses_nothing(lefts):
    count([picture([[60, 80, 100, 20, 0], [470, 30, 100, 20, 0]], left) for left in lefts], x=75)
    assert counts() == {"left": "0", "right": "0"}
    assert not column("tracks", "path_m").any()


def test_after_a_cut_the_lines_are_found_again_and_the_time_between_is_not_counted():
    def at(t):
        if 30 <= t < 36:
            return picture([[160 + 10 * (t - 30), 40, 26, 12, 0]], ground=texture(1))
        return picture([[80 + 8 * (t % 36), 100, 26, 12, 0]], 0 if t < 30 else 130)

    count([at(t) for t in range(70)])
    assert counts() == {"left": "0", "right": "2"}
    (gap,) = rows("gaps")
    assert (float(gap["start_s"]), float(gap["end_s"])) == (2.9, pytest.approx(3.7, abs=0.25))
    assert column("lines", "counted_s") == pytest.approx(6.9 - float(gap["end_s"]) + 2.9)
    assert column("events", "time_s") == pytest.approx([1.375, 4.975], abs=0.06)


def test_ground_without_texture_needs_a_stated_fixed_camera():
    frames = [painted(SIZE, [[150 + 8 * t, 80, 26, 12, 0]]) for t in range(10)]
    with pytest.raises(SourcesFailed, match=r"could not be followed.*fixed_camera=True"):
        count(frames)
    assert set(counts().values()) == {""}
    count(frames, fixed_camera=True, exist_ok=True)
    assert counts() == {"left": "0", "right": "1"}


@pytest.mark.parametrize(("spacing", "step"), [(70, 40), (80, 48), (80, 64), (60, 50), (90, 30)])
def test_a_platoon_is_never_counted_the_wrong_way(spacing, step):
    frames = [picture([[x + step * t, 80, 36, 14, 0] for x in range(-900, 400, spacing)]) for t in range(12)]
    true = sum(x < 190 <= x + step * 11 for x in range(-900, 400, spacing))
    try:
        count(frames, fps=2, x=190.5)
        assert int(counts()["right"]) == true or rows("gaps")
    except SourcesFailed as failure:
        assert "frames are too far apart" in str(failure)
    assert counts()["left"] in {"0", ""}


def test_a_folder_of_frames_is_a_video_once_its_rate_is_given():
    for t in range(12):
        put(f"frames/f{t}.png", picture([[150 + 8 * t, 80, 26, 12, 0]]))
    given = {"lines": put("lines.json", geojson([("gate", shapely.LineString([[190, 5], [190, 155]]))])), "imgsz": 384}
    with pytest.raises(InputError, match="fps="):
        run_finder("frames", "track", **given)
    run_finder("frames", "track", fps=5, gsd=0.2, save=True, **given)
    assert column("tracks", "speed_kmh") == pytest.approx([28.8], rel=0.02)
    assert Path("runs/obb/track/frames.mp4").exists()


@pytest.mark.parametrize(
    ("text", "crs"),
    [
        ("x,y,east,north\n0,0,500000,0\n380,0,500076,0\n0,150,500000,-30", "EPSG:32633"),
        ("x,y,lon,lat\n0,0,15,0\n380,0,15.000683,0\n0,150,15,-0.0002713", None),
    ],
)
def test_paths_are_lines_on_the_map(text, crs):
    frames = [picture([[50 + 10 * t, 80, 26, 12, 0], [60, 130, 26, 12, 0]]) for t in range(20)]
    count(frames, control_points=put("points.csv", text), layer="paths.gpkg", crs=crs)
    layer = read_vector(Path("paths.gpkg"))
    (line,) = layer.in_crs("EPSG:32633")
    assert np.array(line.coords)[[0, -1]] == pytest.approx(np.array([[500_010, -16], [500_048, -16]]), abs=0.2)
    assert layer.fields["speed_kmh"] == pytest.approx([72], rel=0.01)
    assert ("lon" in rows("trajectories")[0]) == (crs is None)


def test_a_layer_needs_a_place_on_the_map():
    frames = [picture([])] * 2
    with pytest.raises(InputError, match="control_points="):
        count(frames, layer="paths.gpkg")
    with pytest.raises(InputError, match="crs=EPSG"):
        count(frames, layer="paths.gpkg", control_points=put("points.csv", "x,y,east,north\n0,0,0,0\n300,0,60,0"))


def test_a_car_park_needs_no_more_memory_as_time_goes_by():
    boxes = np.array([[20 + 18 * x, 25 + 40 * y, 30, 12, 1.5] for x in range(20) for y in range(4)])
    image = picture([])
    tracker, counter = Tracker(TrackerSettings(), 1), TrafficCounter([], Ground.by_gsd(0.2), np.eye(3))
    tracemalloc.start()
    for number in range(1800):
        step = tracker.update(Detections(boxes, np.ones(80), np.zeros(80, int)), image, (384, 200), number / 30, None)
        counter.update(step, Frame(image, number + 1, 30, 0, number / 30), np.eye(3))
        if number == 200:
            early = tracemalloc.get_traced_memory()[0]
    late = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert late - early < 300_000
    counter.end(tracker.tracks)
    assert [(len(own.times), own.path) for own in counter.take_ended()] == [(1800, 0)] * 80


@pytest.mark.parametrize("name", ["timestamps-restart/joined.ts", "anamorphic-video/sar.mp4", "raw-h264/raw.h264"])
def test_frames_and_times_are_a_players(shared, name):
    file = shared / "cases" / name
    YOLO(shared / "weights/yolo26n-obb.pt").track(file, lines=file.with_name("lines.geojson"), gsd=0.25, imgsz=352)
    assert np.sort(column("tracks", "speed_kmh")) == pytest.approx([0, 72, 72], abs=1)
    assert column("tracks", "last_s") == pytest.approx([2.9] * 3)
    assert column("events", "time_s") == pytest.approx([1.6] * 2, abs=0.2)


def test_the_platoon_of_courts_stops_the_run(shared):
    folder = shared / "cases/platoon-2fps"
    with pytest.raises(SourcesFailed, match="frames are too far apart"):
        YOLO(shared / "weights/yolo26n-obb.pt").track(folder / "platoon.mp4", lines=folder / "lines.geojson", imgsz=352)
    assert {row["count"] for row in rows("lines") if row["direction"] == "left"} <= {"0", ""}


@pytest.mark.parametrize(("stride", "fewest"), [(1, 9), (2, 8)])
def test_the_real_junction(shared, stride, fewest):
    folder = shared / "formats/junction-video"
    model = YOLO(shared / "weights/yolo26n-obb.pt")
    model.track(folder / "munich.mp4", lines=folder / "gates.geojson", gsd=0.14, vid_stride=stride)
    true = {("West", "left"): 1, ("West", "right"): 3, ("East", "left"): 2, ("East", "right"): 2, ("North", "up"): 1}
    found = [(row["name"], row["event"]) for row in rows("events")]
    assert all(found.count(key) <= true.get(key, 0) for key in found), json.dumps(found)
    assert len(found) >= fewest
