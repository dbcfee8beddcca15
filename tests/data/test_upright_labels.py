"""Reading upright labels, and telling them from oriented ones."""

import json
from pathlib import Path

import numpy as np
import pytest

from jcpb_yolo.errors import InputError
from jcpb_yolo.labels.dataset import load_dataset
from jcpb_yolo.settings import ValSettings, resolve
from tests.helpers import put

BOX = [30, 24, 40, 16, 0]
TURNED = "0 0.3 0.2 0.6 0.5 0.5 0.7 0.2 0.4\n"
STRAIGHT = "0 0.1 0.25 0.5 0.25 0.5 0.5 0.1 0.5\n"
VOC = "<annotation><object>{}<name>car</name><bndbox>"
VOC += "<xmin>10</xmin><ymin>16</ymin><xmax>50</xmax><ymax>32</ymax></bndbox></object></annotation>"
COCO = {"images": [{"id": 1, "file_name": "a.png"}], "categories": [{"id": 1, "name": "car"}]}
XVIEW = {"properties": {"image_id": "a.png", "type_id": 18, "bounds_imcoords": "10,16,50,32"}, "geometry": None}


def read(**given):
    return load_dataset("data", resolve(ValSettings, {}, given))


@pytest.mark.parametrize(
    ("name", "text", "category"),
    [
        ("a.txt", "0 0.3 0.375 0.4 0.25", "0"),
        ("a.TXT", "\ufeffclass\tx\ty\tw\th\r\n\r\n0\t0,3\t0,375\t0,4\t0,25\r\n", "0"),
        ("a.txt", "0,0.3,0.375,0.4,0.25 # checked", "0"),
        ("a.txt", "10,16,40,16,1,4,0,0,\r\n", "car"),
        ("a.xml", VOC.format(""), "car"),
        (
            "all.json",
            json.dumps(COCO | {"annotations": [{"image_id": 1, "category_id": 1, "bbox": [10, 16, 40, 16]}]}),
            "car",
        ),
        ("xView_train.geojson", json.dumps({"type": "FeatureCollection", "features": [XVIEW]}), "Small Car"),
    ],
)
def test_formats_that_say_their_boxes_are_upright(name, text, category):
    put("data/a.png")
    put(f"data/{name}", text)
    dataset = read()
    (sample,) = dataset.split("train")
    assert sample.boxes[0] == pytest.approx(BOX)
    assert (dataset.names[sample.classes[0]], sample.upright.tolist()) == (category, [True])
    assert not dataset.report.warnings
    assert read(labels="oriented").split("train")[0].upright is None


def test_visdrones_ignored_regions_are_neither_object_nor_background():
    put("data/images/a.png")
    put("data/annotations/a.txt", "10,16,40,16,0,0,0,0\n1,1,9,9,1,11,0,0\n60,16,20,16,1,10,1,2")
    (sample,) = read().split("train")
    assert (sample.difficult.tolist(), sample.classes[-1]) == ([2, 2, 0], 9)


@pytest.mark.parametrize(
    ("text", "message"), [("0 30 24 40 16", "in pixels could mean"), ("0 0.3 0.3 -0.1 0.1", "negative")]
)
def test_five_columns_that_are_not_yolos_are_refused(text, message):
    put("data/a.png")
    put("data/a.txt", text)
    with pytest.raises(InputError, match=rf"a\.txt:1: .*{message}"):
        read()


def put_split(split, texts):
    for index, text in enumerate(texts):
        put(f"data/images/{split}/{split}{index}.png")
        put(f"data/labels/{split}/{split}{index}.txt", text)


def upright_images(split, **given):
    return sum(sample.has_upright for sample in read(**given).split(split))


def test_a_source_without_a_turned_box_is_upright_unless_that_may_be_chance():
    put_split("train", [STRAIGHT] * 20)
    put_split("val", [TURNED, STRAIGHT])
    put_split("test", [STRAIGHT])
    assert [upright_images(split) for split in ("train", "val", "test")] == [20, 0, 0]
    assert read().split("val")[1].upright is None


def test_a_source_with_hardly_a_turned_box_needs_the_key():
    put_split("train", [STRAIGHT] * 19 + [TURNED])
    with pytest.raises(InputError, match=r"19 of 20 images have no turned box\. Set labels=upright"):
        read()
    assert [upright_images("train", labels=kind) for kind in ("upright", "oriented")] == [19, 0]
    put("data/data.yaml", "labels: upright")
    assert upright_images("train") == 19


def test_both_kinds_mix_in_one_file_and_rolabelimgs_boxes_are_as_drawn():
    put_split("train", [TURNED + "0 0.3 0.375 0.4 0.25"])
    put("data/images/train/b.png")
    put("data/labels/train/b.xml", VOC.format("<type>bndbox</type>").replace("car", "0"))
    assert [sample.upright.tolist() for sample in read().split("train")] == [[False], [False, True]]


@pytest.mark.parametrize("name", ["hrsc", "vhr10", "hit-uav", "ssdd"])
def test_real_oriented_sets_stay_oriented(shared, name):
    samples = [sample for own in load_dataset(shared / "data" / name).splits.values() for sample in own]
    assert all(sample.upright is None and sample.ground is None for sample in samples)


USUAL = [70, 44, 56, 16, np.radians(25)]
READ = {
    case: [USUAL] for case in ("geojson-null-geometry", "geojson-lone-feature", "labels-shp", "ndjson", "cvat-tracks")
}
READ["geojson-multipolygon"] = [[30, 20, 30, 10, np.radians(20)], [130, 76, 30, 10, np.radians(-40)]]
READ["label-studio-twins"] = [USUAL, [100, 50, 40, 12, np.radians(-50)]]
READ["dronevehicle-folders"] = [USUAL, None]


@pytest.mark.parametrize("case", READ)
def test_cases_that_are_read(shared, case):
    boxes = np.concatenate([sample.boxes for sample in load_dataset(shared / "cases" / case).split("train")])
    assert len(boxes) == len(READ[case])
    for box, expected in zip(boxes, READ[case], strict=True):
        assert expected is None or box == pytest.approx(expected, abs=0.8)


@pytest.mark.parametrize(
    ("case", "name"),
    [("vedai", "VEDAI"), ("datumaro", "Datumaro"), ("supervisely", "Supervisely"), ("exif-coco", "EXIF")],
)
def test_cases_that_are_refused_by_name(shared, case, name):
    with pytest.raises(InputError, match=name):
        load_dataset(shared / "cases" / case)


def test_a_subset_that_is_no_split_is_named(shared):
    assert "'night' is left out" in load_dataset(shared / "cases/cvat-yolo-subsets").report.warnings[0]


def test_images_that_label_studio_never_showed_are_unlabelled_and_uploads_are_matched():
    value = {"x": 10, "y": 25, "width": 40, "height": 25, "rotation": 20, "rectanglelabels": ["car"]}
    region = {"type": "rectanglelabels", "original_width": 100, "original_height": 64, "value": value}
    names = ["/data/upload/1/0a1b2c3d-DJI_0001_1.png", "/data/upload/1/99aabbcc-empty.png"]
    tasks = [
        {"data": {"image": name}, "annotations": [{"result": own}]}
        for name, own in zip(names, [[region], []], strict=True)
    ]
    put("data/export.json", json.dumps(tasks))
    for name in ("DJI 0001 (1)", "empty", "unreviewed"):
        put(f"data/images/{name}.png")
    samples = read().split("train")
    assert [(sample.image.stem, len(sample.classes)) for sample in samples] == [("DJI 0001 (1)", 1), ("empty", 0)]
    Path("data/data.yaml").write_text("unlabelled: background")
    assert len(read().split("train")) == 3
