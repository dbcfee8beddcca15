"""A survey's layer, its claim to a file, and rasters on a web server."""

import json
import re
import threading
import tracemalloc
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import rasterio
import rasterio.shutil
import shapely
from pyproj import CRS

from jcpb_yolo.cli import main
from jcpb_yolo.commands.scoring import score_predictions
from jcpb_yolo.errors import InputError, SourcesFailed
from jcpb_yolo.labels.vectors import read_vector
from tests.helpers import put, run_finder, shape_of, stream_finder
from tests.inference.test_survey import (
    GRID,
    SEA,
    SHIPS,
    UTM,
    assert_each_once,
    put_areas,
    put_quarters,
    put_raster,
    read_csv,
    read_layer,
    survey,
)


def put_labels(path, boxes=SHIPS, field="Class", names=None, crs=UTM):
    shapes = shapely.transform([shape_of(box) for box in boxes], lambda xy: np.column_stack(GRID * tuple(xy.T)))
    names = np.array(names or ["Bar"] * len(boxes), object)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pyogrio.raw.write(path, shapely.to_wkb(shapes), [names], [field], crs=crs, geometry_type="Polygon")
    return path


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".shp", ".fgb"])
@pytest.mark.parametrize("crs", [None, "EPSG:32633", 3857])
def test_every_format_takes_any_coordinate_system(suffix, crs):
    put_quarters()
    survey(layer=f"out{suffix}", crs=crs)
    assert CRS(pyogrio.read_info(f"out{suffix}")["crs"]).equals(CRS(crs or 4326), ignore_axis_order=True)
    assert_each_once(read_layer(f"out{suffix}")[0])


def test_a_bad_crs_is_refused_before_any_work():
    put_quarters()
    with pytest.raises(InputError, match="crs=utm is not a coordinate system"):
        survey(crs="utm")
    assert not Path("runs").exists()


def test_only_a_finished_job_replaces_a_layer():
    put_quarters()
    survey()
    finished = Path("out.gpkg").read_bytes()
    stream = stream_finder("in", layer="out.gpkg", tile=256, exist_ok=True)
    next(stream)
    stream.close()
    assert Path("out.gpkg").read_bytes() == finished


def test_resuming_spares_a_layer_that_was_changed_since():
    put_quarters()
    survey(resume=True)
    put_labels("out.gpkg")
    edited = Path("out.gpkg").read_bytes()
    with pytest.raises(InputError, match="not as this job left it"):
        survey(resume=True)
    assert Path("out.gpkg").read_bytes() == edited


def test_a_layer_that_appears_during_the_run_stays():
    put_quarters()
    stream = stream_finder("in", layer="out.gpkg", tile=256)
    next(stream)
    put("out.gpkg", "another job's")
    with pytest.raises(InputError, match=r"unplaced-out\.gpkg"):
        list(stream)
    assert Path("out.gpkg").read_text() == "another job's"
    assert_each_once(read_layer("runs/obb/predict/unplaced-out.gpkg")[0])


def test_resuming_follows_a_corrected_world_file_and_changed_thresholds():
    put("in/a.png", SEA)
    put("in/a.prj", CRS(UTM).to_wkt("WKT1_ESRI"))
    for east in (500_100.25, 500_000.25):
        put("in/a.pgw", f"0.5\n0\n0\n-0.5\n{east}\n4599999.75\n")
        survey(resume=True)
    assert_each_once(read_layer()[0])
    for conf, count in ((0.5, 4), (0.955, 0)):
        put("metrics.json", json.dumps({"classes": {"bar": {"best_conf": conf}}}))
        survey(resume=True, conf="metrics.json", exist_ok=True)
        assert pyogrio.read_info("out.gpkg")["features"] == count


@pytest.mark.parametrize("suffix", [".gpkg", ".geojson", ".shp", ".fgb", ".parquet"])
def test_both_sides_of_the_antimeridian(suffix):
    place = rasterio.Affine(0.5, 0, 833_828, 0, -0.5, 300)  # 180° runs through the first ship
    with rasterio.open("a.tif", "w", "GTiff", 600, 500, 3, "EPSG:32660", place, "uint8") as raster:
        raster.write(SEA.transpose(2, 0, 1))
    area = shapely.to_wkb([shapely.box(*place * (0, 0), *place * (600, 500))])
    pyogrio.raw.write("aoi.gpkg", area, [], [], crs="EPSG:32660", geometry_type="Polygon")
    survey("a.tif", layer=f"out{suffix}", aoi="aoi.gpkg")
    shapes = read_vector(Path(f"out{suffix}")).shapes
    longitudes = shapely.get_coordinates(shapes)[:, 0]
    assert (len(shapes), longitudes.min(), longitudes.max()) == (4, -180, 180)
    assert shapely.area(shapes).max() < 1e-7
    assert read_csv("runs/obb/predict/counts.csv")[0]["count"] == "4"


def test_memory_follows_the_work_where_resolutions_differ_and_areas_are_many():
    put_raster("in/fine.tif", SEA)
    coarse = GRID * rasterio.Affine.translation(600, 0) * rasterio.Affine.scale(500)
    with rasterio.open("in/coarse.tif", "w", "GTiff", 1000, 1000, 3, UTM, coarse, "uint8") as raster:
        raster.write(np.full((3, 1000, 1000), 40, np.uint8))
    cells = [(x, y, x + 10, y + 10) for x in range(0, 600, 10) for y in range(0, 500, 10)]
    aoi = put_areas("a.gpkg", cells, [str(cell) for cell in cells])
    tracemalloc.start()
    survey(aoi=aoi)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_each_once(read_layer()[0])
    assert peak < 100e6


@pytest.mark.parametrize("labels", ["truth.gpkg", "truth.shp", "truth.geojson"])
def test_a_layer_is_scored_against_any_vector_file(labels):
    put_quarters()
    survey()
    put_labels(labels, np.concatenate([SHIPS, [[300, 300, 40, 12, 0]]]))
    figures = score_predictions(predictions="out.gpkg", data=labels).as_dict()
    assert (figures["objects"], figures["AP50"]) == (5, pytest.approx(0.8, abs=0.01))
    assert main(["val", "predictions=out.gpkg", f"data={labels}"]) == 0


def test_ground_that_was_not_labelled_is_not_scored_in_silence():
    put_quarters()
    survey()
    put_labels("truth.gpkg", SHIPS[3:], "kind")
    with pytest.raises(InputError, match="aoi="):
        score_predictions(predictions="out.gpkg", data="truth.gpkg")
    aoi = put_areas("a.gpkg", [(400, 350, 600, 500)])
    card = score_predictions(predictions="out.gpkg", data="truth.gpkg", aoi=aoi, class_field="KIND")
    assert card.as_dict()["AP50"] == pytest.approx(1, abs=0.01)


class RangeHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        content = Path("cog.tif").read_bytes()
        first, last = map(int, re.findall(r"\d+", self.headers["Range"] or f"0-{len(content)}"))
        part = content[first : last + 1]
        self.send_response(206 if self.headers["Range"] else 200)
        self.send_header("Content-Range", f"bytes {first}-{first + len(part) - 1}/{len(content)}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        if first > 100_000 and server.drops:
            server.drops -= 1
            part = part[: len(part) // 2]
        if self.headers["Range"]:  # GDAL asks for the whole file's headers, and hangs up
            server.sent += self.wfile.write(part)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    noise = np.random.default_rng(0).integers(0, 30, (3000, 3600, 1), np.uint8)
    put_raster("plain.tif", np.maximum(np.tile(SEA, (6, 6, 1)), 41 + noise))
    rasterio.shutil.copy("plain.tif", "cog.tif", driver="COG", blocksize=256, compress="none")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("jcpb_yolo.imagery.remote._PAUSES", (0, 0, 0))
    with ThreadingHTTPServer(("127.0.0.1", 0), RangeHandler) as own:
        own.sent = own.drops = 0
        own.url = f"http://127.0.0.1:{own.server_port}/cog.tif?token=secret"
        threading.Thread(target=own.serve_forever, daemon=True).start()
        yield own
        own.shutdown()


@pytest.mark.parametrize("drops", [0, 2])
def test_only_the_areas_ranges_are_fetched_even_if_the_connection_drops(server, drops):
    server.drops = drops
    survey(server.url, aoi=put_areas("a.gpkg", [(0, 0, 600, 500)]))
    boxes, fields = read_layer()
    assert_each_once(boxes)
    assert server.drops == 0
    assert server.sent < 0.25 * Path("cog.tif").stat().st_size
    assert "secret" not in fields["source"][0]


def test_a_server_that_keeps_dropping_is_an_error_and_no_count(server):
    server.drops = 10**6
    with pytest.raises(SourcesFailed, match=r"cog\.tif") as failure:
        run_finder(server.url, tile=256, aoi=put_areas("a.gpkg", [(0, 0, 600, 500)]))
    assert "secret" not in str(failure.value)
    assert read_csv("runs/obb/predict/counts.csv")[0]["count"] == ""
