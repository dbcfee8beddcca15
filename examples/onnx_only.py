"""Boxes from an `nms=True` export, with only onnxruntime and OpenCV: python onnx_only.py model.onnx image.jpg"""

import sys

import cv2
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1])
height, width = session.get_inputs()[0].shape[2:]
image = cv2.imread(sys.argv[2])
gain = min(height / image.shape[0], width / image.shape[1])
small = cv2.resize(image, None, fx=gain, fy=gain, interpolation=cv2.INTER_AREA if gain < 1 else cv2.INTER_LINEAR)
bottom, right = height - small.shape[0], width - small.shape[1]
padded = cv2.copyMakeBorder(small, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=(114, 114, 114))
rows = session.run(None, {"images": cv2.dnn.blobFromImage(padded, 1 / 255, swapRB=True)})[0][0]
if rows[-1].any():  # the last row is all zeros unless the graph ran out of room
    sys.exit("Some boxes were cut. Export again with a higher nms_candidates=, nms_depth= or max_det=.")
for x, y, w, h, score, category, angle in rows[rows[:, 4] > 0]:
    print(int(category), score, x / gain, y / gain, w / gain, h / gain, angle)
