"""What a network is to the detector, and what the exported ones share."""

import ast
import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from jcpb_yolo import processes
from jcpb_yolo.config import PROFILE_KEY, InputProfile, PixelMapping
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import Document
from jcpb_yolo.imagery.channels import swapped_order
from jcpb_yolo.runtime import CPU_THREADS, HOST_CORES

Device = str | int | Sequence[str | int] | None
# A nano network gains little from more threads, so each core or two gets batches of its own.
CPU_STREAMS = min(CPU_THREADS, 4)  # past that they wait for Python's lock
GPU_STREAMS = min(HOST_CORES + 1, 4)  # one of them is waiting for the device


class Streams(NamedTuple):
    """How many threads may run batches side by side; with none, the caller's does. Each first calls `start`."""

    number: int
    start: Callable[[], None] | None = None


class Network(ABC):
    names: dict[int, str]
    stride: int
    profile: InputProfile
    export_args: Document  # what was fixed when it was exported
    input_size: list[int] | None  # height and width, if the model states them
    any_size: bool
    gives_final_boxes: bool
    is_on_gpu = False
    runtime: str  # what runs it, in words

    @abstractmethod
    def __call__(self, images: np.ndarray) -> Sequence[np.ndarray]:
        """For each of the 8-bit BGR images (B, H, W, C), its candidates (4 + classes + 1, N) or its final boxes (N, 7).

        A heading adds two rows or columns.
        """

    @property
    def batch_pixels(self) -> int:
        """Past so many input pixels, a batch only takes memory."""
        return 1 << 24 if self.is_on_gpu else 1 << 18

    @property
    def largest_batch(self) -> int:
        return 64 if self.is_on_gpu else 16

    @property
    def readers(self) -> int:
        """How many files it is worth decoding at once."""
        return HOST_CORES if self.is_on_gpu else CPU_THREADS

    @contextmanager
    def streams(self) -> Iterator[Streams]:
        yield Streams(GPU_STREAMS if self.is_on_gpu else min(CPU_THREADS, 2))


class ExportedNetwork(Network):
    any_size = False
    input_type: np.dtype = np.dtype(np.float32)
    batch_range = (1, 1)  # the fewest and most images of one run

    def __init__(self, path: Path, metadata: Document) -> None:
        """`metadata` is Ultralytics'. ONNX holds its values as text, and the other formats as they are."""
        if metadata.get("task") != "obb":
            raise InputError(f"{path} is not an oriented-box export of this package or of Ultralytics")
        try:
            self.names = {int(index): str(name) for index, name in _value(metadata["names"]).items()}
            self.input_size = list(_value(metadata["imgsz"]))
            self.stride = int(metadata["stride"])
            self.export_args = _value(metadata.get("args", {}))
            self.gives_final_boxes = bool(self.export_args.get("nms") or _value(metadata.get("end2end")))
            stored = metadata.get(PROFILE_KEY)
            self.profile = InputProfile.from_stored(json.loads(stored)) if stored else stock_profile(metadata)
        except (KeyError, ValueError, SyntaxError, TypeError, AttributeError) as error:
            raise InputError(f"{path} has damaged metadata: {error!r}") from error

    def __call__(self, images: np.ndarray) -> Sequence[np.ndarray]:
        (fewest, most) = self.batch_range
        outputs = []
        for start in range(0, len(images), most):
            batch = images[start : start + most]
            if len(batch) < fewest:
                batch = np.resize(batch, (fewest, *batch.shape[1:]))
            if self.input_type != np.uint8:
                batch = to_float_input(batch)
            outputs.append(self.run(np.ascontiguousarray(batch, self.input_type)))
        output = outputs[0] if len(outputs) == 1 else np.concatenate(outputs)
        return list(output[: len(images)].astype(np.float32, copy=False))

    @abstractmethod
    def run(self, batch: np.ndarray) -> np.ndarray:
        """The output for an input in the file's own layout and type."""


def stock_profile(metadata: Document) -> InputProfile:
    return InputProfile(scaling=PixelMapping.in_file_order(int(metadata.get("channels", 3))))


def to_float_input(images: np.ndarray) -> np.ndarray:
    """8-bit BGR (B, H, W, C) as RGB (B, C, H, W) from 0 to 1."""
    count, height, width, channels = images.shape
    planes = np.empty((count, channels, height, width), np.float32)
    for image, own in zip(images, planes, strict=True):
        for channel, place in zip(cv2.split(image), swapped_order(channels), strict=True):
            np.multiply(channel, np.float32(1 / 255), out=own[place])
    return planes


def gpu_index(device: Device) -> int | None:
    """The GPU that `device=` names, by default this process's own; None for the CPU."""
    name = "" if device is None else str(processes.own_device(device)).lower()
    index = name.removeprefix("cuda").lstrip(":") or str(processes.LOCAL_RANK)
    if name != "cpu" and not index.isdecimal():
        raise InputError(f"device={device}: an exported model runs on cpu or on one GPU, such as device=0")
    return None if name == "cpu" else int(index)


def _value(stored: object) -> Any:
    return ast.literal_eval(stored) if isinstance(stored, str) else stored
