"""An ONNX export on onnxruntime."""

import hashlib
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import onnxruntime

from jcpb_yolo.backends.base import CPU_STREAMS, Device, ExportedNetwork, Streams, gpu_index
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import Document, cache_folder
from jcpb_yolo.runtime import CPU_THREADS, LOGGER

_TENSORRT = "TensorrtExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"
_INPUT_TYPES = {"tensor(uint8)": np.uint8, "tensor(float16)": np.float16}

Provider = str | tuple[str, Document]


class OnnxNetwork(ExportedNetwork):
    def __init__(self, path: Path, device: Device = None) -> None:
        providers = choose_providers(path, device, onnxruntime.get_available_providers())
        wants_gpu = len(providers) > 1
        if wants_gpu and hasattr(onnxruntime, "preload_dlls"):  # from 1.21; it finds the CUDA that pip installed
            onnxruntime.preload_dlls()
        self._sessions = Sessions(path, providers)
        session = self._sessions.main
        session.disable_fallback()  # or an error in a run would move it to the CPU, for good
        super().__init__(path, session.get_modelmeta().custom_metadata_map)
        (self._input,) = session.get_inputs()
        self.input_type = np.dtype(_INPUT_TYPES.get(self._input.type, np.float32))
        batch = self._input.shape[0]
        self.any_size = not isinstance(self._input.shape[2], int)
        self.batch_range = (batch, batch) if isinstance(batch, int) else (1, sys.maxsize)
        provider = session.get_providers()[0]
        self.is_on_gpu = provider != _CPU
        if wants_gpu and not self.is_on_gpu:
            _report_unused_gpu(path, device)
        if provider == _TENSORRT:  # it would build anew for every size that is larger or smaller than the last
            self.any_size = False
        self.runtime = f"ONNX Runtime {onnxruntime.__version__}, {provider}"
        LOGGER.info(f"Running {path.name} on {self.runtime}")

    @contextmanager
    def streams(self) -> Iterator[Streams]:
        with super().streams() as usual:
            yield usual if self.is_on_gpu else self._sessions.cpu_streams

    def run(self, batch: np.ndarray) -> np.ndarray:
        return self._sessions.run({self._input.name: batch})


class Sessions:
    """One session with every core, for a lone image, and one that streams share with a part of the cores each."""

    def __init__(self, model: Path | bytes, providers: Sequence[Provider] = (_CPU,)) -> None:
        self._model = model
        self._providers = providers
        self._by_threads: dict[int, onnxruntime.InferenceSession] = {}
        self._lock = threading.Lock()
        self._thread = threading.local()

    @property
    def main(self) -> onnxruntime.InferenceSession:
        return self._session(CPU_THREADS)

    @property
    def narrow(self) -> onnxruntime.InferenceSession:
        return self._session(CPU_THREADS // CPU_STREAMS)

    @property
    def cpu_streams(self) -> Streams:
        return Streams(CPU_STREAMS, lambda: setattr(self._thread, "is_stream", True))

    def run(self, inputs: dict[str, np.ndarray]) -> np.ndarray:
        session = self.narrow if hasattr(self._thread, "is_stream") else self.main
        return session.run(None, inputs)[0]

    def _session(self, threads: int) -> onnxruntime.InferenceSession:
        with self._lock:
            if threads not in self._by_threads:
                self._by_threads[threads] = open_session(self._model, self._providers, threads)
            return self._by_threads[threads]


def open_session(
    model: Path | bytes, providers: Sequence[Provider] = (_CPU,), threads: int = CPU_THREADS
) -> onnxruntime.InferenceSession:
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    options.add_session_config_entry("session.force_spinning_stop", "1")  # leave idle cores to reading and writing
    try:
        return onnxruntime.InferenceSession(model, options, providers)
    except Exception as error:  # onnxruntime's errors share no base class
        name = model if isinstance(model, Path) else "the converted model"
        raise InputError(f"{name} is damaged or not an ONNX model that runs here: {error}") from error


def choose_providers(path: Path, device: Device, available: list[str]) -> list[Provider]:
    """TensorRT, then CUDA, then the CPU. `device` can force the CPU or name a GPU."""
    index = gpu_index(device)
    providers: list[Provider] = []
    if index is not None and _TENSORRT in available:
        providers.append((_TENSORRT, {"device_id": index} | _engine_cache(path)))
    if index is not None and _CUDA in available:
        providers.append((_CUDA, {"device_id": index}))
    if index is not None and device not in (None, "") and not providers:
        raise InputError(f"device={device} needs onnxruntime-gpu in place of onnxruntime")
    return [*providers, _CPU]


def _report_unused_gpu(path: Path, device: Device) -> None:
    problem = (
        f"onnxruntime could not start on the GPU for {path.name}; its own message is above. "
        "Install the CUDA and cuDNN that its version needs, or set device=cpu"
    )
    if device not in (None, ""):
        raise InputError(f"device={device}: {problem}")
    LOGGER.warning(f"{problem}.")


def _engine_cache(path: Path) -> dict[str, object]:
    """A folder for each content: onnxruntime's key ignores the weights, so a new export would get the old engine."""
    digest = hashlib.sha256(path.read_bytes() + onnxruntime.__version__.encode()).hexdigest()[:32]
    folder = cache_folder("tensorrt") / digest
    with suppress(OSError):  # with a read-only home, each start builds
        folder.mkdir(parents=True, exist_ok=True)
    return {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(folder)} if os.access(folder, os.W_OK) else {}
