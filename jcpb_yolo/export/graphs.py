"""Small edits to an exported ONNX graph."""

from collections import Counter
from collections.abc import Container

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from jcpb_yolo.imagery.channels import swapped_order


def body_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that feed some convolution, in order: all but the output layers and what follows them."""
    needed: set[str] = set()
    body = []
    for node in reversed(dense_nodes(graph)):
        feeds_convolution = not needed.isdisjoint(node.output)
        if feeds_convolution:
            body.append(node)
        if feeds_convolution or node.op_type == "Conv":
            needed.update(node.input)
    return body[::-1]


def dense_nodes(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Those that work on whole maps: all before features are sampled at boxes."""
    sampled: set[str] = set()
    for node in graph.node:
        if node.op_type == "GridSample" or not sampled.isdisjoint(node.input):
            sampled.update(node.output)
    return [node for node in graph.node if sampled.isdisjoint(node.output)]


def take_bytes(network: onnx.ModelProto) -> None:
    """Make the input 8-bit BGR (B, H, W, C), as OpenCV holds it."""
    graph = network.graph
    name = network.graph.input[0].name
    batch, channels, height, width = (
        dim.dim_param or dim.dim_value for dim in graph.input[0].type.tensor_type.shape.dim
    )
    for node in graph.node:
        node.input[:] = ["input/scaled" if source == name else source for source in node.input]
    graph.input[0].CopyFrom(helper.make_tensor_value_info(name, TensorProto.UINT8, [batch, height, width, channels]))
    graph.initializer.append(numpy_helper.from_array(np.array(swapped_order(int(channels)), np.int64), "input/order"))
    graph.initializer.append(numpy_helper.from_array(np.array(1 / 255, np.float32), "input/gain"))
    steps = [
        helper.make_node(
            "Cast", [name], ["input/float"], to=TensorProto.FLOAT
        ),  # TensorRT takes bytes only into a cast
        helper.make_node("Transpose", ["input/float"], ["input/planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Gather", ["input/planes", "input/order"], ["input/rgb"], axis=1),
        helper.make_node("Mul", ["input/rgb", "input/gain"], ["input/scaled"]),
    ]
    for position, node in enumerate(steps):
        graph.node.insert(position, node)


def split_convolutions(network: onnx.ModelProto) -> onnx.ModelProto:
    """Where a convolution's SiLU is only split by channel, as in YOLO's blocks, each part gets its own convolution."""
    graph = network.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    maker = {name: node for node in graph.node for name in node.output}
    uses = Counter(name for node in graph.node for name in node.input)
    replaced: dict[str, list[onnx.NodeProto]] = {}  # by a node's first output
    for split in (node for node in graph.node if node.op_type == "Split" and node.input[-1] in weights):
        if not (silu := _silu_of_convolution(maker, split.input[0])):
            continue
        conv = silu[0]
        is_private = uses[split.input[0]] == uses[silu[1].output[0]] == 1 and uses[conv.output[0]] == 2
        if is_private and _attribute(split, "axis") == 1 and is_dense_convolution(conv, weights):
            replaced |= {node.output[0]: [] for node in silu}
            replaced[split.output[0]] = _parts_of(conv, split, graph, weights)
    nodes = [part for node in graph.node for part in replaced.get(node.output[0], [node])]
    graph.CopyFrom(helper.make_graph(nodes, graph.name, graph.input, graph.output, graph.initializer))
    return network


def is_dense_convolution(node: onnx.NodeProto, weights: Container[str]) -> bool:
    """Not depthwise, and with stored weights."""
    is_stored = all(name in weights for name in node.input[1:])
    return node.op_type == "Conv" and is_stored and _attribute(node, "group") in {None, 1}


def _attribute(node: onnx.NodeProto, name: str) -> int | None:
    return next((attribute.i for attribute in node.attribute if attribute.name == name), None)


def _silu_of_convolution(maker: dict[str, onnx.NodeProto], output: str) -> list[onnx.NodeProto]:
    """The Conv, Sigmoid and Mul that make `output`, if they do."""
    product = maker.get(output)
    if not (product and product.op_type == "Mul"):
        return []
    conv, gate = map(maker.get, product.input)
    is_silu = conv and gate and gate.op_type == "Sigmoid" and gate.input[0] == product.input[0]
    return [conv, gate, product] if is_silu else []


def _parts_of(
    conv: onnx.NodeProto, split: onnx.NodeProto, graph: onnx.GraphProto, weights: dict[str, TensorProto]
) -> list[onnx.NodeProto]:
    ends = numpy_helper.to_array(weights[split.input[1]]).cumsum()[:-1]
    shares = [np.split(numpy_helper.to_array(weights[name]), ends) for name in conv.input[1:]]
    nodes = []
    for output, *values in zip(split.output, *shares, strict=True):
        tensors = [numpy_helper.from_array(value, f"{output}/weight{index}") for index, value in enumerate(values)]
        graph.initializer.extend(tensors)
        total, gate = f"{output}/sum", f"{output}/gate"
        part = helper.make_node("Conv", [conv.input[0], *(tensor.name for tensor in tensors)], [total], total)
        part.attribute.extend(conv.attribute)
        nodes.append(part)
        nodes.append(helper.make_node("Sigmoid", [total], [gate], gate))
        nodes.append(helper.make_node("Mul", [total, gate], [output], f"{output}/product"))
    return nodes
