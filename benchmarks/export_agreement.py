"""Every box of the raw and the `nms=True` ONNX exports against PyTorch's, on whole images.

Usage: python benchmarks/export_agreement.py MODEL.pt IMAGES IMGSZ
"""

import os

os.environ["YOLO_VERBOSE"] = "false"

import shutil
import sys
import tempfile

import numpy as np

from jcpb_yolo import YOLO
from jcpb_yolo.geometry import rotated_iou


def main(weights, images, imgsz):
    with tempfile.TemporaryDirectory() as folder:
        model = YOLO(shutil.copy(weights, folder))
        expected = model(images, imgsz=int(imgsz), tile=0, rect=False)
        for nms in (None, True):
            results = YOLO(model.export(imgsz=int(imgsz), nms=nms))(images, tile=0)
            total, matched, pixels = 0, 0, 0.0
            for ours, theirs in zip(expected, results, strict=True):
                same = np.nonzero(rotated_iou(ours.obb.xywhr.numpy(), theirs.obb.xywhr.numpy()) >= 0.99)
                moves = np.abs(ours.obb.xyxyxyxy.numpy()[same[0]] - theirs.obb.xyxyxyxy.numpy()[same[1]])
                total, matched = total + max(len(ours), len(theirs)), matched + len(set(same[0]))
                pixels = moves.max(initial=pixels)
            print(f"nms={nms}: {matched} of {total} boxes match at IoU 0.99, within {pixels:.4f} px")


if __name__ == "__main__":
    main(*sys.argv[1:])
