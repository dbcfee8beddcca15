import json
import math

import numpy as np
import pytest
import yaml
from pycocotools import mask as coco_mask

from jcpb_yolo import InputError
from jcpb_yolo.commands.convert import convert
from jcpb_yolo.commands.scoring import score_predictions
from jcpb_yolo.labels.dataset import load_dataset
from tests.data.test_formats import BOX, FLAT, POINTS, coco, labelme, read, tags, voc
from tests.helpers import CASES, corners_of, painted, put, random_boxes, true_iou

BARGE = [48, 32, 50, 12, math.pi / 6]
UPRIGHT = f"<bndbox>{tags('xmin ymin xmax ymax', [30, 24, 70, 36])}</bndbox>"
ROW = " ".join(map(str, FLAT))


def case(name):
    return load_dataset(CASES / "labels" / name / "data")


def label_studio(*regions, image="/data/upload/3/a.jpg", **annotation):
    results = [{"id": "r", "original_width": 100, "original_height": 64} | region for region in regions]
    return json.dumps([{"data": {"image": image}, "annotations": [{"result": results} | annotation]}])


@pytest.mark.parametrize(
    "name",
    "dota-extra-column dota-in-shares dota-numeric-class fair1m-xml label-studio-json soda-a-json "  # noqa: SIM905
    "voc-rotation-attribute yolo-in-pixels".split(),
)
def test_the_barge_comes_out_turned(name):
    dataset = case(name)
    (sample,) = dataset.split("train")
    assert dataset.names == (["1"] if name == "dota-numeric-class" else ["barge"])
    assert true_iou(*sample.boxes, BARGE) > 0.999
    assert sample.difficult.tolist() == [0]


@pytest.mark.parametrize("identifier", [0, 0.0, "0"])
def test_soda_ids_may_be_written_in_any_way(identifier):
    shape = {"poly": [1, 1, 30, 5, 28, 20, 0, 16], "category_id": identifier}
    put("set/a.json", json.dumps({"images": {}, "annotations": [shape], "categories": [{"id": 0, "name": "tug"}]}))
    assert load_dataset(put("set/a.png").parent).split("train")[0].classes.tolist() == [0]


def test_words_that_are_no_classes():
    buildings, text = case("geojson-name-column"), case("icdar-text")
    assert (len(buildings.names), len(buildings.split("train")[0].boxes)) == (1, 2)
    assert (text.names, text.split("train")[0].difficult.tolist()) == (["text"], [0, 0, 1])


@pytest.mark.parametrize("prefix", ["gt_", ""])
def test_icdar_files_without_unreadable_text_are_icdar_too(prefix):
    for name, words in (("a", "###"), ("b", "1,200"), ("c", "Exit #2"), ("d", "7")):
        put(f"set/images/{name}.jpg")
        put(f"set/truth/{prefix}{name}.txt", f"\ufeff29,14,73,39,67,50,23,25,{words}\r\n")
    dataset = load_dataset("set")
    assert dataset.names == ["text"]
    assert [sample.difficult.tolist() for sample in dataset.split("train")] == [[1], [0], [0], [0]]


@pytest.mark.parametrize("row", ["2.9e+01,14,73,39,67,50,23,25,###,", "29\t14\t73\t39\t67\t50\t23\t25\t###"])
def test_icdar_as_a_spreadsheet_saves_it(row):
    dataset = read("a.txt", row)
    assert (dataset.names, dataset.split("train")[0].corners[0, 0].tolist()) == (["text"], [29, 14])


def test_a_class_in_the_first_or_the_last_column_is_never_mistaken():
    put("set/a.png", size=(400, 400))
    for box in random_boxes(100, 300, sizes=(6, 60)):
        row = " ".join(f"{value:.0f}" for value in corners_of(box).ravel() + 50)
        for text, name in ((f"3 {row}", "3"), (f"{row} 4", "4"), (f"{row} 5 0", "5")):
            put("set/a.txt", text)
            dataset = load_dataset("set")
            assert dataset.names[dataset.split("train")[0].classes[0]] == name


def test_a_placeholder_segmentation_does_not_hide_the_cause():
    with pytest.raises(InputError, match="bbox has 5 values"):
        case("coco-five-value-bbox")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.xml", voc(f"{UPRIGHT}<Angle>0.5</Angle>")),
        ("a.xml", voc(UPRIGHT.replace("<bndbox>", '<bndbox theta="28">'))),
        ("a.xml", voc(f"{UPRIGHT}<rbox><cx>1</cx></rbox>")),
        ("a.xml", voc(f"{UPRIGHT}<attributes><attribute>{tags('name value', ['yaw', 9])}</attribute></attributes>")),
        ("instances.json", coco(bbox=[30, 24, 40, 12], rotation=28.6)),
        ("instances.json", coco(bbox=[30, 24, 40, 12], obb=BOX)),
        ("a.json", labelme("rectangle", [[30, 24], [70, 36]]).replace('"label"', '"direction": 0.5, "label"')),
        ("a.xml", '<annotations><image name="a.jpg"><box xtl="1" angle="5"/></image></annotations>'),
    ],
)
def test_a_rotation_that_is_not_read_is_refused(name, content):
    with pytest.raises(InputError, match=f"{name}.*looks like a rotation"):
        read(name, content)


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("<annotation/>", "no boxes at all"),
        (voc(f"<robndbox>{tags('x1 y1 x2 y2 x4 y4 x3 y3', FLAT)}</robndbox>"), "a.xml:2: the outline crosses itself"),
    ],
)
def test_suspicious_sets_are_reported(content, warning):
    assert warning in "\n".join(read("a.xml", content).report.warnings)


def test_a_bndbox_is_an_upright_label_whatever_its_pose():
    (sample,) = read("a.xml", voc(f"{UPRIGHT}<angle>0</angle><pose>Left</pose>")).split("train")
    assert sample.upright.tolist() == [True]


@pytest.mark.parametrize("box", [BOX, [50, 32, 30, 90, 0], [85, 50, 30, 28, 0]])
def test_a_run_length_mask_gives_its_smallest_box(box):
    mask = painted((100, 64), [box])[..., 0] > 0
    changes = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
    runs = {"counts": np.diff([0, *changes, mask.size]).tolist(), "size": [64, 100]}
    assert (coco_mask.decode(coco_mask.frPyObjects(runs, 64, 100)) == mask).all()
    (sample,) = read("instances.json", coco(segmentation=runs, attributes={"occluded": False})).split("train")
    assert true_iou(sample.boxes[0], [50, 32, 30, 64, 0] if box[3] == 90 else box) > 0.85
    assert sample.difficult.tolist() == [0]


@pytest.mark.parametrize("image", ["/data/upload/3/0c1f9a7e-a.jpg", "/data/local-files/?d=sea%2Fa.jpg", "s3://b/a.jpg"])
def test_label_studios_regions_and_image_names(image):
    outline = {"points": (np.array(POINTS) / [1, 0.64]).tolist()}
    ellipse = {"x": 50, "y": 30 / 0.64, "radiusX": 20, "radiusY": 6 / 0.64, "rotation": 28.648}
    regions = [
        {"type": "polygon", "value": outline},
        {"type": "labels", "value": outline | {"labels": ["ship"]}},
        {"type": "ellipselabels", "id": "e", "value": ellipse | {"ellipselabels": ["ship"]}},
        {"type": "choices", "value": {"choices": ["cloudy"]}},
    ]
    (sample,) = read("export.json", label_studio(*regions, image=image)).split("train")
    assert [true_iou(box, BOX) for box in sample.boxes] == pytest.approx([1, 1], abs=1e-3)


def test_sodas_ignored_regions_are_no_class():
    objects = [{"poly": FLAT, "category_id": 4}, {"poly": [*FLAT, 50, 30], "category_id": 9}]
    dataset = read("a.json", json.dumps({"images": {"width": 100, "height": 64}, "annotations": objects}))
    assert "ignore" not in dataset.names
    assert dataset.names[dataset.split("train")[0].classes[0]] == "ship"
    assert dataset.split("train")[0].difficult.tolist() == [0, 2]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", '{"boxes": []}', "a.json is not labels in any of COCO, "),
        ("export.json", '[{"boxes": []}]', "export.json is not labels in any of"),
        ("export.json", '[{"annotation_id": 1}]', "JSON-MIN"),
        ("a.json", '{"shapes": [], "type": "", "features": []}', "could be GeoJSON or LabelMe"),
        (
            "export.json",
            label_studio({"type": "brushlabels", "value": {"rle": [1]}}),
            r"result\[0\]: a brushlabels region gives no box",
        ),
    ],
)
def test_two_claims_or_none_name_the_cause(name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_yolo_rows_in_percent_are_not_taken_for_pixels():
    put("set/a.jpg", size=(640, 480))
    put("set/a.txt", f"0 {ROW}\n" * 5)
    with pytest.raises(InputError, match="look like percent"):
        load_dataset("set")


def test_a_mostly_unlabelled_set_needs_a_decision():
    for index in range(4):
        put(f"set/{index}.jpg")
    put("set/0.txt", f"{ROW} ship 0")
    with pytest.raises(InputError, match=r"3 of 4 train images have no labels.*unlabelled: skip"):
        load_dataset("set")
    for choice, count in (("skip", 1), ("background", 4)):
        assert len(load_dataset(put("set/data.yaml", f"unlabelled: {choice}")).split("train")) == count


def test_other_channel_counts_are_refused():
    put("set/a.jpg")
    with pytest.raises(InputError, match="channels is four"):
        load_dataset(put("set/data.yaml", "channels: four"))


def test_a_test_split_that_serves_as_val_is_written_as_val():
    for split in ("train", "test"):
        put(f"set/{split}/{split}.jpg")
        put(f"set/{split}/{split}.txt", f"{ROW} ship 0")
    assert yaml.safe_load(convert("set", "yolo", "out").read_text())["val"] == "images/test"


@pytest.mark.parametrize(
    ("name", "row"),
    [
        ("a.txt", "0 29.349 14.304 72.651 39.304 66.651 49.696 23.349 24.696 0.9"),
        ("Task1_barge.txt", "a 0.9 0.305719 0.2235 0.756781 0.614125 0.694281 0.7765 0.243219 0.385875"),
        (None, None),
    ],
)
def test_predictions_in_either_unit_and_on_tiles(name, row):
    folder = CASES / "labels/tile-yolo-predictions"
    predictions = put(f"found/{name}", row).parent if name else folder / "predictions"
    assert score_predictions(data=folder / "data", predictions=predictions, plots=False).as_dict()["mAP"] == 1
