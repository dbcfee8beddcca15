"""Files from strangers run no code, and those past the stated limits are refused in little memory."""

import json
import os
import resource
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import rasterio
import torch
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from jcpb_yolo import YOLO, InputError
from jcpb_yolo.files import read_yaml
from jcpb_yolo.labels.dataset import load_dataset
from tests.helpers import CASES, TINY_MODEL, put, python

ROW = "10 10 50 10 50 30 10 30 ship 0\n"
RUNS_CODE = "!!python/object/apply:os.mkdir [pwned]"


def sparse(path, megabytes):
    os.truncate(put(path, b""), megabytes << 20)


def empty_tiff(path, side, **layout):
    rasterio.open(path, "w", "GTiff", side, side, 1, dtype="uint8", sparse_ok=True, bigtiff="yes", **layout).close()


def png_header(side):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    return (
        b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)) + chunk(b"IDAT", b"")
    )


def under_2_gb(code):
    """What each `attempt(...)` in `code` is refused with."""
    prelude = """
from jcpb_yolo import YOLO, InputError
from jcpb_yolo.labels.dataset import load_dataset
def attempt(function, name):
    try:
        function(name)
    except InputError as error:
        print(repr(str(error)))
    else:
        print("accepted")
"""
    cap = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))}
    result = python("-c", prelude + code, **cap)
    assert result.returncode == 0, result.stderr
    return [line for line in result.stdout.splitlines() if line[:1] in "'\"a"]


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_datasets_past_a_limit_are_refused_under_a_2_gb_cap():
    laughs = "a0: &a0 [x, x]\n" + "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(25))
    entities = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(10))
    cases = {
        "a.txt is 3,000 MB": lambda: sparse("a.txt", 3000),
        "a.txt has over 500,000 lines": lambda: put("a.txt", ROW * 500_001),
        "a.xml is 300 MB": lambda: sparse("a.xml", 300),
        "a.json is 5,000 MB": lambda: sparse("a.json", 5000),
        "3,000,001 entries": lambda: put("a.json", '{"shapes": [' + "0," * 3_000_000 + "0]}"),
        "limit for one file": lambda: put("a.xml", "<annotation>" + "<object/>" * 3_000_001 + "</annotation>"),
        "nested too deeply": lambda: put("a.json", "[" * 1_000_000),
        "Excessive depth": lambda: put("a.xml", "<annotation>" + "<a>" * 100_000),
        "not valid XML": lambda: put("a.xml", f'<!DOCTYPE a [<!ENTITY e0 "ha">{entities}]><annotation a="&e10;"/>'),
        "data.yaml is 2 MB": lambda: sparse("data.yaml", 2),
        "over 100,000 values": lambda: put("data.yaml", laughs),
        "nested over 32 deep": lambda: put("data.yaml", "names: " + "[" * 100_000),
        "data.yaml:1: not valid YAML": lambda: put("data.yaml", "names: &a [*a]"),
        "over 2^30 pixels": lambda: put("a.png", png_header(40_000)),
        "over 2^38 pixels": lambda: empty_tiff("b.tif", 600_000, tiled=True, blockxsize=4096, blockysize=4096),
        "blocks of over 2^30": lambda: empty_tiff("b.tif", 40_000, tiled=True, blockxsize=40_000, blockysize=40_000),
    }
    home = Path.cwd()
    for index, spoil in enumerate(cases.values()):
        os.chdir(put(home / f"{index}/a.png").parent)
        put(put("c.png").with_suffix(".txt"), ROW)
        spoil()
    os.chdir(home)
    messages = under_2_gb(f"for index in range({len(cases)}): attempt(load_dataset, str(index))")
    assert [(wanted, message) for wanted, message in zip(cases, messages, strict=True) if wanted not in message] == []


@pytest.mark.slow
def test_100_mb_of_cvat_or_coco_is_read_under_a_2_gb_cap():
    box = '<box label="a" source="manual"  xtl="1.5" ytl="2.5" xbr="30.5" ybr="20.5" rotation="10" z_order="0"/>\n'
    images = "".join(f'<image name="{index}.png">{box * 5100}</image>' for index in range(200))
    put("cvat/all.xml", f"<annotations>{images}</annotations>")
    shape = {"category_id": 1, "segmentation": [[1.5, 1, 20, 3, 19, 12, 1, 10.5]], "bbox": [1, 1, 19, 11]}
    coco = {"images": [{"id": i, "file_name": f"{i}.png"} for i in range(200)], "categories": [{"id": 1, "name": "a"}]}
    put("coco/all.json", json.dumps(coco | {"annotations": [shape | {"image_id": i % 200} for i in range(930_000)]}))
    for index in range(400):
        put(f"{('cvat', 'coco')[index % 2]}/{index // 2}.png")
    assert under_2_gb("attempt(load_dataset, 'cvat'); attempt(load_dataset, 'coco')") == ["accepted"] * 2


def test_models_past_a_limit_are_refused_under_a_2_gb_cap():
    tiny = yaml.safe_load(TINY_MODEL)
    cases = {
        "at most 10,000 classes": {"nc": 10**9},
        "1,000 rows": {"backbone": [[-1, 1, "nn.Identity", []]] * 1001},
        "repeats must be": {"backbone": [[-1, 10**9, "Conv", [8]]]},
        "scaled by depth": {"backbone": [[-1, 2, "Conv", [8]]], "depth_multiple": 1e9},
        "row 0": {"backbone": [[-1, 1, "Conv", [10**6, 99]]]},
    }
    for index, changes in enumerate(cases.values()):
        put(f"{index}.yaml", yaml.safe_dump(tiny | changes))
    with zipfile.ZipFile("5.pt", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("archive/data.pkl", bytes(50 << 20))
    messages = under_2_gb("for name in [*(f'{i}.yaml' for i in range(5)), '5.pt']: attempt(YOLO, name)")
    assert [pair for pair in zip([*cases, "5.pt is damaged"], messages, strict=True) if pair[0] not in pair[1]] == []


def test_a_huge_layer_is_refused_before_it_is_filled():
    with pytest.raises(InputError, match="over 1,000,000,000 parameters"):
        YOLO(put("a.yaml", TINY_MODEL.replace("[16, 5, 4]", "[40000, 99]")))


def test_no_file_runs_code_or_reaches_another():
    put("secret.txt", "hidden")
    put("evil.py", "import os; os.mkdir('pwned')")
    for text in (f"nc: {RUNS_CODE}", TINY_MODEL.replace("Conv", "os.mkdir")):
        with pytest.raises(InputError):
            YOLO(put("model.yaml", text))
    YOLO(put("model.yaml", TINY_MODEL + "plugins: evil.py"))
    with pytest.raises(InputError):
        YOLO(put("model.yaml", TINY_MODEL.replace("[16, 5, 4]", "[\"__import__('os').mkdir('pwned')\"]")))

    content = torch.load(CASES / "format-1.pt")
    torch.save(content | {"arguments": content["arguments"] | {"plugins": ["evil.py"]}}, "evil.pt")
    YOLO("evil.pt")(put("set/a.png"))
    backbone = [[-1, 1, "Timm", ["test_resnet", True, {"checkpoint_path": "secret.txt"}]], [0, 1, "Stage", [-1]]]
    YOLO(put("model.yaml", yaml.safe_dump(yaml.safe_load(TINY_MODEL) | {"backbone": backbone})))

    put("set/data.yaml", f"download: mkdir pwned\nother: {RUNS_CODE}\ntrain: .\n")
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    entity = f'<!DOCTYPE a [<!ENTITY e SYSTEM "file://{Path.cwd()}/secret.txt">]>'
    put("set/a.xml", f"{entity}<annotation><object><name>x&e;</name>{box}</object></annotation>")
    assert load_dataset("set").names == ["x"]
    assert not Path("pwned").exists()


def test_a_checkpoint_with_one_changed_byte_is_called_damaged():
    content = bytearray((CASES / "format-1.pt").read_bytes())
    with zipfile.ZipFile(CASES / "format-1.pt") as archive:
        largest = max((entry for entry in archive.infolist() if "/data/" in entry.filename), key=lambda e: e.file_size)
    content[largest.header_offset + largest.file_size // 2] ^= 1
    with pytest.raises(InputError, match=r"flipped\.pt is damaged"):
        YOLO(put("flipped.pt", bytes(content)))


RING = [[10, 10], [50, 10], [50, 30], [10, 30], [10, 10]]
CORNERS = "".join(f"<x{i}>{x}</x{i}><y{i}>{y}</y{i}>" for i, (x, y) in enumerate(RING[:4], 1))
TEXTS = {
    "dota": ("a.txt", "imagesource:x\n" + ROW * 2),
    "yolo": ("a.txt", "0 0.1 0.1 0.5 0.1 0.5 0.3 0.1 0.3\n" * 2),
    "ucas": ("a.txt", "10\t10\t50\t10\t50\t30\t10\t30\t0\t10\t10\t40\t20\n"),
    "voc": (
        "a.xml",
        f"<annotation><size><width>100</width><height>64</height></size><object><name>s</name><difficult>0</difficult><polygon>{CORNERS}</polygon></object></annotation>",
    ),
    "hrsc": (
        "a.xml",
        "<HRSC_Image><HRSC_Object><mbox_cx>30</mbox_cx><mbox_cy>20</mbox_cy><mbox_w>40</mbox_w><mbox_h>9</mbox_h><mbox_ang>1</mbox_ang></HRSC_Object></HRSC_Image>",
    ),
    "cvat": (
        "all.xml",
        '<annotations><image name="a.tif" width="100" height="64">'
        '<box label="s" xtl="1" ytl="2" xbr="30" ybr="9" rotation="20"/>'
        '<polygon label="t" points="1,1;9,1;9,9"/></image></annotations>',
    ),
}
DOCUMENTS = {
    "labelme": (
        "a.json",
        {
            "imageWidth": 100,
            "imageHeight": 64,
            "shapes": [{"label": "s", "shape_type": "polygon", "points": RING, "flags": {}}],
        },
    ),
    "coco": (
        "all.json",
        {
            "images": [{"id": 1, "file_name": "a.tif", "width": 100, "height": 64}],
            "categories": [{"id": 1, "name": "s"}],
            "annotations": [
                {"image_id": 1, "category_id": 1, "segmentation": [[1, 1, 9, 1, 9, 9]]},
                {"image_id": 1, "category_id": 1, "bbox": [1, 2, 9, 5], "attributes": {"rotation": 9}},
            ],
        },
    ),
    "geojson": (
        "a.geojson",
        {
            "type": "FeatureCollection",
            "crs": {"properties": {"name": "EPSG:3857"}},
            "features": [{"properties": {"class": "s"}, "geometry": {"type": "Polygon", "coordinates": [RING]}}],
        },
    ),
}
ODD_WORDS = [
    "",
    "nan",
    "inf",
    "-1",
    "1e999",
    "1e8",
    "9" * 5000,
    "²",
    "٣",
    "\x00",
    "\ud800",
    "../..",
    "a" * 300,
    "1,5",
    "<",
    "&",
]
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8) | st.sampled_from(ODD_WORDS),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=8,
)
FUZZ = settings(
    max_examples=int(os.environ.get("FUZZ_EXAMPLES", "150")),
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)


@pytest.fixture
def mapped_image():
    Path("set").mkdir()
    rasterio.open(
        "set/a.tif", "w", "GTiff", 100, 64, 1, "EPSG:3857", rasterio.Affine(1, 0, 0, 0, -1, 64), "uint8"
    ).close()


def boxes_or_our_error(name, content):
    put(f"set/{name}", content)
    try:
        (sample,) = load_dataset("set").split("train")
    except InputError:
        return None
    assert sample.boxes.shape == (len(sample.classes), 5)
    assert np.isfinite(sample.boxes).all()
    return len(sample.boxes)


@pytest.mark.parametrize("kind", [*TEXTS, *DOCUMENTS])
def test_the_fuzzers_seeds_are_valid(kind, mapped_image):
    name, content = (TEXTS | DOCUMENTS)[kind]
    assert boxes_or_our_error(name, content if kind in TEXTS else json.dumps(content)) >= 1


def spliced(text, data):
    content = text.encode()
    for _ in range(data.draw(st.integers(1, 3))):
        start, length = data.draw(st.integers(0, len(content))), data.draw(st.integers(0, 6))
        words = (st.sampled_from(ODD_WORDS) | st.text("0123456789.,;- \n\te")).map(
            lambda w: w.encode(errors="surrogatepass")
        )
        content = content[:start] + data.draw(words | st.binary(max_size=4)) + content[start + length :]
    return content


@pytest.mark.parametrize("kind", TEXTS)
@FUZZ
@given(data=st.data())
def test_fuzzed_text_and_xml_give_boxes_or_our_error(kind, mapped_image, data):
    name, text = TEXTS[kind]
    boxes_or_our_error(name, spliced(text, data))


def with_junk(value, data):
    if not isinstance(value, list | dict) or not value or data.draw(st.integers(0, 7)) == 7:
        return data.draw(JUNK)
    key, copy = data.draw(st.sampled_from(list(value if isinstance(value, dict) else range(len(value))))), value.copy()
    copy[key] = with_junk(value[key], data)
    return copy


@pytest.mark.parametrize("kind", DOCUMENTS)
@FUZZ
@given(data=st.data())
def test_fuzzed_json_gives_boxes_or_our_error(kind, mapped_image, data):
    name, document = DOCUMENTS[kind]
    boxes_or_our_error(name, json.dumps(with_junk(document, data)))


@FUZZ
@given(data=st.data())
def test_a_fuzzed_dataset_yaml_gives_boxes_or_our_error(mapped_image, data):
    put("set/a.txt", ROW)
    boxes_or_our_error("data.yaml", spliced("train: a.tif\nnc: 1\nnames: {0: ship}\nlevel: 1\n", data))


@pytest.mark.parametrize("text", ["a: 2020-13-45", "a: !!int x", "a: !!bool x", "a: !!timestamp x", "a: " + "9" * 5000])
def test_typed_yaml_values_that_are_not_give_our_error(text):
    with pytest.raises(InputError, match=r"a\.yaml"):
        read_yaml(put("a.yaml", text))
