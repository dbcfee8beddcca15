import json
import shutil

import numpy as np
import pytest
from pyproj import Transformer

from jcpb_yolo import InputError
from jcpb_yolo.labels.dataset import load_dataset
from tests.helpers import CASES, corners_of, put, true_iou

BOX = [50, 30, 40, 12, 0.5]
POINTS = corners_of(BOX).round(4).tolist()
FLAT = [value for point in POINTS for value in point]


def tags(names, values):
    return "".join(f"<{name}>{value}</{name}>" for name, value in zip(names.split(), values, strict=True))


def voc(box, size=(100, 64)):
    flag = "<name>ship</name><difficult>1</difficult>"
    return f"<annotation><size>{tags('width height', size)}</size>\n<object>{flag}{box}</object></annotation>"


def cvat(shape):
    flag = '<attribute name="difficult">true</attribute>'
    element = f'<{shape} label="ship">{flag}</{shape.split()[0]}>'
    return f'<annotations><image name="a.jpg" width="100" height="64">\n{element}<tag label="x"/></image></annotations>'


def coco(**shape):
    images = [{"id": 7, "file_name": "a.jpg", "width": 100, "height": 64}]
    objects = [{"id": 1, "image_id": 7, "category_id": 3, "iscrowd": 1, **shape}]
    return json.dumps({"images": images, "annotations": objects, "categories": [{"id": 3, "name": "ship"}]})


def labelme(kind, points):
    return json.dumps({"shapes": [{"label": "ship", "shape_type": kind, "points": points, "difficult": True}]})


def hrsc(class_id):
    values = tags("Class_ID difficult mbox_cx mbox_cy mbox_w mbox_h mbox_ang", [class_id, 1, *BOX])
    return f"<HRSC_Image><HRSC_Objects><HRSC_Object>{values}</HRSC_Object></HRSC_Objects></HRSC_Image>"


DIOR_TAGS = " ".join(f"x_{c} y_{c}" for c in ("left_top", "right_top", "right_bottom", "left_bottom"))
SSDD_TAGS = "rotated_bbox_w x1 y1 x2 y2 x3 y3 x4 y4"
FILES = {
    "ssdd": ("a.xml", voc(f"<rotated_bndbox>{tags(SSDD_TAGS, [99, *FLAT])}</rotated_bndbox>")),
    "dior-r": ("a.xml", voc(f"<robndbox>{tags(DIOR_TAGS, FLAT)}</robndbox>")),
    "rolabelimg": ("a.xml", voc(f"<robndbox>{tags('cx cy w h angle', BOX)}</robndbox>")),
    "hrsc": ("a.xml", hrsc(100000013)),
    "cvat box": ("annotations.xml", cvat('box xtl="30" ytl="24" xbr="70" ybr="36" rotation="28.648"')),
    "cvat polygon": ("annotations.xml", cvat(f'polygon points="{";".join(f"{x},{y}" for x, y in POINTS)}"')),
    "coco polygon": ("instances.json", coco(segmentation=[[*FLAT, 50, 30]])),
    "coco from cvat": ("instances.json", coco(segmentation=[], bbox=[30, 24, 40, 12], attributes={"rotation": 28.648})),
    "labelme": ("a.json", labelme("polygon", POINTS)),
    "x-anylabeling": ("a.json", labelme("rotation", POINTS)),
}


def read(name, content):
    put("set/a.jpg")
    put(f"set/{name}", content)
    return load_dataset("set")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(("name", "content"), FILES.values(), ids=FILES)
def test_each_format_gives_the_same_box(name, content, encoding):
    dataset = read(name, content.encode(encoding))
    (sample,) = dataset.split("train")
    assert dataset.names == ["ship"]
    assert true_iou(sample.boxes[0], BOX) > 0.999
    assert sample.difficult.tolist() == [1]


@pytest.mark.parametrize(("level", "name"), [(1, "ship"), (2, "aircraft carrier"), (3, "Kuznetsov")])
def test_hrsc_class_levels(level, name):
    put("set/data.yaml", f"level: {level}")
    dataset = read("a.xml", hrsc(100000013))
    assert dataset.names[dataset.split("train")[0].classes[0]] == name
    assert len(dataset.names) == {1: 1, 2: 5, 3: 31}[level]


def test_ucas_takes_the_class_from_the_folder():
    for folder in ("CAR", "PLANE"):
        put(f"set/{folder}/P0001.png")
        put(f"set/{folder}/P0001.txt", "\t".join(f"{value:e}" for value in [*FLAT, 28.6, 30, 20, 40, 20]) + "\t\r\n")
    dataset = load_dataset("set")
    assert [dataset.names[sample.classes[0]] for sample in dataset.split("train")] == ["car", "plane"]
    assert true_iou(dataset.split("train")[1].boxes[0], BOX) > 0.999
    put("set/CAR/P0001.txt", " ".join(map(str, [10, 10, 30, 10, 30, 20, 10, 20, 0, 300, 200, 20, 10])))
    with pytest.raises(InputError, match="far apart"):
        load_dataset("set")


@pytest.mark.parametrize(("name", "crs"), [("scene", None), ("survey", None), ("scene", "urn:ogc:def:crs:EPSG::3857")])
def test_geojson_lands_on_its_geotiff(name, crs, tmp_path):
    to_layer = Transformer.from_crs(32633, crs or 4326, always_xy=True)
    features = []
    for shift in (0, 5000):  # the second lies beyond the image
        ring = [to_layer.transform(500000 + x / 2 + shift, 4649776 - y / 2) for x, y in [*POINTS, POINTS[0]]]
        features.append({"properties": {"Class": "ship"}, "geometry": {"type": "Polygon", "coordinates": [ring]}})
    layer = {"type": "FeatureCollection", "features": features} | (
        {"crs": {"properties": {"name": crs}}} if crs else {}
    )
    put(f"set/{name}.geojson", json.dumps(layer))
    shutil.copy(CASES / "rasters/uint8.tif", tmp_path / "set/scene.tif")
    (box,) = load_dataset("set").split("train")[0].boxes
    assert true_iou(box, BOX) > 0.999


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xml", "<annotation>\n<object>", "a.xml:2: not valid XML"),
        ("a.xml", voc("<robndbox><cx>1</cx></robndbox>"), "a.xml:2: <robndbox> has no cy"),
        ("a.xml", voc(f"<robndbox>{tags('cx cy w h angle', [9, 9, 9, 9, 45])}</robndbox>"), "looks like degrees"),
        ("a.xml", voc(f"<bndbox>{tags('xmin ymin xmax ymax', [1, 1, 9, 9])}</bndbox>", (200, 128)), "drawn on 200x128"),
        ("annotations.xml", cvat('points points="1,1"'), "annotations.xml:2: a <points> gives no box"),
        ("a.json", '{"shapes":\n[}', "a.json:2: not valid JSON"),
        ("a.json", labelme("line", POINTS[:2]), r"shapes\[0\]: a line gives no box"),
        ("instances.json", coco(bbox=BOX), r"annotations\[0\]: bbox has 5 values"),
        ("instances.json", coco(segmentation=[FLAT], image_id=8), "image_id 8 is not listed"),
    ],
)
def test_errors_name_the_place_and_cause(name, content, message):
    with pytest.raises(InputError, match=message):
        read(name, content)


def test_xml_entities_read_no_files():
    entity = f'<!DOCTYPE a [<!ENTITY e SYSTEM "{put("secret.txt", "secret").resolve().as_uri()}">]>'
    with pytest.raises(InputError, match="has no name"):
        read("a.xml", entity + FILES["rolabelimg"][1].replace("ship", "&e;"))


@pytest.mark.parametrize(
    ("folder", "counts"),
    [
        ("data/ssdd", {"train": (928, 2041), "test": (232, 546)}),
        ("data/hrsc", {"train": (714, 2014), "val": (126, 370)}),
        ("data/vhr10", {"train": (455, 2756), "val": (195, 1165)}),
        ("formats/dota", {"train": (3, 655)}),
        ("formats/dota8", {"train": (4, 125), "val": (4, 8)}),
        ("formats/dior-r", {"train": (1, 1)}),
        ("formats/ucas-aod", {"train": (1, 19)}),
        ("formats/rolabelimg", {"train": (3, 10)}),
    ],
)
def test_real_datasets_as_they_lie(shared, folder, counts):
    splits = load_dataset(shared / folder).splits
    assert {name: (len(own), sum(len(s.classes) for s in own)) for name, own in splits.items()} == counts


def test_real_hrsc_box_agrees_with_the_files_own_upright_box_and_bow(shared):
    put("set/AllImages/100000006.bmp", size=(1172, 816))
    shutil.copytree(shared / "formats/hrsc-xml/FullDataSet/Annotations", "set/Annotations")
    (sample,) = load_dataset("set").split("train")
    x, y, _, _, angle = sample.boxes[0]
    assert np.arctan((776 - y) / (143 - x)) == pytest.approx(angle, abs=0.1)
