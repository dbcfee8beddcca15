"""On a CPU a model runs on onnxruntime, from a conversion that is kept on disk."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.optim.swa_utils import update_bn

from jcpb_yolo import YOLO
from jcpb_yolo.backends import conversion, converted
from jcpb_yolo.backends.converted import ConvertedNetwork, Entry
from jcpb_yolo.nn.definition import load_definition
from jcpb_yolo.nn.model import OrientedModel
from tests.helpers import outputs_in, put, python


@pytest.fixture(autouse=True)
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/jcpb_yolo/converted"


@pytest.fixture
def conversions(monkeypatch):
    made, export = [], conversion._exported
    monkeypatch.setattr(conversion, "_exported", lambda *args: made.append(1) or export(*args))
    return made


@pytest.fixture
def image(scenes):
    return scenes.parent / "images/val/0000.jpg"


def boxes(model, image, **given):
    return model(image, device="cpu", **given)[0].obb.data.numpy()


@pytest.mark.parametrize(
    "name", ["jcpb-n", "yolov8n-obb", "fcos-jcpb-n", "retinanet-jcpb-n", "rotated-yolov3-n", "angle-centernet-n"]
)
def test_each_dense_head_converts_and_keeps_its_output_at_any_size(name):
    torch.manual_seed(0)
    model, images = (
        OrientedModel(load_definition(f"{name}.yaml")),
        np.random.default_rng(1).integers(0, 255, (2, 160, 224, 3), np.uint8),
    )
    inputs = torch.from_numpy(images[..., ::-1] / 255).permute(0, 3, 1, 2).float()
    with torch.no_grad():
        update_bn([inputs], model)  # so that the input reaches the output
        expected = model.eval()(inputs)[0].numpy()
    assert not np.allclose(expected[0], expected[1], atol=1e-3)
    assert np.isclose(conversion.converted(model)(images), expected, atol=1e-2, rtol=1e-3).mean() > 0.999


def test_it_converts_once_and_gives_torchs_boxes(trained, image, conversions):
    expected = boxes(YOLO(trained), image, channels_last=True)
    assert (len(expected) > 0, conversions) == (True, [])
    for _ in range(2):
        assert boxes(YOLO(trained), image) == pytest.approx(expected, abs=1e-3)
    assert len(conversions) == 1


def test_a_changed_model_never_gets_the_old_conversion(trained, image, conversions):
    usual = boxes(YOLO(trained), image)
    other_weights, other_strides, renamed = YOLO(trained), YOLO(trained), YOLO(trained)
    other_weights.model.model[-1].box_out[0].bias.data += 0.01
    other_strides.model.model[-1].detail_stride = 8.0
    for model in (other_weights, other_strides):
        found = boxes(model, image)
        assert found == pytest.approx(boxes(model, image, channels_last=True), abs=1e-3)
        assert not np.array_equal(found, usual)
    renamed.model.names = {0: "a", 1: "b", 2: "c"}
    assert renamed(image)[0].names[0] == "a"
    assert len(conversions) == 3


def test_a_hook_keeps_the_model_on_torch(trained, image):
    model, calls = YOLO(trained), []
    model.model.model[0].register_forward_hook(lambda *_: calls.append(1))
    for _ in range(2):
        boxes(model, image)
    assert len(calls) == 2


def test_a_damaged_or_unwritable_cache_costs_only_time(trained, image, cache, conversions, monkeypatch):
    expected = boxes(YOLO(trained), image)
    (file,) = cache.iterdir()
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    for damaged in (bytes(content), b""):
        file.write_bytes(damaged)
        assert np.array_equal(boxes(YOLO(trained), image), expected)
    monkeypatch.setenv("XDG_CACHE_HOME", str(put("a file", "")))
    assert isinstance(YOLO(trained).network(device="cpu"), ConvertedNetwork)
    assert len(conversions) == 4


def test_the_cache_drops_what_was_used_longest_ago(cache, monkeypatch):
    monkeypatch.setattr(converted, "_MOST_KEPT_BYTES", 2500)
    first, second, third = (Entry(name) for name in (b"a", b"b", b"c"))
    for age, entry in enumerate((first, second)):
        entry.write(bytes(1000), {})
        os.utime(entry._path, (age, age))
    first.read()
    third.write(bytes(1000), {})
    assert [bool(entry.read()) for entry in (first, second, third)] == [True, False, True]


def test_the_commands_second_run_needs_no_torch_until_the_file_changes(trained, stock_weights, image):
    script = "import sys; from jcpb_yolo.cli import main; main()"
    script += "; print('torch' in sys.modules, 'torchvision' in sys.modules)"
    command = ["-c", script, "predict", "model=m.pt", f"source={image}", "save_txt", "save_conf", "device=cpu"]
    shutil.copy(trained, "m.pt")
    assert python(*command, "name=first", check=True).stdout.split()[-2:] == ["True", "False"]
    assert python(*command, "name=second", check=True).stdout.split()[-2:] == ["False", "False"]
    assert outputs_in("runs/obb/first") == outputs_in("runs/obb/second")
    assert Path("runs/obb/second/labels/0000.txt").read_text()
    assert python(*command, "half", check=True).stdout.split()[-2] == "True"
    shutil.copy(stock_weights, "m.pt")
    assert python(*command, check=True).stdout.split()[-2] == "True"
