"""Fill, stretches, orientation and the rasters that GDAL opens."""

import json
import socket
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image, ImageOps

from jcpb_yolo import InputError
from jcpb_yolo.commands.convert import convert
from jcpb_yolo.commands.split import split
from jcpb_yolo.config import PixelMapping
from jcpb_yolo.imagery.opening import image_georeference, image_size, open_scene
from jcpb_yolo.labels.dataset import load_dataset
from tests.data.test_scenes import NOISE, put_raster, read
from tests.helpers import BrightBoxFinder, put, run_finder

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
GROUND = np.random.default_rng(0).integers(7000, 9000, (3, 64, 100))
ON_MAP = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.5, 0, 500_000, 0, -0.5, 4_000_000)}
ROW = "50 10 90 10 90 30 50 30 ship 0\n"


def with_margin(kind, folder=Path()):
    """A scene whose left 30 columns are fill."""
    folder.mkdir(exist_ok=True)
    values, alpha = GROUND.astype(np.uint16), np.full((1, 64, 100), 65535, np.uint16)
    alpha[..., :30] = 0
    if kind == "png":
        values[..., :30] = 30000
        return put(folder / "a.png", np.concatenate([values, alpha]).transpose(1, 2, 0))
    if kind in {"alpha", "mask"}:
        values[..., :30] = 30000
        bands = np.concatenate([values, values[:2], alpha]) if kind == "alpha" else values
        with rasterio.open(folder / "a.tif", "w", "GTiff", 100, 64, len(bands), dtype="uint16") as raster:
            if kind == "alpha":
                raster.colorinterp = [*raster.colorinterp[:-1], rasterio.enums.ColorInterp.alpha]
            else:
                raster.write_mask(alpha[0] > 0)
            raster.write(bands)
        return folder / "a.tif"
    values = GROUND.astype(np.float32 if kind < 0 else np.uint16)
    values[..., :30] = kind
    return put_raster(folder / "a.tif", values)


@pytest.mark.parametrize("kind", [0, -9999, 65535, "alpha", "mask", "png"])
def test_fill_is_black_and_stays_out_of_the_stretch_also_after_split(kind):
    file = with_margin(kind, Path("set"))
    put("set/a.txt", ROW)
    tile = load_dataset(split("set", "tiles", tile=64, overlap=0)).splits["train"][0].image
    for pixels in (read(file), read(tile)):
        assert not pixels[:, :30].any()
        assert pixels[:, 30:].all()
        assert np.percentile(pixels[:, 30:], [10, 50, 90]) == pytest.approx([25, 128, 230], abs=6)


def test_saturated_objects_and_a_drawings_background_are_no_fill():
    sea = GROUND.astype(np.uint16)
    sea[:, 20:30, 40:60] = 65535
    assert read(put_raster(Path("sea.tif"), sea))[25, 50].tolist() == [255] * 3
    drawing = np.zeros((1, 64, 100), np.uint16)
    drawing[:, :10, :10], drawing[:, 20:30, :10] = 1000, 2000
    assert read(put_raster(Path("bars.tif"), drawing))[[5, 25], 5, 0].tolist() == [128, 255]


def test_8_bit_nodata_is_black_but_a_glint_is_not():
    values = NOISE.transpose(2, 0, 1).copy()
    values[..., :30] = values[:, 20:30, 60:80] = 255
    pixels = read(put_raster(Path("a.tif"), values, nodata=255))
    assert (pixels[:, :30].max(), pixels[20:30, 60:80].min()) == (0, 255)


def test_no_box_is_reported_on_fill():
    class SeesTwo(BrightBoxFinder):
        def __call__(self, images):
            return np.array([[[30, 180], [80, 80], [50, 50], [20, 20], [0.9, 0.9], [0, 0]]], np.float32)

    assert run_finder(with_margin(0), network=SeesTwo())[0].detections.boxes[:, 0] == pytest.approx([180 / 2.56])


def test_a_stored_stretch_is_used_only_where_it_fits():
    def median(values, **scaling):
        return np.median(read(put_raster(Path("a.tif"), values.astype(np.uint16)), PixelMapping(**scaling)))

    assert median(GROUND, stretch=(0, 16000)) == pytest.approx(128, abs=2)
    assert median(GROUND, stretch=(0, 32000)) == pytest.approx(64, abs=2)
    assert median(GROUND, stretch=(0, 2047)) == median(GROUND) == median(GROUND // 8, stretch=(0, 65535))
    assert median(GROUND // 8, stretch=(0, 65535), darkest=1200) == 4  # open sea, as in training
    assert median(GROUND, stretch=(0, 2047), is_given=True) == 255
    assert (read(put("a.png", NOISE), PixelMapping(stretch=(7000, 9000))) == NOISE).all()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.tif", "a.tiff", "a.png"])
def test_orientation_is_as_pillow_shows_it(name, orientation):
    image = Image.fromarray(NOISE)
    image.getexif()[0x0112] = orientation
    image.save(put(f"set/{name}"), exif=image.getexif(), big_tiff=name == "a.tiff")
    shown = np.asarray(ImageOps.exif_transpose(image))[..., ::-1]
    assert image_size(Path("set", name)) == shown.shape[1::-1]
    assert (read(Path("set", name), window=(5, 10, 50, 40)) == shown[10:40, 5:50]).all()
    put("set/a.txt", "5 5 30 5 30 20 5 20 ship 0")
    assert (read(load_dataset(split("set", "tiles", 48, 0)).splits["train"][0].image) == shown[:48, :48]).all()


@pytest.mark.parametrize("bits", [1, 8])
def test_min_is_white(bits):
    values = (NOISE[None, ..., 0] >> (8 - bits)).astype(np.uint8)
    file = put_raster(Path("a.tif"), values, photometric="miniswhite", nbits=bits)
    assert (read(file)[..., 0] == np.asarray(Image.open(file).convert("L"))).all()


def test_a_tiff_with_pages_is_refused_but_not_one_with_a_preview():
    cv2.imwritemulti("pages.tif", list(NOISE.transpose(2, 0, 1)))
    with pytest.raises(InputError, match=r"pages\.tif has 3 pages"):
        read(Path("pages.tif"))
    cv2.imwritemulti("preview.tif", [NOISE, NOISE[::4, ::4]])
    assert (read(Path("preview.tif")) == NOISE).all()


@pytest.mark.parametrize(
    ("name", "driver", "options"),
    [
        ("a.vrt", "VRT", {}),
        ("a.ntf", "NITF", {"ICORDS": "N"}),
        ("a.img", "HFA", {}),
        ("a.bil", "ENVI", {}),
        ("a.png", "PNG", {"WORLDFILE": "YES"}),
    ],
)
def test_other_rasters_keep_their_pixels_and_place_also_after_convert(name, driver, options):
    source = put_raster(Path("source.tif").absolute(), NOISE.transpose(2, 0, 1), **ON_MAP)
    file = put("set/a.txt", ROW).with_name(name)
    rasterio.shutil.copy(source, file, driver=driver, **options)
    corner = np.array([100.0, 64])
    for image in (file, load_dataset(convert("set", "yolo", "out")).splits["train"][0].image):
        with open_scene(image, PixelMapping()) as scene:
            assert (scene.read() == read(source)).all()
            expected = image_georeference(source).longitude_latitude(corner)
            assert scene.georeference.longitude_latitude(corner) == pytest.approx(expected, abs=1e-5)


def test_a_layer_that_misses_one_split_does_not_make_it_background():
    elsewhere = ON_MAP | {"transform": rasterio.Affine(0.5, 0, 600_000, 0, -0.5, 4_000_000)}
    for name, place in (("train", ON_MAP), ("val", elsewhere)):
        put_raster(put(f"set/{name}/a.tif"), NOISE.transpose(2, 0, 1), **place)
    ring = image_georeference(Path("set/train/a.tif")).longitude_latitude(np.array([[9, 9], [40, 12], [38, 30.0]]))
    geometry = {"type": "Polygon", "coordinates": [[*ring.tolist(), ring[0].tolist()]]}
    features = [{"type": "Feature", "geometry": geometry, "properties": {"class": "ship"}}]
    put("set/ships.geojson", json.dumps({"type": "FeatureCollection", "features": features}))
    with pytest.raises(InputError, match="any val image, or reaches one"):
        load_dataset("set").train_and_val(0)


def test_a_world_file_with_a_prj():
    put("a.pgw", "0.5\n0\n0\n-0.5\n500000.25\n3999999.75\n")
    assert image_georeference(put("a.png")) is None
    put("a.prj", rasterio.CRS.from_epsg(32633).to_wkt(version="WKT1_ESRI"))
    assert image_georeference(Path("a.png")).longitude_latitude(np.zeros(2)) == pytest.approx([15, 36.14472], abs=1e-5)


def test_rarer_picture_types_in_a_folder_are_read():
    for name in ("a.jfif", "b.j2k", "c.ppm"):
        Image.fromarray(NOISE).save(put(f"in/{name}", b""))
    assert [prediction.scene.size for prediction in run_finder("in")] == [(100, 64)] * 3


def test_a_raster_reaches_no_network_and_runs_no_code():
    def vrt(band, kind=""):
        band = f'<VRTRasterBand band="1" {kind}>{band}</VRTRasterBand>'
        return f'<VRTDataset rasterXSize="9" rasterYSize="9">{band}</VRTDataset>'

    def source(name):
        return vrt(f'<SimpleSource><SourceFilename relativeToVRT="1">{name}</SourceFilename></SimpleSource>')

    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"http://127.0.0.1:{server.getsockname()[1]}/a.tif"
        code = "<PixelFunctionLanguage>Python</PixelFunctionLanguage><PixelFunctionType>os.abort</PixelFunctionType>"
        put("inner.vrt", source(address))
        put("service.xml", f"<GDAL_WMTS><GetCapabilitiesUrl>{address}</GetCapabilitiesUrl></GDAL_WMTS>")
        texts = [source(name) for name in (address, f"/vsicurl/{address}", "inner.vrt", "service.xml", "a.vrt")]
        files = [put("disguised.tif", texts[0]), Path("service.xml"), put("beside.tif", NOISE)]
        put("beside.tif.ovr", texts[0])
        for file in files:
            with pytest.raises(InputError):
                read(file)
        for text in [*texts, vrt(code, 'subClass="VRTDerivedRasterBand"')]:
            with pytest.raises(InputError, match=r"\.vrt"):
                read(put("a.vrt", text))
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
