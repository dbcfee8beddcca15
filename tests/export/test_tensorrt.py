"""TensorRT's own parser and builder judge our ONNX files. TensorRT-RTX runs both without a GPU."""

import itertools
import re
import shutil
import sys
from pathlib import Path

import onnx
import pytest
import yaml

from jcpb_yolo import YOLO, InputError
from jcpb_yolo.config import CFG_DIR
from jcpb_yolo.export.tensorrt import build_plan
from jcpb_yolo.nn.definition import load_definition
from tests.helpers import put

MATRIX = list(itertools.product([None, True], [32, 16, 8], [False, True]))
OTHER_MODELS = sorted(file.name for file in (CFG_DIR / "models").glob("*.yaml"))


@pytest.fixture
def build(monkeypatch):
    """Builds a file for an Ampere GPU, as Jetson Orin's is, and gives the megabytes of its activations."""
    trt, lines = pytest.importorskip("tensorrt_rtx"), []
    create_config = trt.Builder.create_builder_config

    def for_ampere(builder):
        config = create_config(builder)
        config.num_compute_capabilities = 1
        config.set_compute_capability(trt.ComputeCapability.SM86, 0)
        return config

    class Logger(trt.ILogger):
        WARNING = None

        def __init__(self, _):
            trt.ILogger.__init__(self)

        def log(self, severity, message):
            lines.append(message)

    def run(file, size, batch=1):
        graph = onnx.load(file)
        assert [entry.version for entry in graph.opset_import if not entry.domain] == [17]
        assert {"NonZero", "Loop", "If", "NonMaxSuppression", "CumSum"}.isdisjoint(n.op_type for n in graph.graph.node)
        assert build_plan(Path(file), [size, size], batch)
        return int(re.search(r"Total Activation Memory: (\d+)", "\n".join(lines))[1]) >> 20

    monkeypatch.setitem(sys.modules, "tensorrt", trt)
    monkeypatch.setattr(trt.Builder, "create_builder_config", for_ampere)
    monkeypatch.setattr(trt, "Logger", Logger)
    return run


@pytest.fixture(params=["default", "stock"])
def model(request):
    """The model that training makes of the DOTA weights, or those weights themselves."""
    weights = shutil.copy(request.getfixturevalue("shared") / "weights/yolo26n-obb.pt", "stock.pt")
    if request.param == "default":
        YOLO().load(weights).save(weights)
    return YOLO(weights)


def test_final_boxes_build_in_int8_with_a_dynamic_batch_and_8_bit_input(build, trained, few_scenes):
    file = YOLO(shutil.copy(trained, "m.pt")).export(nms=True, quantize=8, dynamic=True, uint8=True, data=few_scenes)
    build(file, 128, batch=4)


@pytest.mark.tensorrt
def test_final_boxes_at_1024_px_take_under_256_mb(build, model):
    assert build(model.export(nms=True, quantize=16, imgsz=1024), 1024) < 256


@pytest.mark.tensorrt
def test_headings_and_four_bands_build(build):
    definition = load_definition("jcpb-n.yaml") | {"channels": 4}
    definition["options"] |= {"heading": True}
    file = YOLO(put("mine.yaml", yaml.safe_dump(definition))).export(nms=True, quantize=16, uint8=True, imgsz=256)
    graph = onnx.load(file).graph
    assert [ends[0].type.tensor_type.shape.dim[-1].dim_value for ends in (graph.input, graph.output)] == [4, 9]
    build(file, 256)


def test_a_file_that_tensorrt_refuses_is_named(build):
    with pytest.raises(InputError, match=r"can't read a\.onnx"):
        build_plan(Path(shutil.copy(__file__, "a.onnx")), [64, 64], 1)


@pytest.mark.tensorrt
@pytest.mark.parametrize(("nms", "quantize", "dynamic"), MATRIX)
def test_every_layout_precision_and_batch_builds(build, model, few_scenes, nms, quantize, dynamic):
    file = model.export(nms=nms, quantize=quantize, dynamic=dynamic, batch=2, imgsz=256, data=few_scenes)
    build(file, 256, batch=2)


@pytest.mark.tensorrt
@pytest.mark.parametrize("name", OTHER_MODELS)
def test_every_shipped_model_builds_or_says_that_it_will_not(build, name, capsys):
    file = YOLO(name).export(nms=True, quantize=16, imgsz=640)
    is_two_stage = name in {"oriented-rcnn.yaml", "pfr-rotate.yaml", "relation-rcnn.yaml"}
    assert ("TensorRT doesn't build" in capsys.readouterr().out) == is_two_stage
    if not is_two_stage:
        build(file, 640)
