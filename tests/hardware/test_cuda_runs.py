"""Whole runs on the pretend device, with budgets for what costs a real one its time."""

import os
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from jcpb_yolo import YOLO
from jcpb_yolo.geometry import rotated_iou
from jcpb_yolo.imagery.opening import image_size
from jcpb_yolo.training import loop
from tests.helpers import QUICK, TINY_MODEL, put, put_video, python, read_image
from tests.pretend_cuda import pretend_cuda
from tests.training.test_training import Stop, same_weights

ON_GPU = QUICK | {"device": 0, "workers": 0, "nbs": 4, "pretrained": False}
FLOAT32 = ON_GPU | {"amp": False}  # a CPU may only emulate the half types
# Each head, with how many graphs a run captures: of the gradients, the update, and validation during and after it.
HEADS = {"jcpb-n": 4, "yolo26n-obb": 3, "fcos-jcpb-n": 3, "retinanet-jcpb-n": 3, "rotated-yolov3-n": 3}
HEADS |= {"angle-centernet-n": 3, "oriented-rcnn-n": 1, "pfr-rotate-n": 1, "relation-rcnn-n": 1}
EVERY_OPTION = TINY_MODEL + "end2end: true\noptions: {second_look: true, quality: true}"


@pytest.fixture(autouse=True)
def no_fall_back(capsys):
    yield
    assert "without a CUDA graph" not in capsys.readouterr().out


@pytest.fixture
def tiny():
    return YOLO(put("tiny.yaml", EVERY_OPTION))


@pytest.mark.parametrize("name", HEADS)
def test_each_head_trains_validates_predicts_and_exports(name, few_scenes, gpu):
    model = YOLO(f"{name}.yaml")
    model.train(data=few_scenes, **FLOAT32 | {"epochs": 2, "batch": 2, "nbs": 2, "fraction": [4, 4]})
    assert gpu.captures == HEADS[name]
    assert gpu.unrepeatable == set()
    assert all(0 <= loss < 1000 for loss in model.trainer.tloss.values())

    images = [read_image(file)[:64, :64] for file in (few_scenes.parent / "images/val").iterdir()]
    given = {"conf": 0.0, "max_det": 3, "iou": 1.0, "merge": False, "batch": 2, "channels_last": True}
    for there, here in zip(model(images, device=0, **given), model(images, device="cpu", **given), strict=True):
        assert there.obb.conf.numpy() == pytest.approx(here.obb.conf.numpy(), rel=1e-3)
    assert YOLO(model.export(device=0, simplify=False)).names == model.names


@pytest.mark.parametrize(
    ("capability", "given"),
    [((8, 6), {}), ((7, 5), {}), ((8, 6), {"amp": False, "optimizer": "AdamW", "nbs": 8, "heading": ["ship"]})],
    ids=["bfloat16", "float16", "AdamW, two batches a step"],
)
def test_a_replayed_step_never_waits_and_launches_little(capability, given, tiny, scenes):
    steps = []
    with pretend_cuda(capability) as gpu:
        for event in ("on_train_batch_start", "on_train_batch_end"):
            tiny.add_callback(event, lambda _: steps.append(replace(gpu, syncs=gpu.syncs.copy())))
        tiny.train(data=scenes, **ON_GPU | {"epochs": 3, "fraction": [30, 8], "warmup_epochs": 0} | given)
    later = list(zip(steps[::2], steps[1::2], strict=True))[8:]
    for start, end in later:
        assert end.syncs - start.syncs == {}
        assert end.event_waits == start.event_waits
        assert end.launches - start.launches <= 16
        assert end.replays > start.replays
    assert len(later) == 16
    assert gpu.captures == 4
    assert {shape[0] for shape in gpu.first_layer_shapes} == {4}  # no short last batch
    assert gpu.unrepeatable == set()


def test_a_graphed_run_learns_what_an_eager_one_does_and_resumes(tiny, few_scenes, gpu):
    keys = FLOAT32 | {"data": few_scenes, "epochs": 3, "close_mosaic": 1}
    YOLO("tiny.yaml").train(name="whole", **keys)
    eager = YOLO("tiny.yaml")
    eager.train(name="eager", cuda_graph=False, **keys)
    rows = (np.loadtxt(f"runs/obb/{name}/results.csv", delimiter=",", skiprows=1)[:, 2:] for name in ("whole", "eager"))
    assert np.allclose(*rows, rtol=0.01, equal_nan=True)

    def stop(trainer):
        raise Stop

    tiny.add_callback("on_fit_epoch_end", stop)
    with pytest.raises(Stop):
        tiny.train(name="broken", **keys)
    YOLO("runs/obb/broken/weights/last.pt").train(resume=True)
    assert same_weights("runs/obb/whole/weights/last.pt", "runs/obb/broken/weights/last.pt")


def test_a_full_memory_halves_the_batch(tiny, few_scenes, gpu):
    class Small(loop.Trainer):
        def preprocess_batch(self, batch):
            if len(batch["img"]) > 2:
                raise torch.OutOfMemoryError
            return super().preprocess_batch(batch)

    tiny.train(Small, data=few_scenes, **FLOAT32 | {"batch": 8})
    assert tiny.trainer.batch_size == 2
    assert tiny.trainer.accumulate.graph


@pytest.mark.parametrize(("system", "is_channels_last"), [("linux", True), ("win32", False)])
def test_windows_gets_no_channels_last_weights_or_images(system, is_channels_last, tiny, few_scenes, gpu, monkeypatch):
    monkeypatch.setattr("jcpb_yolo.nn.devices.sys", type(sys)("sys"))
    monkeypatch.setattr("jcpb_yolo.nn.devices.sys.platform", system, raising=False)
    tiny.train(data=few_scenes, **FLOAT32)
    assert gpu.layouts == {is_channels_last}


def test_torchruns_one_thread_does_not_limit_the_loader(tiny, few_scenes, gpu, monkeypatch):
    script = "import os; os.sched_getaffinity = lambda _: range(12); from jcpb_yolo.runtime import *; print(HOST_CORES)"
    cores = python("-c", script, env=os.environ | {"OMP_NUM_THREADS": "1", "LOCAL_WORLD_SIZE": "2"}, check=True).stdout
    monkeypatch.setattr(loop, "HOST_CORES", int(cores))

    def stop(trainer):
        raise Stop

    tiny.add_callback("on_train_start", stop)
    with pytest.raises(Stop):
        tiny.train(data=few_scenes, **FLOAT32 | {"workers": 8})
    assert tiny.trainer.train_loader.num_workers == 6


def test_vhr10_takes_a_few_shapes_on_one_lasting_thread(shared, tiny, gpu):
    """With the images' own sizes, but blank and through a tiny network."""
    sizes = [image_size(file) for file in sorted((shared / "data/vhr10/images").glob("*/*"))]
    for index, (width, height) in enumerate(sizes):
        put(f"images/{index:03}.png", np.zeros((height // 2, width // 2, 3), np.uint8))
    assert len(tiny("images", device=0, imgsz=320, tile=0, verbose=False)) == 650
    tiny("images/000.png", device=0, imgsz=320, tile=0)
    assert len(gpu.first_layer_shapes) <= 4
    assert gpu.first_layer_shapes.total() <= 8
    assert len(gpu.convolving_threads) == 1
    assert gpu.replays < 40


@pytest.mark.parametrize("given", [{}, {"nms": False}, {"half": True}], ids=str)
def test_a_replayed_prediction_waits_only_for_its_result(given, tiny, gpu):
    frames = [np.full((36, 64, 3), 40 * index, np.uint8) for index in range(6)]
    for frame in frames[:2]:
        tiny(frame, device=0, imgsz=64, **given)
    before = replace(gpu, syncs=gpu.syncs.copy())
    for frame in frames[2:]:
        tiny(frame, device=0, imgsz=64, **given)
    assert gpu.syncs - before.syncs == {}
    assert gpu.event_waits - before.event_waits == gpu.replays - before.replays == 4
    assert gpu.launches - before.launches <= 4 * 3
    assert gpu.captures == 1


@pytest.fixture
def odd_shapes(trained, scenes):
    images = [read_image(file) for file in sorted((scenes.parent / "images/val").iterdir())]
    return [image[: 128 - 24 * (index % 4)] for index, image in enumerate(images)]


def test_batches_of_mixed_canvases_give_each_image_its_own_boxes(trained, odd_shapes, gpu):
    model = YOLO(trained)
    expected = model(odd_shapes, device="cpu")
    found = model(odd_shapes, device=0, batch=5)
    matched = 0
    for ours, theirs in zip(found, expected, strict=True):
        matched += (rotated_iou(theirs.obb.xywhr.numpy(), ours.obb.xywhr.numpy()).max(1, initial=0) > 0.8).sum()
    assert matched > 0.9 * sum(map(len, expected)) > 30
    assert gpu.replays > 0
    for ours, theirs in zip(model(odd_shapes, device=0, rect=True), expected, strict=True):
        assert ours.obb.data.numpy() == pytest.approx(theirs.obb.data.numpy(), abs=0.01)


def test_a_video_runs_on_a_strip(tiny, gpu):
    clip = put_video("clip.avi", [cv2.resize(np.eye(9, 16, dtype=np.uint8), (1280, 720))[..., None].repeat(3, 2)] * 3)
    tiny(clip, device=0, tile=0)
    assert list(gpu.first_layer_shapes) == [(8, 3, 384, 640)]
