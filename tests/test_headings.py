import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from jcpb_yolo import YOLO
from jcpb_yolo.commands.convert import convert
from jcpb_yolo.commands.split import split
from jcpb_yolo.config import InputProfile
from jcpb_yolo.data.augment import Augmentation, TrainingViews
from jcpb_yolo.errors import InputError
from jcpb_yolo.geometry import canonical, rotated_iou
from jcpb_yolo.labels.dataset import load_dataset
from jcpb_yolo.labels.fronts import frontless_classes
from jcpb_yolo.nn.heads.front import Front, expected_direction
from tests.helpers import (
    QUICK,
    BrightBoxFinder,
    corners_of,
    painted,
    put,
    put_video,
    random_boxes,
    read_image,
    run_finder,
    sample_of,
)
from tests.inference.test_survey import put_quarters, read_csv, read_layer

# cx, cy, length, width, heading; a slender one on every seam, and a square
SHIPS = np.array([[300, 250, 90, 20, 2.6], [120, 90, 60, 24, -1.2], [480, 400, 40, 40, 0.4]])


def harbour(ships=SHIPS, size=(600, 500)):
    """White hulls with a yellowish bow."""
    image = np.maximum(painted(size, ships), 40)
    bows = [[x + 0.3 * w * math.cos(a), y + 0.3 * w * math.sin(a), 0.4 * w, h, a] for x, y, w, h, a in ships]
    image[painted(size, bows)[..., 0] > 0] = 150, 255, 255
    return image


class BowFinder(BrightBoxFinder):
    def __init__(self, has_front=True):
        super().__init__(profile=InputProfile(has_front=(has_front,)))

    def __call__(self, images):
        output = np.pad(super().__call__(images), [(0, 0), (0, 2), (0, 0)])
        for image, columns in zip(images, output, strict=True):
            for column in (column for column in columns.T if column[4]):
                inside = painted(image.shape[1::-1], [column[[0, 1, 2, 3, 5]]])[..., 0] > 0
                bow = np.argwhere(inside & (image[..., 2] - image[..., 0].astype(int) > 60))[:, ::-1]
                if len(bow) and np.linalg.norm(offset := bow.mean(0) - column[:2]) > 2:
                    column[6:] = 0.9 * offset / np.linalg.norm(offset)
        return output


def degrees_off(angles, true):
    return np.degrees(np.abs((np.subtract(angles, true) + np.pi) % (2 * np.pi) - np.pi))


def in_order(found):
    return found[rotated_iou(SHIPS, found.boxes).argmax(1)]


@pytest.mark.parametrize(
    "given", [{"tile": 0}, {"tile": 280, "overlap": 20}, {"tile": 0, "augment": True, "scales": [1, 1.5]}]
)
def test_tiles_seams_and_turned_passes_carry_it(given):
    found = in_order(run_finder(harbour(), network=BowFinder(), **given)[0].detections)
    assert degrees_off(found.heading_angles, SHIPS[:, 4]).max() < 5
    assert found.boxes == pytest.approx(canonical(found.boxes))
    assert found.heading_confidences.min() > 0.3


def test_every_output_carries_it():
    put_quarters(pixels=harbour())
    keys = dict.fromkeys(("save_csv", "save_json", "save_txt", "save_crop", "save", "resume"), True)
    for _ in range(2):  # the second time from the record
        run_finder("in", network=BowFinder(), layer="out.gpkg", tile=0, imgsz=608, **keys)
        boxes, fields = read_layer()
        bearings = fields["bearing"][rotated_iou(SHIPS, boxes).argmax(1)]
        assert bearings == pytest.approx((np.degrees(SHIPS[:, 4]) + 90) % 360, abs=3)
        rows = read_csv("runs/obb/predict/predictions.csv")
        assert sorted(float(row["heading_deg"]) for row in rows) == pytest.approx(
            sorted(np.degrees(SHIPS[:, 4])), abs=3
        )
    records = json.loads(Path("runs/obb/predict/predictions.json").read_text())
    assert sorted(record["heading"] for record in records) == pytest.approx(sorted(SHIPS[:, 4]), abs=0.05)
    x, y = np.concatenate([s.fronts for s in load_dataset("runs/obb/predict").splits["train"]]).T
    assert sorted(np.arctan2(y, x)) == pytest.approx(sorted(SHIPS[:, 4]), abs=0.05)
    crop = read_image(next(Path("runs/obb/predict/crops/bar").glob("0_*.jpg")))
    assert crop.shape[0] > crop.shape[1] and crop[5:15, :, 0].mean() < crop[-15:-5, :, 0].mean() - 50


def test_a_class_without_a_front_has_none():
    (result,) = run_finder(harbour(), network=BowFinder(False), save_csv=True, tile=0)
    assert np.isnan(result.detections.heading_angles).all()
    assert {row["heading_deg"] for row in read_csv("runs/obb/predict/predictions.csv")} == {""}


def test_one_frame_does_not_turn_a_track_round():
    put_video("a.avi", [harbour([[60 + 3 * t, 64, 50, 20, np.pi * (t == 5)]], (192, 128)) for t in range(8)])
    assert (
        max(degrees_off(r.detections.heading_angles, 0).item() for r in run_finder("a.avi", "track", BowFinder())) < 5
    )


def put_dataset(ships=SHIPS):
    put("set/images/train/a.png", harbour())
    rows = [corners_of(ship) for ship in ships]  # shapely starts with the edge that θ points at
    put("set/labelTxt/train/a.txt", "".join(" ".join(map(str, row.ravel())) + " ship 0\n" for row in rows))
    return load_dataset("set").splits["train"]


def test_training_views_point_at_the_bow():
    pose = Augmentation(degrees=180, fliplr=0.5, flipud=0.5, mosaic=1, scale=0.3)
    views, checked = TrainingViews(put_dataset(), 512, InputProfile(600, has_front=(True,)), pose), 0
    for epoch in range(12):
        image, (boxes, _, _, headings, *_), _ = views[epoch, 0, True]
        for box, heading in zip(boxes, headings, strict=True):
            reach = box[2] if abs(heading @ [math.cos(box[4]), math.sin(box[4])]) > 0.7 else box[3]
            ahead, behind = (
                image[tuple((box[:2] + way * reach * heading).clip(0, 511).astype(int)[::-1])] for way in (0.4, -0.4)
            )
            checked += bool(ahead[0] < 200 < behind[0])
            assert not (behind[0] < 200 < behind[2] and ahead[0] > 200)
    assert checked > 15


@pytest.mark.parametrize("to", ["yolo", "dota", "coco"])
def test_convert_and_split_keep_the_first_edge(to):
    put_dataset()
    for data in (convert("set", to, "copy"), split("set", "tiles", 300, 0, to)):
        x, y = np.concatenate([sample.fronts for sample in load_dataset(data).splits["train"]]).T
        assert degrees_off(np.arctan2(y, x)[:, None], SHIPS[:, 4]).min(1).max() < 0.1


def test_hrscs_head_point_is_the_front(shared):
    put("set/a.png", size=(1172, 816))
    text = (shared / "formats/hrsc-xml/FullDataSet/Annotations/100000006.xml").read_text()
    put("set/a.xml", text.replace("Img_Size", "Unread"))
    (sample,) = load_dataset("set").splits["train"]
    assert np.linalg.norm(sample.corners[0, :2].mean(0) - (143, 776)) < 40


def test_sorted_corners_are_refused_and_such_classes_left_out():
    boxes, names = random_boxes(300, 500, sizes=(20, 30)), {0: "plane", 1: "tank"}
    sample = sample_of(np.vstack([boxes, canonical(boxes)]), np.arange(600) // 300)
    assert frontless_classes([sample], names, True) == (1,)
    assert frontless_classes([sample], names, ["Tank"]) == (0,)
    with pytest.raises(InputError, match=r"tank: .* sorted the corners"):
        frontless_classes([sample.keep(sample.classes == 1)], names, True)


@pytest.mark.parametrize(
    ("name", "has_fronts"), [("ucas-planes", True), ("hrsc", False), ("vhr10", False), ("ssdd", False)]
)
def test_real_sets(shared, name, has_fronts):
    dataset = load_dataset(shared / "data" / name)
    try:
        is_accepted = frontless_classes(dataset.splits["train"], dict(enumerate(dataset.names)), True) is not None
    except InputError:
        is_accepted = False
    assert is_accepted == has_fronts


def test_the_answer_does_not_depend_on_how_a_box_is_written():
    torch.manual_seed(0)
    front, maps = Front([4, 4]).eval(), [torch.randn(1, 4, 16, 16), torch.randn(1, 4, 8, 8)]
    boxes = torch.tensor(random_boxes(50, 128)).float()[None]
    rewritten = boxes[..., [0, 1, 3, 2, 4]] + torch.tensor([0, 0, 0, 0, math.pi / 2])
    one, other = (expected_direction(front(maps, 8, own), own) for own in (boxes, rewritten))
    assert one.abs().max() > 1e-3
    assert torch.allclose(one, other, atol=1e-5)


def test_it_trains_and_its_exports_agree(trained, few_scenes):
    model = YOLO(shutil.copy(trained, "a.pt"))
    image = few_scenes.parent / "images/val/0000.jpg"
    assert model(image)[0].obb.heading is None
    metrics = model.train(data=few_scenes, heading=["ship", "truck"], **QUICK | {"imgsz": 128, "lr0": 1e-5})
    assert 0 < metrics.heading_error < 180
    assert "heading_within_20" in Path("runs/obb/train/metrics.json").read_text()
    result = model(image)[0]
    expected = result.obb.heading.numpy()
    assert np.isnan(expected).tolist() == (result.obb.cls == 2).tolist()
    assert np.isfinite(expected).any()
    assert result[1:].cpu().numpy().obb.heading == pytest.approx(expected[1:], nan_ok=True)
    assert result.plot().shape == (128, 128, 3)
    for nms in (None, True):
        obb = YOLO(model.export(nms=nms))(image)[0].obb
        assert obb.heading.numpy() == pytest.approx(expected, abs=1e-3, nan_ok=True)
        assert obb[:2].heading_conf.numpy() == pytest.approx(result.obb.heading_conf[:2].numpy(), abs=1e-3)
    with pytest.raises(InputError, match="heading needs the JCPB head"):
        YOLO("yolo26n-obb.yaml").train(data=few_scenes, heading=True, **QUICK)
