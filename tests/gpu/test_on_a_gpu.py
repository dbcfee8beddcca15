"""All that needs a GPU: make test-gpu."""

import shutil

import numpy as np
import pytest
import torch

from jcpb_yolo import YOLO
from jcpb_yolo.cli import main
from jcpb_yolo.geometry import rotated_iou, rotated_nms
from jcpb_yolo.nn import cuda_graphs
from jcpb_yolo.training.graphed import GraphedGradients
from tests.export.test_tensorrt import OTHER_MODELS
from tests.hardware.steps import batch_of, step_for
from tests.helpers import QUICK, TINY_MODEL, put, python, random_boxes
from tests.training.test_training import same_weights

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")]


@pytest.mark.parametrize("name", OTHER_MODELS)
def test_each_model_trains_validates_predicts_and_exports(name, few_scenes, capsys):
    model = YOLO(name)
    model.train(data=few_scenes, device=0, workers=0, pretrained=False, **QUICK | {"epochs": 2, "imgsz": 128})
    assert len(model([*(few_scenes.parent / "images/val").iterdir()] * 4, device=0, batch=1)) == 16
    model.export(device=0, nms=True, half=True)
    assert "without a CUDA graph" not in capsys.readouterr().out


@pytest.mark.parametrize(
    "given", [{"amp": False}, {"amp": "fp16"}, {"amp": "bf16", "multi_scale": 0.3}, {"batch": -1}, {"workers": 2}]
)
def test_precisions_autobatch_and_workers(given, few_scenes):
    model = YOLO("jcpb-n.yaml")
    model.train(data=few_scenes, device=0, **QUICK | {"epochs": 2, "workers": 0} | given)
    assert all(0 < loss < 1000 for loss in model.trainer.tloss.values())


def test_the_graphed_step_gives_the_eager_gradients_on_new_batches(capsys):
    model = YOLO().model
    eager, other = step_for(model, "cuda"), step_for(model, "cuda")
    graphed = GraphedGradients(other)
    for seed, count in enumerate([3, 0, 20, 150, 7]):
        batch = batch_of(count, seed, "cuda")
        torch.manual_seed(seed)
        eager.accumulate(batch)
        torch.manual_seed(seed)
        graphed(batch)
        assert cuda_graphs.agrees(other.total, eager.total, 0.02)
    assert "without a CUDA graph" not in capsys.readouterr().out


def test_the_dota_weights_give_the_cpus_boxes_with_and_without_graphs(shared):
    images = sorted((shared / "formats/dota/images").iterdir()) * 5
    model = YOLO(shared / "weights/yolo26n-obb.pt")
    expected = model(images[:3], device="cpu", rect=False) * 5
    for given in ({"cuda_graph": False}, {"batch": 1}, {}):
        for ours, theirs in zip(model(images, device=0, rect=False, **given), expected, strict=True):
            iou = rotated_iou(theirs.obb.xywhr.numpy(), ours.obb.xywhr.cpu().numpy())
            assert (iou.max(1) > 0.98).sum() >= 0.97 * max(iou.shape)


def test_jcpb_checks_passes():
    assert main(["checks"]) == 0


@pytest.mark.parametrize("name", ["jcpb-n.yaml", "oriented-rcnn-n.yaml"])
def test_a_seeded_run_repeats(name, few_scenes):
    for run in ("a", "b"):
        YOLO(name).train(data=few_scenes, device=0, workers=0, pretrained=False, name=run, **QUICK | {"epochs": 3})
    assert same_weights("runs/obb/a/weights/last.pt", "runs/obb/b/weights/last.pt")


def test_eager_code_and_later_captures_work_after_a_failed_capture():
    values = torch.ones(4, device="cuda")
    with pytest.raises(cuda_graphs.CaptureFailed):
        cuda_graphs.Graph(lambda: float(torch.rand_like(values).sum()))
    torch.cuda.empty_cache()
    assert torch.rand_like(values).isfinite().all()
    assert cuda_graphs.Graph(lambda: values + 1).replay().sum() == 8


@pytest.mark.parametrize("count", [300, 5000])
def test_the_kernels(count):
    boxes, scores = random_boxes(count, 1000), np.random.default_rng(0).random(count)
    on_gpu = torch.tensor(boxes, device="cuda")
    assert np.allclose(rotated_iou(on_gpu, on_gpu[:300]).cpu(), rotated_iou(boxes, boxes[:300]), atol=1e-5)
    assert rotated_nms(on_gpu, torch.tensor(scores).cuda(), 0.3).tolist() == rotated_nms(boxes, scores, 0.3).tolist()


def test_nccl(few_scenes):
    if torch.cuda.device_count() < 2:
        pytest.skip("NCCL takes one process a GPU, and there is only one")
    words = [f"{key}={value}" for key, value in QUICK.items()]
    python(
        "-m",
        "jcpb_yolo",
        "train",
        f"model={put('a.yaml', TINY_MODEL)}",
        f"data={few_scenes}",
        "device=0,1",
        *words,
        check=True,
    )


def test_a_tensorrt_engine_gives_the_weights_boxes(shared):
    pytest.importorskip("tensorrt")
    model = YOLO(shutil.copy(shared / "weights/yolo26n-obb.pt", "dota.pt"))
    engine, image = YOLO(model.export(format="engine", nms=True, uint8=True)), shared / "formats/dota/images/P0706.png"
    iou = rotated_iou(model(image, rect=False)[0].obb.xywhr.cpu().numpy(), engine(image)[0].obb.xywhr.numpy())
    assert (iou.max(1) > 0.98).sum() >= 0.97 * max(iou.shape)
