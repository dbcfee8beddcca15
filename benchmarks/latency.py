"""Latency of the network and NMS, as a ratio to stock's.

python benchmarks/latency.py best.pt yolo26n-obb.pt IMAGES 320 640
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import ultralytics

from jcpb_yolo import YOLO

IMAGES, WARM_UP = 40, 3


def main(ours, stock, folder, *sizes):
    images = [cv2.imread(str(file)) for file in sorted(Path(folder).iterdir())[:IMAGES]]
    models = {"ours": YOLO(ours), "stock weights in jcpb": YOLO(stock), "stock yolo": ultralytics.YOLO(stock)}
    for size in map(int, sizes):
        times = []
        for image in images[:1] * WARM_UP + images:  # taking turns, so that a busy machine slows all alike
            speeds = [model(image, imgsz=size, verbose=False)[0].speed for model in models.values()]
            times.append([speed["inference"] + speed["postprocess"] for speed in speeds])
        times = np.array(times[WARM_UP:])
        ratios = np.median(times[:, :1] / times, axis=0)
        others = ", ".join(f"{ratio:.2f}x {name}" for name, ratio in list(zip(models, ratios, strict=True))[1:])
        print(f"{size} px: {np.median(times[:, 0]):.1f} ms, {others}")


if __name__ == "__main__":
    main(*sys.argv[1:])
