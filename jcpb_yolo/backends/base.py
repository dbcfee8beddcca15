"""What a network is to the detector, and what the exported ones share."""

import ast
import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import cv2
import numpy as np

from jcpb_yolo import processes
from jcpb_yolo.config import PROFILE_KEY, InputProfile
from jcpb_yolo.errors import InputError

CPU_BATCH_PIXELS, GPU_BATCH_PIXELS = 1 << 19, 1 << 23  # past these, a batch only takes memory

Device = str | int | Sequence[str | int] | None


class Network(Protocol):
    names: dict[int, str]
    stride: int
    profile: InputProfile
    input_size: list[int] | None  # height and width, if the model states them
    any_size: bool
    gives_final_boxes: bool
    batch_pixels: int  # the input pixels that keep its device busy
    runs_on_any_thread: bool  # at full speed; torch's CPU thread pool slows down if a second one is started

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """The raw output for 8-bit BGR images (B, H, W, 3)."""


class ExportedNetwork(ABC):
    any_size = False
    runs_on_any_thread = True
    batch_pixels = CPU_BATCH_PIXELS
    input_type: np.dtype = np.dtype(np.float32)
    batch_range = (1, 1)  # the fewest and most images of one run

    def __init__(self, path: Path, metadata: Mapping[str, Any]) -> None:
        """`metadata` is Ultralytics'. ONNX holds its values as text, and the other formats as they are."""
        if metadata.get("task") != "obb":
            raise InputError(f"{path} is not an oriented-box export of this package or of Ultralytics")
        try:
            self.names = {int(index): str(name) for index, name in _value(metadata["names"]).items()}
            self.input_size: list[int] | None = list(_value(metadata["imgsz"]))
            self.stride = int(metadata["stride"])
            self.export_args: dict[str, Any] = _value(metadata.get("args", {}))
            self.gives_final_boxes = bool(self.export_args.get("nms") or _value(metadata.get("end2end")))
            stored = metadata.get(PROFILE_KEY)
            self.profile = InputProfile.from_stored(json.loads(stored)) if stored else InputProfile()
        except (KeyError, ValueError, SyntaxError, TypeError, AttributeError) as error:
            raise InputError(f"{path} has damaged metadata: {error!r}") from error

    def __call__(self, images: np.ndarray) -> np.ndarray:
        (fewest, most), outputs = self.batch_range, []
        for start in range(0, len(images), most):
            batch = images[start : start + most]
            if len(batch) < fewest:
                batch = np.resize(batch, (fewest, *batch.shape[1:]))
            if self.input_type != np.uint8:
                batch = to_float_input(batch)
            outputs.append(self.run(np.ascontiguousarray(batch, self.input_type)))
        output = outputs[0] if len(outputs) == 1 else np.concatenate(outputs)
        return output[: len(images)].astype(np.float32, copy=False)

    @abstractmethod
    def run(self, batch: np.ndarray) -> np.ndarray:
        """The output for an input in the file's own layout and type."""


def to_float_input(images: np.ndarray) -> np.ndarray:
    """8-bit BGR (B, H, W, 3) as RGB (B, 3, H, W) from 0 to 1."""
    planes = np.empty((len(images), 3, *images.shape[1:3]), np.float32)
    for image, own in zip(images, planes, strict=True):
        for channel, plane in zip(cv2.split(image)[::-1], own, strict=True):
            np.multiply(channel, np.float32(1 / 255), out=plane)
    return planes


def gpu_index(device: Device) -> int | None:
    """The GPU that `device=` names, by default this process's own; None for the CPU."""
    name = "" if device is None else str(processes.own_device(device)).lower()
    index = name.removeprefix("cuda").lstrip(":") or str(processes.LOCAL_RANK)
    if name != "cpu" and not index.isdecimal():
        raise InputError(f"device={device}: an exported model runs on cpu or on one GPU, such as device=0")
    return None if name == "cpu" else int(index)


def _value(stored: Any) -> Any:
    return ast.literal_eval(stored) if isinstance(stored, str) else stored
