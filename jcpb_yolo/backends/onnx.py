"""An ONNX export on onnxruntime."""

import hashlib
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from jcpb_yolo.backends.base import CPU_STREAMS, Device, ExportedNetwork, Streams, gpu_index
from jcpb_yolo.errors import InputError
from jcpb_yolo.runtime import CPU_THREADS, LOGGER

_TENSORRT, _CUDA, _CPU = "TensorrtExecutionProvider", "CUDAExecutionProvider", "CPUExecutionProvider"
_INPUT_TYPES = {"tensor(uint8)": np.uint8, "tensor(float16)": np.float16}

Provider = str | tuple[str, dict[str, Any]]


class OnnxNetwork(ExportedNetwork):
    def __init__(self, path: Path, device: Device = None) -> None:
        self._sessions = Sessions(path, choose_providers(path, device, onnxruntime.get_available_providers()))
        session = self._sessions.main
        super().__init__(path, session.get_modelmeta().custom_metadata_map)
        (self._input,) = session.get_inputs()
        self.input_type = np.dtype(_INPUT_TYPES.get(self._input.type, np.float32))
        batch, self.any_size = self._input.shape[0], not isinstance(self._input.shape[2], int)
        self.batch_range = (batch, batch) if isinstance(batch, int) else (1, sys.maxsize)
        provider = session.get_providers()[0]
        self.is_on_gpu = provider != _CPU
        if provider == _TENSORRT:  # it would build anew for every size that is larger or smaller than the last
            self.any_size = False
        LOGGER.info(f"Running {path.name} on ONNX Runtime {onnxruntime.__version__}, {provider}")

    @contextmanager
    def streams(self) -> Iterator[Streams]:
        with super().streams() as usual:
            yield usual if self.is_on_gpu else self._sessions.cpu_streams

    def run(self, batch: np.ndarray) -> np.ndarray:
        return self._sessions.run({self._input.name: batch})


class Sessions:
    """One session with every core, for a lone image, and one that streams share with a part of the cores each."""

    def __init__(self, model: Path | bytes, providers: Sequence[Provider] = (_CPU,)) -> None:
        self.main = open_session(model, providers)
        self.cpu_streams = Streams(CPU_STREAMS, self._start_stream)
        self._model, self._narrow = model, self.main if CPU_STREAMS == 1 else None
        self._lock, self._thread = threading.Lock(), threading.local()

    def run(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        return getattr(self._thread, "session", self.main).run(None, inputs)[0]

    def _start_stream(self) -> None:
        with self._lock:
            self._narrow = self._narrow or open_session(self._model, threads=CPU_THREADS // CPU_STREAMS)
        self._thread.session = self._narrow


def open_session(
    model: Path | bytes, providers: Sequence[Provider] = (_CPU,), threads: int = CPU_THREADS
) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # leave idle cores to reading and writing
    try:
        return onnxruntime.InferenceSession(model, options, providers)
    except Exception as error:  # onnxruntime's errors share no base class
        name = model if isinstance(model, Path) else "the converted model"
        raise InputError(f"{name} is damaged or not an ONNX model that runs here: {error}") from error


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
