"""Headings from the DOTA weights: their error, and their cost in mAP and in time.

python benchmarks/heading.py WEIGHTS DATASET SEED [SEED ...]

Finished runs in runs/heading are kept.
"""

import os

os.environ["YOLO_VERBOSE"] = "false"

import statistics
import sys
import tempfile
import time
from pathlib import Path

import cv2

from jcpb_yolo import YOLO
from jcpb_yolo.labels.dataset import load_dataset


def trained(weights, data, heading, seed):
    folder = Path(f"runs/heading/{'with' if heading else 'without'}-seed{seed}")
    if not (folder / "metrics.json").exists():
        keys = {"heading": heading, "seed": seed, "batch": 8, "val": False, "plots": False}
        YOLO().train(data=data, pretrained=weights, save_dir=folder, **keys)
    return YOLO(folder / "weights/last.pt")


def time_ratio(models, image):
    times = [[], []]
    for _ in range(60):
        for model, own in zip(models, times, strict=True):
            start = time.perf_counter()
            model(image)
            own.append(time.perf_counter() - start)
    return statistics.median(times[0]) / statistics.median(times[1])


def main(weights, data, *seeds):
    for seed in map(int, seeds):
        models = [trained(weights, data, heading, seed) for heading in (True, False)]
        with tempfile.TemporaryDirectory() as scratch:
            own, plain = (model.val(data=data, plots=False, save_dir=scratch) for model in models)
            closer = models[0].val(data=data, plots=False, save_dir=scratch, imgsz=1024)
        print(f"seed {seed}: mAP {100 * own.box.map:.1f}, and {100 * plain.box.map:.1f} without; {own.card.headings}")
        print(f"  at imgsz=1024: mAP {100 * closer.box.map:.1f}; {closer.card.headings}")
    image = cv2.imread(str(load_dataset(data).split("val")[0].image))
    exports = [YOLO(model.export(exist_ok=True)) for model in models]
    print(f"time: {time_ratio(models, image):.3f} times, and {time_ratio(exports, image):.3f} from ONNX")


if __name__ == "__main__":
    main(*sys.argv[1:])
