import cv2
import numpy as np
import pytest
import rasterio
from PIL import Image

from jcpb_yolo import InputError
from jcpb_yolo.config import PixelMapping
from jcpb_yolo.data.dataset_stats import measure_stretch
from jcpb_yolo.imagery.opening import image_size, open_scene
from jcpb_yolo.imagery.scenes import ArrayScene
from jcpb_yolo.imagery.tiling import tile_windows
from tests.helpers import CASES, put, sample_of

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
NOISE = np.random.default_rng(0).integers(0, 255, (64, 100, 3), np.uint8)


def read(path, scaling=None, **options):
    with open_scene(path, scaling or PixelMapping()) as scene:
        return scene.read(**options)


def put_raster(path, bands, **options):
    count, height, width = bands.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=bands.dtype, **options) as raster:
        raster.write(bands)
    return path


@pytest.mark.parametrize("name", ["11bit-in-uint16", "5band-uint16", "float32"])
def test_every_pixel_type_shows_the_same_bright_bar(name):
    expected, pixels = (read(CASES / f"rasters/{stem}.tif") for stem in ("uint8", name))
    assert ((pixels.min(-1) > 150) == (expected.min(-1) > 150)).all()


def test_every_window_gets_the_scenes_own_stretch(tmp_path):
    ramp = put_raster(tmp_path / "ramp.tif", np.tile(np.arange(2000, dtype=np.uint16), (1, 50, 1)))
    assert (read(ramp, window=(100, 0, 300, 50)) == read(ramp)[:, 100:300]).all()


@pytest.mark.parametrize("nodata", [-9999, np.nan, np.finfo("float32").min])
def test_nodata_is_black_and_does_not_set_the_stretch(nodata, tmp_path):
    values = np.tile(np.linspace(10, 20, 100, dtype=np.float32), (1, 60, 1))
    values[:, :30] = nodata
    pixels = read(put_raster(tmp_path / "a.tif", values, nodata=nodata))
    assert not pixels[:30].any()
    assert pixels[40, [0, 50, 99], 0].tolist() == pytest.approx([0, 128, 255], abs=2)


def test_bands_and_colour_order(tmp_path):
    file = put_raster(tmp_path / "a.tif", np.arange(10, 60, 10, dtype=np.uint8).repeat(4).reshape(5, 2, 2))
    assert read(file)[0, 0].tolist() == [30, 20, 10]
    assert read(file, PixelMapping(bands=(5, 1, 2)))[0, 0].tolist() == [20, 10, 50]
    assert ArrayScene(NOISE, PixelMapping(bands=(1, 2, 3))).read().tolist() == NOISE.tolist()
    with pytest.raises(InputError, match="has 5 bands"):
        read(file, PixelMapping(bands=(6,)))


def test_training_measures_one_stretch_that_prediction_reuses(tmp_path):
    files = [
        put_raster(tmp_path / f"{top}.tif", np.tile(np.linspace(0, top, 100).astype(np.uint16), (1, 64, 1)))
        for top in (1000, 2000)
    ]
    scaling = measure_stretch([sample_of([], size=(100, 64), image=file) for file in files], PixelMapping())
    assert [read(file, scaling).max() for file in files] == pytest.approx([128, 255], abs=1)
    assert (read(put("plain.png", NOISE), scaling) == NOISE).all()  # another pixel type keeps its own


def test_16_bit_png_and_exif_turns(tmp_path):
    assert read(put("deep.png", NOISE.astype(np.uint16) * 8)).astype(int) == pytest.approx(NOISE, abs=2)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(NOISE).save(tmp_path / "turned.jpg", exif=exif)
    assert image_size(tmp_path / "turned.jpg") == read(tmp_path / "turned.jpg").shape[1::-1] == (64, 100)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_broken_images_say_what_is_wrong(suffix):
    whole = put(f"x{suffix}", NOISE).read_bytes()
    for content, message in ((b"", "is empty"), (whole[: len(whole) // 2], "cut short|be read"), (b"<html>", "not")):
        with pytest.raises(InputError, match=f"x{suffix} .*({message})"):
            read(put(f"x{suffix}", content))


def test_standard_tiles():
    assert [window[0] for window in tile_windows((3000, 900), 1024, 200)] == [0, 824, 1648, 1976]
    assert tile_windows((1024, 500), 1024, 200) == [(0, 0, 1024, 500)]


@pytest.mark.parametrize("name", ["stripes.png", "stripes.tif"])
@pytest.mark.parametrize("period", [2, 3])
def test_antialiasing_turns_stripes_finer_than_a_pixel_into_grey(name, period):
    stripes = np.zeros((120, 120, 3), np.uint8)
    stripes[:, ::period] = 240

    def error(antialias):
        with open_scene(put(name, stripes), PixelMapping(antialias=antialias)) as scene:
            return np.abs(scene.read(size=(40, 40)) - stripes.mean()).mean()

    assert error(True) < 0.55 * error(False)


@pytest.mark.parametrize("shrinking", [3, 4, 7, 16])
def test_a_shrunk_raster_shows_the_means_of_its_pixels(shrinking):
    image = cv2.resize(NOISE, None, fx=16, fy=16, interpolation=cv2.INTER_CUBIC)
    size = (1600 // shrinking, 1024 // shrinking)
    shrunk = read(put("scene.tif", image), PixelMapping(antialias=True), size=size)
    assert np.abs(shrunk - cv2.resize(image, size, interpolation=cv2.INTER_AREA).astype(int)).mean() < 3.5


def test_a_coordinate_system_without_a_position_is_no_georeference():
    with open_scene(CASES / "rasters/crs_no_transform_utm.tif", PixelMapping()) as scene:
        assert scene.georeference is None
