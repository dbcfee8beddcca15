import json

import numpy as np
import onnx
import onnxruntime
import pytest

from jcpb_yolo.detect.limits import limits_reached
from jcpb_yolo.detect.selection import Selection
from jcpb_yolo.export.graph_nms import GraphNms, append_nms
from jcpb_yolo.geometry import canonical, rotated_iou, rotated_nms
from tests.helpers import CASES, random_boxes


def nms_session(**changes):
    """The NMS graph behind a network that passes its input through."""
    shape = ["batch", 7, "anchors"]
    ends = [[onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)] for name in ("in", "out")]
    graph = onnx.helper.make_graph([onnx.helper.make_node("Identity", ["in"], ["out"])], "g", *ends)
    model = onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 17)])
    settings = {"conf": 0.25, "iou": 0.3, "max_det": 3000, "agnostic": False, "candidates": 7168, "depth": 32}
    session = onnxruntime.InferenceSession(append_nms(model, GraphNms(**settings | changes)).SerializeToString())
    return lambda *images: session.run(None, {"in": np.stack(images)})[0]


@pytest.fixture(scope="module")
def nms():
    return nms_session()


def raw(boxes, scores, classes=0):
    boxes, scores = np.array(boxes), np.array(scores)
    return np.column_stack([boxes[:, :4], scores * (classes == 0), scores * (classes == 1), boxes[:, 4]]).T.astype("f4")


def expected_rows(boxes, scores, classes, conf=0.25):
    kept = [i for i in rotated_nms(boxes, scores, 0.3, classes) if scores[i] > conf]
    fixed = canonical(boxes[kept])
    return np.column_stack([fixed[:, :4], scores[kept], classes[kept], fixed[:, 4]])


@pytest.mark.parametrize("case", json.loads((CASES / "nms.json").read_text()), ids=lambda case: case["case"])
def test_known_cases(case):
    (rows,) = nms_session(iou=case["iou"], conf=0.01)(raw(case["boxes"], case["scores"]))
    assert rows[rows[:, 4] > 0, 4] == pytest.approx(np.array(case["scores"])[case["keep"]])


def test_a_batch_equals_the_cpu_nms_and_is_padded_with_zeros(nms):
    rng = np.random.default_rng(0)
    scenes = [
        (random_boxes(700, side, side), rng.random(700) * top, rng.integers(2, size=700))
        for side, top in ((150, 1), (600, 0.4), (99, 0.2))
    ]
    for rows, scene in zip(nms(*(raw(*scene) for scene in scenes)), scenes, strict=True):
        expected = expected_rows(*scene)
        assert rows.shape == (3000, 7)
        assert np.allclose(rows[: len(expected)], expected, atol=1e-3)
        assert not rows[len(expected) :].any()


@pytest.mark.parametrize(("by_shape", "merge"), [(True, False), (False, True), (True, True)])
def test_the_shape_rule_and_merging_equal_predicts(by_shape, merge):
    rng, selection = np.random.default_rng(0), Selection(0.25, 0.3, 3000, by_shape=by_shape, merge=merge)
    boxes = [
        np.repeat(random_boxes(60, 200, seed), 8, 0) + rng.normal(0, (1, 1, 1, 1, 0.05), (480, 5)) for seed in range(3)
    ]
    outputs = [
        raw(own, rng.random(480) * top, rng.integers(2, size=480))
        for own, top in zip(boxes, (1, 0.5, 0.1), strict=True)
    ]
    for rows, output in zip(nms_session(by_shape=by_shape, merge=merge)(*outputs), outputs, strict=True):
        expected, rows = selection.select(output, False).table(), rows[rows[:, 4] > 0]
        assert rows[:, 4:6] == pytest.approx(expected[:, 5:])
        assert (rotated_iou(rows[:, [0, 1, 2, 3, 6]], expected[:, :5], aligned=True) > 0.999).all()


def test_500_objects_with_ten_candidates_each_all_come_out(nms):
    rng = np.random.default_rng(0)
    objects = np.array([[20 + 40 * x, 10 + 16 * y, 30, 10, 0.1] for x in range(20) for y in range(25)])
    boxes = np.repeat(objects, 10, 0) + rng.normal(0, [1, 0.5, 1, 0.3, 0.02], (5000, 5))
    scores = np.repeat(rng.uniform(0.3, 0.9, 500), 10) + rng.uniform(0, 0.05, 5000)
    assert (nms(raw(boxes, scores))[0, :, 4] > 0).sum() == 500


def test_an_empty_scene(nms):
    assert not nms(np.zeros((7, 50), np.float32)).any()


def test_past_the_candidate_limit_the_weakest_go_and_the_last_row_says_so():
    boxes, scores = [[50 * i, 0, 20, 10, 0] for i in range(600)], np.linspace(0.3, 0.99, 600)
    for candidates, count in ((20, 20), (1024, 512)):  # in the second case, the contenders are too many
        (rows,) = nms_session(candidates=candidates, max_det=700)(raw(boxes, scores))
        assert rows[: count + 1, 4] == pytest.approx([*scores[::-1][:count], 0])
        assert limits_reached(rows, count) == {"nms_candidates"}


def test_a_max_det_that_leaves_no_padding_gives_the_best_boxes():
    boxes, scores = [[50 * i, 0, 20, 10, 0] for i in range(400)], np.linspace(0.3, 0.99, 400)
    (rows,) = nms_session(max_det=300)(raw(boxes, scores))
    assert rows[:, 4] == pytest.approx(scores[::-1][:300])


@pytest.mark.parametrize("iou", [0.05, 0.3, 0.5, 0.8])
@pytest.mark.parametrize("agnostic", [False, True])
def test_the_answer_is_exact_at_any_threshold_or_says_that_it_is_not(iou, agnostic):
    run, exact = nms_session(iou=iou, agnostic=agnostic, candidates=2048, depth=16), 0
    for seed, side in enumerate([60, 150, 300, 500, 700, 900]):
        rng = np.random.default_rng(seed)
        boxes = np.repeat(random_boxes(40, side, seed, (4, 90)), 6, 0) + rng.normal(0, (2, 2, 1, 1, 0.1), (240, 5))
        output = raw(boxes, rng.random(240), rng.integers(2, size=240))
        (rows,), expected = run(output), Selection(0.25, iou, 3000, agnostic=agnostic).select(output, False)
        if not limits_reached(rows, 0):
            assert rows[rows[:, 4] > 0, 4] == pytest.approx(expected.scores)
            exact += 1
    assert exact >= 4


def test_non_finite_candidates_are_left_out(nms):
    (rows,) = nms(raw([[np.nan, 0, 9, 9, 0], [50, 0, np.inf, 9, 0], [99, 0, 20, 9, 0]], [0.9, 0.8, 0.7]))
    assert rows[:2].ravel() == pytest.approx([99, 0, 20, 9, 0.7, 0, 0] + [0] * 7)


def test_depth_is_the_length_of_the_chains_that_resolve():
    chain = raw([[0, 4 * i, 60, 10, 0] for i in range(12)], np.linspace(0.9, 0.5, 12))
    (shallow,), (deep,) = (nms_session(depth=depth)(chain) for depth in (1, 11))
    assert (limits_reached(shallow, 0), limits_reached(deep, 0), (deep[:, 4] > 0).sum()) == ({"nms_depth"}, set(), 6)
