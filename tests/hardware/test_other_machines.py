"""Older CPUs, Windows, Macs and the Jetson, as far as this machine can stand in for them."""

import os
import platform
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from jcpb_yolo import YOLO, InputError
from jcpb_yolo.backends.onnx_metadata import read_metadata
from jcpb_yolo.geometry import rotated_iou, triton_check
from jcpb_yolo.nn.devices import choose_layout
from jcpb_yolo.settings import TrainSettings, resolve
from tests.helpers import QUICK, TINY_MODEL, put, python, random_boxes, triton_kernels

AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


@pytest.mark.skipif(platform.machine().lower() not in {"x86_64", "amd64"}, reason="AVX2 is x86's")
def test_held_to_avx2_nothing_is_computed_in_bfloat16(trained, few_scenes):
    image = few_scenes.parent / "images/val/0000.jpg"
    script = f"""
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from jcpb_yolo import YOLO

class OnlyFastTypes(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        assert not any(getattr(value, "dtype", None) in (torch.bfloat16, torch.half) for value in args), operation
        return operation(*args, **kwargs or {{}})

assert torch.backends.cpu.get_cpu_capability() == "AVX2"
model, watch = YOLO(), OnlyFastTypes()
model.add_callback("on_train_batch_start", lambda _: watch.__enter__())
model.add_callback("on_train_batch_end", lambda _: watch.__exit__(None, None, None))
model.train(data={str(few_scenes)!r}, pretrained={str(trained)!r}, device="cpu", **{QUICK!r})
assert model.trainer.args.optimizer == "MuSGD"
model = YOLO({str(trained)!r})
torch.save([model({str(image)!r}, channels_last=last)[0].obb.data for last in (None, True)], "boxes.pt")
"""
    result = python("-c", script, env=os.environ | AVX2)
    assert result.returncode == 0, result.stderr
    (expected,) = YOLO(trained)(image)
    assert len(expected) > 0
    for boxes in torch.load("boxes.pt"):
        assert boxes.numpy() == pytest.approx(expected.obb.data.numpy(), abs=0.01)


def test_spawned_workers_need_no_guard_in_the_script_and_share_one_cache(few_scenes):
    shutil.copytree(few_scenes.parent, "set")
    script = f"""
import multiprocessing, shutil
from pathlib import Path
import torch
from jcpb_yolo import YOLO
from jcpb_yolo.training import loop

print("the script runs")
multiprocessing.set_start_method("spawn")

def forget_the_images(trainer):
    for file in Path("set/images/train").iterdir():
        file.write_bytes(b"")

for workers in (0, 2):
    loop.Trainer.workers = workers
    model = YOLO("tiny.yaml")
    if workers:  # each image is then decoded, but by one of the workers alone
        model.add_callback("on_train_epoch_end", forget_the_images)
    model.train(data="set", name=workers + 1, device="cpu", mosaic=0, **{QUICK | {"epochs": 3}!r})
assert model.trainer.train_loader.num_workers == 2
assert len(model("set/images/val")) == 4
alone, spawned = (torch.load(f"runs/obb/{{name}}/weights/last.pt")["weights"] for name in (1, 3))
assert all(map(torch.equal, alone.values(), spawned.values()))
"""
    put("tiny.yaml", TINY_MODEL)
    result = python(put("script.py", script))
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("the script runs") == 1


def test_results_open_in_excel_do_not_end_the_run(few_scenes, monkeypatch, capsys):
    held, replace = set(), os.replace

    def as_on_windows(source, target):
        if Path(target).name in held:
            held.discard("last.pt")  # a virus scanner lets go
            raise PermissionError(13, "Access is denied")
        replace(source, target)

    def open_and_close(trainer):
        rows[trainer.epoch] = {file.name: len(file.read_text().split()) for file in trainer.save_dir.glob("*.csv")}
        held.clear()
        held.update([{"results.csv"}, {"last.pt"}, set()][trainer.epoch])

    monkeypatch.setattr(os, "replace", as_on_windows)
    model, rows = YOLO(put("tiny.yaml", TINY_MODEL)), {}
    model.add_callback("on_fit_epoch_end", open_and_close)
    model.train(data=few_scenes, **QUICK | {"epochs": 3})
    assert rows == {0: {"results.csv": 2}, 1: {"results.csv": 2, "results-latest.csv": 3}, 2: {"results.csv": 4}}
    assert capsys.readouterr().out.count("open in another program") == 1


def test_an_apple_gpu_never_gets_channels_last():
    apple = torch.device("mps")
    assert choose_layout(resolve(TrainSettings, {}, {}), apple) == torch.contiguous_format
    with pytest.raises(InputError, match="channels_last"):
        choose_layout(resolve(TrainSettings, {}, {"channels_last": True}), apple)


@pytest.mark.parametrize("name", ["jcpb-n", "yolo26n-obb", "retinanet-jcpb-n", "rotated-yolov3-n", "angle-centernet-n"])
def test_a_torchscript_export_makes_its_tensors_where_its_input_is(name):
    """The meta device refuses to mix with the CPU, as a GPU does."""
    file = YOLO(f"{name}.yaml").export(format="torchscript", imgsz=64)
    module = torch.jit.load(file)
    for block in module.modules():
        for key, tensor in [*block.named_parameters(recurse=False), *block.named_buffers(recurse=False)]:
            setattr(block, key, tensor.to("meta"))
    for node in module.graph.findAllNodes("prim::Constant"):  # as map_location does, but not for this device
        if node.hasAttribute("value") and node.kindOf("value") == "t" and node.t("value").ndim:
            node.t_("value", node.t("value").to("meta"))
    with torch.jit.optimized_execution(False):
        output = module(torch.zeros(1, 3, 64, 64, device="meta"))
    assert output.is_meta
    assert output.shape == torch.jit.load(file)(torch.zeros(1, 3, 64, 64)).shape


@pytest.fixture
def gpu_provider_that_cannot_load(monkeypatch):
    """onnxruntime then goes on with the CPU's."""
    calls, session = [], onnxruntime.InferenceSession
    monkeypatch.setattr(
        onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider", "CPUExecutionProvider"]
    )
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: calls.append("preload"), raising=False)
    monkeypatch.setattr(
        onnxruntime, "InferenceSession", lambda model, options, named: session(model, options, named[-1:])
    )
    return calls


def test_onnx_never_falls_back_to_the_cpu_in_silence(exported, gpu_provider_that_cannot_load, capsys):
    image = put("a.png")
    YOLO(exported)(image, device="cpu")
    assert gpu_provider_that_cannot_load == []
    with pytest.raises(InputError, match="device=0: onnxruntime could not start on the GPU"):
        YOLO(exported)(image, device=0)
    assert gpu_provider_that_cannot_load == ["preload"]
    YOLO(exported)(image)
    assert "WARNING onnxruntime could not start on the GPU" in capsys.readouterr().out


def test_building_an_engine_needs_no_onnxruntime(exported):
    assert read_metadata(Path(exported)) == {entry.key: entry.value for entry in onnx.load(exported).metadata_props}
    for content in (b"not a model", Path(exported).read_bytes()[:5000]):
        with pytest.raises(InputError, match="damaged"):
            read_metadata(put("bad.onnx", content))
    script = f"""
import sys
sys.modules.update(onnxruntime=None, onnx=None, torch=None)
from jcpb_yolo import YOLO
from jcpb_yolo.export import tensorrt
tensorrt.require_gpu, tensorrt.build_plan = lambda device: None, lambda *_: b"a plan"
print(YOLO({shutil.copy(exported, "m.onnx")!r}).export(format="engine"))
"""
    assert python("-c", script, check=True).stdout.split()[-1] == "m.engine"


def test_triton_that_cannot_compile_gives_way_to_torch(gpu, monkeypatch, capsys):
    def without_headers(first, second):
        raise RuntimeError("fatal error: Python.h: No such file or directory")

    monkeypatch.setattr(triton_kernels(), "pairwise_iou", without_headers)
    monkeypatch.delenv("JCPB_TRITON")
    monkeypatch.setattr(triton_check, "_works", triton_check.cache(triton_check._works.__wrapped__))
    boxes = random_boxes(20, 100)
    there = torch.tensor(boxes).cuda()
    for _ in range(2):
        assert np.allclose(rotated_iou(there, there).cpu(), rotated_iou(boxes, boxes), atol=1e-6)
    assert capsys.readouterr().out.count("without Triton, which is slower: fatal error: Python.h") == 1
