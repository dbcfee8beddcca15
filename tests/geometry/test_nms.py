import json

import numpy as np
import pytest
import torch

from jcpb_yolo.geometry import rotated_iou, rotated_nms
from tests.helpers import CASES, python, random_boxes, triton_kernels, true_iou


def triton_nms(boxes, scores, iou, classes=None):
    order = np.argsort(-np.array(scores), kind="stable")
    classes = np.zeros(len(order)) if classes is None else classes
    kept = triton_kernels().greedy_nms(torch.tensor(np.array(boxes, float)[order]), torch.tensor(classes[order]), iou)
    return order[kept.numpy()]


def textbook_nms(overlaps, scores, iou, classes):
    kept = []
    for i in np.argsort(-scores, kind="stable"):
        if not any(overlaps(i, j) > iou for j in kept if classes[i] == classes[j]):
            kept.append(i)
    return kept


every_path = pytest.mark.parametrize("nms", [rotated_nms, triton_nms])


@every_path
@pytest.mark.parametrize("case", json.loads((CASES / "nms.json").read_text()), ids=lambda case: case["case"])
def test_known_cases(nms, case):
    assert nms(case["boxes"], case["scores"], case["iou"]).tolist() == case["keep"]


@every_path
@pytest.mark.parametrize("iou", [0, 0.3, 0.7])
def test_matches_greedy_nms_on_shapely(nms, iou):
    rng, boxes = np.random.default_rng(0), random_boxes(90, 90)
    scores, classes = rng.random(90).round(1), rng.integers(2, size=90)
    expected = textbook_nms(lambda i, j: true_iou(boxes[i], boxes[j]), scores, iou, classes)
    assert nms(boxes, scores, iou, classes).tolist() == expected


@every_path
@pytest.mark.parametrize("count", [1, 16, 17, 257, 1500])
def test_any_tree_depth_and_spread_of_sizes(nms, count, monkeypatch):
    if nms is triton_nms:  # the interpreter pays by the tile
        monkeypatch.setattr(triton_kernels(), "_TILE", 256)
    rng, boxes = np.random.default_rng(count), random_boxes(count, 500)
    boxes[::50, 2:4] *= 30
    boxes[5::70, :2] += 1e7
    scores, overlaps = rng.random(count), rotated_iou(boxes, boxes).tolist()
    assert nms(boxes, scores, 0.2).tolist() == textbook_nms(lambda i, j: overlaps[i][j], scores, 0.2, [0] * count)


def test_types_and_bad_input():
    boxes = random_boxes(4, 10)
    assert rotated_nms(torch.tensor(boxes), torch.ones(4), 0.5).dtype == torch.int64
    assert rotated_nms([], [], 0.5).tolist() == []
    with pytest.raises(ValueError, match="one per box"):
        rotated_nms(boxes, [1, 2], 0.5)
    with pytest.raises(ValueError, match="from 0 to 1"):
        rotated_nms(boxes, np.ones(4), 30)


def test_100000_boxes_add_under_200_mb():
    code = """
import resource, numpy as np
from jcpb_yolo.geometry import rotated_nms
rng = np.random.default_rng(0)
boxes, scores = rng.uniform([0, 0, 5, 5, -2], [4000, 4000, 90, 40, 2], (100_000, 5)), rng.random(100_000)
rotated_nms(boxes[:9], scores[:9], 0.3)
before = int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
rotated_nms(boxes, scores, 0.3)
print(int(open("/proc/self/status").read().split("VmHWM:")[1].split()[0]) * 1024 - before)
"""
    assert int(python("-c", code).stdout) < 200e6


def test_triton_kernels_compile_for_a_jetson_orin(monkeypatch, tmp_path):
    triton_kernels()
    code = """
import triton
from triton.backends.compiler import GPUTarget
from jcpb_yolo.geometry import iou_triton as k
for kernel, types in (
    (k.iou_kernel, "*fp32 i32 *fp32 i32 *fp32"),
    (k.rivals_kernel, "*fp32 i32 i32 fp32 *i8"),
    (k.settle_kernel, "*i8 i32 i32 *i8"),
):
    signature = dict(zip(kernel.arg_names, [*types.split(), "constexpr"]))
    source = triton.compiler.ASTSource(kernel, signature, {kernel.arg_names[-1]: 32})
    assert triton.compile(source, target=GPUTarget("cuda", 87, 32)).asm["cubin"]
"""
    monkeypatch.delenv("TRITON_INTERPRET")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    result = python("-c", code)
    assert result.returncode == 0, result.stderr
