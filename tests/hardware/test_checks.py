import re
import shutil

import numpy as np
import pytest
import torch

from jcpb_yolo import YOLO
from jcpb_yolo.backends import open_export
from jcpb_yolo.cli import main
from jcpb_yolo.machine import devices, exports
from jcpb_yolo.nn import sampling


def test_it_reports_each_device_and_its_fast_paths(gpu, capsys, monkeypatch):
    monkeypatch.setitem(devices._RUN, "workers", 0)
    monkeypatch.setitem(devices._RUN, "epochs", 1)
    monkeypatch.setattr("jcpb_yolo.training.loop.choose_precision", lambda *_: torch.float32)
    assert main(["checks"]) == 0
    report = capsys.readouterr().out
    assert f"torch {torch.__version__.partition('+')[0]}" in report
    on_cpu, on_gpu = report.split("device=cpu")[1].split("device=0 (Pretend GPU")
    assert (on_cpu.count(" ok "), on_gpu.count(" ok ")) == (3, 4)
    assert "ONNX Runtime" in on_cpu
    assert on_gpu.count("as a CUDA graph") == 3


def test_a_device_with_wrong_numbers_fails(gpu, capsys, monkeypatch):
    monkeypatch.setitem(devices._RUN, "epochs", 1)
    right = sampling.maps_gradient
    monkeypatch.setattr(sampling, "maps_gradient", lambda *args, **keys: right(*args, **keys) + 1)
    monkeypatch.setattr(devices, "_check_training", lambda *_: [])
    monkeypatch.setattr(
        "jcpb_yolo.backends.torch._in_rgb", lambda pixels: pixels if pixels.is_cuda else pixels.flip(-1)
    )
    assert main(["checks", "device=0"]) == 1
    assert re.search("failed: Gradients on device=0 .*, Prediction on device=0", capsys.readouterr().err)


@pytest.mark.parametrize("nms", [None, True])
@pytest.mark.parametrize(("shift", "status"), [(0.0, 0), (2.0, 1)])
def test_an_export_on_a_gpu_is_compared_with_the_cpu(nms, shift, status, trained, scenes, monkeypatch, capsys):
    def on_a_gpu(file, device):
        network = open_export(file, "cpu")
        if device != "cpu":
            run = network.run
            move = np.array([shift, 0, 0, 0, 0, 0, 0]) if nms else np.eye(8, 1) * shift
            network.is_on_gpu, network.run = True, lambda batch: run(batch) + move
        return network

    monkeypatch.setattr(exports, "open_export", on_a_gpu)
    file = YOLO(shutil.copy(trained, "m.pt")).export(nms=nms)
    assert main(["checks", f"model={file}", f"source={scenes.parent / 'images/val/0000.jpg'}"]) == status
    assert "corners differ from the CPU's" in capsys.readouterr().out
