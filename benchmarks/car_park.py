"""Fine-tuning on one car park of an orthomosaic: does the model still find the vehicles elsewhere?

python benchmarks/car_park.py yolo26n-obb.pt RASTER [SEED ...]

The labels are model-labelled: the starting weights' own vehicles, in the square that holds the most of them.
"""

import os
import shutil
import sys
from tempfile import TemporaryDirectory

import numpy as np
import pyogrio
import rasterio
import shapely

from jcpb_yolo import YOLO

HALF_SIDE = 120  # px


def vehicles(model, **keys):
    """Their corners."""
    (result,) = model.predict("site/scene.tif", verbose=False, **keys)
    is_vehicle = [("vehicle" in result.names[int(category)]) for category in result.obb.cls]
    return result.obb.xyxyxyxy.numpy()[is_vehicle].astype(float)


def write_layer(path, shapes):
    with rasterio.open("site/scene.tif") as raster:
        placed = shapely.transform(shapes, lambda xy: np.column_stack(raster.transform * tuple(xy.T)))
        names = [np.full(len(shapes), "small vehicle", object)]
        pyogrio.raw.write(path, shapely.to_wkb(placed), names, ["class"], crs=raster.crs.wkt, geometry_type="Polygon")


def main(weights, raster, seeds):
    os.mkdir("site")
    shutil.copy(raster, "site/scene.tif")
    corners = vehicles(YOLO(weights))
    centres = corners.mean(1)
    are_near = np.abs(centres[:, None] - centres).max(-1) < HALF_SIDE
    middle = centres[are_near.sum(1).argmax()]
    park = shapely.box(*middle - HALF_SIDE, *middle + HALF_SIDE)
    is_labelled = shapely.contains_xy(park, *centres.T)
    write_layer("site/scene.gpkg", shapely.polygons(corners[is_labelled]))
    write_layer("park.gpkg", np.array([park]))
    print(f"{is_labelled.sum()} vehicles are labelled; the starting weights find {(~is_labelled).sum()} outside")
    for seed in seeds:
        model = YOLO()
        keys = {"epochs": 30, "imgsz": 320, "batch": 8, "seed": seed, "val": False, "plots": False}
        model.train(data="site", aoi="park.gpkg", pretrained=weights, **keys)
        outside = vehicles(model).mean(1)
        outside = outside[~shapely.contains_xy(park, *outside.T)]
        distances = np.linalg.norm(centres[~is_labelled, None] - outside, axis=-1)
        same = (distances.min(1, initial=np.inf) < 5).sum()
        print(f"Seed {seed}: {len(outside)} outside, {same} of them the same as before", flush=True)


if __name__ == "__main__":
    files = [os.path.abspath(file) for file in sys.argv[1:3]]
    with TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(*files, map(int, sys.argv[3:] or "0"))
