"""An INT8 export for CPUs.

TensorRT wants only the convolutions' inputs quantised, and fuses the rest itself. A CPU runtime does as the graph says,
and would spend what it gains on converting back and forth. So here maps stay 8-bit from one convolution to the next.
"""

from collections.abc import Iterable

import numpy as np
import onnx
from onnx import helper, numpy_helper

from jcpb_yolo.backends.onnx import open_session
from jcpb_yolo.export.graphs import body_nodes, dense_nodes, is_dense_convolution, split_convolutions

_MOVING = {"Concat", "MaxPool", "Resize"}  # they only move values, so their inputs and output share one scale
_LARGEST_WEIGHT = 63  # without VNNI, x86 adds products in pairs into 16 bits, which weights of 8 bits would overflow
_SILU_FLOOR = -8.0  # below this, SiLU is within 0.003 of zero


def to_cpu_int8(network: onnx.ModelProto, batches: Iterable[np.ndarray], rounds_sums: bool) -> onnx.ModelProto:
    """QDQ form, with ranges from `batches` of inputs.

    With `rounds_sums`, convolutions give 8 bits, and SiLU works on those. onnxruntime needs that; OpenVINO doesn't.
    """
    network = split_convolutions(network)
    graph = network.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    body = body_nodes(graph)
    activations = _silus(graph)
    # The output layers give pixels, and stay float32.
    inner = {node.name for node in body} | {node.name for node in dense_nodes(graph) if node.output[0] in activations}
    # The first layer and the depthwise ones are no faster in 8 bits.
    convolutions = [node for node in graph.node if node.name in inner and is_dense_convolution(node, weights)][1:]
    wanted = [node.input[0] for node in convolutions]
    if rounds_sums:
        sums = [node.output[0] for node in convolutions]
        wanted += [*sums, *(name for total in sums for name in activations.get(total, ()))]
    groups = _scale_groups(body, wanted)
    ranges = _ranges(network, [name for group in groups for name in group], batches)
    for name in activations.keys() & ranges.keys():
        ranges[name][0] = max(ranges[name][0], _SILU_FLOOR)

    scales, after = {}, {}
    for group in groups:
        low = min(0.0, *(ranges[name][0] for name in group))
        high = max(1e-6, *(ranges[name][1] for name in group))
        for name in group:
            scales[name] = np.float32((high - low) / 255)
            after[name] = _rounding(graph, name, scales[name], np.uint8(round(-low / scales[name])))
    nodes = [node for conv in convolutions for node in _integer_weights(graph, conv, weights, scales[conv.input[0]])]
    nodes += after.get(graph.input[0].name, ())  # if a second layer reads the image
    for node in graph.node:
        node.input[:] = [f"{name}/rounded" if name in after else name for name in node.input]
        nodes += [node, *(step for name in node.output for step in after.get(name, ()))]
    used = {name for node in nodes for name in node.input}
    kept = [tensor for tensor in graph.initializer if tensor.name in used]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, kept))
    return network


def _scale_groups(body: list[onnx.NodeProto], wanted: list[str]) -> list[list[str]]:
    """The tensors `wanted` and those that are moved into them, grouped by the scale that they share."""
    group_of = {name: [name] for name in wanted}
    for node in reversed(body):
        if node.op_type in _MOVING and node.output[0] in group_of:
            data_inputs = node.input if node.op_type == "Concat" else node.input[:1]
            for name in data_inputs:
                joined = sorted({*group_of[node.output[0]], *group_of.get(name, [name])})
                group_of |= dict.fromkeys(joined, joined)
    return list({group[0]: group for group in group_of.values()}.values())


def _silus(graph: onnx.GraphProto) -> dict[str, tuple[str, str]]:
    """By each SiLU's input, the outputs of its Sigmoid and of its Mul."""
    gated = {node.output[0]: node.input[0] for node in graph.node if node.op_type == "Sigmoid"}
    products = (node for node in graph.node if node.op_type == "Mul" and gated.get(node.input[1]) == node.input[0])
    return {node.input[0]: (node.input[1], node.output[0]) for node in products}


def _ranges(network: onnx.ModelProto, names: list[str], batches: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
    """Each tensor's lowest and highest value, as the mean over the batches, so that one odd image counts for little."""
    probe = onnx.ModelProto()
    probe.CopyFrom(network)
    probe.graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    session = open_session(probe.SerializeToString())
    outputs = (session.run(names, {network.graph.input[0].name: batch}) for batch in batches)
    extremes = [[(values.min(), values.max()) for values in own] for own in outputs]
    return dict(zip(names, np.array(extremes, np.float64).sum(0) / len(extremes), strict=True))


def _rounding(graph: onnx.GraphProto, name: str, scale: np.float32, zero: np.uint8) -> list[onnx.NodeProto]:
    constants = _add_constants(graph, name, scale=scale, zero=zero)
    return [
        helper.make_node("QuantizeLinear", [name, *constants], [f"{name}/bytes"], f"{name}/quantize"),
        helper.make_node("DequantizeLinear", [f"{name}/bytes", *constants], [f"{name}/rounded"], f"{name}/dequantize"),
    ]


def _integer_weights(
    graph: onnx.GraphProto, conv: onnx.NodeProto, weights: dict[str, onnx.TensorProto], input_scale: np.float32
) -> list[onnx.NodeProto]:
    """Gives `conv` integer weights and biases, with a scale for each output, and returns the nodes that read them."""
    kernel, *bias = (numpy_helper.to_array(weights[name]) for name in conv.input[1:])
    scale = np.abs(kernel).max((1, 2, 3)) / _LARGEST_WEIGHT
    least = np.abs(bias[0]) / input_scale / 2**30 if bias else 0.0  # or a dead channel's bias would overflow
    scale = np.maximum(scale, least).clip(min=1e-12).astype(np.float32)
    parts = [((kernel / scale[:, None, None, None]).round().astype(np.int8), scale)]
    parts += [((values / (scale * input_scale)).round().astype(np.int32), scale * input_scale) for values in bias]
    nodes = []
    for place, (values, own_scale) in enumerate(parts, 1):
        conv.input[place] = name = f"{conv.output[0]}/input{place}"
        constants = _add_constants(graph, name, values=values, scale=own_scale, zero=np.zeros(len(scale), values.dtype))
        nodes.append(helper.make_node("DequantizeLinear", constants, [name], name, axis=0))
    return nodes


def _add_constants(graph: onnx.GraphProto, prefix: str, **values: np.ndarray | np.generic) -> list[str]:
    tensors = [numpy_helper.from_array(np.asarray(value), f"{prefix}/{key}") for key, value in values.items()]
    graph.initializer.extend(tensors)
    return [tensor.name for tensor in tensors]
