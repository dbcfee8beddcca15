"""An ONNX file's metadata, with neither the onnx package nor onnxruntime, some versions of which abort on a Jetson."""

from pathlib import Path

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from jcpb_yolo.errors import InputError

# Field numbers in onnx.proto.
_METADATA = 14
_KEY = 1
_VALUE = 2


def read_metadata(path: Path) -> dict[str, str]:
    try:
        entries = [dict(_fields(data)) for number, data in _fields(path.read_bytes()) if number == _METADATA]
        return {entry[_KEY].decode(): entry.get(_VALUE, b"").decode() for entry in entries}
    except (DecodeError, KeyError, TypeError, AttributeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is damaged or not an ONNX model: {error}") from error


def _fields(message: bytes) -> list[tuple[int, bytes]]:
    return [(field.field_number, field.data) for field in UnknownFieldSet(Empty.FromString(message))]
