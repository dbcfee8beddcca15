"""The engine's results object, with writers that keep the package's promises."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from ultralytics.engine import results

from jcpb_yolo.config import Scaling
from jcpb_yolo.data.scenes import ArrayScene, write_image
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import write_file
from jcpb_yolo.geometry.arrays import as_float64
from jcpb_yolo.inference.outputs.pictures import write_crops
from jcpb_yolo.inference.outputs.tables import csv_header, csv_text, yolo_text
from jcpb_yolo.inference.prediction import Prediction


class Results(results.Results):
    """`frame` is the number in the source video, from 1. For a huge scene, `orig_img` is a shrunken preview."""

    frame: int | None = None

    @classmethod
    def of(cls, prediction: Prediction, device: torch.device) -> "Results":
        result = cls(prediction.image, prediction.source.name, prediction.names, speed=prediction.speed)
        result.orig_shape = prediction.scene.size[::-1]
        result.frame = prediction.frame.number if prediction.frame else None
        result.update(obb=torch.from_numpy(prediction.table()).to(device))
        return result

    def new(self) -> "Results":
        result = Results(self.orig_img, self.path, self.names, speed=self.speed)
        result.orig_shape, result.save_dir, result.frame = self.orig_shape, self.save_dir, self.frame
        return result

    def plot(self, *args: Any, **kwargs: Any) -> Any:
        shown = self.new()
        shown.update(obb=torch.as_tensor(self.obb.data).clone())
        if kwargs.get("img") is None:
            shown.obb.data[:, :4] *= self.orig_img.shape[1] / self.orig_shape[1]
        return results.Results.plot(shown, *args, **kwargs)

    def save(self, filename: str | Path | None = None, *args: Any, **kwargs: Any) -> str:
        path = Path(filename or f"results_{Path(self.path).stem}.jpg")
        if path.resolve() == Path(self.path).resolve():
            raise InputError(f"{path} is the source image; save to another name")
        write_image(path, self.plot(*args, **kwargs | {"pil": False}))
        return str(path)

    def save_txt(self, txt_file: str | Path, save_conf: bool = False) -> str:
        """Replace `txt_file` with YOLO-OBB rows; without detections it is empty."""
        write_file(Path(txt_file), yolo_text(*self._rows(), self.orig_shape[::-1], save_conf))
        return str(txt_file)

    def save_crop(self, save_dir: str | Path, file_name: str | Path = "im.jpg") -> None:
        rows, _ = self._rows()
        rows[:, :4] *= self.orig_img.shape[1] / self.orig_shape[1]
        write_crops(Path(save_dir), Path(file_name).stem, ArrayScene(self.orig_img, Scaling()), rows, self.names)

    def to_csv(self) -> str:
        """One column per value, as `save_csv=True` writes it."""
        rows, ids = self._rows()
        return csv_header(ids is not None) + csv_text(self.path, self.frame, rows, ids, self.names)

    def _rows(self) -> tuple[np.ndarray, np.ndarray | None]:
        data = as_float64(self.obb.data)
        return data[:, [0, 1, 2, 3, 4, -2, -1]], data[:, 5] if self.obb.is_track else None
