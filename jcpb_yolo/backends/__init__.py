"""Networks behind one interface. ONNX, TensorRT, OpenVINO and ncnn exports run without torch."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jcpb_yolo.backends.base import Device, ExportedNetwork


def runs_without_torch(model: object) -> bool:
    path = Path(str(model)) if isinstance(model, str | Path) else Path()
    return path.suffix.lower() in {".onnx", ".engine"} or _is_openvino(path) or _is_ncnn(path)


def open_export(model: str, device: "Device" = None) -> "ExportedNetwork":
    path = Path(model)
    if path.suffix.lower() == ".onnx":
        from jcpb_yolo.backends.onnx import OnnxNetwork

        return OnnxNetwork(path, device)
    if path.suffix.lower() == ".engine":
        from jcpb_yolo.backends.tensorrt import EngineNetwork

        return EngineNetwork(path, device)
    if _is_openvino(path):
        from jcpb_yolo.backends.openvino import OpenVinoNetwork

        return OpenVinoNetwork(path, device)
    from jcpb_yolo.backends.ncnn import NcnnNetwork

    return NcnnNetwork(path, device)


def _is_ncnn(path: Path) -> bool:
    return path.name.endswith("_ncnn_model") or (bool(path.name) and (path / "model.ncnn.param").is_file())


def _is_openvino(path: Path) -> bool:
    return path.name.endswith("_openvino_model") or path.suffix.lower() == ".xml"
