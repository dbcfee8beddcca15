"""The keys of export."""

from dataclasses import dataclass
from typing import ClassVar

from jcpb_yolo.settings.common import DatasetSettings
from jcpb_yolo.settings.values import (
    Amount,
    Count,
    key,
)


@dataclass(frozen=True, kw_only=True)
class ExportSettings(DatasetSettings):
    """Export"""

    mode = "export"
    without = frozenset({"classes", "single_cls"})
    own_defaults: ClassVar[dict[str, object]] = {"batch": 1, "max_det": 3000}

    format: str = key("onnx", "or engine, ncnn, openvino, torchscript")
    dynamic: bool = key(False, "any batch and size")
    simplify: bool = key(True, "fold constants in the ONNX graph")
    optimize: bool = key(False, "with format=torchscript, for mobile devices")
    opset: Count | None = key(None, "17 for ONNX")
    workspace: Amount | None = key(None, "GB, for building a TensorRT engine")
    uint8: bool = key(False, "the input is 8-bit BGR (batch, height, width, 3), and the graph does the rest")
    nms_candidates: Count | None = key(
        None, "with nms=True: the most boxes over conf, per image, that enter NMS; unset is a third of the cells"
    )
    nms_depth: Count = key(8, "with nms=True: the longest chain of suppressions that is followed")
