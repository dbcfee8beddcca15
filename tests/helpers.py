"""Independent answers and small builders that the tests share."""

import hashlib
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
import shapely
from shapely import affinity

from jcpb_yolo.backends.base import Network
from jcpb_yolo.config import InputProfile
from jcpb_yolo.labels.annotations import Sample

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
CASES = ROOT / "tests/cases"
QUICK = {"epochs": 1, "imgsz": 64, "batch": 4, "plots": False}


def shape_of(box):
    """A box as a shapely polygon, built without our own corner code."""
    x, y, w, h, angle = map(float, box)
    upright = shapely.box(-abs(w) / 2, -abs(h) / 2, abs(w) / 2, abs(h) / 2)
    return affinity.translate(affinity.rotate(upright, angle, (0, 0), use_radians=True), x, y)


def corners_of(box):
    return np.array(shape_of(box).exterior.coords[:4])


def shape_iou(a, b):
    if not (a.area and b.area and a.intersects(b)):
        return 0.0
    shared = shapely.intersection(a, b, grid_size=1e-9).area
    return shared / (a.area + b.area - shared)


def true_iou(a, b):
    return shape_iou(shape_of(a), shape_of(b))


def random_boxes(count, side, seed=0, sizes=(2, 60)):
    rng = np.random.default_rng(seed)
    return np.column_stack(
        [rng.uniform(0, side, (count, 2)), rng.uniform(*sizes, (count, 2)), rng.uniform(-7, 7, count)]
    )


def sample_of(boxes, classes=None, difficult=None, size=(500, 500), image="image.png"):
    zeros = np.zeros(len(boxes), int)
    corners = np.reshape([corners_of(box) for box in boxes], (-1, 4, 2))
    classes, difficult = (zeros if values is None else np.array(values, int) for values in (classes, difficult))
    return Sample(Path(image), size, corners, classes, difficult)


def painted(size, boxes):
    """White boxes on black: the pixels whose centres they hold."""
    image = np.zeros((size[1], size[0], 3), np.uint8)
    for box in boxes:
        shape = shape_of(box)
        x0, y0, x1, y1 = np.clip(np.add(shape.bounds, [0, 0, 1, 1]), 0, size * 2).astype(int)
        y, x = np.mgrid[y0:y1, x0:x1] + 0.5
        image[y0:y1, x0:x1][shapely.contains_xy(shape, x, y)] = 255
    return image


def put(path, content=None, size=(100, 64)):
    """Write text, bytes, pixels, or by default a blank image."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, str | bytes):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    else:
        path.write_bytes(cv2.imencode(path.suffix.lower(), painted(size, []) if content is None else content)[1])
    return path


def put_video(path, frames, fps=10):
    code = cv2.VideoWriter_fourcc(*("MJPG" if str(path).endswith(".avi") else "mp4v"))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    writer = cv2.VideoWriter(str(path), code, fps, frames[0].shape[1::-1])
    for frame in frames:
        writer.write(frame)
    writer.release()
    return Path(path)


def snapshot(folder):
    return {file: hashlib.md5(file.read_bytes()).hexdigest() for file in Path(folder).rglob("*") if file.is_file()}


def outputs_in(folder):
    """Hashes by relative name, without a job's record of its progress."""
    return {
        file.relative_to(folder): value for file, value in snapshot(folder).items() if ".progress" not in file.parts
    }


def python(*args, **options):
    return subprocess.run([sys.executable, *map(str, args)], capture_output=True, text=True, **options)


def triton_kernels():
    return pytest.importorskip("jcpb_yolo.geometry.iou_triton", reason="Triton comes only with torch's CUDA builds")


class BrightBoxFinder(Network):
    """A stand-in network that boxes every bright blob, so that what lies around a network can be tested exactly."""

    stride, input_size, any_size, gives_final_boxes = 32, None, True, False

    def __init__(self, name="bar", profile=None):
        self.names, self.profile, self.batches = {0: name}, profile or InputProfile(), []
        self.export_args = {}

    def __call__(self, images):
        self.batches.append(images.shape)
        output = np.zeros((len(images), 6, 2000), np.float32)
        for image, columns in zip(images, output, strict=True):
            mask = (image.min(-1) > 127).astype(np.uint8)
            for i, outline in enumerate(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]):
                (x, y), (w, h), degrees = cv2.minAreaRect(outline)
                columns[:, i] = x + 0.5, y + 0.5, w + 0.2, h + 0.2, 0.9 * (w * h > 4), np.radians(degrees)
        return output


def run_finder(*args, **given):
    from jcpb_yolo.predict.run import collected

    return collected(stream_finder(*args, **given))


def stream_finder(source, mode="predict", network=None, **given):
    """Predictions from the stand-in network, through the same path as a real model's."""
    from jcpb_yolo.model import start_run
    from jcpb_yolo.predict.run import RunMemory
    from jcpb_yolo.settings import PredictSettings, TrackSettings, resolve

    arguments = resolve(TrackSettings if mode == "track" else PredictSettings, {"imgsz": 256, "verbose": False}, given)
    return start_run(arguments, network or BrightBoxFinder(), source, RunMemory(), False).predictions()


def read_image(path):
    return cv2.imread(str(path))


TINY_MODEL = """
nc: 3
backbone: [[-1, 1, Conv, [16, 5, 4]], [-1, 1, Conv, [32, 3, 2]]]
head: [[[-1], 1, JCPB, [nc]]]
"""
