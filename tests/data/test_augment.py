import albumentations
import cv2
import numpy as np
import pytest

from jcpb_yolo import InputError
from jcpb_yolo.config import InputProfile
from jcpb_yolo.data.augment import Augmentation, TrainingViews
from jcpb_yolo.data.objects import objects_in
from jcpb_yolo.data.photometric import build_transforms, jitter_colour
from jcpb_yolo.settings.resolving import checked
from tests.helpers import painted, put, sample_of

BOXES = [[80, 60, 90, 30, 0.5], [210, 130, 70, 40, -1.2]]
WHOLE = InputProfile(source_size=300)


def views(profile=WHOLE, name="a.png", size=(300, 200), boxes=BOXES, **settings):
    sample = sample_of(boxes, size=size, image=put(name, painted(size, boxes)))
    return TrainingViews([sample], 192, profile, Augmentation(**settings))


def assert_labels_follow_pixels(source, mosaic):
    covered_total = inside_total = 0
    for epoch in range(25):
        image, objects, _ = source[epoch, epoch % len(source), mosaic]
        bright, inside = image.min(-1) > 180, painted((192, 192), objects.boxes)[..., 0] > 0
        grown = np.concatenate([objects.boxes, objects.ignored]) + np.array([0, 0, 2, 2, 0])
        assert not (bright & (painted((192, 192), grown)[..., 0] == 0)).any()
        assert (objects.boxes[:, 2] >= objects.boxes[:, 3]).all()
        covered_total += (bright & inside).sum()
        inside_total += inside.sum()
    assert covered_total > 0.85 * inside_total > 0


@pytest.mark.parametrize("mosaic", [False, True])
def test_labels_follow_the_pixels(mosaic):
    assert_labels_follow_pixels(views(degrees=180, translate=0.2, scale=0.5, fliplr=0.5, flipud=0.5, mosaic=1), mosaic)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_labels_follow_the_pixels_in_tiles_of_a_scene(name):
    boxes = [[x, y, 90, 40, x + y] for x in range(70, 1200, 130) for y in range(70, 500, 130)]
    source = views(InputProfile(256, tiled=True), name, (1250, 540), boxes, degrees=180, scale=0.3, mosaic=1)
    assert len(source) == 18
    assert_labels_follow_pixels(source, mosaic=True)


def test_colour_jitter_keeps_grey_grey_and_turns_hue_by_its_gain():
    image, hues = np.array([[[90, 90, 90], [60, 160, 60]]], np.uint8), []
    for seed in range(40):
        assert np.ptp(jitter_colour(image, (0.1, 0.7, 0.4), np.random.default_rng(seed))[0, 0]) <= 1
        turned = jitter_colour(image, (0.1, 0, 0), np.random.default_rng(seed))
        hues.append(2 * int(cv2.cvtColor(turned, cv2.COLOR_BGR2HSV)[0, 1, 0]) - 120)
    assert (min(hues), max(hues)) == pytest.approx((-36, 36), abs=7)


def test_the_warp_has_no_half_pixel_shift():
    for epoch in range(5):
        image, objects, _ = views(boxes=[[140, 90, 60, 30, 0]], degrees=180, fliplr=0.5, scale=(1, 1.5))[
            epoch, 0, False
        ]
        weight = (image[..., 0] > 127) * 1.0
        centre = [(axis * weight).sum() / weight.sum() + 0.5 for axis in np.indices(weight.shape)[::-1]]
        assert centre == pytest.approx(objects.boxes[0, :2], abs=0.15)


def test_a_sliver_is_ignored_and_a_half_is_a_target():
    sample = sample_of([[100, 20, 40, 10, 0], [118, 60, 40, 10, 0], [300, 60, 40, 10, 0]])
    objects = objects_in(sample, np.eye(3), (0, 0, 100, 100))
    assert objects.boxes == pytest.approx(np.array([[90, 20, 20, 10, 0]]))
    assert objects.ignored[:, :2] == pytest.approx(np.array([[99, 60]]))


def test_a_view_depends_on_seed_epoch_and_index_alone():
    source = views(degrees=180, mosaic=1, mixup=1, hsv_v=0.4, augmentations=[{"GaussNoise": {"p": 1}}])
    first, other, again = (source[epoch, 0, True].image for epoch in (3, 4, 3))
    assert (first == again).all()
    assert (first != other).any()


def test_albumentations_only_when_named_and_only_on_pixels():
    assert build_transforms([]) is None
    inverted = views(augmentations=checked("augmentations", [albumentations.InvertImg(p=1)]))[0, 0, False].image
    assert (inverted == 255 - views()[0, 0, False].image).all()
    for entry, message in (("Rotate", "not a pixel-level"), ({"Blur": {"limit": 3}}, "Blur: .*limit")):
        with pytest.raises(InputError, match=message):
            build_transforms(checked("augmentations", [entry]))


def test_upright_views_keep_their_up_and_the_rest_turn():
    source = views(boxes=[[100, 50, 60, 20, 0]], degrees=180, fliplr=0.5, flipud=0.5, upright=0.5, as_is=0.75)
    for may_mix, upright_share, mirrored_share in ((True, 0.5, 0.5), (False, 0.875, 0.07)):
        boxes = np.concatenate([source[epoch, 0, may_mix].objects.boxes for epoch in range(300)])
        upright = boxes[boxes[:, 4] == 0]
        assert len(upright) / len(boxes) == pytest.approx(upright_share, abs=0.07)
        assert (upright[:, 1] < 96).all()
        assert (upright[:, 0] > 96).mean() == pytest.approx(mirrored_share, abs=0.08)
