"""What an ONNX export costs: the `nms=True` file's boxes and time, and the mAP of each precision.

python benchmarks/export_agreement.py MODEL.pt DATASET

Every side gets the same square input. A dataset without a val split is only compared, not scored.
"""

import os

os.environ["YOLO_VERBOSE"] = "false"

import shutil
import sys
import tempfile
import time

import numpy as np

from jcpb_yolo import YOLO
from jcpb_yolo.backends import open_export
from jcpb_yolo.geometry import rotated_iou
from jcpb_yolo.labels.dataset import load_dataset

PRECISIONS = {
    "FP32": {},
    "FP16": {"quantize": 16},
    "INT8 for TensorRT": {"quantize": 8},
    "INT8 for onnxruntime": {"quantize": 8, "device": "cpu"},
    "INT8 for OpenVINO": {"quantize": 8, "format": "openvino"},
}


def agreement(expected, results):
    total, matched = 0, 0
    for ours, theirs in zip(expected, results, strict=True):
        iou = rotated_iou(ours.obb.xywhr.numpy(), theirs.obb.xywhr.numpy())
        total += max(iou.shape)
        matched += int((iou.max(1, initial=0) >= 0.99).sum())
    return f"{matched} of {total} boxes match at IoU 0.99"


def time_ratio(first, second):
    networks = [open_export(file) for file in (first, second)]
    image = np.random.default_rng(0).integers(0, 255, (1, *networks[0].input_size, 3), np.uint8)
    times = np.zeros((40, 2))
    for turn, index in np.ndindex(times.shape):
        start = time.perf_counter()
        networks[index](image)
        times[turn, index] = time.perf_counter() - start
    return np.median(times[:, 0] / times[:, 1])


def main(weights, data):
    dataset = load_dataset(data)
    split = next(name for name in ("val", "test", "train") if name in dataset.splits)
    images = [sample.image for sample in dataset.splits[split]]
    with tempfile.TemporaryDirectory() as folder:
        model = YOLO(shutil.copy(weights, folder))
        raw, final = model.export(), model.export(nms=True)
        expected = model(images, tile=0, rect=False)
        print(
            f"nms=True: {agreement(expected, YOLO(final)(images, tile=0))}, in {time_ratio(final, raw):.2f}× the time"
        )
        for name, keys in PRECISIONS.items() if split != "train" else ():
            score = YOLO(model.export(data=data, **keys)).val(data=data, plots=False, project=folder).box.map
            print(f"{name}: {100 * score:.2f} mAP", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
