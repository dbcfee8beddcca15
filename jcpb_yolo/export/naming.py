"""Naming an export, so that it never replaces one with another layout or precision."""

import ast
import json
import zipfile
from collections.abc import Iterator
from itertools import count
from pathlib import Path

from jcpb_yolo.backends.onnx_metadata import read_metadata
from jcpb_yolo.backends.tensorrt import unpack_engine
from jcpb_yolo.files import Document, read_yaml

_LAYOUTS = {None: "raw", True: "nms", False: "end2end"}  # by `nms=`
_PRECISIONS = {16: "fp16", 8: "int8"}


def free_path(made: Path, wanted: Path) -> Path:
    """`wanted`, unless an export of another kind than `made` lies there; then a name that says `made`'s kind."""
    kind = _kind(made)
    return next(path for path in _names(wanted, kind, made.is_dir()) if not path.exists() or _kind(path) == kind)


def _names(wanted: Path, kind: str | None, is_folder: bool) -> Iterator[Path]:
    yield wanted
    stem = wanted.name.rsplit("_", 2)[0] if is_folder else wanted.stem  # best_ncnn_model
    ending = wanted.name.removeprefix(stem)
    for number in count(1):
        yield wanted.with_name(f"{stem.removesuffix('_int8')}_{kind}{f'-{number}' if number > 1 else ''}{ending}")


def _kind(export: Path) -> str | None:
    try:
        args = _export_arguments(export)
        kind = f"{_LAYOUTS[args.get('nms')]}_{_PRECISIONS.get(args.get('quantize', 32), 'fp32')}"
    except (OSError, KeyError, ValueError, SyntaxError, AttributeError, StopIteration, zipfile.BadZipFile):
        return None
    return f"{kind}_uint8" if args.get("uint8") else kind


def _export_arguments(export: Path) -> Document:
    if export.is_dir():
        return read_yaml(export / "metadata.yaml")["args"]
    if export.suffix == ".engine":
        return unpack_engine(export)[0]["args"]
    if export.suffix == ".onnx":
        return ast.literal_eval(read_metadata(export)["args"])
    with zipfile.ZipFile(export) as archive:  # TorchScript
        return json.loads(archive.read(next(n for n in archive.namelist() if n.endswith("extra/config.txt"))))["args"]
