"""An OpenVINO folder from an ONNX export."""

from pathlib import Path

import onnx
import yaml

from jcpb_yolo.backends.openvino import METADATA


def write_openvino(network: onnx.ModelProto, metadata: dict[str, object], file: Path) -> None:
    """`file` is the .xml in the new folder."""
    import openvino

    file.parent.mkdir()
    openvino.save_model(openvino.Core().read_model(network.SerializeToString()), file, compress_to_fp16=False)
    file.with_name(METADATA).write_text(yaml.safe_dump(metadata), encoding="utf-8")
