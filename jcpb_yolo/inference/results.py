"""Results that need no torch, and the writers that both kinds of results share."""

import json
from copy import copy
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import numpy as np

from jcpb_yolo.config import Scaling
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import write_file
from jcpb_yolo.geometry import box_corners, enclosing_boxes
from jcpb_yolo.geometry.arrays import as_float64
from jcpb_yolo.imagery.scenes import ArrayScene, write_image
from jcpb_yolo.inference.outputs.pictures import draw_rows, write_crops
from jcpb_yolo.inference.outputs.tables import csv_header, csv_text, yolo_text
from jcpb_yolo.inference.prediction import Prediction


class ResultWriters:
    """`frame` is the number in the source video, from 1. For a huge scene, `orig_img` is a shrunken preview."""

    obb: Any
    plot: Any
    orig_img: np.ndarray
    orig_shape: tuple[int, int]
    path: str
    names: dict[int, str]
    frame: int | None = None

    def save(self, filename: str | Path | None = None, **options: Any) -> str:
        path = Path(filename or f"results_{Path(self.path).stem}.jpg")
        if path.resolve() == Path(self.path).resolve():
            raise InputError(f"{path} is the source image; save to another name")
        write_image(path, self.plot(**options))
        return str(path)

    def save_txt(self, txt_file: str | Path, save_conf: bool = False) -> str:
        """Replace `txt_file` with YOLO-OBB rows; without detections it is empty."""
        write_file(Path(txt_file), yolo_text(*self._rows(), self.orig_shape[::-1], save_conf))
        return str(txt_file)

    def save_crop(self, save_dir: str | Path, file_name: str | Path = "im.jpg") -> None:
        rows, _ = self._rows(self._preview_gain)
        write_crops(Path(save_dir), Path(file_name).stem, ArrayScene(self.orig_img, Scaling()), rows, self.names)

    def to_csv(self) -> str:
        """One column per value, as `save_csv=True` writes it."""
        rows, ids = self._rows()
        return csv_header(ids is not None) + csv_text(self.path, self.frame, rows, ids, self.names)

    @property
    def _preview_gain(self) -> float:
        return self.orig_img.shape[1] / self.orig_shape[1]

    def _rows(self, gain: float = 1.0) -> tuple[np.ndarray, np.ndarray | None]:
        data = as_float64(self.obb.data)
        rows = data[:, [0, 1, 2, 3, 4, -2, -1]] * (gain, gain, gain, gain, 1, 1, 1)
        return rows, data[:, 5].astype(int) if self.obb.is_track else None


class Values(np.ndarray):
    """An array that also answers `.cpu()` and `.numpy()`, so that code written for tensors keeps working."""

    def cpu(self) -> Self:
        return self

    def numpy(self) -> np.ndarray:
        return np.asarray(self)

    def __array_wrap__(self, array: np.ndarray, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(Values)


class OrientedBoxes:
    """The attributes of Ultralytics' `OBB`."""

    def __init__(self, data: np.ndarray, orig_shape: tuple[int, int]) -> None:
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

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: Any) -> "OrientedBoxes":
        return OrientedBoxes(self.data[index], self.orig_shape)

    def cpu(self) -> Self:
        return self

    numpy = cpu


class ArrayResults(ResultWriters):
    """What an ONNX model returns: Ultralytics' `Results` for oriented boxes, on NumPy."""

    boxes = masks = keypoints = probs = None

    def __init__(self, prediction: Prediction, save_dir: Path | None) -> None:
        self.orig_img, self.orig_shape = prediction.image, prediction.scene.size[::-1]
        self.path, self.names, self.speed = prediction.source.name, prediction.names, prediction.speed
        self.frame, self.save_dir = prediction.frame and prediction.frame.number, save_dir and str(save_dir)
        self.obb = OrientedBoxes(prediction.table(), self.orig_shape)

    def __len__(self) -> int:
        return len(self.obb)

    def __getitem__(self, index: Any) -> "ArrayResults":
        part = copy(self)
        part.obb = self.obb[index]
        return part

    def cpu(self) -> Self:
        return self

    numpy = cpu

    def plot(self, conf: bool = True, line_width: int | None = None, labels: bool = True, boxes: bool = True) -> Any:
        options = SimpleNamespace(show_conf=conf, line_width=line_width, show_labels=labels, show_boxes=boxes)
        return draw_rows(self.orig_img, *self._rows(self._preview_gain), self.names, options)

    def summary(self, normalize: bool = False, decimals: int = 5) -> list[dict[str, Any]]:
        corners = as_float64(self.obb.xyxyxyxyn if normalize else self.obb.xyxyxyxy).round(decimals).reshape(-1, 8)
        keys, (rows, ids) = [f"{axis}{corner}" for corner in "1234" for axis in "xy"], self._rows()
        return [
            {"name": self.names[int(row[6])], "class": int(row[6]), "confidence": round(row[5], decimals)}
            | {"box": dict(zip(keys, corners[i].tolist(), strict=True))}
            | ({} if ids is None else {"track_id": int(ids[i])})
            for i, row in enumerate(rows.tolist())
        ]

    def to_json(self, normalize: bool = False, decimals: int = 5) -> str:
        return json.dumps(self.summary(normalize, decimals), ensure_ascii=False)
