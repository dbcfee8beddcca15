import json
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio

from jcpb_yolo import InputError
from jcpb_yolo.cli import main
from jcpb_yolo.commands.convert import convert
from jcpb_yolo.commands.scoring import score_predictions
from jcpb_yolo.commands.split import split
from jcpb_yolo.data.synthetic import generate_scene
from jcpb_yolo.labels.dataset import load_dataset
from tests.helpers import CASES, corners_of, painted, put, run_finder, snapshot

BOXES = [[x, y, 70, 24, x + y] for x in range(60, 700, 97) for y in range(60, 400, 97)]


@pytest.fixture
def harbour():
    for name in ("port__a", "port__b", "001059"):
        put(f"harbour/images/{name}.png", painted((720, 420), BOXES))
        rows = (f"{' '.join(map(str, corners_of(box).flat))} ship {int(i == 0)}\n" for i, box in enumerate(BOXES))
        put(f"harbour/labelTxt/{name}.txt", "".join(rows))
    return Path("harbour")


@pytest.mark.parametrize("to", ["yolo", "dota", "coco"])
@pytest.mark.parametrize("data", [CASES / "typed-dataset", "harbour"])
def test_convert_loses_no_box(harbour, data, to):
    files, before = snapshot(data), load_dataset(data)
    after = load_dataset(convert(data, to, "out"))
    assert after.names == before.names
    for old, new in zip(before.split("train"), after.split("train"), strict=True):
        assert new.image.read_bytes() == old.image.read_bytes()
        assert np.allclose(new.corners, old.corners, atol=1e-3)
        assert new.classes.tolist() == old.classes.tolist()
        assert to == "yolo" or new.difficult.tolist() == old.difficult.tolist()
    assert snapshot(data) == files


def test_convert_writes_over_nothing(harbour):
    for out in ("harbour", "harbour/new"):
        with pytest.raises(InputError, match="out="):
            convert(harbour, "yolo", out)


def test_split_keeps_pixels_and_puts_labels_on_them(harbour):
    tiles = load_dataset(split(harbour, "tiles", tile=256, overlap=80)).split("train")
    assert len(tiles) == 3 * 8
    assert "port__a__256__176___164" in {tile.image.stem for tile in tiles}
    for tile in tiles:
        bright, labelled = cv2.imread(str(tile.image)) > 0, painted(tile.size, tile.boxes) > 0
        assert (bright & labelled).sum() > 0.97 * (bright | labelled).sum()
    assert {0, 1, 2} == {flag for tile in tiles for flag in tile.difficult.tolist()}


def test_split_keeps_a_rasters_bands_and_place():
    source = put("set/a.tif", (CASES / "rasters/5band-uint16.tif").read_bytes())
    put("set/a.txt", "10 10 30 10 30 20 10 20 ship 0")
    split("set", "tiles", tile=64, overlap=16)
    with rasterio.open("tiles/train/images/a__64__32___0.tif") as tile, rasterio.open(source) as whole:
        assert (tile.read() == whole.read()[:, :, 32:]).all()
        assert tile.xy(0, 0) == whole.xy(0, 32)


@pytest.mark.parametrize("folder", ["Task1", "labels"])
def test_our_own_files_score_perfectly(harbour, folder):
    from tests.helpers import BrightBoxFinder

    run_finder(harbour / "images", network=BrightBoxFinder("ship"), imgsz=736, save_dota=True, save_txt=True)
    assert main(["val", f"data={harbour}", f"predictions=runs/obb/predict/{folder}", "protocol=dota"]) == 0
    metrics = json.loads(Path("runs/obb/val/metrics.json").read_text())
    assert (metrics["AP75"], metrics["objects"], metrics["protocol"]) == (1, 3 * (len(BOXES) - 1), "voc07")
    assert Path("runs/obb/val/report.html").exists()


def test_predictions_on_tiles_are_merged_into_their_scenes(harbour):
    tiles = load_dataset(split(harbour, "tiles", tile=256, overlap=100)).split("train")
    rows = [
        f"{tile.image.stem} {box[2] * box[3] / 2000} {' '.join(map(str, corners.flat))}\n"
        for tile in tiles
        for box, corners in zip(tile.boxes, tile.corners, strict=True)
    ]
    put("results/Task1_ship.txt", "".join(rows))
    card = score_predictions(data=harbour, predictions="results", plots=False)
    assert card.as_dict()["mAP"] == 1
    assert sum(len(image.detections.scores) for image in card.images) < len(rows) * 0.7


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("Task1_ship.txt", "001059 0.9 1 1 9 1 9 9 1 9\n001059 0.9 1 1 9 9", "Task1_ship.txt:2: found 6 columns"),
        ("Task1_ship.txt", "1059 0.9 1 1 9 1 9 9 1 9", "no prediction names an image"),
        ("Task1_boat.txt", "001059 0.9 1 1 9 1 9 9 1 9", "named for one of the classes"),
        ("001059.txt", "3 .1 .1 .2 .1 .2 .2 .1 .2 .9", "001059.txt:1: class 3 does not exist"),
    ],
)
def test_wrong_prediction_files_say_why(harbour, name, content, message):
    put(f"results/{name}", content)
    with pytest.raises(InputError, match=message):
        score_predictions(data=harbour, predictions="results")


def test_check_lists_every_problem_at_once():
    rng, row = np.random.default_rng(0), "0 .2 .1 .5 .2 .4 .4 .1 .3\n"
    scenes = [generate_scene(256, rng)[0] for _ in range(4)]
    for name, scene in zip(("train/a", "train/b", "train/c", "val/d"), scenes, strict=True):
        put(f"set/images/{name}.png", scene)
        put(f"set/labels/{name}.txt", row)
    put("set/images/val/copy.jpg", cv2.resize(scenes[0], (200, 200), interpolation=cv2.INTER_AREA))
    put("set/images/train/c.png", Path("set/images/train/c.png").read_bytes()[:3000])
    put("set/labels/train/b.txt", f"{row}{row}0 1 2")
    put("set/labels/val/orphan.txt", row)
    assert main(["check", "data=set"]) == 1
    problems = Path("runs/obb/check/problems.txt").read_text()
    expected = ["b.txt:3: found 3", "c.png is damaged", "orphan.txt has no image", "1 val images have no label"]
    expected += ["copy.jpg (val) are the same picture", "objects 1 and 2 are the same box"]
    assert [text for text in expected if text not in problems] == []
    assert len(problems.splitlines()) == len(expected)
    assert {file.name for file in Path("runs/obb/check").rglob("*.*g")} == {"statistics.png", "a.jpg", "b.jpg", "d.jpg"}
