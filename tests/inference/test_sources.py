import gc
import weakref
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from jcpb_yolo import InputError
from jcpb_yolo.errors import SourcesFailed
from jcpb_yolo.predict.run import PredictRun, RunMemory
from jcpb_yolo.settings import PredictSettings, resolve
from jcpb_yolo.sources.finding import find_sources
from tests.helpers import BrightBoxFinder, painted, put, put_video, run_finder, snapshot, true_iou

BOX = [80, 60, 70, 24, 0.5]
IMAGE = painted((160, 128), [BOX])
NOISY = [IMAGE | np.random.default_rng(seed).integers(0, 90, IMAGE.shape, np.uint8) for seed in range(30)]


def written(pattern):
    return sorted(path.relative_to("runs/obb/predict").as_posix() for path in Path("runs/obb/predict").glob(pattern))


def streamed(source, memory=None, **given):
    arguments = resolve(PredictSettings, {"imgsz": 160, "verbose": False}, given)
    return PredictRun(arguments, BrightBoxFinder(), source, memory or RunMemory(), False).predictions()


def test_outputs_mirror_the_tree_and_names_stay_whole():
    for name in ("001059.JPG", "north/port__a.v2.png", "south/port__a.v2.png", "x.jpg", "x.png"):
        put(f"in/{name}", IMAGE)
    run_finder("in", save_txt=True)
    stems = ["001059", "north/port__a.v2", "south/port__a.v2", "x.jpg", "x.png"]
    assert written("labels/**/*.txt") == [f"labels/{stem}.txt" for stem in stems]


@pytest.mark.parametrize(
    ("source", "count"), [("f[1]/*.jpg", 1), ("f[1]/**/*.jpg", 2), ("f[1]", 2), ("*/[ab].jpg", 1), ("list.txt", 1)]
)
def test_globs_and_lists(source, count):
    put("f[1]/a.jpg")
    put("f[1]/deep/b.jpg")
    put("list.txt", "\ufefff[1]\\a.jpg\r\n\r\n")
    assert len(find_sources(source)) == count


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", "one.jpg\nin/*.png\nin/deep\nnone/*.jpg"),
        ("list.csv", '\ufeffSource\r\none.jpg\r\n"in/*.png"\r\n\r\nin/deep\r\nnone/*.jpg\r\n'),
        ("LIST.CSV", "one.jpg, in/*.png,in/deep,none/*.jpg"),
    ],
)
def test_a_list_may_name_folders_and_globs(name, text):
    for image in ("one.jpg", "in/a.png", "in/b.jpg", "in/deep/c.jpg"):
        put(image)
    assert [source.location.name for source in find_sources(put(name, text))] == ["one.jpg", "a.png", "c.jpg", "*.jpg"]


@pytest.mark.parametrize(
    "source",
    [
        IMAGE,
        IMAGE[..., 0],
        IMAGE.astype(np.uint16) * 8,
        IMAGE / 255,
        Image.fromarray(IMAGE),
        torch.from_numpy(IMAGE).permute(2, 0, 1)[None] / 255,
    ],
    ids=["bgr", "grey", "11-bit", "float", "pil", "tensor"],
)
def test_images_in_memory(source):
    assert true_iou(run_finder(source)[0].detections.boxes[0], BOX) > 0.9


def test_bad_files_are_listed_and_the_rest_is_processed():
    put("in/a.jpg", b"")
    put("in/z.jpg", IMAGE)
    for name in ("in/b.mp4", "in/c.avi"):
        whole = put_video(name, NOISY).read_bytes()
        put(name, whole[: len(whole) // 2])
    with pytest.raises(SourcesFailed, match=r"3 of 4(.|\n)*a.jpg is empty(.|\n)*b.mp4 is(.|\n)*c.avi is") as caught:
        run_finder("in", save_txt=True)
    assert caught.value.results[-1].source.name.endswith("z.jpg")
    assert "labels/z.txt" in written("labels/*")


@pytest.mark.parametrize("source", ["data/val/images", "data/val/images/a.jpg"])
@pytest.mark.parametrize("name", ["val/images", "val"])
def test_writing_among_the_inputs_is_refused(source, name):
    put("data/val/images/a.jpg", IMAGE)
    put("data/val/labels/a.txt", "precious")
    before = snapshot("data")
    with pytest.raises(InputError, match="holds the sources"):
        run_finder(source, save=True, save_txt=True, project="data", name=name, exist_ok=True)
    assert snapshot("data") == before


@pytest.mark.parametrize("project", [None, "photos"])
def test_earlier_results_are_not_taken_for_sources(project):
    put("photos/a.jpg", IMAGE)
    assert [len(run_finder(".", save=True, project=project)) for _ in range(3)] == [1, 1, 1]


def test_calls_share_a_folder_until_a_name_repeats():
    memory = RunMemory()
    for name in "aba":
        list(streamed(put(f"{name}.jpg", IMAGE), memory, save=True))
    assert written("*") == ["a.jpg", "b.jpg"]
    assert Path("runs/obb/predict-2/a.jpg").exists()


@pytest.mark.parametrize("stride", [1, 4])
def test_video_keeps_its_duration_and_source_frame_numbers(stride):
    predictions = run_finder(put_video("v.mp4", NOISY, 20), vid_stride=stride, save=True, save_txt=True, batch=3)
    numbers = list(range(1, 31, stride))
    assert [prediction.frame.number for prediction in predictions] == numbers
    assert set(written("labels/*")) == {f"labels/v_{number}.txt" for number in numbers}
    saved = cv2.VideoCapture("runs/obb/predict/v.mp4")
    assert (saved.get(cv2.CAP_PROP_FPS), saved.get(cv2.CAP_PROP_FRAME_COUNT)) == (20 / stride, len(numbers))


def test_stopping_early_leaves_a_playable_video_and_whole_tables():
    predictions = streamed(put_video("v.mp4", NOISY), save=True, save_json=True)
    for _ in range(5):
        next(predictions)
    with pytest.raises(KeyboardInterrupt):
        predictions.throw(KeyboardInterrupt)
    assert cv2.VideoCapture("runs/obb/predict/v.mp4").get(cv2.CAP_PROP_FRAME_COUNT) == 5
    assert Path("runs/obb/predict/predictions.json").read_text().endswith("}\n]\n")


def test_streaming_holds_only_a_few_frames():
    frames = []
    for prediction in streamed(put_video("v.avi", NOISY), save=True, batch=1):
        frames.append(weakref.ref(prediction.frame.pixels))
        gc.collect(0)
        assert sum(frame() is not None for frame in frames) <= 5
    assert len(frames) == 30


def test_a_camera_index_opens_that_camera(monkeypatch):
    video, capture, opened = str(put_video("v.avi", NOISY)), cv2.VideoCapture, []
    monkeypatch.setattr(cv2, "VideoCapture", lambda index: opened.append(index) or capture(video))
    with pytest.raises(SourcesFailed, match="camera 2 was lost after 30 frames") as kept:
        run_finder("2", stream_buffer=True)
    with pytest.raises(SourcesFailed) as newest:
        run_finder(0)
    assert len(kept.value.results) == 30
    assert newest.value.results[-1].frame.number == 30  # it may skip frames, but never lags
    assert opened == [2, 0]


def test_a_streams_password_stays_out_of_names():
    (source,) = find_sources("rtsp://admin:secret@127.0.0.1:554/live?token=secret")
    assert "secret" not in f"{source.name}{source.output}"


def test_show_without_a_screen_is_refused(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(InputError, match="needs a screen"):
        run_finder(IMAGE, show=True)
