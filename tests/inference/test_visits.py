"""Time in a survey is stated, and what no raster showed is never a 0."""

from pathlib import Path

import numpy as np
import pytest

from jcpb_yolo.errors import InputError
from tests.helpers import BrightBoxFinder, painted
from tests.inference.test_survey import (
    SEA,
    SHIPS,
    assert_each_once,
    put_areas,
    put_quarters,
    put_raster,
    read_csv,
    read_layer,
    survey,
)

ARRIVED = np.array([[100, 100, 40, 12, 0], [450, 60, 40, 12, 0], [60, 400, 40, 12, 0], [400, 450, 40, 12, 0]])
LATER = np.concatenate([SHIPS[:1], ARRIVED])


def sea_with(boxes):
    return np.maximum(painted((600, 500), boxes), 40)


def changes():
    boxes, fields = read_layer()
    return {kind: boxes[fields["change"] == kind] for kind in set(fields["change"])}


@pytest.mark.parametrize(
    ("first", "second", "visits"),
    [
        ("in/b_2021-03-04_", "in/a_20220506_", "date"),
        ("in/2023/", "in/2024/", "folder"),
        ("in/before/", "in/after/", "folder"),
        ("in/spring/", "in/fall/", ["spring", "fall"]),
    ],
)
def test_each_object_is_new_gone_or_unchanged(first, second, visits):
    put_quarters(".", SEA, prefix=first)
    put_quarters(".", sea_with(LATER), [(0, 0, 150, 500), (150, 0, 600, 500)], second)
    survey(aoi=put_areas("a.gpkg", [(0, 0, 600, 500)]), visits=visits)
    found = changes()
    assert found.keys() == {"new", "gone", "unchanged"}
    assert_each_once(found["new"], ARRIVED)
    assert_each_once(found["gone"], SHIPS[1:])
    assert_each_once(found["unchanged"], SHIPS[[0, 0]])
    columns = ("visit", "seen", "count", "new", "gone", "unchanged")
    rows = [[row[column] for column in columns] for row in read_csv("runs/obb/predict/counts.csv")]
    assert rows == [["1", "1.0", "4", "", "3", "1"], ["2", "1.0", "5", "4", "", "1"]]


@pytest.mark.parametrize("full", ["2023", "2024"])
def test_rasters_that_disagree_stop_the_run_until_time_is_stated(full):
    for year in ("2023", "2024"):
        pixels = SEA if year == full else sea_with([])
        put_raster(f"in/{year}/a.tif", pixels, (0, 0, 600, 500) if year == full else (20, 20, 580, 480))
    with pytest.raises(InputError, match=r"disagree.*visits=folder"):
        survey()
    assert not Path("out.gpkg").exists()
    for given in ({"visits": "one"}, {"fuse": True}, {"visits": "folder"}):
        survey(exist_ok=True, **given)
        assert_each_once(read_layer()[0])
    assert changes().keys() == {"gone" if full == "2023" else "new"}


def test_names_that_give_no_order_are_refused():
    put_raster("in/march.tif", SEA)
    put_raster("in/april.tif", SEA)
    with pytest.raises(InputError, match=r"which came first.*visits=\["):
        survey(visits="file")
    with pytest.raises(InputError, match="has no date"):
        survey(visits="date")


def test_ground_that_a_visit_never_saw_has_no_count():
    put_raster("in/a_20160101.tif", SEA)
    put_raster("in/a_20200101.tif", SEA, (0, 0, 400, 500))
    survey(aoi=put_areas("a.gpkg", [(450, 350, 550, 480), (200, 0, 600, 320)]), visits="year")
    rows = [
        (row["date"], round(float(row["seen"]), 2), row["count"]) for row in read_csv("runs/obb/predict/counts.csv")
    ]
    assert rows == [("2016-01-01", 1, "1"), ("", 0, ""), ("2016-01-01", 1, "2"), ("2020-01-01", 0.5, "2")]
    assert_each_once(changes()["not seen"], SHIPS[3:])


@pytest.mark.parametrize("shift", [(3, -2), (-5, 4)])
def test_a_row_of_parked_cars_may_lie_some_pixels_off(shift):
    cars = np.array([[100 + 14 * index, 200 + 60 * row, 22, 9, np.pi / 2] for index in range(12) for row in range(2)])
    put_raster("in/2023/a.tif", sea_with(cars))
    put_raster("in/2024/a.tif", sea_with(np.add(np.delete(cars, 9, 0), (*shift, 0, 0, 0))))
    survey(visits="folder")
    assert changes().keys() == {"gone", "unchanged"}
    assert_each_once(changes()["gone"], cars[9:10], iou=0.7)


def test_an_object_just_under_the_threshold_is_not_gone():
    class ScoresByBrightness(BrightBoxFinder):
        def __call__(self, images):
            output = super().__call__(images)
            output[:, 4] *= np.where(images.max((1, 2, 3)) < 250, 0.22, 1)[:, None]
            return output

    put_raster("in/2023/a.tif", SEA)
    put_raster("in/2024/a.tif", np.minimum(SEA, 200))
    survey(visits="folder", network=ScoresByBrightness())
    assert changes().keys() == {"unchanged"}
    assert set(read_layer()[1]["visit"]) == {1}
