"""INT8 exports on a CPU, against the faster of the two float32 ones: the network on one image, and a whole folder.

python benchmarks/int8_speed.py MODEL.pt DATASET IMGSZ
"""

import os

os.environ["YOLO_VERBOSE"] = "false"

import shutil
import sys
import tempfile
import time
from collections import deque

import numpy as np

from jcpb_yolo import YOLO
from jcpb_yolo.labels.dataset import load_dataset

FLOAT32 = {"FP32, onnxruntime": {}, "FP32, OpenVINO": {"format": "openvino"}}
INT8 = {"INT8, onnxruntime": {"device": "cpu", "quantize": 8}, "INT8, OpenVINO": {"format": "openvino", "quantize": 8}}


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def main(weights, data, imgsz):
    files = [sample.image for sample in load_dataset(data).splits["val"]][:100]
    image = np.random.default_rng(0).integers(0, 255, (1, int(imgsz), int(imgsz), 3), np.uint8)
    with tempfile.TemporaryDirectory() as folder:
        source = YOLO(shutil.copy(weights, folder))
        models = [YOLO(source.export(data=data, imgsz=int(imgsz), **keys)) for keys in (FLOAT32 | INT8).values()]
        networks = [model.network() for model in models]
        alone = np.median([[seconds(network, image) for network in networks] for _ in range(40)], axis=0)
        rounds = [[seconds(deque, model(files, stream=True, tile=0), 0) for model in models] for _ in range(3)]
    whole = np.min(rounds, axis=0) / len(files)
    for index, name in enumerate(FLOAT32 | INT8):
        cells = [f"{1000 * own[index]:.1f} ms, {own[: len(FLOAT32)].min() / own[index]:.2f}x" for own in (alone, whole)]
        print(f"{name}: the network {cells[0]}; an image of a folder {cells[1]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
