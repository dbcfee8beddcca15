"""Scripts written from Ultralytics' docs run alike on weights and on an ONNX file."""

from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from ultralytics import solutions
from ultralytics.engine.results import Results

from jcpb_yolo import YOLO, InputError
from jcpb_yolo.commands.convert import convert
from jcpb_yolo.geometry import box_corners
from jcpb_yolo.imagery.drawing import draw_boxes
from jcpb_yolo.labels.dataset import load_dataset
from tests.helpers import painted, put, read_image


@pytest.fixture
def sample(scenes):
    return load_dataset(scenes).split("val")[0]


@pytest.mark.parametrize("kind", ["trained", "exported"])
def test_results_and_callbacks(kind, sample, request, monkeypatch):
    model, seen, shown = YOLO(request.getfixturevalue(kind)), [], []
    monkeypatch.setattr(Image.Image, "show", lambda image, *_, **__: shown.append(image.size))
    model.add_callback("on_predict_batch_end", lambda predictor: seen.append((predictor.batch[0], predictor.results)))
    (result,) = model(sample.image)
    assert seen == [([str(sample.image)], [result])]
    stock = Results(result.orig_img, result.path, result.names, obb=np.array(result.obb.data.tolist(), np.float32))
    assert len(stock) > 1
    assert [int(box.cls) for box in result.obb] == result.obb.cls.int().tolist() == stock.obb.cls.tolist()
    assert [float(box.conf) for box in result.obb] == stock.obb.conf.tolist()
    assert result.verbose() == stock.verbose()
    assert result.to_df().schema == stock.to_df().schema
    assert [line.split("{")[0] for line in result.to_csv(decimals=2).splitlines()] == [
        line.split("{")[0] for line in stock.to_csv(decimals=2).splitlines()
    ]
    result.show()
    assert shown == [(128, 128)]
    assert result.plot(pil=True, font_size=9, save=True, filename="a.jpg").size == Image.open("a.jpg").size


@pytest.mark.parametrize("kind", ["trained", "exported"])
def test_a_notebook_shows_the_drawn_picture(kind, sample, request):
    (result,) = YOLO(request.getfixturevalue(kind))(sample.image)
    shown = np.array(Image.open(BytesIO(result._repr_jpeg_())))[..., ::-1].astype(int)
    assert np.abs(shown - result.plot()).mean() < np.abs(shown - result.orig_img).mean() / 2


def test_a_files_bytes_give_what_the_file_gives(trained, sample):
    model, image = YOLO(trained), read_image(sample.image)
    files = [sample.image, put("a.png", image), put("deep.tif", image.astype(np.uint16) * 200)]
    for ours, expected in zip(model([file.read_bytes() for file in files]), model(files), strict=True):
        assert len(ours) > 0
        assert ours.obb.data.equal(expected.obb.data)
    with pytest.raises(InputError, match=r"the bytes given as image0.jpg is not a JPEG"):
        model(b"no image")


def test_labels_hide_no_object_on_a_small_chip():
    boxes = np.array([[20 + 24 * i, 90 + 30 * j, 20, 9, 1.2] for i in range(9) for j in range(3)])
    chip, colours = np.zeros((256, 256, 3), np.uint8), [(255, 255, 255)] * len(boxes)
    bare, labelled = (draw_boxes(chip, box_corners(boxes), colours, [text] * 27) for text in ("", "small vehicle 0.87"))
    is_changed = (bare != labelled).any(-1)
    assert is_changed.sum() > 2000
    assert not is_changed[painted((256, 256), boxes).any(-1)].any()


def test_image_metrics(trained, scenes):
    found = YOLO(trained).val(data=scenes, plots=False).box.image_metrics
    objects = {sample.image.name: len(sample.classes) for sample in load_dataset(scenes).split("val")}
    assert {name: own["tp"] + own["fn"] for name, own in found.items()} == objects
    assert np.mean([own["recall"] for own in found.values()]) > 0.7


def test_object_counter_counts_and_leaves_the_model_as_it_was(trained, sample):
    model, image = YOLO(trained), read_image(sample.image)
    before = model(image)[0].obb.data
    x = float(before[0, 0])
    counter = solutions.ObjectCounter(model=model, region=[(x + 5, 0), (x + 5, 128)], imgsz=128, verbose=False)
    for shift in range(12):
        counted = counter(np.roll(image, shift, 1))
    assert counted.in_count + counted.out_count >= 1
    assert model(image)[0].obb.data.equal(before)


@pytest.mark.parametrize("save_conf", [False, True])
def test_predicted_labels_convert_with_their_names_and_undrawn_images(trained, sample, save_conf):
    image, model = read_image(sample.image), YOLO(trained)
    for name in ("a.png", "a.jpg", "more/a.png", "more/b.1.png"):
        put(f"photos/{name}", image)
    results = model("photos", save=True, save_txt=True, save_conf=save_conf)
    dataset = load_dataset(convert(results[0].save_dir, "dota", "out"))
    assert dataset.names == list(model.names.values())
    assert sorted(s.image.read_bytes() for s in dataset.split("train")) == sorted(
        Path(r.path).read_bytes() for r in results
    )
    assert sum(len(s.classes) for s in dataset.split("train")) == sum(map(len, results)) > 0

    put("drawn/b.jpg", Path(results[0].save_dir, "more/b.1.jpg").read_bytes())
    put("drawn/b.txt", "")
    with pytest.raises(InputError, match="has predicted boxes drawn on it"):
        load_dataset("drawn")
