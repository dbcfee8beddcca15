import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from jcpb_yolo.geometry import iou_torch, rotated_iou
from jcpb_yolo.geometry.jit import kernel
from tests.helpers import CASES, python, random_boxes, triton_kernels, true_iou

PATHS = {
    "compiled": rotated_iou,
    "compiled float32": lambda a, b: rotated_iou(a.astype(np.float32), b.astype(np.float32)),
    "torch": lambda a, b: iou_torch.pairwise_iou(torch.tensor(a), torch.tensor(b)).numpy(),
    "torch float32": lambda a, b: iou_torch.pairwise_iou(torch.tensor(a).float(), torch.tensor(b).float()).numpy(),
    "triton": lambda a, b: triton_kernels().pairwise_iou(torch.tensor(a).float(), torch.tensor(b).float()).numpy(),
}
every_path = pytest.mark.parametrize("iou", PATHS.values(), ids=PATHS)


@every_path
@pytest.mark.parametrize("case", json.loads((CASES / "iou.json").read_text()), ids=lambda case: case["case"])
def test_known_cases(iou, case):
    a, b = np.array([case["a"]], float), np.array([case["b"]], float)
    assert iou(a, b)[0, 0] == pytest.approx(case["iou"], abs=1e-5)
    assert iou(b, a)[0, 0] == pytest.approx(case["iou"], abs=1e-5)


@every_path
@pytest.mark.parametrize("side", [20, 400], ids=["crowded", "sparse"])
def test_matches_shapely(iou, side):
    a, b = random_boxes(40, side, 1), random_boxes(50, side, 2)
    assert np.abs(iou(a, b) - [[true_iou(p, q) for q in b] for p in a]).max() < 2e-5


# Whole numbers and right angles make edges coincide, which is where clippers go wrong.
lengths = st.sampled_from([0, 1e-2, 1, 2, 4, 1000]) | st.floats(0.05, 300)
angles = st.sampled_from([0, 1e-12, 1e-7, math.pi / 4, math.pi / 2, -math.pi / 2, math.pi]) | st.floats(-10, 10)
places = st.integers(-3, 3) | st.floats(-40, 40)
boxes = st.tuples(places, places, lengths, lengths, angles)


@settings(max_examples=1500, derandomize=True, deadline=None, database=None)
@given(boxes, boxes, st.sampled_from([0, 3e4, 5e6]))
def test_degenerate_and_far_off_boxes_match_shapely(a, b, offset):
    far_a, far_b = (np.array([box], float) + np.array([offset, offset, 0, 0, 0]) for box in (a, b))
    for path in ("compiled", "torch"):
        assert PATHS[path](far_a, far_b)[0, 0] == pytest.approx(true_iou(a, b), abs=1e-4)


def test_aligned_is_the_diagonal_also_on_several_threads(monkeypatch):
    monkeypatch.setattr("jcpb_yolo.geometry.jit.CPU_THREADS", 2)
    a, b = random_boxes(900, 60, 1), random_boxes(900, 60, 2)
    matrix = rotated_iou(a, b)
    assert np.allclose(rotated_iou(a, b, aligned=True), matrix.diagonal())
    assert np.allclose(matrix, PATHS["torch"](a, b), atol=2e-6)


def test_gradients_match_finite_differences():
    a, b = (torch.tensor(random_boxes(30, 10, seed, (8, 40)), requires_grad=True) for seed in (1, 2))
    assert torch.autograd.gradcheck(lambda p, q: rotated_iou(p, q, aligned=True), (a, b))
    assert torch.autograd.gradcheck(lambda p, q: rotated_iou(p[:4], q[:5]), (a, b))


def test_gradient_is_right_where_edges_are_exactly_parallel():
    a = torch.tensor([[0, 0, 20, 10, 0.0]], dtype=torch.float64, requires_grad=True)
    b = torch.tensor([[3, 2, 22, 9, 0.0]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda p, q: rotated_iou(p, q, aligned=True), (a, b), atol=1e-4)


@every_path
def test_a_box_with_nan_overlaps_nothing(iou):
    boxes = np.array([[0, 0, 10, 5, 0], [np.nan, 0, 10, 5, 0], [0, 0, np.inf, 5, 0]])
    assert np.allclose(iou(boxes, boxes), np.diag([1, 0, 0]), atol=1e-6)


def test_types_and_shapes():
    boxes = random_boxes(3, 10)
    assert rotated_iou(boxes, []).shape == (3, 0)
    assert rotated_iou(torch.zeros(0, 5, requires_grad=True), torch.tensor(boxes)).shape == (0, 3)
    assert rotated_iou(torch.tensor(boxes).half(), torch.tensor(boxes).bfloat16()).dtype == torch.float32
    assert rotated_iou([0, 0, 4, 2, 0], [[0, 0, 2, 2, 0]]) == pytest.approx(0.5)
    with pytest.raises(ValueError, match=r"shape \(N, 5\)"):
        rotated_iou(boxes[:, :4], boxes)


def test_other_devices_keep_their_tensors():
    boxes = torch.zeros(3, 5, device="meta")  # any copy to the CPU would fail
    assert rotated_iou(boxes, boxes, aligned=True).device.type == "meta"


def test_numpy_users_load_no_torch():
    code = "import sys; from jcpb_yolo.geometry import *; rotated_nms([[0,0,1,1,0]], [1], .5)"
    code += "; print('torch' in sys.modules)"
    assert python("-c", code).stdout.strip() == "False"


def test_kernels_compile_where_no_cache_can_be_written():
    """numba finds no place for the cache of a function without a file either, and raises the same error."""
    scope = {}
    exec("def twice(x): return 2 * x", scope)
    assert kernel(scope["twice"])(4) == 8
