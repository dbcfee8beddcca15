"""An ONNX export on onnxruntime alone."""

import ast
import json
import os
from typing import Any

import cv2
import numpy as np

from jcpb_yolo import processes
from jcpb_yolo.config import PROFILE_KEY, InputProfile
from jcpb_yolo.errors import InputError
from jcpb_yolo.inference.detector import CPU_BATCH_PIXELS, GPU_BATCH_PIXELS
from jcpb_yolo.runtime import CPU_THREADS, LOGGER

_GPU_PROVIDERS = ("TensorrtExecutionProvider", "CUDAExecutionProvider")  # the fastest first


class OnnxNetwork:
    runs_on_any_thread = True

    def __init__(self, path: str, device: Any = None) -> None:
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = CPU_THREADS, 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # leave idle cores to reading and writing
        providers = choose_providers(device, onnxruntime.get_available_providers())
        try:
            self._session = onnxruntime.InferenceSession(path, options, providers)
        except Exception as error:  # onnxruntime's errors share no base class
            raise InputError(f"{path} is damaged or not an ONNX model that runs here: {error}") from error
        metadata = self._session.get_modelmeta().custom_metadata_map
        if metadata.get("task") != "obb":
            raise InputError(f"{path} is not an oriented-box export of this package or of Ultralytics")
        try:
            self.names: dict[int, str] = ast.literal_eval(metadata["names"])
            self.input_size: list[int] | None = ast.literal_eval(metadata["imgsz"])
            self.stride = int(metadata["stride"])
            self.export_args = ast.literal_eval(metadata.get("args", "{}"))
            stored = metadata.get(PROFILE_KEY)
            self.profile = InputProfile.from_stored(json.loads(stored)) if stored else InputProfile()
        except (KeyError, ValueError, SyntaxError, TypeError) as error:
            raise InputError(f"{path} has damaged metadata: {error!r}") from error
        self.gives_final_boxes = bool(self.export_args.get("nms")) or metadata.get("end2end") == "True"
        (self._input,) = self._session.get_inputs()
        batch, _, height, _ = self._input.shape
        self._batch, self.any_size = batch if isinstance(batch, int) else None, not isinstance(height, int)
        self.provider = self._session.get_providers()[0]
        self.batch_pixels = GPU_BATCH_PIXELS if self.provider in _GPU_PROVIDERS else CPU_BATCH_PIXELS
        LOGGER.info(f"Running {os.path.basename(path)} on ONNX Runtime {onnxruntime.__version__}, {self.provider}")

    def __call__(self, images: np.ndarray) -> np.ndarray:
        size, outputs = self._batch or len(images), []
        for start in range(0, len(images), size):
            batch = to_float_input(images[start : start + size])
            if len(batch) < size:
                batch = np.resize(batch, (size, *batch.shape[1:]))
            if "float16" in self._input.type:
                batch = batch.astype(np.float16)
            outputs.append(self._session.run(None, {self._input.name: batch})[0])
        output = outputs[0] if len(outputs) == 1 else np.concatenate(outputs)
        return output[: len(images)].astype(np.float32, copy=False)


def to_float_input(images: np.ndarray) -> np.ndarray:
    """8-bit BGR (B, H, W, 3) as RGB (B, 3, H, W) from 0 to 1."""
    planes = np.empty((len(images), 3, *images.shape[1:3]), np.float32)
    for image, own in zip(images, planes, strict=True):
        for channel, plane in zip(cv2.split(image)[::-1], own, strict=True):
            np.multiply(channel, np.float32(1 / 255), out=plane)
    return planes


def choose_providers(device: Any, available: list[str]) -> list[Any]:
    """TensorRT, then CUDA, then the CPU. `device` can force the CPU or name a GPU."""
    name = "" if device is None else str(processes.own_device(device)).lower()
    index = name.removeprefix("cuda").lstrip(":") or str(processes.LOCAL_RANK)
    if name != "cpu" and not index.isdecimal():
        raise InputError(f"device={device}: an ONNX model runs on cpu or on one GPU, such as device=0")
    gpu = [] if name == "cpu" else [(p, {"device_id": int(index)}) for p in _GPU_PROVIDERS if p in available]
    if name not in {"", "cpu"} and not gpu:
        raise InputError(f"device={device} needs onnxruntime-gpu in place of onnxruntime")
    return [*gpu, "CPUExecutionProvider"]
