"""What a user's editor and type checker see."""

import os
import re

import numpy as np
import pytest
import torch
import ultralytics

from jcpb_yolo import YOLO, InputError
from jcpb_yolo.results.arrays import Array
from jcpb_yolo.results.result import Result
from jcpb_yolo.settings.keywords_source import source
from tests.helpers import ROOT, put, python, read_image
from tests.test_docs import blocks

RIGHT = """
from pathlib import Path
import numpy as np
from jcpb_yolo import YOLO, Result

class Mine(YOLO):
    def count(self, image: np.ndarray) -> int:
        return len(self(image, conf={"ship": 0.5})[0])

model = Mine(Path("best.pt")).load("other.pt")
model.add_callback("on_train_end", print)
score: float = model.train(data=Path("ships"), epochs=3, imgsz=640, freeze=[0, 1]).angle_error
first: Result = model.predict(["a.jpg", Path("b.jpg")], half=True, imgsz=(320, 640))[0]
sure = first[first.obb.conf > 0.5]
names = [first.names[int(box.cls)] for box in sure.obb]
frame = next(model.track("a.mp4", stream=True, persist=True, lines="gates.geojson")).frame
"""
WRONG = [
    'model.train(data="ships", epohcs=3)',
    'model.predict("a.jpg", conf=[0.5])',
    'model.predict("a.jpg", epochs=3)',
    "model.val(save_crop=True)",
    'model("a.jpg")[0].obb.xywh',
    'model("a.jpg", stream=True)[0]',
    "model.exprot()",
]


def test_the_keywords_are_current():
    assert (ROOT / "jcpb_yolo/settings/keywords.py").read_text(encoding="utf-8") == source()


def test_mypy_accepts_the_manual_and_catches_each_mistake():
    files = [put(f"example{index}.py", code) for index, code in enumerate([*blocks("python"), RIGHT])]
    files.append(put("wrong.py", "from jcpb_yolo import YOLO; model = YOLO()\n" + "\n".join(WRONG)))
    command = ["-m", "mypy", "--config-file=pyproject.toml", "--allow-untyped-defs", "--follow-imports=silent"]
    result = python(*command, *(file.resolve() for file in files), cwd=ROOT, env=os.environ | {"MYPYPATH": ""})
    errors = set(re.findall(r"(\w+)\.py:(\d+): error", result.stdout))
    assert errors == {("wrong", str(line)) for line in range(2, 2 + len(WRONG))}, result.stdout + result.stderr


@pytest.mark.parametrize("kind", ["trained", "exported"])
def test_every_backend_gives_the_one_result_class(kind, scenes, request):
    (result,) = YOLO(request.getfixturevalue(kind))(scenes.parent / "images/val/0000.jpg")
    assert type(result) is Result
    promised = {name for name, own in vars(Array).items() if callable(own) or isinstance(own, property)}
    assert [name for name in promised if not hasattr(result.obb.conf, name)] == []
    assert len(list(result)) == len(list(result.obb)) == len(result) > 1
    stock = result.to_ultralytics()
    for name in ("xywhr", "xyxyxyxy", "xyxyxyxyn", "xyxy", "conf", "cls"):
        assert np.allclose(getattr(result.obb, name), getattr(stock.obb, name), atol=1e-4)
        assert type(getattr(result.obb, name)) is type(result.obb.data)
        assert type(getattr(result.numpy().obb, name)) is np.ndarray
    assert result.numpy().to(device="cpu", dtype=torch.float64).obb.xyxy.dtype == torch.float64
    assert np.array_equal(result.plot(txt_color=(1, 2, 3), font_size=9), stock.plot(txt_color=(1, 2, 3), font_size=9))
    result.update(obb=result.obb.data[:1])
    assert (len(result), len(result.new())) == (1, 0)


@pytest.mark.parametrize("kind", ["trained", "exported"])
def test_a_subclass_is_an_ordinary_subclass(kind, scenes, request):
    class Counting(YOLO):
        def __init__(self, least, file):
            super().__init__(file)
            self.least = least

        def predict(self, source=None, stream=False, **keys):
            return super().predict(source, stream, conf=self.least, **keys)

    model = Counting(1.0, request.getfixturevalue(kind))
    assert type(model) is Counting
    assert Counting.__mro__ == (Counting, YOLO, object)
    assert len(model(scenes.parent / "images/val/0000.jpg")[0]) == 0


def test_embed_gives_ultralytics_vectors(stock_weights, scenes):
    images = [read_image(scenes.parent / f"images/val/000{index}.jpg")[:96] for index in range(2)]
    for given in ({}, {"embed": [4, 10]}):
        expected = ultralytics.YOLO(stock_weights).embed(images, imgsz=128, **given)
        found = YOLO(stock_weights).embed(images, imgsz=128, **given)
        assert torch.allclose(torch.stack(found), torch.stack(expected), atol=1e-5)
    assert not torch.equal(*found)
    with pytest.raises(InputError, match="rows from 0 to 22"):
        YOLO(stock_weights).embed(images, embed=[23])
