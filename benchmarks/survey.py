"""Surveys: a scene cut in four against the whole, time against the area of interest, and memory against rasters.

python benchmarks/survey.py MODEL IMAGE
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import pyogrio
import rasterio
import shapely
from big_scenes import write_scene
from pyproj import Transformer
from rasterio import warp

from jcpb_yolo.geometry import fit_boxes, rotated_iou

UTM, GRID = "EPSG:32633", rasterio.Affine(0.5, 0, 5e5, 0, -0.5, 46e5)


def write_raster(path, pixels, left, top, crs=UTM, gsd=None):
    bands, place = pixels[..., ::-1].transpose(2, 0, 1), GRID * rasterio.Affine.translation(left, top)
    if crs != UTM or gsd:
        target = {"dst_crs": crs, "dst_resolution": gsd, "resampling": warp.Resampling.cubic, "dst_nodata": 0}
        bands, place = warp.reproject(bands, src_transform=place, src_crs=UTM, **target)
    Path(path).parent.mkdir(exist_ok=True)
    with rasterio.open(
        path, "w", "GTiff", *bands.shape[:0:-1], 3, crs, place, "uint8", 0 if crs != UTM else None
    ) as file:
        file.write(bands)


def survey(model, source, *keys):
    """The layer's boxes in metres, the command's seconds, and its peak memory in GB."""
    code = "from jcpb_yolo.cli import main; assert not main(); print(open('/proc/self/status').read())"
    words = ["predict", f"model={model}", f"source={source}", "layer=a.gpkg", "save=False", "exist_ok", *keys]
    start = time.perf_counter()
    status = subprocess.check_output(
        [sys.executable, "-c", code, *words], text=True, env=os.environ | {"YOLO_VERBOSE": "false"}
    )
    seconds, peak = time.perf_counter() - start, int(status.split("VmHWM:")[1].split()[0]) / 2**20
    points = shapely.get_coordinates(shapely.from_wkb(pyogrio.raw.read("a.gpkg")[2]))
    metres = np.column_stack(Transformer.from_crs("OGC:CRS84", UTM).transform(*points.T)) - (GRID.c, GRID.f)
    return fit_boxes(metres.reshape(-1, 5, 2)), seconds, peak


def cut_in_four(model, image):
    pixels = cv2.imread(image)
    write_raster("whole.tif", pixels, 0, 0)
    whole, (y, x) = survey(model, "whole.tif")[0], np.array(pixels.shape[:2]) // 2
    for name, others in (
        ("alike", [{}] * 4),
        ("mixed", [{}, {"crs": "EPSG:3857"}, {"gsd": 0.6}, {"crs": "EPSG:32634"}]),
    ):
        for (down, right), other in zip(np.ndindex(2, 2), others, strict=True):
            part = pixels[down * y : None if down else y, right * x : None if right else x]
            write_raster(f"{name}/{down}{right}.tif", part, right * x, down * y, **other)
        iou = rotated_iou(whole, survey(model, name)[0])
        same, new = (iou.max(1) > 0.8).sum(), (iou.max(0) < 0.2).sum()
        print(f"four, {name}: {iou.shape[1]} boxes, {new} of them new; {same} of the whole's {len(whole)} at IoU 0.8")


def growth(model, image):
    pixels = cv2.imread(image)
    write_scene("big.tif", 12_000, image)
    for side in (1000, 4000, 12_000):
        area = shapely.box(*GRID * (0, 0), *GRID * (side, side)).__geo_interface__
        features = [{"type": "Feature", "properties": {}, "geometry": area}]
        crs = {"type": "name", "properties": {"name": UTM}}
        Path("aoi.geojson").write_text(json.dumps({"type": "FeatureCollection", "crs": crs, "features": features}))
        print(f"an area of {side} px in a 12,000 px scene: {survey(model, 'big.tif', 'aoi=aoi.geojson')[1]:.1f} s")

    for count in (100, 1000):
        for index in range(count):
            row, column = divmod(index, 20)
            part = pixels[row % 4 * 256 :, column % 4 * 256 :][:256, :256]
            write_raster(f"many{count}/{index:04}.tif", part, 256 * column, 256 * row)
        boxes, seconds, peak = survey(model, f"many{count}")
        print(f"{count} rasters of 256 px: {len(boxes)} objects, {seconds:.1f} s, {peak:.2f} GB")


if __name__ == "__main__":
    files = [os.path.abspath(file) for file in sys.argv[1:]]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        cut_in_four(*files)
        growth(*files)
