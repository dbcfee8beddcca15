from pathlib import Path

import cv2
import pytest
import torch
import ultralytics

from jcpb_yolo import YOLO, InputError
from tests.helpers import put, put_video, true_iou


@pytest.fixture(scope="module")
def model(trained):
    return YOLO(trained)


@pytest.fixture
def image(scenes):
    return scenes.parent / "images/val/0000.jpg"


def test_results_answer_as_ultralytics_do(model, image):
    (result,) = model(image)
    count = len(result)
    assert isinstance(result.to_ultralytics(), ultralytics.engine.results.Results)
    assert count > 0
    assert (result.obb.xywhr.shape, result.obb.xyxyxyxy.shape) == ((count, 5), (count, 4, 2))
    assert result.obb.conf.tolist() == sorted(result.obb.conf.tolist(), reverse=True)
    assert (result.plot() != result.orig_img).any()
    assert len(result.summary()) == len(result.cpu().numpy().to_csv().splitlines()) - 1 == count
    assert not Path("runs").exists()


def test_results_write_once_and_never_over_the_source(model, image):
    (result,) = model(put("a.jpg", image.read_bytes()))
    for _ in range(2):
        result.save_txt("a.txt")
    assert len(Path("a.txt").read_text().splitlines()) == len(result)
    result.save_crop("crops")
    assert len(list(Path("crops").rglob("*.jpg"))) == len(result)
    with pytest.raises(InputError, match="is the source image"):
        result.save("a.jpg")


def test_arguments_last_one_call(model, image):
    everything = model(image)[0].obb.cls.tolist()
    assert model(image, classes=int(everything[0]), max_det=1)[0].obb.cls.tolist() == everything[:1]
    assert len(model(image, conf=0.999)[0]) == 0
    assert model(image)[0].obb.cls.tolist() == everything


def test_batches_change_nothing(model, image):
    for one, batched in zip(model(image.parent, batch=1), model(image.parent), strict=True):
        assert torch.allclose(one.obb.data, batched.obb.data, atol=1e-2)


def test_track_gives_ids_and_persists_across_calls(model, image):
    frame = cv2.imread(str(image))
    ids = [result.obb.id.tolist() for result in model.track(put_video("v.avi", [frame] * 3), stream=True)]
    assert ids[0] == ids[2] != []
    model.track(frame * 0)
    assert [len(model.track(frame, persist=True)[0]) > 0 for _ in range(2)] == [False, True]


def test_callbacks_see_the_results(trained, image):
    model, seen = YOLO(trained), []
    model.add_callback("on_predict_batch_end", lambda predictor: seen.extend(predictor.results))
    assert model(image) == seen


def test_onnx_agrees_within_a_tenth_of_a_pixel(model, exported, image):
    for ours, theirs in zip(model(image.parent), YOLO(exported)(image.parent), strict=True):
        assert ours.obb.cls.tolist() == theirs.obb.cls.tolist()
        assert ours.obb.xyxyxyxy.numpy() == pytest.approx(torch.as_tensor(theirs.obb.xyxyxyxy).numpy(), abs=0.1)


def test_val_from_onnx(model, exported, scenes):
    from_onnx = YOLO(exported).val(data=scenes, plots=False)
    assert from_onnx.box.map == pytest.approx(model.val(plots=False).box.map, abs=2e-3)


def test_stock_ultralytics_runs_our_export(model, exported, image):
    best, stock = model(image, merge=False)[0].obb, ultralytics.YOLO(exported)(image)[0].obb
    assert true_iou(best.xywhr[0], stock.xywhr[0]) > 0.999
    assert best.cls[0] == stock.cls[0]
