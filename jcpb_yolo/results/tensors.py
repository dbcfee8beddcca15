"""Ultralytics' results object, with our writers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from ultralytics.engine import results
from ultralytics.utils.plotting import colors

from jcpb_yolo.predict.outputs.pictures import draw_headings
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.results.base import Headings, ResultWriters
from jcpb_yolo.results.interface import Result


class OBB(Headings, results.OBB):
    """Ultralytics' class, whose copies keep their headings."""

    def __init__(self, boxes: Any, orig_shape: tuple[int, int], vectors: Any = None) -> None:
        super().__init__(boxes, orig_shape)
        self.vectors = None if vectors is None else vectors.reshape(-1, 2)

    def __getitem__(self, index: Any) -> "OBB":
        return self._mapped(lambda values: values[index])

    def cpu(self) -> "OBB":
        return self._mapped(lambda values: values.cpu() if torch.is_tensor(values) else values)

    def numpy(self) -> "OBB":
        return self._mapped(lambda values: values.cpu().numpy() if torch.is_tensor(values) else values)

    def cuda(self) -> "OBB":
        return self.to("cuda")

    def to(self, *args: Any, **kwargs: Any) -> "OBB":
        return self._mapped(lambda values: torch.as_tensor(values).to(*args, **kwargs))

    def _mapped(self, function: Callable[[Any], Any]) -> "OBB":
        return OBB(function(self.data), self.orig_shape, None if self.vectors is None else function(self.vectors))


class Results(ResultWriters, results.Results):
    def new(self) -> "Results":
        result = Results(self.orig_img, self.path, self.names, speed=self.speed)
        result.orig_shape, result.save_dir, result.frame = self.orig_shape, self.save_dir, self.frame
        result.scale = self.scale
        return result

    def plot(self, *args: Any, **kwargs: Any) -> Any:
        shown = self.new()
        shown.update(obb=torch.as_tensor(self.obb.data).clone())
        gain = self._preview_gain if kwargs.get("img") is None else 1.0
        shown.obb.data[:, :4] *= gain
        if getattr(self.obb, "vectors", None) is not None and kwargs.get("boxes", True):
            found, canvas = self._detections().scaled(gain), kwargs.get("img")
            kwargs["img"] = np.array(self.orig_img if canvas is None else canvas)
            shades = [colors(category, bgr=True) for category in found.classes]
            draw_headings(kwargs["img"], found, shades, kwargs.get("line_width"))
        return results.Results.plot(shown, *args, **kwargs)


def tensor_result(prediction: Prediction, save_dir: Path | None) -> Result:
    result = Results(prediction.image, prediction.source.name, prediction.names, speed=prediction.speed)
    result.orig_shape, result.save_dir = prediction.scene.size[::-1], save_dir and str(save_dir)
    result.frame = prediction.frame.number if prediction.frame else None
    result.scale = prediction.scale
    found = prediction.detections
    headings = None if found.headings is None else torch.from_numpy(found.headings).float()
    result.obb = OBB(torch.from_numpy(found.float32_table()), result.orig_shape, headings)
    return cast(Result, result)
