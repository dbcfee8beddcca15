"""FP16 and INT8 versions of a raw ONNX export. The output layers and the decoding stay float32: they hold pixels."""

import logging
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization

from jcpb_yolo.export.graphs import body_nodes, is_dense_convolution

_STAYS_FLOAT32 = {"Cast", "Shape", "Size", "ConstantOfShape", "Range"}


def to_fp16(network: onnx.ModelProto) -> onnx.ModelProto:
    """The body's nodes compute in half precision. A tensor is cast, once, where it crosses to the other kind."""
    graph = onnx.shape_inference.infer_shapes(network).graph
    body = {node.name for node in body_nodes(graph)}
    weights = {tensor.name: tensor for tensor in graph.initializer}
    kinds = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info)}
    kinds |= {name: tensor.data_type for name, tensor in weights.items()}
    activations, nodes = {graph.input[0].name}, []  # shapes can be computed in floats too, and must stay exact

    def converted(name: str, kind: int) -> str:
        if kinds.get(name) not in {TensorProto.FLOAT, TensorProto.FLOAT16} - {kind}:
            return name
        twin = f"{name}/{TensorProto.DataType.Name(kind).lower()}"
        if twin not in kinds and name in weights:
            weights[twin] = numpy_helper.from_array(numpy_helper.to_array(weights[name]).astype(np.float16), twin)
        elif twin not in kinds:
            nodes.append(helper.make_node("Cast", [name], [twin], twin, to=kind))
        kinds[twin] = kind
        return twin

    for node in graph.node:
        follows_image = not activations.isdisjoint(node.input) and node.op_type not in _STAYS_FLOAT32
        kind = TensorProto.FLOAT16 if follows_image and node.name in body else TensorProto.FLOAT
        typed = {"Resize": 1, "Shape": 0}.get(node.op_type, len(node.input))  # a resize's scales are always float32
        node.input[:typed] = [converted(name, kind) for name in node.input[:typed]]
        kinds |= {name: kind for name in node.output if kinds.get(name) == TensorProto.FLOAT}
        activations.update(node.output if follows_image else ())
        nodes.append(node)
    used = {name for node in nodes for name in node.input}
    kept = [tensor for name, tensor in weights.items() if name in used]
    network.graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, kept))
    return network


def to_int8(network: onnx.ModelProto, batches: Iterable[np.ndarray]) -> onnx.ModelProto:
    """QDQ form, symmetric and per channel as TensorRT needs it, with ranges from `batches` of inputs."""
    convolutions = [node for node in body_nodes(network.graph) if node.op_type == "Conv"]
    weights = {tensor.name for tensor in network.graph.initializer}
    # The first layer sees pixels, and depthwise layers mix ranges that one scale can't serve; neither costs much.
    dense = [node.name for node in convolutions[1:] if is_dense_convolution(node, weights)]
    options = {"ActivationSymmetric": True, "QuantizeBias": False, "OpTypesToExcludeOutputQuantization": ["Conv"]}
    root = logging.getLogger()
    level = root.level
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "float.onnx")
        target = Path(folder, "int8.onnx")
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
        self.input_name = input_name
        self.batches = batches

    def get_next(self) -> dict[str, np.ndarray] | None:
        batch = next(self.batches, None)
        return None if batch is None else {self.input_name: batch}
