"""Small edits to an exported ONNX graph."""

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
    graph, name = network.graph, network.graph.input[0].name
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
