"""An ncnn folder from a raw ONNX export. ncnn can't rank or gather, so the decoding is cut off and stays ONNX."""

import shutil
import subprocess
import tempfile
from importlib.util import find_spec
from pathlib import Path

import onnx
import yaml
from onnx.utils import Extractor

from jcpb_yolo.backends.ncnn import DECODER, METADATA, PARAMETERS, WEIGHTS
from jcpb_yolo.errors import InputError
from jcpb_yolo.export.graphs import body_nodes, dense_nodes


def write_ncnn(network: onnx.ModelProto, metadata: dict[str, object], folder: Path, is_half: bool) -> None:
    network = onnx.shape_inference.infer_shapes(network)
    graph = network.graph
    inside = {node.name for node in body_nodes(graph)}
    inside |= {node.name for node in dense_nodes(graph) if node.op_type == "Conv"}
    made = [output for node in graph.node if node.name in inside for output in node.output]
    wanted = {name for node in graph.node if node.name not in inside for name in node.input}
    cut = [name for name in made if name in wanted]
    extractor = Extractor(network)
    folder.mkdir()
    onnx.save(extractor.extract_model(cut, [graph.output[0].name]), folder / DECODER)
    with tempfile.TemporaryDirectory() as scratch:
        onnx.save(extractor.extract_model([graph.input[0].name], cut), Path(scratch, "model.onnx"))
        command = [_converter(), "model.onnx", f"fp16={int(is_half)}"]
        result = subprocess.run(command, cwd=scratch, capture_output=True, text=True, errors="replace")
        problems = [line for line in result.stderr.splitlines() if "not supported" in line or "ignore " in line]
        if result.returncode or problems:
            cause = problems[0] if problems else f"pnnx ended with status {result.returncode}"
            raise InputError(f"this model has layers that ncnn can't run; use format=onnx. {cause}")
        for name in (PARAMETERS, WEIGHTS):
            shutil.copyfile(Path(scratch, name), folder / name)
    (folder / METADATA).write_text(yaml.safe_dump(metadata | {"decoder": DECODER}), encoding="utf-8")


def _converter() -> str:
    """The program itself: pnnx's Python wrapper writes a script for the model, and runs it."""
    spec = find_spec("pnnx")
    folder = Path(spec.origin).parent if spec and spec.origin else Path()
    return shutil.which("pnnx", path=folder) or "pnnx"
