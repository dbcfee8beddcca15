"""Networks behind one interface. ONNX files, TensorRT engines and ncnn folders run without torch."""

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jcpb_yolo.backends.base import Device, ExportedNetwork


def runs_without_torch(model: object) -> bool:
    path = Path(str(model)) if isinstance(model, str | Path) else Path()
    return path.suffix.lower() in {".onnx", ".engine"} or path.name.endswith("_ncnn_model") or _is_ncnn(path)


def open_export(model: str, device: "Device" = None) -> "ExportedNetwork":
    path = Path(model)
    if path.suffix.lower() == ".onnx":
        from jcpb_yolo.backends.onnx import OnnxNetwork

        return OnnxNetwork(path, device)
    if path.suffix.lower() == ".engine":
        from jcpb_yolo.backends.tensorrt import EngineNetwork

        return EngineNetwork(path, device)
    from jcpb_yolo.backends.ncnn import NcnnNetwork

    return NcnnNetwork(path, device)


def _is_ncnn(path: Path) -> bool:
    return bool(path.name) and (path / "model.ncnn.param").is_file()
