"""Scenes that are only partly labelled, and tiles that share ground."""

from pathlib import Path

import numpy as np
import pytest
import shapely

from jcpb_yolo.config import InputProfile
from jcpb_yolo.data.augment import Augmentation, TrainingViews
from jcpb_yolo.errors import InputError
from jcpb_yolo.evaluation.matching import Outlines
from jcpb_yolo.evaluation.scorecard import Scorecard
from jcpb_yolo.geometry import box_corners, crop_boxes
from jcpb_yolo.imagery.tiling import tile_windows
from jcpb_yolo.labels.dataset import load_dataset
from jcpb_yolo.labels.formats import yolo
from jcpb_yolo.settings import ValSettings, resolve
from tests.helpers import painted, put, read_image
from tests.inference.test_survey import put_areas, put_raster
from tests.inference.test_survey_files import put_labels

CARS = np.array([[30 + 40 * x, 30 + 40 * y, 24, 10, 0.3 + x] for x in range(22) for y in range(18)])
IN_CORNER = CARS[(CARS[:, :2] < 200).all(1)]
SCENE = np.maximum(painted((900, 740), CARS), 40)


def read(**given):
    return load_dataset("data", resolve(ValSettings, {}, given))


@pytest.fixture
def corner():
    put_raster("data/ortho.tif", SCENE)
    put_labels("data/cars.gpkg", IN_CORNER)


@pytest.mark.parametrize("has_aoi", [True, False])
def test_no_view_shows_an_object_that_nobody_labelled(corner, has_aoi):
    dataset = read(aoi=put_areas("data/park.gpkg", [(0, 0, 210, 210)])) if has_aoi else read()
    assert has_aoi or "just the ground among them is used" in dataset.report.warnings[0]
    profile = InputProfile(256, True, input_size=256)
    views = TrainingViews(dataset.split("train"), 256, profile, Augmentation(degrees=180, scale=0.5, mosaic=0.5))
    for index in range(len(views)):
        image, objects, _ = views[0, index, True]
        known = np.concatenate([objects.boxes, objects.ignored]) + np.array([0, 0, 4, 4, 0])
        assert len(objects.boxes) > 2
        assert not ((image[..., 0] > 200) & (painted((256, 256), known)[..., 0] == 0)).any()


def test_the_yaml_can_say_that_the_rest_is_background(corner):
    put("data/data.yaml", "unlabelled: background")
    assert read().split("train")[0].ground is None


def test_val_holds_out_whole_blocks_and_scores_only_them(corner):
    (train,), (val,) = read().train_and_val(seed=0)
    assert len(train.classes) + len(val.classes) == len(IN_CORNER)
    assert 0.15 < len(val.classes) / len(IN_CORNER) < 0.3
    assert not shapely.intersects(train.ground.buffer(-0.01), shapely.polygons(val.corners)).any()
    found = Outlines(box_corners(CARS), np.linspace(1, 0.5, len(CARS)), np.zeros(len(CARS), int))
    figures = Scorecard([val], [found], {0: "car"}, "coco").as_dict()
    assert (figures["AP50"], figures["remarks"]) == (
        pytest.approx(1, abs=0.01),
        ["Only the labelled ground is scored."],
    )


def test_an_area_that_misses_is_named(corner):
    with pytest.raises(InputError, match="lies on no image"):
        read(aoi=put_areas("far.gpkg", [(5000, 0, 5200, 200)]))


def test_the_class_field_is_found_or_named():
    put_raster("data/ortho.tif", SCENE[:200, :200])
    put_labels("data/cars.shp", IN_CORNER[:4], "Kind", ["van", "car", "car", "car"])
    with pytest.raises(InputError, match="class_field=kind"):
        read()
    assert read(class_field="KIND").names == ["car", "van"]
    assert len(read(single_cls=True).split("train")[0].classes) == 4


def test_two_layers_may_each_reach_another_raster():
    for name, left in (("west", 0), ("east", 400)):
        put_raster(f"data/{name}.tif", SCENE, (left, 0, left + 200, 200))
        put_labels(f"data/layer{left}.geojson", np.add(IN_CORNER, (left, 0, 0, 0, 0)))
    assert [len(sample.classes) for sample in read().split("train")] == [len(IN_CORNER)] * 2


@pytest.mark.parametrize("kind", ["gdal_retile", "sahi", "random"])
def test_overlapping_tiles_never_put_a_val_object_into_train(shared, kind):
    scene = load_dataset(shared / "formats/dota").split("train")[1]
    pixels = read_image(scene.image)
    windows = {}
    for index, window in enumerate(tile_windows(scene.size, 200, 0.3)):
        x0, y0, x1, y1 = window
        names = {"gdal_retile": f"s_{y0 // 140:02}_{index}.tif", "sahi": f"s_{x0}_{y0}_{x1}_{y1}.png"}
        file = Path("data", names.get(kind, f"{index * 7919 % 1000:x}.jpg"))
        put_raster(file, pixels, window) if kind == "gdal_retile" else put(file, pixels[y0:y1, x0:x1])
        boxes, visible = crop_boxes(scene.boxes, window)
        put(
            file.with_suffix(".txt"),
            yolo.to_text(box_corners(boxes[visible > 0.5]) - (x0, y0), scene.classes[visible > 0.5], (200, 200)),
        )
        windows[file.name] = visible > 0.5
    train, val = ([windows[sample.image.name] for sample in own] for own in read().train_and_val(seed=0))
    assert len(train) > 2 * len(val) > 16
    assert not (np.any(train, 0) & np.any(val, 0)).any()
