"""Classes that differ only in a fourth band, learned from the DOTA weights with all bands and with colour alone.

python benchmarks/bands.py WEIGHTS ONE_CLASS_DATASET

Each object gets one of two classes at random. The fourth band is the image's grey, brighter on one class and
darker on the other, in 16 bits with a range of its own.
"""

import os

os.environ["YOLO_VERBOSE"] = "false"

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from jcpb_yolo import YOLO
from jcpb_yolo.labels.dataset import load_dataset
from jcpb_yolo.labels.writing import DatasetWriter

SCHEDULE = {"imgsz": 256, "epochs": 10, "close_mosaic": 3, "val": False, "plots": False}


def write_dataset(data, folder):
    dataset, rng = replace(load_dataset(data), names=["warm", "cold"], channels=4), np.random.default_rng(0)
    writer = DatasetWriter(dataset, "yolo", folder)
    for split, samples in dataset.splits.items():
        written = []
        for sample, path in zip(samples, writer.image_paths(split), strict=True):
            colour, classes = cv2.imread(str(sample.image)), rng.integers(2, size=len(sample.classes))
            marks = np.zeros(colour.shape[:2], np.float32)
            for corners, category in zip(sample.corners, classes, strict=True):
                cv2.fillConvexPoly(marks, corners.round().astype(np.int32), 60.0 if category == 0 else -60.0)
            fourth = 20_000 + 30 * (colour.mean(-1) + marks + rng.normal(0, 5, marks.shape))
            path.parent.mkdir(parents=True, exist_ok=True)
            pages = [*(colour[..., ::-1].transpose(2, 0, 1) * 8.0 + 100), fourth]
            cv2.imwritemulti(
                str(path.with_suffix(".tif")),
                [page.astype(np.uint16) for page in pages],
                [cv2.IMWRITE_TIFF_COMPRESSION, 1],
            )
            written.append(replace(sample, image=path.with_suffix(".tif"), classes=classes))
        writer.write_labels(split, written)
    return writer.write_description()


def main(weights, data):
    with tempfile.TemporaryDirectory() as scratch:
        description = write_dataset(data, Path(scratch, "data"))
        for bands in ("all", [1, 2, 3]):
            metrics = YOLO().train(data=description, pretrained=weights, bands=bands, project=scratch, **SCHEDULE)
            print(f"bands={bands}: AP50 {100 * metrics.box.map50:.1f}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
