import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
import torch

from jcpb_yolo import YOLO
from jcpb_yolo.commands.check import check
from jcpb_yolo.commands.split import split
from jcpb_yolo.config import InputProfile, PixelMapping
from jcpb_yolo.data.augment import Augmentation, TrainingViews
from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.opening import open_scene
from jcpb_yolo.imagery.turns import Turn
from jcpb_yolo.labels.dataset import load_dataset
from tests.helpers import QUICK, TINY_MODEL, put, read_image, sample_of
from tests.inference.test_survey import GRID, UTM

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
NOISE = np.random.default_rng(0).integers(1, 255, (40, 60, 13), np.uint8)


def put_bands(path, pixels, names=()):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    height, width, count = pixels.shape
    with rasterio.open(path, "w", "GTiff", width, height, count, UTM, GRID, pixels.dtype) as raster:
        raster.write(pixels.transpose(2, 0, 1))
        raster.descriptions = names or [None] * count
    return Path(path)


def read(path, bands, **given):
    with open_scene(Path(path), PixelMapping(tuple(bands), **given)) as scene:
        return scene.read()


@pytest.mark.parametrize("count", [4, 5, 13])
def test_bands_pages_and_alpha_read_alike(count):
    pixels, bands = NOISE[..., :count], range(1, count + 1)
    expected = pixels[..., [2, 1, 0, *range(3, count)]]
    cv2.imwritemulti("pages.tif", list(pixels.transpose(2, 0, 1)))
    files = [put_bands("a.tif", pixels), "pages.tif", *[put("a.png", expected[..., :4])] * (count == 4)]
    assert all((read(file, bands) == expected).all() for file in files)
    with open_scene(Path("a.tif"), PixelMapping(tuple(bands), antialias=True)) as scene:
        small = scene.read(size=(25, 17))
    assert np.abs(small.mean((0, 1)) - expected.mean((0, 1))).max() < 3
    assert (Turn(True, False, True).pixels(expected) == expected[:, ::-1].transpose(1, 0, 2)).all()


def test_two_bands_are_grey_and_another():
    assert (read(put_bands("a.tif", NOISE), [7, 2]) == NOISE[..., [6, 6, 6, 1]]).all()


def test_each_band_has_its_stretch_but_colour_keeps_its_balance():
    pixels = (NOISE[..., :1] * np.array([4, 3, 2, 0.01, 100]) + [0, 0, 0, 290, 0]).astype(np.float32)
    means = read(put_bands("a.tif", pixels), range(1, 6)).mean((0, 1))
    assert means == pytest.approx([63, 95, 127, 127, 127], abs=4)


def test_colour_augmentation_leaves_the_other_bands_alone():
    sample = sample_of([], size=(40, 40), image=put_bands("a.tif", NOISE[:, :40, :6]))
    profile, jitter = (
        InputProfile(40, scaling=PixelMapping.in_file_order(6)),
        Augmentation(hsv_v=0.9, bgr=1, augmentations=[{"InvertImg": {"p": 1}}]),
    )
    plain, changed = (
        TrainingViews([sample], 40, profile, pose)[0, 0, False].image for pose in (Augmentation(), jitter)
    )
    assert (plain[..., 3:] == NOISE[:, :40, 3:6]).all()
    assert (plain == changed).all((0, 1)).tolist() == [False] * 3 + [True] * 3


@pytest.mark.parametrize(
    "model",
    [TINY_MODEL, "nc: 3\nbackbone: [[-1, 1, Timm, [resnet18]], [0, 1, Stage, [2]]]\nhead: [[[-1], 1, JCPB, [nc]]]"],
)
def test_the_start_from_three_bands_is_lossless(model):
    YOLO(put("three.yaml", model)).save("three.pt")
    three, five = YOLO("three.pt").model, YOLO(put("five.yaml", model + "\nchannels: 5")).load("three.pt").model.eval()
    images = torch.rand(1, 5, 64, 64)
    assert torch.allclose(five(images)[0], three(images[:, :3])[0], atol=1e-4)


@pytest.fixture
def five_bands(few_scenes):
    shutil.copytree(few_scenes.parent, "set")
    for file in Path("set/images").rglob("*.jpg"):
        colour = read_image(file)[..., ::-1].astype(np.uint16)
        put_bands(
            file.with_suffix(".tif"),
            np.dstack([colour * 8, colour[..., :2] * 40 + 9000]),
            ["Red", "Green", "Blue", "NIR", "SWIR"],
        )
        file.unlink()
    return "set"


def test_train_predict_and_export(five_bands, trained):
    model, image = YOLO(shutil.copy(trained, "a.pt")), Path("set/images/val/0000.tif")
    model.train(data=five_bands, bands="all", **QUICK | {"imgsz": 128, "plots": True, "lr0": 1e-4})
    assert model.model.model[0].conv.weight[:, 3:].abs().sum() > 0
    (expected,) = model(image, save=True, save_crop=True, save_html=True, layer="a.gpkg", augment=False)
    assert len(expected) > 0 and expected.orig_img.shape == (128, 128, 3)
    with rasterio.open(image) as raster:
        pixels = raster.read().transpose(1, 2, 0)
    files = [model.export(), model.export(uint8=True, nms=True, dynamic=True, data=five_bands)]
    for result in (model(pixels)[0], *(YOLO(file)(image)[0] for file in files)):
        assert np.asarray(result.obb.data) == pytest.approx(expected.obb.data.numpy(), abs=0.3)
    wrong = {
        r"b\.jpg has 3 bands": put("b.jpg"),
        "has 6 bands, and the model's images had 5": put_bands("c.tif", pixels[..., [0, 1, 2, 3, 4, 4]]),
        "band 4 is 'SWIR', and in the model's images 'NIR'": put_bands(
            "d.tif", pixels, ["red", "green", "blue", "SWIR", "NIR"]
        ),
    }
    for message, file in wrong.items():
        with pytest.raises(InputError, match=message):
            YOLO(files[0])(file)
    assert len(model("c.tif", bands=[1, 2, 3, 4, 6])[0]) == len(expected)
    with pytest.raises(InputError, match="this model takes 5 bands"):
        model(image, bands=[1, 2, 3])


def test_ultralytics_pages_and_channels_key(few_scenes):
    shutil.copytree(few_scenes.parent, "set")
    for file in Path("set/images").rglob("*.jpg"):
        cv2.imwritemulti(str(file.with_suffix(".tiff")), list(np.tile(read_image(file), 2).transpose(2, 0, 1)))
        file.unlink()
    description = put("set/data.yaml", Path("set/data.yaml").read_text() + "channels: 6\n")
    check(description)
    tiles = split(description, "tiles", 64, 0)
    assert read(load_dataset(tiles).splits["val"][0].image, range(1, 7)).shape == (64, 64, 6)
    model = YOLO(put("a.yaml", TINY_MODEL))
    model.train(data=tiles, **QUICK)
    assert model.model.model[0].conv.in_channels == 6
    with pytest.raises(InputError, match=r"channels is 4, but .* has 6 bands"):
        model.train(data=put(description, description.read_text().replace("channels: 6", "channels: 4")), **QUICK)
