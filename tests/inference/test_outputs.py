import csv
import json
import resource
import shutil
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
import shapely

from jcpb_yolo import InputError
from tests.helpers import CASES, BrightBoxFinder, painted, put, put_video, run_finder, shape_iou, shape_of

OUT = Path("runs/obb/predict")
BOX = [80, 60, 70, 24, 0.5]
IMAGE = painted((160, 128), [BOX])


def is_the_box(numbers, scale=(1, 1)):
    return shape_iou(shapely.Polygon(np.array(numbers, float).reshape(4, 2) * scale), shape_of(BOX)) > 0.9


def test_every_text_output_holds_the_box():
    put("in/001059.png", IMAGE)
    put("in/empty.png")
    flags = dict.fromkeys(("save_txt", "save_conf", "save_json", "save_csv", "save_dota"), True)
    run_finder("in", network=BrightBoxFinder("small vehicle"), **flags)

    category, *corners, score = (OUT / "labels/001059.txt").read_text().split()
    assert (category, score, is_the_box(corners, (160, 128))) == ("0", "0.9", True)
    assert (OUT / "labels/empty.txt").read_text() == ""
    (record,) = json.loads((OUT / "predictions.json").read_text())
    assert (record["image_id"], record["name"], is_the_box(record["poly"])) == ("001059", "small vehicle", True)
    (row,) = csv.DictReader((OUT / "predictions.csv").read_text().splitlines())
    values = [float(row[key]) for key in ("cx", "cy", "length", "width", "angle_deg")]
    assert values == pytest.approx([80, 60, 70, 24, 28.6], abs=1)
    image, _, *corners = (OUT / "Task1/Task1_small-vehicle.txt").read_text().split()
    assert (image, is_the_box(corners)) == ("001059", True)
    bounds = (OUT / "Task2/Task2_small-vehicle.txt").read_text().split()[2:]
    assert list(map(float, bounds)) == pytest.approx(shape_of(BOX).bounds, abs=1)


def test_crops_are_upright_and_filled():
    run_finder(put("a.png", IMAGE), save_crop=True)
    crop = cv2.imread(str(OUT / "crops/bar/a_1.jpg"))
    assert crop.shape[:2] == pytest.approx((24, 70), abs=1)
    assert crop[1:-1, 1:-1].min() > 200


def test_class_names_stay_text_and_stay_inside_the_folder(tmp_path):
    run_finder(IMAGE, network=BrightBoxFinder("=1+1"), save_csv=True)
    assert ",'=1+1," in (OUT / "predictions.csv").read_text()
    run_finder(IMAGE, network=BrightBoxFinder("../../x"), save_crop=True, save_dota=True, name="paths")
    assert {path.name for path in (tmp_path / "runs/obb").iterdir()} == {"predict", "paths"}
    assert len(list(Path("runs/obb/paths/crops").glob("*/*.jpg"))) == 1


@contextmanager
def full_disk():
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (60, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize("source", ["a.png", "v.avi"])
@pytest.mark.parametrize("key", ["save", "save_txt", "save_json", "save_csv", "save_dota", "save_crop"])
def test_a_full_disk_is_an_error_and_earlier_results_stay_whole(source, key):
    put("a.png", IMAGE)
    put_video("v.avi", [IMAGE] * 3)
    run_finder(source, **{key: True})
    before = {file: file.read_bytes() for file in OUT.rglob("*") if file.is_file()}
    with pytest.raises(OSError, match=r"could not write .*runs/obb/predict"), full_disk():
        run_finder(source, exist_ok=True, **{key: True})
    assert {file: file.read_bytes() for file in OUT.rglob("*") if file.is_file()} == before


@pytest.mark.parametrize("name", ["uint8", "11bit-in-uint16", "5band-uint16", "float32"])
def test_geojson_gives_place_metres_and_bearing(name):
    run_finder(CASES / f"rasters/{name}.tif", save_geojson=True, imgsz=96)
    (feature,) = json.loads((OUT / f"{name}.geojson").read_text())["features"]
    shape, properties = shapely.geometry.shape(feature["geometry"]), feature["properties"]
    assert shape.exterior.is_ccw
    assert shape.centroid.coords[0] == pytest.approx((15.000241, 41.999854), abs=4e-6)
    assert (properties["length_m"], properties["width_m"]) == pytest.approx((20, 6), abs=0.6)
    assert properties["bearing"] == pytest.approx(118.6, abs=1)


def mapped(crs, transform):
    with rasterio.open("map.tif", "w", "GTiff", 160, 128, 1, crs, transform, "uint8") as raster:
        raster.write(painted((160, 128), [[80, 64, 60, 40, 0]])[..., 0], 1)
    run_finder("map.tif", save_geojson=True, imgsz=160)
    return json.loads((OUT / "map.geojson").read_text())["features"][0]


def test_metres_are_on_the_ground_not_on_the_projection():
    # At 60° north, a degree of longitude is half as long, so the box's short side in pixels is the long one.
    # A pixel is 0.558 m wide and 1.114 m high. The stand-in sees square pixels, and measures about one of them short.
    properties = mapped("EPSG:4326", rasterio.Affine(1e-5, 0, 10, 0, -1e-5, 60))["properties"]
    assert (properties["length_m"], properties["width_m"]) == pytest.approx((40 * 1.114, 60 * 0.558), abs=1.5)
    assert properties["bearing"] == pytest.approx(0, abs=0.02)


def test_a_box_on_the_antimeridian_is_cut_in_two():
    shape = shapely.geometry.shape(mapped("EPSG:4326", rasterio.Affine(1e-5, 0, 179.9992, 0, -1e-5, 0))["geometry"])
    assert len(shape.geoms) == 2
    assert shape.area == pytest.approx(60 * 40 * 1e-10, rel=0.05)


@pytest.mark.skipif(not shutil.which("ogrinfo"), reason="GDAL's ogrinfo is not installed")
def test_gdal_reads_the_geojson():
    run_finder(CASES / "rasters/uint8.tif", save_geojson=True)
    info = subprocess.run(["ogrinfo", "-al", OUT / "uint8.geojson"], capture_output=True, text=True, check=True).stdout
    assert all(text in info for text in ("Geometry: Polygon", "Feature Count: 1", "WGS 84", "length_m: Real"))


def test_an_image_on_no_map_gets_no_geojson_but_its_other_outputs():
    with pytest.raises(InputError, match=r"a\.png has no coordinate system"):
        run_finder(put("a.png", IMAGE), save_geojson=True, save_txt=True)
    assert (OUT / "labels/a.txt").exists()


def test_a_file_name_that_is_not_utf8_does_not_stop_a_folder():
    name = b"caf\xe9.png".decode(errors="surrogateescape")
    put(f"in/{name}", cv2.imencode(".png", IMAGE)[1].tobytes())
    put("in/z.png", IMAGE)
    assert len(run_finder("in", save_csv=True, save_json=True, save_txt=True, save_dota=True)) == 2
    assert json.loads(Path("runs/obb/predict/predictions.json").read_text())[0]["file_name"].endswith(name)


def test_a_very_long_image_is_processed():
    strip = put("in/strip.png", painted((72_000, 144), [[70_000, 70, 60, 20, 0]]))
    run_finder(strip.parent, save=True, save_csv=True, tile=0)
    assert Path("runs/obb/predict/strip.jpg").exists()
