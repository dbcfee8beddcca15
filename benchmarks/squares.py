"""Angle error on generated true squares, which look the same after a quarter turn, for each of some angle coders.

python benchmarks/squares.py FOLDER avdm avdm4
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import yaml

from jcpb_yolo import YOLO
from jcpb_yolo.files import write_file
from jcpb_yolo.geometry import box_corners
from jcpb_yolo.imagery.pictures import write_image
from jcpb_yolo.labels.formats import yolo
from jcpb_yolo.nn.definition import load_definition

SIDE, FINE = 96, 4
SCHEDULE = {"imgsz": SIDE, "epochs": 16, "mosaic": 0.0, "scale": 0.2, "warmup_epochs": 1, "val": False, "plots": False}


def write_squares(folder):
    rng, centres = np.random.default_rng(0), np.array([[1, 1], [1, 3], [3, 1], [3, 3]]) * SIDE / 4
    for split, count in (("train", 384), ("val", 100)):
        for index in range(count):
            sides, angles = rng.uniform(16, 28, 4), rng.uniform(-np.pi, np.pi, 4)
            corners = box_corners(np.column_stack([centres + rng.uniform(-4, 4, (4, 2)), sides, sides, angles]))
            image = np.full((SIDE * FINE, SIDE * FINE, 3), rng.integers(20, 100, 3), np.uint8)
            for outline in corners:
                cv2.fillPoly(image, [(outline * FINE - 0.5).round().astype(int)], rng.integers(140, 240, 3).tolist())
            image = cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA) + rng.normal(0, 4, (SIDE, SIDE, 3))
            write_image(folder / f"images/{split}/{index}.png", image.clip(0, 255).astype(np.uint8))
            write_file(folder / f"labels/{split}/{index}.txt", yolo.to_text(corners, np.zeros(4), (SIDE, SIDE)))


def main(folder, *coders):
    folder = Path(folder)
    write_squares(folder / "squares")
    for coder in coders:
        write_file(
            file := folder / f"{coder}.yaml",
            yaml.safe_dump(load_definition("jcpb-n.yaml") | {"angle_coder": coder, "scale": "n"}),
        )
        metrics = YOLO(file).train(data=folder / "squares", project=folder, name=coder, **SCHEDULE)
        print(
            f"{coder}: angle error {metrics.angle_error:.2f}°, AP50 {metrics.box.map50:.1%}, mAP {metrics.box.map:.1%}"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
