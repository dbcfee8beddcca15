"""The packages that Ultralytics' users put around a model, by the routes that the manual gives."""

import numpy as np
import pytest

from jcpb_yolo import YOLO
from tests.helpers import read_image


@pytest.fixture
def file(scenes):
    return scenes.parent / "images/val/0000.jpg"


@pytest.mark.parametrize("kind", ["trained", "exported"])
def test_supervision(kind, file, request):
    import supervision

    (result,) = YOLO(request.getfixturevalue(kind))(file)
    detections = supervision.Detections.from_ultralytics(result)
    assert len(detections) == len(result) > 1
    assert np.allclose(detections.data["xyxyxyxy"], result.obb.xyxyxyxy)
    assert (supervision.OrientedBoxAnnotator().annotate(read_image(file), detections) != read_image(file)).any()


def test_sahi(trained, file):
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    model, image = YOLO(trained), read_image(file)
    sliced = AutoDetectionModel.from_pretrained("ultralytics", model=model, confidence_threshold=0.5, device="cpu")
    scene = np.tile(image, (1, 2, 1))[..., ::-1].copy()
    slices = {"slice_height": 128, "slice_width": 128, "overlap_width_ratio": 0, "overlap_height_ratio": 0}
    found = get_sliced_prediction(scene, sliced, perform_standard_pred=False, **slices).object_prediction_list
    own = np.asarray(model(image, conf=0.5)[0].obb.xyxy).clip(0)
    assert len(found) == 2 * len(own) > 0
    lefts = sorted(item.bbox.minx for item in found)
    assert lefts == pytest.approx(sorted([*own[:, 0], *own[:, 0] + 128]), abs=1)


@pytest.mark.fiftyone
@pytest.mark.parametrize("kind", ["trained", "exported"])
def test_fiftyone(kind, file, request, monkeypatch):
    monkeypatch.setenv("FIFTYONE_DO_NOT_TRACK", "true")
    from fiftyone.utils.ultralytics import obb_to_polylines

    (result,) = YOLO(request.getfixturevalue(kind))(file)
    polylines = obb_to_polylines(result).polylines
    assert [line.label for line in polylines] == [row["name"] for row in result.summary()] != []
    assert np.allclose([line.points[0] for line in polylines], result.obb.xyxyxyxyn)
