import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import shapely
from pyproj import Geod

from jcpb_yolo.errors import InputError
from jcpb_yolo.geometry.boxes import projected
from jcpb_yolo.tracking.ground import read_control_points
from jcpb_yolo.tracking.marks import read_drawing
from tests.helpers import painted, put, put_video, run_finder
from tests.inference.test_survey import read_csv

SIZE, FRAMES = (384, 288), 60  # at 10 a second
LINES = {"west": [[100, 20], [100, 270]], "=east": [[280, 270], [280, 20]]}
ZONE = [[150, 40], [230, 40], [230, 110], [150, 110]]


def camera(t):
    """From the first frame to frame `t`: it drifts, turns and climbs."""
    matrix = cv2.getRotationMatrix2D((192, 144), 0.08 * t, 1 - 0.0015 * t)
    return matrix + np.array([[0, 0, 0.3 * t], [0, 0, 6 * np.sin(t / 7)]])


def cars(t):
    waiting = np.interp(t, [0, 12, 45, 59], [330, 280, 280, 200]) + 1.5 * (-1) ** t * (12 < t < 45)
    return [[40 + 5 * t, 70, 26, 12, 0], [waiting, 150, 26, 12, 0], [100, 230, 26, 12, 0.3]]


@pytest.fixture(scope="module")
def video(tmp_path_factory):
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(size=SIZE[::-1]), None, 2)
    ground = np.dstack([np.clip(60 + 150 * noise, 0, 110).astype(np.uint8)] * 3)
    frames = [cv2.warpAffine(np.maximum(ground, painted(SIZE, cars(t))), camera(t), SIZE) for t in range(FRAMES)]
    return put_video(tmp_path_factory.mktemp("flight") / "flight.avi", frames)


def labelme(frame=0, gain=1):
    def moved(points):
        return (projected(np.vstack([camera(frame), [0, 0, 1]]), np.array(points, float)) * gain).tolist()

    shapes = [{"label": name, "shape_type": "line", "points": moved(points)} for name, points in LINES.items()]
    shapes.append({"label": "box", "shape_type": "polygon", "points": moved(ZONE)})
    return json.dumps({"shapes": shapes, "imageWidth": SIZE[0] * gain, "imageHeight": SIZE[1] * gain})


def geojson(shapes):
    features = [{"type": "Feature", "properties": {"Name": n}, "geometry": s.__geo_interface__} for n, s in shapes]
    return json.dumps({"type": "FeatureCollection", "features": features})


def as_a_gis_saves_it():
    shapes = [*((n, shapely.MultiLineString([p])) for n, p in LINES.items()), ("box", shapely.Polygon(ZONE))]
    return "\ufeff" + geojson([(name, shapely.transform(shape, lambda xy: xy * (1, -1))) for name, shape in shapes])


def table(name, folder="runs/obb/track"):
    return [tuple(row.values()) for row in read_csv(f"{folder}/{name}.csv")]


@pytest.mark.parametrize(
    ("drawing", "given"),
    [
        (labelme(), {"save": True}),
        (labelme(gain=2), {"vid_stride": 2}),
        (as_a_gis_saves_it(), {"tracker": "bytetrack.yaml"}),
        (labelme(40), {"drawn_on": 41, "gsd": 0.2 / 0.94}),
    ],
    ids=["labelme", "larger", "geojson", "later"],
)
def test_counts_and_speeds_are_over_the_ground(video, drawing, given):
    marks = put("marks.json", drawing)
    run_finder(video, "track", lines=marks, zones=marks, imgsz=384, **{"gsd": 0.2} | given)
    counts = [
        ("west", "left", "bar", "0"),
        ("west", "right", "bar", "1"),
        ("'=east", "left", "bar", "1"),
        ("'=east", "right", "bar", "1"),
    ]
    assert [row[:4] for row in table("lines")] == counts
    assert [row[:5] for row in table("routes")] == [("line", "west", "'=east", "bar", "1")]
    ((*zone, dwell, _, _, _, _),) = table("zones")
    assert (zone, float(dwell)) == (["box", "bar", "1", "1", "1"], pytest.approx(1.6, abs=0.1))
    parked, _, through = sorted(read_csv("runs/obb/track/tracks.csv"), key=lambda row: float(row["speed_kmh"]))
    assert (parked["speed_kmh"], parked["direction_deg"]) == ("0.0", "")
    assert float(through["speed_kmh"]) == pytest.approx(5 * 0.2 * 10 * 3.6, rel=0.02)
    assert float(through["direction_deg"]) == pytest.approx(90, abs=4)
    assert float(through["length_m"]) == pytest.approx(5.2, abs=0.3)


def test_without_a_scale_speeds_are_in_pixels_and_each_video_has_its_own_table(video):
    for name in "ab":
        put(f"in/{name}.avi", video.read_bytes())
    run_finder("in", "track", save_csv=True, imgsz=384, vid_stride=2)
    assert table("tracks", "runs/obb/track/a") == table("tracks", "runs/obb/track/b")
    assert max(float(row["speed_px_s"]) for row in read_csv("runs/obb/track/a/tracks.csv")) == pytest.approx(
        50, rel=0.02
    )


@pytest.mark.parametrize("count", [2, 5])
def test_control_points_in_metres_and_in_degrees(count):
    tilt = 1e-3 * (count > 3)
    truth = np.array([[0.06, 0.08, 0], [0.08, -0.06, 0], [0, tilt, 1]])
    pixels = np.array([[0, 0], [900, 50], [850, 700], [30, 650], [400, 300]])[:count]
    metres, probe = projected(truth, pixels), np.array([[500.0, 100]])
    lon, lat, _ = Geod(ellps="WGS84").fwd(
        [10] * count, [50] * count, np.degrees(np.arctan2(*metres.T)), np.hypot(*metres.T)
    )
    for header, places, gap in (
        ("x,y,east,north", metres + 5e5, ","),
        ("\ufeffX;Y;Lon;Lat", np.column_stack([lon, lat]), ";"),
    ):
        rows = [gap.join(map(str, row)) for row in np.hstack([pixels, places]).tolist()]
        ground = read_control_points(put("points.csv", "\r\n".join([header, "", *rows, ""]))).ground((900, 700))
        assert ("at a slant" in ground.calibration) == (count > 3)
        assert projected(ground.matrix, probe) - (0 if "Lon" in header else 5e5) == pytest.approx(
            projected(truth, probe), abs=0.01
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3,4", ":1: expected the header"),
        ("x,y,east,north\n1,2,3,4\n\n5,6,seven,8", ":4: expected a number"),
        ("x,y,east,north\n0,0,0,0\n1,1,1,1\n2,2,2,2\n3,3,3,3", "one line"),
        ("x,y,east,north\n0,0,0,0\n90,0,9,0\n90,90,0,-9\n0,90,9,-9", "check their order"),
        ("x,y,east,north\n10,100,0,0\n130,101,24,0.1\n250,99,48,0\n370,100,72,0.2", "one line"),
        ("x,y,east,north\n10,100,0,0\n22,100,2,0", "speeds could be off by"),
        ("x,y,east,north\n10,100,0,0\n500,100,90,0", "outside the frame"),
        ("x,y,east,north\n10,100,0,0\n300,-100,90,0", "outside the frame"),
        ("x,y,east,north\n10,100,11.5,48.1\n300,100,11.501,48.1", "write lon,lat"),
        ("x,y,lon,lat\n10,100,690000,5330000\n300,100,690050,5330000", "must be degrees"),
        ("x,y,lon,lat\n0,0,48.1,11.5\n300,0,48.1,11.5009\n300,250,48.0995,11.5009\n0,250,48.0995,11.5", "swapped"),
        ("x,y,lon,lat\n0,0,48.1,11.5\n300,0,48.1,11.5009\n300,250,48.0995,11.5009", "swapped"),
    ],
)
def test_bad_control_points_are_named(text, message):
    with pytest.raises(InputError, match=rf"points\.csv.*{message}"):
        read_control_points(put("points.csv", text)).ground(SIZE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{\n"shapes": [', ":2: not valid JSON"),
        ("[1]", "neither valid GeoJSON nor LabelMe"),
        (geojson([("a", shapely.Point(1, 1))]), "'a' is a Point"),
        (geojson([("a", shapely.box(0, 0, 9, 9))]), "holds no lines"),
        (geojson([("a", shapely.LineString([[0, 0], [9, 9]]))] * 2), "two lines are called 'a'"),
        (geojson([("a", shapely.LineString([[10, 50], [10.001, 50]]))]), "not in degrees"),
        (geojson([("a", shapely.LineString([[900, 0], [900, 90]]))]), "misses the frame of 384x288"),
        (labelme().replace('"imageWidth": 384', '"imageWidth": 500'), "was drawn on a picture of"),
    ],
)
def test_bad_lines_are_named(text, message):
    with pytest.raises(InputError, match=rf"marks\.json.*{message}"):
        read_drawing(put("marks.json", text), "line").on_frame(SIZE)


def test_lines_need_a_tracked_video():
    marks = put("marks.json", labelme())
    for mode, message in (("track", "need a video"), ("predict", "not supported in predict")):
        with pytest.raises(InputError, match=message):
            run_finder(put("a.png"), mode, lines=marks)
    assert not Path("runs").exists()


def test_the_stated_error_of_a_calibration_is_about_the_true_one():
    rng = np.random.default_rng(0)
    truth = np.array([[0.1, 0.02, 0], [0.01, -0.15, 0], [0, 1.5e-3, 1]])
    pixels, middle = np.array([[30, 30], [350, 40], [340, 260], [40, 250], [200, 100]]), np.array([[100.0, 200]])
    stated, real = [], []
    for _ in range(12):
        rows = np.hstack([pixels + rng.normal(0, 1, pixels.shape), projected(truth, pixels)])
        text = "x,y,east,north\n" + "\n".join(",".join(map(str, row)) for row in rows.tolist())
        ground = read_control_points(put("points.csv", text)).ground(SIZE)
        stated.append(float(ground.calibration.split("about ")[1].split()[0]))
        real.append(np.linalg.norm(projected(ground.matrix, middle) - projected(truth, middle)))
    assert 0.5 < np.mean(stated) / np.mean(real) < 2
