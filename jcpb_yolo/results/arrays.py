"""Ultralytics' results on NumPy, for models that run without torch."""

import json
from copy import copy
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image
from typing_extensions import Self

from jcpb_yolo.geometry import box_corners, enclosing_boxes
from jcpb_yolo.geometry.arrays import as_float64
from jcpb_yolo.predict.outputs.pictures import Style, draw_detections
from jcpb_yolo.predict.prediction import Prediction, count_classes
from jcpb_yolo.results.base import Headings, ResultWriters
from jcpb_yolo.results.interface import Result

_IDLE_STYLE = {"font_size", "font", "kpt_radius", "kpt_line", "masks", "probs", "color_mode", "txt_color"}


class Values(np.ndarray):
    """An array with the methods that scripts call on a result's tensors."""

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec and self.size == 1 else super().__format__(spec)

    def numel(self) -> int:
        return self.size

    def cpu(self) -> Self:
        return self

    detach = cpu

    def clone(self) -> Self:
        return self.copy()

    def numpy(self) -> np.ndarray:
        return np.asarray(self)

    def int(self) -> np.ndarray:
        return self.astype(np.int32)

    def long(self) -> np.ndarray:
        return self.astype(np.int64)

    def float(self) -> np.ndarray:
        return self.astype(np.float32)

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(Values)


class OrientedBoxes(Headings):
    """The attributes of Ultralytics' `OBB`."""

    def __init__(self, data: np.ndarray, orig_shape: tuple[int, int], vectors: np.ndarray | None = None) -> None:
        self.vectors = None if vectors is None else np.atleast_2d(vectors)
        self.data = data = np.atleast_2d(data).view(Values)
        self.orig_shape, self.is_track = orig_shape, data.shape[1] == 8
        self.xywhr, self.conf, self.cls = data[:, :5], data[:, -2], data[:, -1]
        self.id = data[:, 5] if self.is_track else None

    @property
    def xyxyxyxy(self) -> Values:
        return box_corners(self.xywhr)[:, [2, 1, 0, 3]].view(Values)  # in the engine's order

    @property
    def xyxyxyxyn(self) -> np.ndarray:
        return self.xyxyxyxy / np.array(self.orig_shape[::-1], np.float32)

    @property
    def xyxy(self) -> Values:
        return enclosing_boxes(self.xywhr).view(Values)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.data.shape

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: Any) -> "OrientedBoxes":
        return OrientedBoxes(self.data[index], self.orig_shape, None if self.vectors is None else self.vectors[index])

    def to(self, *_: object) -> Self:
        return self

    cpu = numpy = to


class ArrayResults(ResultWriters):
    """What an ONNX model returns: Ultralytics' `Results` for oriented boxes, on NumPy."""

    boxes = masks = keypoints = probs = None

    def __init__(self, prediction: Prediction, save_dir: Path | None) -> None:
        self.orig_img, self.orig_shape = prediction.image, prediction.scene.size[::-1]
        self.path, self.names, self.speed = prediction.source.name, prediction.names, prediction.speed
        self.frame, self.save_dir = prediction.frame and prediction.frame.number, save_dir and str(save_dir)
        self.scale = prediction.scale
        self.obb = OrientedBoxes(prediction.detections.float32_table(), self.orig_shape, prediction.detections.headings)

    def __len__(self) -> int:
        return len(self.obb)

    def __getitem__(self, index: Any) -> "ArrayResults":
        part = copy(self)
        part.obb = self.obb[index]
        return part

    def to(self, *_: object) -> Self:
        return self

    cpu = numpy = to

    def plot(
        self,
        conf: bool = True,
        line_width: int | None = None,
        labels: bool = True,
        boxes: bool = True,
        *,
        img: np.ndarray | None = None,
        pil: bool = False,
        show: bool = False,
        save: bool = False,
        filename: str | None = None,
        **style: object,
    ) -> Any:
        """The picture with its boxes. Ultralytics' keys for fonts, masks and the like are accepted, without effect."""
        if unknown := style.keys() - _IDLE_STYLE:
            raise TypeError(f"plot() got an unexpected keyword argument '{min(unknown)}'")
        options = Style(show_conf=conf, line_width=line_width, show_labels=labels, show_boxes=boxes)
        canvas, gain = (self.orig_img, self._preview_gain) if img is None else (img, 1.0)
        picture = draw_detections(canvas, self._detections().scaled(gain), self.names, options)
        if save:
            self._save_picture(picture, filename)
        if show:
            Image.fromarray(picture[..., ::-1]).show(self.path)
        return Image.fromarray(picture[..., ::-1]) if pil else picture

    def show(self, **options: Any) -> None:
        self.plot(show=True, **options)

    def verbose(self) -> str:
        return f"{count_classes(self.obb.cls.astype(int).tolist(), self.names)}, " if len(self) else "(no detections), "

    def to_df(self, normalize: bool = False, decimals: int = 5) -> Any:
        import polars

        return polars.DataFrame(self.summary(normalize, decimals))

    def summary(self, normalize: bool = False, decimals: int = 5) -> list[dict[str, Any]]:
        corners = as_float64(self.obb.xyxyxyxyn if normalize else self.obb.xyxyxyxy).round(decimals).reshape(-1, 8)
        keys, found = [f"{axis}{corner}" for corner in "1234" for axis in "xy"], self._detections()
        return [
            {"name": self.names[category], "class": category, "confidence": round(score, decimals)}
            | {"box": dict(zip(keys, corners[i].tolist(), strict=True))}
            | ({} if found.ids is None else {"track_id": int(found.ids[i])})
            for i, (category, score) in enumerate(zip(found.classes.tolist(), found.scores.tolist(), strict=True))
        ]

    def to_json(self, normalize: bool = False, decimals: int = 5) -> str:
        return json.dumps(self.summary(normalize, decimals), ensure_ascii=False)


def array_result(prediction: Prediction, save_dir: Path | None) -> Result:
    return cast(Result, ArrayResults(prediction, save_dir))
