"""Naming an ONNX export, so that it never replaces a file with another layout or precision."""

import ast
from itertools import count
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

_LAYOUTS = {None: "raw", True: "nms", False: "end2end"}  # by `nms=`
_PRECISIONS = {16: "fp16", 8: "int8"}


def free_path(made: Path, wanted: Path) -> Path:
    """`wanted`, unless a file of another kind than `made` lies there; then a name that says `made`'s kind."""
    kind = _kind(made)
    stem = f"{wanted.stem.removesuffix('_int8')}_{kind}"
    numbered = (wanted.with_stem(stem if number == 1 else f"{stem}-{number}") for number in count(1))
    if not wanted.exists() or _kind(wanted) == kind:
        return wanted
    return next(path for path in numbered if not path.exists() or _kind(path) == kind)


def _kind(file: Path) -> str | None:
    try:
        metadata = {entry.key: entry.value for entry in onnx.load(file, load_external_data=False).metadata_props}
        args = ast.literal_eval(metadata["args"])
        return f"{_LAYOUTS[args.get('nms')]}_{_PRECISIONS.get(args.get('quantize'), 'fp32')}"
    except (DecodeError, KeyError, ValueError, SyntaxError, AttributeError):
        return None
