"""What results share, whether they hold tensors or arrays."""

import csv
import io
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.detections import Detections
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import spreadsheet_text, write_file
from jcpb_yolo.geometry.arrays import as_float64, is_tensor
from jcpb_yolo.geometry.headings import heading_angles, heading_confidences
from jcpb_yolo.imagery.pictures import write_image
from jcpb_yolo.imagery.scenes import ArrayScene, resized
from jcpb_yolo.imagery.windows import scaled_size
from jcpb_yolo.predict.outputs.pictures import write_crops
from jcpb_yolo.predict.outputs.tables import yolo_text
from jcpb_yolo.zoom.rule import Zoom

_NOTEBOOK_SIDE = 1600  # px


class Headings:
    """What `result.obb` says of fronts. Both are None if the model has none."""

    xywhr: Any
    vectors: Any = None

    @property
    def heading(self) -> Any:
        """Radians in [−π, π), measured like θ; NaN for a class without a front."""
        return self._of_vectors(heading_angles)

    @property
    def heading_conf(self) -> Any:
        return self._of_vectors(heading_confidences)

    def _of_vectors(self, function: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Any:
        if self.vectors is None:
            return None
        values = function(as_float64(self.xywhr), as_float64(self.vectors)).astype(np.float32)
        return self.xywhr.new_tensor(values) if is_tensor(self.xywhr) else values.view(type(self.xywhr))


class ResultWriters:
    """`frame` is the number in the source video, from 1. For a huge scene, `orig_img` is a shrunken preview."""

    obb: Any
    plot: Any
    summary: Any
    orig_img: np.ndarray
    orig_shape: tuple[int, int]
    path: str
    names: dict[int, str]
    frame: int | None = None
    scale: Zoom | None = None

    def save(self, filename: str | Path | None = None, **options: Any) -> str:
        return self._save_picture(self.plot(**options | {"pil": False}), filename)

    def _repr_jpeg_(self) -> bytes:
        """A notebook shows the picture with its boxes."""
        picture = self.plot()
        gain = min(_NOTEBOOK_SIDE / max(picture.shape[:2]), 1)
        shown = resized(picture, scaled_size(picture.shape[1::-1], gain), antialias=True)
        return cv2.imencode(".jpg", shown)[1].tobytes()

    def _save_picture(self, picture: np.ndarray, filename: str | Path | None) -> str:
        path = Path(filename or f"results_{Path(self.path).stem}.jpg")
        if path.resolve() == Path(self.path).resolve():
            raise InputError(f"{path} is the source image; save to another name")
        write_image(path, picture, is_drawn=True)
        return str(path)

    def save_txt(self, txt_file: str | Path, save_conf: bool = False) -> str:
        """Replace `txt_file` with YOLO-OBB rows; without detections it is empty."""
        write_file(Path(txt_file), yolo_text(self._detections(), self.orig_shape[::-1], save_conf))
        return str(txt_file)

    def save_crop(self, save_dir: str | Path, file_name: str | Path = "im.jpg") -> None:
        found = self._detections().scaled(self._preview_gain)
        write_crops(Path(save_dir), Path(file_name).stem, ArrayScene(self.orig_img, PixelMapping()), found, self.names)

    def to_csv(self, normalize: bool = False, decimals: int = 5) -> str:
        """Ultralytics' columns. `save_csv=True` writes one column per value."""
        records = [row | {"name": spreadsheet_text(row["name"])} for row in self.summary(normalize, decimals)]
        text = io.StringIO()
        writer = csv.DictWriter(text, list(records[0]) if records else [], lineterminator="\n")
        writer.writeheader()
        writer.writerows(records)
        return text.getvalue()

    @property
    def _preview_gain(self) -> float:
        return self.orig_img.shape[1] / self.orig_shape[1]

    def _detections(self) -> Detections:
        vectors = getattr(self.obb, "vectors", None)  # `update` puts Ultralytics' own class there
        found = Detections.from_table(as_float64(self.obb.data))
        return replace(found, headings=None if vectors is None else as_float64(vectors))
