from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from jcpb_yolo.commands.check import check
from jcpb_yolo.commands.split import split
from jcpb_yolo.config import InputProfile
from jcpb_yolo.labels.dataset import load_dataset
from jcpb_yolo.labels.splits import image_id
from jcpb_yolo.labels.subsets import scored_samples
from jcpb_yolo.settings import ValSettings, resolve
from tests.helpers import put

ROW = "10 16 50 18 49 32 9 30 ship 0"
VAL = resolve(ValSettings, {}, {"data": "set"})


def ground(seed, size=(160, 128)):
    noise = np.random.default_rng(seed).integers(0, 255, (size[1] // 3, size[0] // 3, 3), np.uint8)
    return cv2.resize(noise, size, interpolation=cv2.INTER_CUBIC)


def labelled(name, pixels):
    put(Path(name).with_suffix(".txt"), ROW)
    put(name, pixels)


def stems(data="set", seed=0, held_out=()):
    return [[sample.image.stem for sample in part] for part in load_dataset(data).train_and_val(seed, held_out)]


def fly(folder, clip, frames, first=0):
    """A camera that moves 40 px a frame, so that frames under four apart share ground."""
    strip = ground(clip, (160 + 40 * (first + frames), 128))
    for index in range(first, first + frames):
        labelled(f"{folder}/clip{clip}_{index}.jpg", strip[:, 40 * index : 40 * index + 160])


@pytest.mark.parametrize("seed", range(3))
def test_tiles_are_held_out_by_scene(seed):
    for scene in range(5):
        labelled(f"set/scene{scene}.png", ground(scene))
    train, val = stems(split("set", "tiles", tile=64, overlap=16), seed)
    assert len(val) * 4 == len(train)
    assert {stem[:6] for stem in train}.isdisjoint(stem[:6] for stem in val)


def test_the_tiles_of_a_lone_scene_keep_a_gap():
    labelled("set/scene.png", ground(0, (640, 128)))
    train, val = ([int(stem.split("__")[2]) for stem in part] for part in stems(split("set", "t", tile=64, overlap=16)))
    assert len(train) > 2 * len(val) > 0
    assert max(train) + 64 <= min(val)


@pytest.mark.parametrize("seed", range(3))
def test_roboflows_copies_stay_together(seed):
    for index in range(30):
        labelled(f"set/pier-{index // 3}_jpg.rf.{index:032x}.jpg", ground(index))
    train, val = ({stem.partition(".")[0] for stem in part} for part in stems(seed=seed))
    assert (len(train), len(val)) == (8, 2)


@pytest.mark.parametrize("seed", range(3))
def test_frames_are_held_out_by_clip(seed):
    for clip in range(5):
        fly("set", clip, 12)
    train, val = ({stem.partition("_")[0] for stem in part} for part in stems(seed=seed))
    assert (len(train), len(val)) == (4, 1)


def test_a_lone_clip_keeps_a_gap():
    fly("set", 0, 40)
    train, val = ([int(stem.partition("_")[2]) for stem in part] for part in stems())
    assert (len(train), len(val)) == (29, 8)
    assert max(train) + 4 == min(val)


def test_a_camera_that_never_moves_is_reported(capsys):
    for index in range(10):
        labelled(f"set/{index}.jpg", ground(0))
    assert list(map(len, stems())) == [8, 2]
    assert "val flatters" in capsys.readouterr().out


def test_the_held_out_images_stay_when_the_set_grows():
    for index in range(20):
        labelled(f"set/{index}.jpg", ground(index))
    val = load_dataset("set").train_and_val(0)[1]
    profile, names = InputProfile(held_out=tuple(map(image_id, val))), [sample.image.stem for sample in val]
    labelled("set/00.jpg", ground(99))
    assert stems(seed=7, held_out=profile.held_out)[1] == names
    assert [sample.image.stem for sample in scored_samples(VAL, ["ship"], profile)[0]] == names
    assert len(scored_samples(VAL, ["ship"], replace(profile, held_out=("another", "set")))[0]) == 21


def test_a_first_release_model_is_scored_on_the_images_that_it_held_out():
    for index in range(10):
        labelled(f"set/{index}.jpg", ground(index))
    profile = InputProfile(dataset=load_dataset("set").fingerprint(), seed=0)
    assert sorted(sample.image.stem for sample in scored_samples(VAL, ["ship"], profile)[0]) == ["4", "6"]


def test_check_reports_leaks_in_given_splits():
    fly("set/train", 0, 12)
    for name in ("train/a_png.rf.1a.jpg", "val/a_png.rf.2b.jpg", "train/s__160__0___0.png", "val/s__160__99___0.png"):
        labelled(f"set/{name}", ground(len(name)))
    for suffix in ("jpg", "txt"):
        Path(f"set/train/clip0_11.{suffix}").rename(f"set/val/clip0_11.{suffix}")
    assert "5 train images share ground with val" in "\n".join(check("set").report.warnings)
