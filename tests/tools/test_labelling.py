import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from jcpb_yolo import YOLO
from jcpb_yolo.cli import main
from jcpb_yolo.commands.label import label
from jcpb_yolo.detections import Detections
from jcpb_yolo.errors import InputError, SourcesFailed
from jcpb_yolo.evaluation.audit import find_suspects
from jcpb_yolo.geometry import rotated_iou
from jcpb_yolo.labels.annotations import Sample
from jcpb_yolo.labels.dataset import load_dataset
from jcpb_yolo.labels.handover import TOOLS, Proposal
from tests.helpers import corners_of, put, put_video, random_boxes, read_image, sample_of, snapshot
from tests.inference.test_survey import put_raster, read_csv


def accepted(folder):
    """As Label Studio exports tasks whose predictions were submitted unchanged."""
    if (file := Path(folder, "tasks.json")).exists():
        put(
            Path(folder, "export.json"),
            json.dumps([task | {"annotations": task["predictions"]} for task in json.loads(file.read_text())]),
        )
    return load_dataset(folder)


@pytest.mark.parametrize("tool", TOOLS)
def test_boxes_names_and_fronts_come_back_from_each_tool(tool):
    names, corners = (
        ['a <"b"> & 船', "=c"],
        np.array([corners_of(box) for box in random_boxes(40, 200, sizes=(5, 30))]) + 30,
    )
    sample = Sample(
        put("out/images/x y/#1.png", size=(400, 260)).absolute(),
        (400, 260),
        corners,
        np.arange(40) % 2,
        np.zeros(40, int),
    )
    TOOLS[tool](Path("out").absolute(), [Proposal(sample, np.full(40, 0.5))], names)
    dataset = accepted("out")
    (back,) = dataset.splits["train"]
    assert back.corners == pytest.approx(corners, abs=0.01)
    assert [dataset.names[index] for index in back.classes] == names * 20


@pytest.mark.parametrize("to", ["cvat", "label-studio", "x-anylabeling", "yolo", "dota"])
def test_photos_rasters_and_frames_become_a_dataset(to, exported, few_scenes):
    image = read_image(few_scenes.parent / "images/val/0000.jpg")
    put("new/a.png", image), put_raster("new/maps/a.tif", image), put_video("new/flight.avi", [image] * 3)
    before = snapshot("new")
    assert main(["label", f"model={exported}", "source=new", f"to={to}", "vid_stride=2"]) == 0
    samples, expected = accepted("runs/obb/label").splits["train"], YOLO(exported)(image)[0].obb.xywhr.numpy()
    assert sorted(sample.image.stem for sample in samples) == ["a", "a", "flight_1", "flight_3"]
    assert all((rotated_iou(expected, s.boxes).max(1) > 0.99).all() for s in samples if s.image.stem == "a")
    assert snapshot("new") == before


def test_top_spreads_over_the_tiles_and_a_bad_file_loses_nothing(exported, scenes):
    scene = np.zeros((256, 512, 3), np.uint8)
    scene[128:, 256:384] = read_image(scenes.parent / "images/val/0001.jpg")
    put("new/scene.png", scene), put("new/bad.jpg", "no picture")
    with pytest.raises(SourcesFailed, match=r"bad\.jpg"):
        label(exported, "new", "yolo", "out", top=2, tile=128)
    names = [sample.image.stem for sample in load_dataset("out").splits["train"]]
    assert names == ["scene__128__256___0", "scene__128__256___128"]
    with pytest.raises(InputError, match="out=out exists"):
        label(exported, "new", "yolo", "out")


def test_each_kind_of_fault_is_named():
    boxes = np.array([[60 + 100 * i, 50, 50, 16, 0.2] for i in range(9)])
    found = Detections(boxes[:8] + 0.01, np.full(8, 0.9), np.zeros(8, int))
    labels = boxes.copy()
    labels[1, 2:4] *= 1.5
    labels[2, 4] += 0.6
    sample = sample_of(labels, [0, 0, 0, 1, 0, 0, 0, 0, 0], size=(1000, 100)).keep(np.arange(9) != 4)
    suspects = find_suspects([sample], [found], 2)
    assert {(s.kind, s.detection) for s in suspects[:4]} == {
        ("loose", 1),
        ("turned", 2),
        ("wrong class", 3),
        ("missing", 4),
    }
    assert [s.kind for s in suspects[4:] if s.suspicion > 0.2] == ["no object"]
    assert find_suspects([replace(sample, difficult=np.ones(8))], [found], 2)[0].kind == "missing"


def test_check_lists_a_deleted_label(exported, scenes):
    shutil.copytree(scenes.parent / "images/val", "set/images/val")
    shutil.copytree(scenes.parent / "labels/val", "set/labels/val")
    put("set/data.yaml", f"val: images/val\nnames: {list(YOLO(exported).names.values())}")
    put("set/labels/val/0003.txt", "")
    assert main(["check", "data=set", f"model={exported}"]) == 0
    first = read_csv("runs/obb/check/suspects.csv")[:5]
    assert ("missing", "0003") in [(row["kind"], Path(row["image"]).stem) for row in first]
    assert "0003.jpg" in Path("runs/obb/check/suspects.html").read_text()
