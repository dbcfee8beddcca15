"""Oriented boxes from upright labels."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import shapely
import torch

from jcpb_yolo import YOLO
from jcpb_yolo.checkpoint import load_checkpoint
from jcpb_yolo.cli import main
from jcpb_yolo.errors import InputError
from jcpb_yolo.geometry import canonical, rotated_iou
from jcpb_yolo.labels.dataset import load_dataset
from jcpb_yolo.losses.upright import bounds_along, fitted, mean_boxes
from tests.helpers import QUICK, random_boxes, shape_of


def upright_copy(data, splits=("train",), folder="upright"):
    shutil.copytree(data.parent, folder)
    for file in (file for split in splits for file in Path(folder, "labels", split).iterdir()):
        rows = np.loadtxt(file, ndmin=2).reshape(-1, 9)
        corners = rows[:, 1:].reshape(-1, 4, 2)
        np.savetxt(file, np.column_stack([rows[:, 0], corners.mean(1), np.ptp(corners, axis=1)]), "%.6g")
    return folder


def labels_of(boxes, angles):
    """By shapely: their bounds along axes at those angles."""
    turned = [shape_of(box - np.array([0, 0, 0, 0, angle])) for box, angle in zip(boxes, angles, strict=True)]
    return np.column_stack([boxes[:, :2], np.diff(shapely.bounds(turned).reshape(-1, 2, 2), axis=1)[:, 0], angles])


def test_bounds_are_shapelys_and_have_the_right_gradient():
    boxes = random_boxes(50, 100)
    labels = torch.tensor(labels_of(boxes, np.linspace(-3, 3, 50)))
    assert bounds_along(torch.tensor(boxes), labels) == pytest.approx(labels)
    assert torch.autograd.gradcheck(
        lambda own: bounds_along(own, labels[:5]), torch.tensor(boxes[:5], requires_grad=True)
    )


def test_a_label_corrects_a_guess_and_leaves_a_right_one():
    rng = np.random.default_rng(0)
    boxes = canonical(random_boxes(400, 100, sizes=(15, 120)))
    labels = labels_of(boxes, rng.uniform(-3, 3, 400))
    guesses = boxes * rng.normal(1, (0, 0, 0.06, 0.15, 0), boxes.shape) + rng.normal(0, (2, 2, 0, 0, 0.02), boxes.shape)

    def iou(own):
        solved = fitted(torch.tensor(own), torch.tensor(labels), torch.full((400,), 0.005)).numpy()
        return rotated_iou(solved, boxes, aligned=True)

    assert iou(boxes).min() > 0.999
    assert iou(guesses).mean() > rotated_iou(guesses, boxes, aligned=True).mean() + 0.1


def test_the_mean_of_one_box_written_four_ways_is_that_box():
    ways = [[5, 6, *([30, 10], [10, 30])[quarter % 2], 0.3 + quarter * np.pi / 2] for quarter in range(4)]
    assert mean_boxes(torch.tensor([ways]), torch.ones(1, 4))[0] == pytest.approx(ways[0], abs=1e-5)


def test_a_model_learns_angles_from_upright_labels_alone(scenes, capsys):
    schedule = {"epochs": 16, "warmup_epochs": 2, "close_mosaic": 4, "scale": 0.2, "val": False, "plots": False}
    metrics = YOLO("jcpb-n.yaml").train(data=upright_copy(scenes), imgsz=96, **schedule)
    assert "upright labels" in capsys.readouterr().out
    assert metrics.box.map50 > 0.3
    assert metrics.angle_error < 10


def test_val_scores_upright_bounds_and_says_so(trained, scenes, capsys):
    model = YOLO(trained)
    metrics = model.val(data=upright_copy(scenes, ["val"]))
    assert metrics.box.map50 >= model.val(data=scenes, plots=False).box.map50 - 0.02
    assert np.isnan(metrics.angle_error)
    assert "upright bounds are scored" in capsys.readouterr().out
    assert "upright bounds are scored" in Path("runs/obb/val/report.html").read_text()
    assert json.loads(Path("runs/obb/val/metrics.json").read_text())["angle_error"] is None


def test_label_orients_a_dataset(trained, scenes):
    Path("part.yaml").write_text(f"path: {upright_copy(scenes, ['val'])}\ntrain: images/val")
    assert main(["label", f"model={trained}", "data=part.yaml", "out=oriented"]) == 0
    true, given, result = (
        load_dataset(data).split(split)
        for data, split in ((scenes, "val"), ("part.yaml", "train"), ("oriented", "train"))
    )
    assert [own.classes.tolist() for own in result] == [own.classes.tolist() for own in true]

    def iou(samples):
        return rotated_iou(
            *(np.concatenate([own.boxes for own in side]) for side in (samples, true)), aligned=True
        ).mean()

    assert iou(result) > 0.8 > 0.6 > iou(given)
    assert "Model-labelled" in Path("oriented/data.yaml").read_text()
    assert Path("oriented/doubtful.html").exists()


def test_a_resumed_run_keeps_the_labels_that_it_had_oriented(trained, few_scenes):
    def stop(trainer):
        if trainer.epoch == 2:
            raise KeyboardInterrupt

    given = QUICK | {"data": upright_copy(few_scenes), "epochs": 4, "imgsz": 128, "val": False}
    YOLO(trained).train(name="whole", **given)
    model = YOLO(trained)
    model.add_callback("on_fit_epoch_end", stop)
    with pytest.raises(KeyboardInterrupt):
        model.train(name="parts", **given)
    assert not load_checkpoint("runs/obb/parts/weights/last.pt").training["oriented"]["is_upright"].all()
    YOLO("runs/obb/parts/weights/last.pt").train(resume=True)
    whole, parts = (YOLO(f"runs/obb/{name}/weights/last.pt").model.state_dict() for name in ("whole", "parts"))
    assert all(torch.equal(whole[key], parts[key]) for key in whole)


def test_the_graphed_step_takes_upright_labels_on_tiles(few_scenes, gpu, capsys):
    model = YOLO("jcpb-n.yaml")
    model.train(data=upright_copy(few_scenes), device=0, workers=0, tile=96, **QUICK | {"epochs": 2})
    assert model.trainer.accumulate.graph
    assert "without a CUDA graph" not in capsys.readouterr().out


def test_the_stock_head_gives_way_and_other_heads_are_refused(stock_weights, few_scenes):
    data = upright_copy(few_scenes)
    model = YOLO(stock_weights)
    model.train(data=data, **QUICK)
    assert type(model.model.model[-1]).__name__ == "JCPB"
    for name, given, message in (
        ("fcos-jcpb-n.yaml", {"pretrained": False}, "need the JCPB head"),
        ("jcpb-n.yaml", {"degrees": 0}, "degrees=0"),
        ("jcpb-n.yaml", {"heading": True}, "show no front"),
    ):
        with pytest.raises(InputError, match=message):
            YOLO(name).train(data=data, **QUICK, **given)
