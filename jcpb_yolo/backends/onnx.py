"""An ONNX export on onnxruntime."""

import hashlib
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from jcpb_yolo.backends.base import Device, ExportedNetwork, gpu_index
from jcpb_yolo.errors import InputError
from jcpb_yolo.runtime import CPU_THREADS, LOGGER

_TENSORRT, _CUDA, _CPU = "TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"
_INPUT_TYPES = {"tensor(uint8)": np.uint8, "tensor(float16)": np.float16}

Provider = str | tuple[str, dict[str, Any]]


class OnnxNetwork(ExportedNetwork):
    def __init__(self, path: Path, device: Device = None) -> None:
        self._session = open_session(path, choose_providers(path, device, onnxruntime.get_available_providers()))
        super().__init__(path, self._session.get_modelmeta().custom_metadata_map)
        (self._input,) = self._session.get_inputs()
        self.input_type = np.dtype(_INPUT_TYPES.get(self._input.type, np.float32))
        batch, self.any_size = self._input.shape[0], not isinstance(self._input.shape[2], int)
        self.batch_range = (batch, batch) if isinstance(batch, int) else (1, sys.maxsize)
        provider = self._session.get_providers()[0]
        self.is_on_gpu = provider != _CPU
        if provider == _TENSORRT:  # it would build anew for every size that is larger or smaller than the last
            self.any_size = False
        LOGGER.info(f"Running {path.name} on ONNX Runtime {onnxruntime.__version__}, {provider}")

    def run(self, batch: np.ndarray) -> np.ndarray:
        return self._session.run(None, {self._input.name: batch})[0]


def open_session(path: Path, providers: list[Provider] | None = None) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = CPU_THREADS, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # leave idle cores to reading and writing
    try:
        return onnxruntime.InferenceSession(str(path), options, providers or [_CPU])
    except Exception as error:  # onnxruntime's errors share no base class
        raise InputError(f"{path} is damaged or not an ONNX model that runs here: {error}") from error


def choose_providers(path: Path, device: Device, available: list[str]) -> list[Provider]:
    """TensorRT, then CUDA, then the CPU. `device` can force the CPU or name a GPU."""
    index, providers = gpu_index(device), list[Provider]()
    if index is not None and _TENSORRT in available:
        providers.append((_TENSORRT, {"device_id": index} | _engine_cache(path)))
    if index is not None and _CUDA in available:
        providers.append((_CUDA, {"device_id": index}))
    if index is not None and device not in (None, "") and not providers:
        raise InputError(f"device={device} needs onnxruntime-gpu in place of onnxruntime")
    return [*providers, _CPU]


def _engine_cache(path: Path) -> dict[str, Any]:
    """A folder for each content: onnxruntime's key ignores the weights, so a new export would get the old engine."""
    digest = hashlib.sha256(path.read_bytes() + onnxruntime.__version__.encode()).hexdigest()[:32]
    folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "jcpb_yolo/tensorrt", digest)
    with suppress(OSError):  # with a read-only home, each start builds
        folder.mkdir(parents=True, exist_ok=True)
    return {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(folder)} if os.access(folder, os.W_OK) else {}
