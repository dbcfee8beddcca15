"""A TensorRT 10 engine, with its buffers managed through NVIDIA's CUDA bindings."""

import json
import math
import threading
import weakref
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from jcpb_yolo.backends.base import Device, ExportedNetwork, gpu_index
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import Document
from jcpb_yolo.runtime import LOGGER

_LENGTH_BYTES = 4


def pack_engine(metadata: dict[str, object], plan: bytes) -> bytes:
    """As Ultralytics writes it: the length of the metadata, the metadata as JSON, and TensorRT's plan."""
    text = json.dumps(metadata).encode()
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text + plan


def unpack_engine(path: Path) -> tuple[Document, bytes]:
    content = path.read_bytes()
    end = _LENGTH_BYTES + int.from_bytes(content[:_LENGTH_BYTES], "little")
    try:
        return dict(json.loads(content[_LENGTH_BYTES:end])), content[end:]
    except (ValueError, TypeError):
        advice = "build it with jcpb export model=best.onnx format=engine"
        raise InputError(f"{path} has no class names, as one from trtexec hasn't, or is damaged; {advice}") from None


def import_tensorrt() -> ModuleType:
    import tensorrt

    if not hasattr(tensorrt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED"):
        raise InputError(f"TensorRT {tensorrt.__version__} is too old; engines need 10, as JetPack 6.1 and later have")
    return tensorrt


def cuda_call(name: str, *arguments: object) -> Any:
    """A CUDA runtime call's result, if it has one. The bindings return a status first, and never raise it."""
    from cuda.bindings import runtime

    status, *results = getattr(runtime, name)(*arguments)
    if status != runtime.cudaError_t.cudaSuccess:
        raise InputError(f"TensorRT needs a working NVIDIA GPU, but {name} gave {status.name}")
    return results[0] if results else None


class EngineNetwork(ExportedNetwork):
    is_on_gpu = True

    def __init__(self, path: Path, device: Device = None) -> None:
        metadata, plan = unpack_engine(path)
        super().__init__(path, metadata)
        trt = import_tensorrt()
        self._gpu = gpu_index(device)
        if self._gpu is None:
            raise InputError(f"device=cpu: {path} runs only on the GPU; use the ONNX file")
        cuda_call("cudaSetDevice", self._gpu)
        self._runtime = trt.Runtime(trt.Logger(trt.Logger.WARNING))  # it must outlive its engine
        self._engine = engine = self._runtime.deserialize_cuda_engine(plan)
        if engine is None:
            raise InputError(f"{path} is damaged, or was built for another GPU or TensorRT version; build it here")
        self._context = engine.create_execution_context()
        if self._context is None:
            raise InputError(f"{path} doesn't fit into the GPU's memory")

        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        names.sort(key=lambda name: engine.get_tensor_mode(name) != trt.TensorIOMode.INPUT)
        self._input, self._output = names
        self.input_type, self._output_type = (np.dtype(trt.nptype(engine.get_tensor_dtype(name))) for name in names)
        smallest = largest = tuple(engine.get_tensor_shape(self._input))
        if -1 in largest:
            smallest, _, largest = map(tuple, engine.get_tensor_profile_shape(self._input, 0))
        self.batch_range = smallest[0], largest[0]

        self._lock = threading.Lock()  # a context runs one input at a time
        self._stream = cuda_call("cudaStreamCreate")
        weakref.finalize(self, cuda_call, "cudaStreamDestroy", self._stream).atexit = False
        self._context.set_input_shape(self._input, largest)
        self._buffers = {
            name: self._allocate(name, kind)
            for name, kind in zip(names, (self.input_type, self._output_type), strict=True)
        }
        self.runtime = f"TensorRT {trt.__version__}, GPU {self._gpu}"
        LOGGER.info(f"Running {path.name} on {self.runtime}")

    def run(self, batch: np.ndarray) -> np.ndarray:
        from cuda.bindings.runtime import cudaMemcpyKind

        upload = cudaMemcpyKind.cudaMemcpyHostToDevice
        download = cudaMemcpyKind.cudaMemcpyDeviceToHost
        context, stream = self._context, self._stream
        with self._lock:
            cuda_call("cudaSetDevice", self._gpu)  # each thread has its own current device
            if not context.set_input_shape(self._input, batch.shape):
                raise InputError(f"the engine doesn't take inputs of shape {batch.shape}")
            output = np.empty(tuple(context.get_tensor_shape(self._output)), self._output_type)
            cuda_call("cudaMemcpyAsync", self._buffers[self._input], batch.ctypes.data, batch.nbytes, upload, stream)
            is_queued = context.execute_async_v3(int(stream))
            cuda_call(
                "cudaMemcpyAsync", output.ctypes.data, self._buffers[self._output], output.nbytes, download, stream
            )
            cuda_call("cudaStreamSynchronize", stream)
        if not is_queued:
            raise RuntimeError("TensorRT could not run the engine; its own message is above")
        return output

    def _allocate(self, name: str, kind: np.dtype) -> int:
        shape = tuple(self._context.get_tensor_shape(name))
        if min(shape) < 0:
            raise InputError(f"the engine's '{name}' has a data-dependent shape; export it again with this package")
        address = int(cuda_call("cudaMalloc", math.prod(shape) * kind.itemsize))
        weakref.finalize(self, cuda_call, "cudaFree", address).atexit = False
        self._context.set_tensor_address(name, address)
        return address
