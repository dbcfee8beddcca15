"""FP16 and INT8 versions of a raw ONNX export. The output layers and the decoding stay float32: they hold pixels."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization
from onnxruntime.transformers import float16, onnx_model


def to_fp16(network: onnx.ModelProto) -> onnx.ModelProto:
    body = {node.name for node in _body(network)}
    rest = [node.name for node in network.graph.node if node.name not in body]
    converted = onnx_model.OnnxModel(
        float16.convert_float_to_float16(network, keep_io_types=True, node_block_list=rest)
    )
    _drop_round_trips(converted.model.graph)
    converted.prune_graph()
    converted.topological_sort()
    return converted.model


def to_int8(network: onnx.ModelProto, batches: Iterable[np.ndarray]) -> onnx.ModelProto:
    """QDQ form, symmetric and per channel as TensorRT needs it, with ranges from `batches` of inputs."""
    convolutions = [node for node in _body(network) if node.op_type == "Conv"]
    # The first layer sees pixels, and depthwise layers mix ranges that one scale can't serve; neither costs much.
    dense = [node.name for node in convolutions[1:] if all(a.i == 1 for a in node.attribute if a.name == "group")]
    options = {"ActivationSymmetric": True, "QuantizeBias": False, "OpTypesToExcludeOutputQuantization": ["Conv"]}
    root = logging.getLogger()
    level = root.level
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(network, source)
        root.setLevel(logging.ERROR)  # it advises a preprocessing step that the export has already done
        try:
            quantization.quantize_static(
                source,
                target,
                _Calibration(network.graph.input[0].name, iter(batches)),
                op_types_to_quantize=["Conv"],
                nodes_to_quantize=dense,
                per_channel=True,
                extra_options=options | {"CalibMovingAverage": True, "CalibMovingAverageConstant": 0.1},
            )
        finally:
            root.setLevel(level)
        return onnx.load(target)


class _Calibration(quantization.CalibrationDataReader):
    def __init__(self, input_name: str, batches: Iterator[np.ndarray]) -> None:
        self.input_name, self.batches = input_name, batches

    def get_next(self) -> dict[str, np.ndarray] | None:
        batch = next(self.batches, None)
        return None if batch is None else {self.input_name: batch}


def _body(network: onnx.ModelProto) -> list[onnx.NodeProto]:
    """The nodes that feed some convolution, in order: all but the output layers and what follows them."""
    needed: set[str] = set()
    body = []
    for node in reversed(network.graph.node):
        # RoIAlign's inputs are boxes, even if a convolution follows it.
        feeds_convolution = not needed.isdisjoint(node.output) and node.op_type != "GridSample"
        if feeds_convolution:
            body.append(node)
        if feeds_convolution or node.op_type == "Conv":
            needed.update(node.input)
    return body[::-1]


def _drop_round_trips(graph: onnx.GraphProto) -> None:
    """The converter wraps every float32 node in casts, which would round to half between two of them."""

    def casts_to(node: onnx.NodeProto | None, kind: int) -> bool:
        return node is not None and node.op_type == "Cast" and node.attribute[0].i == kind

    maker = {output: node for node in graph.node for output in node.output}
    for node in graph.node:
        if casts_to(node, onnx.TensorProto.FLOAT) and casts_to(maker.get(node.input[0]), onnx.TensorProto.FLOAT16):
            node.input[0] = maker[node.input[0]].input[0]
