import numpy as np
import pytest

from jcpb_yolo import InputError
from jcpb_yolo.labels.dataset import load_dataset
from jcpb_yolo.labels.formats import dota
from jcpb_yolo.labels.formats.rows import iterate_rows
from tests.helpers import CASES, put, snapshot

YOLO_ROW = "1 0.1 0.25 0.5 0.25 0.5 0.5 0.1 0.5"
DOTA_ROW = "10.0 16.0 50.0 16.0 50.0 32.0 10.0 32.0 small-vehicle 1"
CORNERS = [[10, 16], [50, 16], [50, 32], [10, 32]]


def read(content):
    put("set/images/a.png")
    put("set/labels/a.txt", content)
    put("set/data.yaml", "train: images\nnames: [ship, small vehicle]")
    return load_dataset("set").splits["train"][0]


def test_the_typed_dataset_reads_whole_and_is_not_touched():
    before = snapshot(CASES / "typed-dataset")
    dataset = load_dataset(CASES / "typed-dataset/data.yaml")
    samples = dataset.split("train")
    assert dataset.names == ["no", "010", "1.10", "aéronef", "=1+1"]
    assert [len(sample.boxes) for sample in samples] == [1, 1, 1, 2, 1, 1, 1]
    assert np.allclose([sample.boxes[0] for sample in samples], [40, 32, 40, 12, 0.5], atol=0.01)
    assert snapshot(CASES / "typed-dataset") == before


@pytest.mark.parametrize("row", [YOLO_ROW, DOTA_ROW])
@pytest.mark.parametrize(
    "saved",
    [
        lambda row: row,
        lambda row: f"\ufeff{row}\r\n\r\n",
        lambda row: f"{row}\r".encode("utf-16"),
        lambda row: row.replace(" ", "\t") + "\t\n",
        lambda row: row.replace(" ", ", "),
        lambda row: row.replace(" ", ";").replace(".", ",") + "\n;;;;\n",
        lambda row: ",".join(f'"{field}"' for field in row.split()),
        lambda row: f"# checked\n\n  {row}  # by the pier\n",
        lambda row: f"imagesource:GoogleEarth\ngsd:0.11\n{row}",
        lambda row: f"Harbour survey 2024\nclass x1 y1 x2 y2 x3 y3 x4 y4\n{row}",
        lambda row: row.upper().replace("-", " "),
    ],
)
def test_files_as_people_save_them(row, saved):
    sample = read(saved(row))
    assert np.allclose(sample.corners, [CORNERS])
    assert sample.classes.tolist() == [1]
    assert sample.difficult.tolist() == [row == DOTA_ROW]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{YOLO_ROW}\n0 50 32 10 10", "a.txt:2: five columns in pixels could mean"),
        (f"{YOLO_ROW}\n#REF!{YOLO_ROW[1:]}", "a.txt:2: the class '#REF!' is not a usable number"),
        ("0 .5 .5 .1 .1 .3", "a.txt:1: found 6 columns"),
        ("0 .1 .1 .2 .2 .3 .1", "found 7 columns.*segmentation"),
        (f"{YOLO_ROW} 0.9", "found 10 columns.*prediction"),
        (f"{YOLO_ROW} 0.2 0.2", "found 11 columns"),
        (YOLO_ROW.replace("0.25", "nan", 1), "'nan' is not a usable number"),
        (YOLO_ROW.replace("1 ", "2 ", 1), "a.txt:1: class 2 does not exist"),
        (YOLO_ROW.replace("1 ", "-1 ", 1), "the class is -1"),
        (f"{YOLO_ROW}\n0 10 16 50 16 50 32 10 32", "a.txt:2: these coordinates look like pixels"),
        ("0 10 16 50 90 20 32 70 5", "a.txt:1: these numbers are no box"),
        (DOTA_ROW.replace("small-vehicle", "shp"), "'shp' is not in names. Did you mean 'ship'"),
        (f"{DOTA_ROW}\n1,234 16 50 16 50 32 10 32 ship 0", "a.txt:2: 1,234 could be thousands or decimals"),
        (f"{DOTA_ROW}\n10 16 50 16 50 ship 0", "a.txt:2: found 7 columns"),
        (f"{DOTA_ROW}\nsé".encode("cp1252"), "a.txt:2: this is not UTF-8"),
        (f"class x1 x2 x3 x4 y1 y2 y3 y4\n{YOLO_ROW}", "a.txt:1: the columns are"),
        ("to do", "a.txt:1: found 2 columns"),
    ],
)
def test_a_row_that_cannot_be_read_stops_the_run(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_every_bad_row_is_listed_at_once():
    with pytest.raises(InputError, match=r"2 problem(.|\n)*a.txt:1(.|\n)*a.txt:3"):
        read(f"0 1 2\n{YOLO_ROW}\n0 1 2 3")


def test_machine_written_dota_reads_as_it_does_row_by_row():
    text = f"imagesource:GoogleEarth\r\ngsd:0.1\r\n{DOTA_ROW}\r\n-3 1 20.5 2 21 9 0 8 ship 0"
    fast = dota.read_machine_written(file := put("a.txt", text), text)
    assert [(s.points.tolist(), *s[1:]) for s in fast] == [
        (s.points.tolist(), *s[1:]) for s in map(dota.read_row, iterate_rows(file, text))
    ]


def test_corners_listed_in_a_z_are_put_in_order():
    x, y = read("10 16 50 16 10 32 50 32 ship").corners[0].T
    assert abs((x * np.roll(y, 1) - y * np.roll(x, 1)).sum()) / 2 == 640


def test_an_edit_of_the_same_size_is_seen():
    assert [read(f"{category}{YOLO_ROW[1:]}").classes[0] for category in (0, 1)] == [0, 1]
