"""However a real scene is cut up and stored, its survey gives the whole scene's objects."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest
import rasterio
from rasterio import warp

from jcpb_yolo import YOLO
from jcpb_yolo.geometry import rotated_iou
from tests.helpers import SHARED, read_image
from tests.inference.test_survey import GRID, UTM, put_raster, read_layer

OTHER_GRIDS = [{"dst_crs": "EPSG:3857"}, {"dst_crs": "EPSG:4326"}, {"dst_crs": "EPSG:32634"}]
OTHER_GRIDS += [{"dst_crs": UTM, "dst_resolution": 0.45}]
CASES = [("P1888", seed) for seed in range(3)]
CASES += [
    pytest.param(name, seed, marks=pytest.mark.slow) for name in ("P0706", "P0003", "P1888") for seed in range(3, 9)
]


@cache
def dota_model():
    return YOLO(SHARED / "weights/yolo26n-obb.pt")


def scene(name):
    return read_image(next((SHARED / "formats/dota/images").glob(f"{name}.*")))


def surveyed(source, **given):
    dota_model()(source, layer="out.gpkg", exist_ok=True, **given)
    return read_layer()[0]


def put_parts(pixels, rng, is_resampled):
    """Four parts with a random cut, and each with its own overlap, collar and bit depth."""
    size = np.array(pixels.shape[1::-1])
    cuts = np.stack([0 * size, size * rng.uniform(0.3, 0.7, 2), size]).astype(int)
    Path("in").mkdir()
    for column, row in np.ndindex(2, 2):
        overlap = rng.choice([0, 10, 90])
        x0, y0 = np.maximum((cuts[column, 0] - overlap, cuts[row, 1] - overlap), 0)
        x1, y1 = np.minimum((cuts[column + 1, 0] + overlap, cuts[row + 1, 1] + overlap), size)
        collar = 0 if is_resampled else int(rng.choice([0, 60]))
        bands = pixels[y0:y1, x0:x1, ::-1].transpose(2, 0, 1)
        bands = np.pad(bands, [(0, 0), (collar, collar), (collar, collar)], constant_values=rng.choice([0, 255]))
        place = GRID * rasterio.Affine.translation(x0 - collar, y0 - collar)
        layout = {"crs": UTM}
        if is_resampled:
            target = OTHER_GRIDS[rng.integers(len(OTHER_GRIDS))]
            own = {"src_transform": place, "src_crs": UTM, "resampling": warp.Resampling.lanczos, "dst_nodata": 0}
            bands, place = warp.reproject(np.maximum(bands, 1), **own, **target)
            layout = {"crs": target["dst_crs"], "nodata": 0}
        dtype, gain = [("uint8", 1), ("uint16", 8), ("uint16", 257), ("float32", 1 / 255)][rng.integers(4)]
        bands = bands.astype(dtype) * np.array(gain, dtype)
        file = f"in/{rng.integers(1000)}-{column}{row}.tif"
        with rasterio.open(
            file, "w", "GTiff", *bands.shape[:0:-1], 3, transform=place, dtype=dtype, **layout
        ) as raster:
            raster.write(bands)


@pytest.mark.parametrize("is_resampled", [False, True])
@pytest.mark.parametrize(("name", "seed"), CASES)
def test_random_parts_give_the_whole_scenes_objects(shared, name, seed, is_resampled):
    pixels = scene(name)
    put_raster("whole.tif", pixels)
    put_parts(pixels, np.random.default_rng(seed), is_resampled)
    whole = surveyed("whole.tif")
    parts = surveyed("in")
    found = (rotated_iou(whole, parts).max(1) >= 0.5).mean()
    print(f"{name} {seed}: {found:.1%} of {len(whole)} found, and {len(parts)} in all")
    assert found >= (0.95 if is_resampled else 0.97)
    assert is_resampled or len(parts) <= 1.02 * len(whole)


def test_an_untagged_float_fill_of_9999_hides_nothing(shared):
    pixels = scene("P1888").astype(np.float32) / 255
    put_raster("part.tif", pixels, (0, 0, 500, 557))
    pixels[:, 500:] = 9999
    put_raster("filled.tif", pixels)
    part = surveyed("part.tif", tile=1024)
    assert len(part) > 25
    assert (rotated_iou(part, surveyed("filled.tif", tile=1024)).max(1) > 0.5).mean() >= 0.95


@pytest.mark.parametrize("name", ["utm.tif", "degrees.tif"])
def test_the_network_sees_square_ground_pixels(shared, name):
    surveyed(shared / "cases/degrees-at-60n" / name)
    fields = read_layer()[1]
    assert fields["length_m"] == pytest.approx([23.5] * 9, abs=1)
    assert fields["width_m"] == pytest.approx([10.9] * 9, abs=1.5)
    assert np.sort(fields["bearing"]) == pytest.approx(np.arange(10, 180, 20), abs=2)
    assert len(dota_model()(shared / "cases/degrees-at-60n" / name)[0]) == 9
