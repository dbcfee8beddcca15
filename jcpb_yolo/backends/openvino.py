"""An OpenVINO export."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jcpb_yolo.backends.base import CPU_STREAMS, Device, ExportedNetwork, Streams
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import read_yaml
from jcpb_yolo.runtime import CPU_THREADS, LOGGER

if TYPE_CHECKING:
    import openvino

METADATA = "metadata.yaml"


class OpenVinoNetwork(ExportedNetwork):
    def __init__(self, path: Path, device: Device = None) -> None:
        """`path` is the export's folder, or its .xml file."""
        import openvino

        file = next(path.glob("*.xml"), path / "model.xml") if path.is_dir() else path
        super().__init__(path, read_yaml(file.with_name(METADATA)))
        self._core = openvino.Core()
        self._device = _device_name(device, self._core.available_devices)
        try:
            self._model = self._core.read_model(file)
        except RuntimeError as error:
            raise InputError(f"{path} is damaged: OpenVINO can't read {file.name}") from error
        batch, _, height, _ = self._model.input().partial_shape
        self.any_size = height.is_dynamic
        self.batch_range = (1, sys.maxsize) if batch.is_dynamic else (batch.get_length(),) * 2
        self._compiled: dict[int, openvino.CompiledModel] = {}  # by the number of streams
        self._lock = threading.Lock()
        self._thread = threading.local()
        self.runtime = f"OpenVINO {openvino.__version__.partition('-')[0]}, {self._device}"
        LOGGER.info(f"Running {path.name} on {self.runtime}")

    @contextmanager
    def streams(self) -> Iterator[Streams]:
        yield Streams(CPU_STREAMS, lambda: setattr(self._thread, "streams", CPU_STREAMS))

    def run(self, batch: np.ndarray) -> np.ndarray:
        if not hasattr(self._thread, "request"):
            self._thread.request = self._compile(getattr(self._thread, "streams", 1)).create_infer_request()
        return self._thread.request.infer([batch], share_inputs=True)[0]

    def _compile(self, streams: int) -> "openvino.CompiledModel":
        options: dict[str, object] = {}
        if self._device != "NPU":  # by default it decodes in half precision where it can, which moves boxes by pixels
            options["INFERENCE_PRECISION_HINT"] = "f32"
        if self._device == "CPU":
            options |= {"NUM_STREAMS": streams, "INFERENCE_NUM_THREADS": CPU_THREADS, "ENABLE_CPU_PINNING": False}
        with self._lock:
            if streams not in self._compiled:
                self._compiled[streams] = self._core.compile_model(self._model, self._device, options)
            return self._compiled[streams]


def _device_name(device: Device, available: list[str]) -> str:
    name = str("cpu" if device in (None, "") else device).upper().removeprefix("INTEL:")
    if not any(name in {own, own.partition(".")[0]} for own in available):
        choices = ", ".join(f"intel:{own.lower()}" for own in available)
        raise InputError(f"device={device}: OpenVINO runs here on {choices}")
    return name
