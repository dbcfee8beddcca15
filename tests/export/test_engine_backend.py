"""The TensorRT backend, on a stand-in whose device memory is host memory and whose engine is onnxruntime."""

import ctypes
import gc
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch

from jcpb_yolo import YOLO, InputError
from jcpb_yolo.cli import main
from jcpb_yolo.data.synthetic import generate_scene
from jcpb_yolo.export import tensorrt as engine
from tests.export.test_exports import assert_same_boxes
from tests.helpers import put

trt = pytest.importorskip("tensorrt_rtx")
cudart = pytest.importorskip("cuda.bindings.runtime")
MOST_BATCH = 3


class Memory(dict):
    def allocate(self, size):
        block = np.zeros(size, np.uint8)
        self[block.ctypes.data] = block
        return block.ctypes.data

    def copy(self, target, source, size, kind, stream):
        on_device = target if kind == cudart.cudaMemcpyKind.cudaMemcpyHostToDevice else source
        assert size <= len(self[on_device])
        ctypes.memmove(target, source, size)


class Engine:
    num_io_tensors = 2

    def __init__(self, plan, memory):
        self._session, self._memory = onnxruntime.InferenceSession(plan), memory
        self._tensors = {tensor.name: tensor for tensor in self._session.get_outputs() + self._session.get_inputs()}

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_mode(self, name):
        return trt.TensorIOMode.INPUT if name == "images" else trt.TensorIOMode.OUTPUT

    def get_tensor_dtype(self, name):
        return trt.uint8 if "uint8" in self._tensors[name].type else trt.float32

    def get_tensor_shape(self, name):
        return trt.Dims([side if isinstance(side, int) else -1 for side in self._tensors[name].shape])

    def get_tensor_profile_shape(self, name, profile_index):
        return [trt.Dims([batch, 3, 128, 128]) for batch in (1, MOST_BATCH, MOST_BATCH)]

    def create_execution_context(self):
        return Context(self._session, self._memory, trt.nptype(self.get_tensor_dtype("images")))


class Context:
    def __init__(self, session, memory, kind):
        self._session, self._memory, self._kind, self._blocks = session, memory, kind, {}

    def set_input_shape(self, name, shape):
        self._shape = tuple(shape)
        return shape[0] <= MOST_BATCH

    def get_tensor_shape(self, name):
        return trt.Dims(self._shape if name == "images" else self._run(np.zeros(self._shape, self._kind)).shape)

    def set_tensor_address(self, name, memory):
        self._blocks[name] = self._memory[memory]

    def execute_async_v3(self, stream_handle):
        output = self._run(self._blocks["images"].view(self._kind)[: np.prod(self._shape)].reshape(self._shape))
        self._blocks["output0"][: output.nbytes] = output.ravel().view(np.uint8)
        return True

    def _run(self, images):
        return self._session.run(None, {"images": images})[0]


@pytest.fixture
def gpu(monkeypatch):
    memory, done = Memory(), cudart.cudaError_t.cudaSuccess
    runtime = SimpleNamespace(deserialize_cuda_engine=lambda plan: Engine(plan, memory))
    module = SimpleNamespace(**vars(trt) | {"Runtime": lambda _: runtime, "__spec__": ModuleSpec("tensorrt", None)})
    monkeypatch.setitem(sys.modules, "tensorrt", module)
    monkeypatch.setattr(engine, "build_plan", lambda source, *_: source.read_bytes())
    monkeypatch.setattr(cudart, "cudaMalloc", lambda size: (done, memory.allocate(size)))
    monkeypatch.setattr(cudart, "cudaMemcpyAsync", lambda *arguments: (done, memory.copy(*arguments)))
    monkeypatch.setattr(cudart, "cudaStreamCreate", lambda: (done, cudart.cudaStream_t(7)))
    for name in ("cudaSetDevice", "cudaStreamSynchronize", "cudaStreamDestroy", "cudaFree"):
        monkeypatch.setattr(cudart, name, lambda _: (done,))
    yield
    gc.collect()  # frees the buffers while the stand-in is there


@pytest.fixture
def model(trained):
    return YOLO(shutil.copy(trained, "m.pt"))


def test_the_stand_in_has_only_tensorrts_methods():
    for stand_in, real in ((Engine, trt.ICudaEngine), (Context, trt.IExecutionContext)):
        assert {name for name in vars(stand_in) if name[0] != "_"} <= set(dir(real))


@pytest.mark.parametrize("given", [{"nms": True, "uint8": True, "batch": 2}, {"dynamic": True}])
def test_an_engine_predicts_as_the_weights_do_from_any_thread(gpu, model, scenes, given):
    runner, images = YOLO(model.export(format="engine", **given)), sorted((scenes.parent / "images/val").iterdir())[:7]
    assert_same_boxes(model(images), runner(images))
    with ThreadPoolExecutor(3) as pool:
        assert_same_boxes(model(images), [result for (result,) in pool.map(runner, images)])


def test_an_onnx_file_becomes_an_engine_that_tiles_and_tracks(gpu, model):
    file = model.export(nms=True)
    assert main(["export", f"model={file}", "format=engine"]) == 0
    scene = generate_scene(400, np.random.default_rng(0), tries=30)[0]
    (tracked,), (expected,) = (YOLO(name).track(scene) for name in ("m.engine", file))
    assert tracked.scale.tiles > 1
    assert np.array_equal(tracked.obb.data, expected.obb.data)
    with pytest.raises(InputError, match="quantize= is part of"):
        YOLO(file).export(format="engine", quantize=16)


def test_a_bare_plan_is_refused_with_advice():
    with pytest.raises(InputError, match="trtexec"):
        YOLO(put("a.engine", b"ftrt" + bytes(99))).predict(np.zeros((9, 9, 3), np.uint8))


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_without_a_gpu_the_export_says_so_at_once(model, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorrt", trt)
    with pytest.raises(InputError, match="needs a working NVIDIA GPU"):
        model.export(format="engine")
    assert not list(Path().glob("m.[eo]*"))
