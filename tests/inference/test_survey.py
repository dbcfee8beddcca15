import csv
import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from pyarrow import parquet
from pyproj import Transformer
from rasterio import warp

from jcpb_yolo import YOLO
from jcpb_yolo.config import InputProfile
from jcpb_yolo.errors import InputError, SourcesFailed
from jcpb_yolo.geometry import fit_boxes, rotated_iou
from jcpb_yolo.imagery.rasters import RasterScene
from tests.helpers import BrightBoxFinder, painted, put, read_image, run_finder, snapshot, stream_finder

UTM, GRID = "EPSG:32633", rasterio.Affine(0.5, 0, 5e5, 0, -0.5, 46e5)
SHIPS = np.array([[300, 250, 90, 16, 0.4], [297, 80, 60, 12, 0], [90, 253, 50, 14, 1.3], [500, 420, 30, 10, -1]])
SEA = np.maximum(painted((600, 500), SHIPS), 40)
QUARTERS = [(0, 0, 300, 250), (300, 0, 600, 250), (0, 250, 300, 500), (300, 250, 600, 500)]


def put_raster(path, pixels, window=None, crs=UTM, gsd=None, **tags):
    x0, y0, x1, y1 = window or (0, 0, *pixels.shape[1::-1])
    bands, place = pixels[y0:y1, x0:x1, ::-1].transpose(2, 0, 1), GRID * rasterio.Affine.translation(x0, y0)
    if crs != UTM or gsd:  # GDAL does the warping
        bands, place = warp.reproject(bands, src_transform=place, src_crs=UTM, dst_crs=crs, dst_resolution=gsd)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    layout = {"crs": crs, "transform": place, "dtype": bands.dtype, "nodata": 0 if crs != UTM else None}
    with rasterio.open(path, "w", "GTiff", *bands.shape[:0:-1], 3, **layout) as raster:
        raster.write(bands)
        raster.update_tags(**tags)


def put_quarters(folder="in", pixels=SEA, windows=QUARTERS, prefix=""):
    for index, window in enumerate(windows):
        put_raster(f"{folder}/{prefix}{index}.tif", pixels, window)


def put_areas(path, windows, names=("harbour", "=roads"), crs=UTM):
    shapes = shapely.transform([shapely.box(*w) for w in windows], lambda xy: np.column_stack(GRID * tuple(xy.T)))
    fields = [np.array(names[: len(windows)], object)], ["Name"]
    driver = "KML" if path.endswith(".kml") else None
    pyogrio.raw.write(path, shapely.to_wkb(shapes), *fields, driver=driver, crs=crs, geometry_type="Polygon")
    return path


def read_layer(path="out.gpkg"):
    """Its boxes in the whole scene's pixels, and its fields."""
    description, _, geometry, columns = pyogrio.raw.read(path)
    points = shapely.get_coordinates(shapely.from_wkb(geometry))
    places = Transformer.from_crs(description["crs"], UTM, always_xy=True).transform(*points.T)
    boxes = fit_boxes(np.column_stack(~GRID * places).reshape(-1, 5, 2))
    return boxes, dict(zip(description["fields"], columns, strict=True))


def survey(source="in", **given):
    return run_finder(source, **{"layer": "out.gpkg", "tile": 256} | given)


def assert_each_once(boxes, expected=SHIPS, iou=0.85):
    assert len(boxes) == len(expected)
    assert (rotated_iou(expected, boxes).max(1) > iou).all()


@pytest.mark.parametrize("overlap", [0, 20, 200])
def test_an_object_on_a_border_comes_out_once_and_no_tile_runs_twice(overlap):
    put_quarters(windows=np.clip(np.add(QUARTERS, np.array([-1, -1, 1, 1]) * overlap), 0, [600, 500] * 2).tolist())
    network, before = BrightBoxFinder(), snapshot("in")
    results = survey(network=network, save=True)
    boxes, fields = read_layer()
    assert_each_once(boxes)
    assert sorted(fields["length_m"]) == pytest.approx([15, 25, 30, 45], abs=0.6)
    assert fields["bearing"][fields["length_m"].argmax()] == pytest.approx(90 + np.degrees(0.4), abs=1)
    assert len(results) == 4
    assert sum(shape[0] for shape in network.batches) == 9
    assert snapshot("in") == before


@pytest.mark.parametrize("other", [{"crs": "EPSG:3857"}, {"crs": "EPSG:4326"}, {"crs": "EPSG:32634"}, {"gsd": 1.0}])
def test_other_coordinate_systems_and_resolutions_join(other):
    put_raster("in/west.tif", SEA, (0, 0, 302, 500))
    put_raster("in/east.tif", SEA, (298, 0, 600, 500), **other)
    survey()
    assert_each_once(read_layer()[0], iou=0.75)


def test_each_raster_has_its_own_stretch():
    texture = np.random.default_rng(0).integers(0, 40, SEA.shape[:2])[..., None]
    deep = SEA.astype(np.uint16) + texture.astype(np.uint16)
    put_raster("in/eleven.tif", deep * 6, (0, 0, 300, 500))
    put_raster("in/sixteen.tif", deep * 200, (300, 0, 600, 500))
    survey()
    assert_each_once(read_layer()[0])


@pytest.mark.parametrize("value", [0, 255])
@pytest.mark.parametrize("name", ["a", "z"])
def test_a_collar_hides_no_neighbours_objects(value, name):
    class SeesNoWhite(BrightBoxFinder):
        def __call__(self, images):
            return super().__call__(np.where(images == 255, 0, images))

    sea = np.minimum(SEA, 220)
    collared = sea.copy()
    collared[:, 360:] = value
    put_raster(f"in/{name}.tif", collared)
    put_raster("in/m.tif", sea, (340, 0, 600, 500))
    survey(network=SeesNoWhite())
    assert_each_once(read_layer()[0])


def test_neighbours_flown_a_week_apart_are_one_moment():
    put_raster("in/w_20240601.tif", SEA, (0, 0, 360, 500))
    put_raster("in/e_20240608.tif", SEA, (240, 0, 600, 500))
    survey()
    boxes, fields = read_layer()
    assert_each_once(boxes)
    assert set(fields["visit"]) == {1}
    assert set(fields["date"].astype(str)) == {"2024-06-01", "2024-06-08"}


def read_csv(path):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".shp", ".kml"])
def test_areas_are_counted_and_the_rest_is_not_read(suffix, monkeypatch):
    put_raster("in/big.tif", np.tile(SEA, (4, 4, 1)))
    aoi = put_areas(f"a{suffix}", [(200, 0, 400, 300), (0, 200, 320, 280)])
    windows, read = [], RasterScene.read
    monkeypatch.setattr(RasterScene, "read", lambda self, *a: windows.append(a[0]) or read(self, *a))
    survey(aoi=aoi, save=True, save_html=True)
    assert_each_once(read_layer()[0], SHIPS[:3])
    rows = read_csv("runs/obb/predict/counts.csv")
    assert [(row["area"], row["class"], row["count"]) for row in rows] == [
        ("harbour", "bar", "2"),
        ("'=roads", "bar", "2"),
    ]
    assert np.max(windows) < 400 + 256


def test_probing_stays_inside_the_area(monkeypatch):
    put_raster("in/big.tif", np.tile(SEA, (8, 8, 1)))
    windows, read = [], RasterScene.read
    monkeypatch.setattr(RasterScene, "read", lambda self, *a: windows.append(a[0]) or read(self, *a))
    network = BrightBoxFinder(profile=InputProfile(256, True, input_size=256))
    (result,) = survey(aoi=put_areas("a.gpkg", [(0, 0, 600, 500)]), tile=None, network=network)
    assert result.scale.reason == "probe"
    assert np.max(windows[: -result.scale.tiles]) <= 604


@pytest.mark.parametrize("name", ["out.gpkg", "out.GeoJSON"])
def test_gdals_own_tools_read_the_layer(name):
    if not shutil.which("ogrinfo"):
        pytest.skip("GDAL's ogrinfo is not installed")
    put_quarters()
    survey(layer=name, network=BrightBoxFinder("船'; --"), length=[20, 40])
    result = subprocess.run(["ogrinfo", "-al", name], capture_output=True, text=True, check=True)
    assert "Feature Count: 2" in result.stdout
    assert "class (String) = 船'; --" in result.stdout
    assert "Extent: (15.000" in result.stdout
    assert not result.stderr


def test_geoparquet_and_an_empty_layer():
    put_quarters()
    survey(layer="out.parquet")
    table = parquet.read_table("out.parquet")
    assert json.loads(table.schema.metadata[b"geo"])["columns"]["geometry"]["encoding"] == "WKB"
    assert (
        shapely.is_ccw(shapely.get_exterior_ring(shapely.from_wkb(table["geometry"].to_numpy()))).tolist() == [True] * 4
    )
    survey(conf=0.95)
    assert pyogrio.read_info("out.gpkg")["features"] == 0


def test_a_stopped_survey_resumes_and_a_new_neighbour_is_joined():
    put_quarters(windows=QUARTERS[:3])
    given = {"layer": "out.gpkg", "tile": 256, "aoi": put_areas("a.gpkg", [(0, 0, 600, 500)]), "resume": True}
    stream = stream_finder("in", **given)
    next(stream), next(stream), stream.close()
    assert len(run_finder("in", **given)) == 1
    put_raster("in/3.tif", SEA, QUARTERS[3])
    run_finder("in", **given)
    assert run_finder("in", **given) == []
    assert_each_once(read_layer()[0])
    assert read_csv("runs/obb/predict/counts.csv")[0]["count"] == "4"


def test_a_file_that_is_on_no_map_fails_alone():
    put_quarters()
    put("in/photo.jpg")
    with pytest.raises(SourcesFailed, match=r"photo\.jpg has no coordinate system"):
        survey()
    assert_each_once(read_layer()[0])


def geojson(geometry, **more):
    return json.dumps({"type": "FeatureCollection", **more, "features": [{"type": "Feature", "geometry": geometry}]})


def square(x, y, side=0.01):
    return shapely.box(x, y, x + side, y + side).__geo_interface__


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"type": "Feature', "can't be read as a vector file"),
        (geojson(square(41.55, 15)), r"misses the imagery.*\[41.555, 15.005\].*15.00"),
        (geojson(square(5e5, 46e5, 100)), "names no coordinate system"),
        (geojson(square(15, 41.55)).replace('"Feature"', '"feature"'), "only 0 of its features"),
        (geojson(square(15, 41.55)).replace("15.01", "Infinity"), "not a finite number"),
        (geojson({"type": "Point", "coordinates": [15, 41]}), "feature 1 is a Point"),
        (geojson(square(15, 41.55), crs={"type": "link", "properties": {"href": "a.prj"}}), "are not followed"),
    ],
)
def test_a_bad_area_is_named(content, message):
    put_quarters()
    with pytest.raises(InputError, match=rf"a\.geojson.*{message}"):
        survey(aoi=put("a.geojson", content))
    assert not Path("runs").exists()


@pytest.mark.filterwarnings("ignore:'crs' was not provided")
def test_a_shapefile_needs_its_prj_and_no_file_is_replaced():
    put_quarters()
    with pytest.raises(InputError, match=r"a\.shp has no coordinate system"):
        survey(aoi=put_areas("a.shp", QUARTERS[:1], crs=None))
    aoi = put_areas("out.gpkg", QUARTERS[:1])
    for given, message in (
        ({}, "exists"),
        ({"aoi": aoi, "exist_ok": True}, "would replace"),
        ({"layer": "a.txt"}, "suffix"),
    ):
        with pytest.raises(InputError, match=message):
            survey(**given)


def test_size_filters_need_metres():
    assert len(run_finder(SEA, tile=0, imgsz=608, gsd=2, length=[70, 150], width=[26, 99])[0].detections) == 1
    with pytest.raises(InputError, match="need gsd="):
        run_finder(SEA, length=[1, 2])


def test_thresholds_by_class_and_those_that_val_found(trained, exported, scenes):
    images, best = (
        scenes.parent / "images/val",
        json.loads((trained.parents[1] / "metrics.json").read_text())["classes"],
    )
    stated = {name: scores["best_conf"] - 1e-3 for name, scores in best.items()}

    def counts(model, conf):
        return np.bincount(
            np.concatenate([r.obb.cls.numpy() for r in YOLO(model)(images, conf=conf)]).astype(int), minlength=3
        )

    expected = [counts(trained, conf)[index] for index, conf in enumerate(stated.values())]
    assert counts(trained, stated).tolist() == expected
    for model, conf in ((trained, "best"), (exported, "best"), (trained, trained.parents[1] / "metrics.json")):
        assert counts(model, conf) == pytest.approx(expected, abs=2)
    assert counts(trained, {"Ship": 1})[0] == 0
    with pytest.raises(InputError, match="Did you mean 'ship'"):
        counts(trained, {"shipp": 0.3})


def test_a_harbour_cut_in_four_gives_the_whole_scenes_boxes(shared):
    harbour, model = read_image(shared / "formats/dota/images/P0706.png"), YOLO(shared / "weights/yolo26n-obb.pt")
    put_raster("whole.tif", harbour)
    put_quarters("in", harbour, [(0, 0, 500, 600), (500, 0, 1111, 600), (0, 600, 500, 1182), (500, 600, 1111, 1182)])
    whole = model("whole.tif")[0].obb.xywhr.numpy()
    model("in", layer="out.gpkg")
    assert len(whole) > 400
    assert_each_once(read_layer()[0], whole, 0.95)
