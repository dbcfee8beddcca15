"""A PyTorch model as it runs on a CPU: converted for onnxruntime, which takes two thirds of the time.

Conversions are kept on disk. Opening one needs no torch, whose import is most of a short job.
"""

import hashlib
import json
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from jcpb_yolo.backends.base import Network, Streams, to_float_input
from jcpb_yolo.backends.onnx import Sessions
from jcpb_yolo.config import InputProfile
from jcpb_yolo.files import Document, cache_folder, stamp, write_file
from jcpb_yolo.settings import DetectorSettings

_MOST_KEPT_BYTES = 1 << 30
# The code that a conversion depends on. Users edit it in place, which changes no version.
_CODE = {
    "jcpb_yolo": ("config.py", "nn/**/*.py", "geometry/*.py", "backends/conver*.py"),
    "ultralytics": ("nn/**/*.py", "utils/tal.py"),
    "timm": ("version.py",),
    "torch": ("version.py",),
}


class ConvertedNetwork(Network):
    input_size = None
    any_size = True
    gives_final_boxes = False
    runtime = "ONNX Runtime"

    def __init__(self, content: bytes, description: Document) -> None:
        """`description` has the model's `names`, `stride` and `profile`, as plain data."""
        self.content = content
        self.description = description
        self.names = dict(enumerate(description["names"]))
        self.stride = description["stride"]
        self.profile = InputProfile.from_stored(description["profile"])
        self.export_args = {}
        self.sessions = Sessions(content)

    @contextmanager
    def streams(self) -> Iterator[Streams]:
        yield self.sessions.cpu_streams

    def __call__(self, images: np.ndarray) -> Sequence[np.ndarray]:
        return list(self.sessions.run({"images": to_float_input(images)}))


def suits_onnxruntime(settings: DetectorSettings) -> bool:
    """False if the run asks for something that is torch's."""
    is_plain = settings.quantize != 16 and settings.nms is not False
    return is_plain and not settings.compile and settings.channels_last is None


class Entry:
    """A place in the cache, for what is made from `parts` by the installed code."""

    def __init__(self, *parts: bytes | memoryview) -> None:
        digest = hashlib.sha256("\n".join(_code_stamps()).encode())
        for part in parts:
            digest.update(part)
        self._path = cache_folder("converted") / digest.hexdigest()[:32]

    def read(self) -> tuple[bytes, Document] | None:
        """The ONNX model and its description, unless they are missing or damaged."""
        try:
            checksum, header, content = self._path.read_bytes().split(b"\n", 2)
        except (OSError, ValueError):
            return None
        if checksum != _checksum(header, content):
            return None
        with suppress(OSError):
            os.utime(self._path)
        return content, json.loads(header)

    def write(self, content: bytes, description: dict[str, object]) -> None:
        """Where that fails, as in a read-only home, each start converts."""
        header = json.dumps(description).encode()
        with suppress(OSError):
            write_file(self._path, b"\n".join([_checksum(header, content), header, content]))
            _drop_oldest(self._path.parent)


def _checksum(header: bytes, content: bytes) -> bytes:
    return str(zlib.crc32(content, zlib.crc32(header))).encode()


def _drop_oldest(folder: Path) -> None:
    kept = 0
    for file in sorted(folder.iterdir(), key=os.path.getmtime, reverse=True):
        kept += file.stat().st_size
        if kept > _MOST_KEPT_BYTES:
            file.unlink()


def _code_stamps() -> Iterator[str]:
    for package, patterns in _CODE.items():
        spec = find_spec(package)
        root = Path(spec.origin).parent if spec and spec.origin else Path(package)
        for pattern in patterns:
            yield from map(stamp, sorted(root.glob(pattern)))
