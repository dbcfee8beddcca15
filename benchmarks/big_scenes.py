"""Big scenes: time and memory against area, and recall on seams against recall elsewhere.

Usage: python benchmarks/big_scenes.py scale MODEL IMAGE [key=value ...]
       python benchmarks/big_scenes.py seams MODEL DATA
       python benchmarks/big_scenes.py probe MODEL IMAGE VIDEO
       python benchmarks/big_scenes.py photos MODEL PHOTO
"""

import os

os.environ["YOLO_VERBOSE"] = "false"

import statistics
import subprocess
import sys
import time

import cv2
import numpy as np
import rasterio
from jobs import run_named

from jcpb_yolo import YOLO
from jcpb_yolo.geometry import enclosing_boxes, rotated_iou
from jcpb_yolo.imagery.tiling import tile_windows
from jcpb_yolo.labels.dataset import load_dataset
from jcpb_yolo.zoom.probe import Prober


def write_scene(path, side, image):
    """A tiled GeoTIFF of `image` repeated."""
    pattern = cv2.imread(image)[..., ::-1].transpose(2, 0, 1)
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.5, 0, 5e5, 0, -0.5, 46e5)}
    with rasterio.open(path, "w", "GTiff", side, side, 3, dtype="uint8", tiled=True, **place) as raster:
        for top in range(0, side, 256):
            rows = np.arange(top, min(top + 256, side))
            strip = pattern[:, rows % pattern.shape[1]][:, :, np.arange(side) % pattern.shape[2]]
            raster.write(strip, window=((top, rows[-1] + 1), (0, side)))


def scale(model, image, *settings):
    times = []
    for side in (6325, 20_000):  # ten times the area
        write_scene("scene.tif", side, image)
        start = time.perf_counter()
        # The child reports its own peak: one inherited through fork would be this process's.
        code = "import sys; from jcpb_yolo.cli import main; assert not main(); print(open('/proc/self/status').read())"
        arguments = ["predict", f"model={model}", "source=scene.tif", "save_geojson", "exist_ok", *settings]
        status = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True)
        times.append(time.perf_counter() - start)
        peak = int(status.split("VmHWM:")[1].split()[0]) / 2**20
        with open("runs/obb/predict/scene.geojson") as layer:
            print(f"{side} px: {times[-1]:.1f} s, peak {peak:.2f} GB, {sum(1 for _ in layer) - 2} objects")
    print(f"Ten times the area takes {times[1] / times[0]:.1f}x as long")


def probe(model, image, video):
    """The time spent on probing, as a share of the rest."""
    spent, measure = [], Prober.measure

    def timed(*arguments):
        start = time.perf_counter()
        evidence = measure(*arguments)
        spent.append(time.perf_counter() - start)
        return evidence

    Prober.measure = timed
    write_scene("scene.tif", 10_000, image)
    model = YOLO(model)
    model(image)
    for source in ("scene.tif", video):
        spent.clear()
        start = time.perf_counter()
        scales = {str(result.scale) for result in model(source, stream=True)}
        rest = time.perf_counter() - start - sum(spent)
        print(f"{os.path.basename(source)}: {rest:.1f} s and {sum(spent) / rest:.1%} more for probing; {scales}")


def photos(model, photo):
    """A folder of large photos, against the same at the zoom that most of them get."""
    pixels = cv2.imread(photo)
    os.mkdir("photos")
    for index in range(24):
        cv2.imwrite(f"photos/{index:02}.jpg", np.roll(cv2.flip(pixels, index % 3 - 1), 150 * index, axis=1))
    model = YOLO(model)
    model(photo)

    def timed(**keys):
        start = time.process_time()
        outcomes = [(len(result), result.scale) for result in model("photos", stream=True, **keys)]
        seconds = time.process_time() - start
        print(f"{keys or 'Automatic'}: {sum(count for count, _ in outcomes)} boxes, {seconds:.1f} s of processor time")
        return statistics.mode(scale for _, scale in outcomes)

    usual = timed()
    timed(tile=0 if usual.is_whole else round(model.predictor.imgsz[0] / usual.zoom))


def seams(model, data):
    """Each scene is predicted under several shifts, so that the same objects fall both on and off the seams."""
    model, rng, rows = YOLO(model), np.random.default_rng(0), []
    tile = model.model.profile.source_size
    for sample in (sample for samples in load_dataset(data).splits.values() for sample in samples):
        sample, shifts = sample.keep(sample.difficult == 0), []
        for left, top in rng.integers(0, tile, (8, 2)).tolist():
            image = cv2.copyMakeBorder(cv2.imread(str(sample.image)), top, 0, left, 0, cv2.BORDER_REFLECT)
            boxes, windows = sample.boxes + np.array([left, top, 0, 0, 0]), tile_windows(image.shape[1::-1], tile, 0.2)
            iou = rotated_iou(boxes, model.predict(image, tile=tile)[0].obb.xywhr.numpy())
            bounds, windows = enclosing_boxes(boxes)[:, None], np.array(windows)
            touches = (bounds[..., :2] < windows[:, 2:]).all(-1) & (bounds[..., 2:] > windows[:, :2]).all(-1)
            edges = np.where(windows == (0, 0, *image.shape[1::-1]), np.nan, windows)  # the scene's border is no seam
            is_cut = (bounds[..., :2] < edges[:, :2]).any(-1) | (bounds[..., 2:] > edges[:, 2:]).any(-1)
            shifts.append([(touches & is_cut).any(1), iou.max(1, initial=0) >= 0.5, (iou > 0.2).sum(1) > 1])
        rows.append(np.array(shifts))
    on_seam, found, repeated = np.concatenate(rows, 2).transpose(1, 0, 2)
    both = on_seam.any(0) & ~on_seam.all(0)
    print(f"{both.sum()} objects that fell both on and off a seam, each weighted equally")
    for name, where in (("on a seam", on_seam), ("elsewhere", ~on_seam)):
        recall, twice = ((values & where).sum(0)[both] / where.sum(0)[both] for values in (found, repeated))
        print(f"{name}: recall {recall.mean():.3f}, more than one box {twice.mean():.3f}")


if __name__ == "__main__":
    run_named(scale, seams, probe, photos)
