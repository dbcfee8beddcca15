"""What predict and track return for one image or frame, on every backend."""

import csv
import io
import json
import os
from collections.abc import Callable, Iterator
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypedDict, overload

import cv2
import numpy as np
from PIL import Image
from typing_extensions import NotRequired, Self, Unpack

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import spreadsheet_text, write_file
from jcpb_yolo.geometry.arrays import as_float64
from jcpb_yolo.imagery.pictures import write_image
from jcpb_yolo.imagery.scenes import ArrayScene, resized
from jcpb_yolo.imagery.windows import scaled_size
from jcpb_yolo.predict.outputs.pictures import Style, draw_detections, write_crops
from jcpb_yolo.predict.outputs.tables import yolo_text
from jcpb_yolo.predict.prediction import Prediction, count_classes
from jcpb_yolo.results.arrays import Array
from jcpb_yolo.results.boxes import OrientedBoxes
from jcpb_yolo.zoom.rule import Zoom

if TYPE_CHECKING:
    import polars
    from ultralytics.engine.results import Results

PathLike = str | os.PathLike[str]
Record = TypedDict(
    "Record", {"name": str, "class": int, "confidence": float, "box": dict[str, float], "track_id": NotRequired[int]}
)

_NOTEBOOK_SIDE = 1600  # px
_CORNER_KEYS = [f"{axis}{corner}" for corner in "1234" for axis in "xy"]


class StockStyle(TypedDict, total=False):
    """With any of these, Ultralytics draws the picture."""

    font: str
    font_size: float | None
    txt_color: tuple[int, int, int]
    color_mode: str
    kpt_radius: int
    kpt_line: bool
    masks: bool
    probs: bool


class PlotStyle(StockStyle, total=False):
    labels: bool
    boxes: bool
    img: np.ndarray | None
    show: bool
    save: bool
    filename: PathLike | None


class DrawStyle(StockStyle, total=False):
    conf: bool
    line_width: int | None
    labels: bool
    boxes: bool
    img: np.ndarray | None
    pil: bool


class Result:
    """What was found in one image or frame. It answers as Ultralytics' `Results` does."""

    obb: OrientedBoxes
    names: dict[int, str]
    path: str
    orig_img: np.ndarray
    """In BGR. Of a huge scene, a shrunken preview."""
    orig_shape: tuple[int, int]
    """The scene's height and width."""
    frame: int | None
    """Its number in the video, from 1."""
    scale: Zoom | None
    speed: dict[str, float]
    """Milliseconds, by stage."""
    save_dir: str | None

    boxes = masks = keypoints = probs = None  # other tasks'

    def __init__(self, prediction: Prediction, save_dir: Path | None, held_as: Callable[[np.ndarray], Array]) -> None:
        self.names = prediction.names
        self.path = prediction.source.name
        self.orig_img = prediction.image
        self.orig_shape = prediction.scene.size[::-1]
        self.frame = prediction.frame.number if prediction.frame else None
        self.scale = prediction.scale
        self.speed = prediction.speed
        self.save_dir = str(save_dir) if save_dir else None
        found = prediction.detections
        vectors = None if found.headings is None else held_as(found.headings.astype(np.float32))
        self.obb = OrientedBoxes(held_as(found.float32_table()), self.orig_shape, vectors)

    @overload
    def plot(
        self,
        conf: bool = True,
        line_width: int | None = None,
        *,
        pil: Literal[False] = False,
        **style: Unpack[PlotStyle],
    ) -> np.ndarray: ...

    @overload
    def plot(
        self, conf: bool = True, line_width: int | None = None, *, pil: Literal[True], **style: Unpack[PlotStyle]
    ) -> Image.Image: ...

    def plot(
        self, conf: bool = True, line_width: int | None = None, *, pil: bool = False, **style: Unpack[PlotStyle]
    ) -> np.ndarray | Image.Image:
        """The picture with its boxes: a BGR array, or with `pil` a PIL image."""
        is_shown = style.pop("show", False)
        is_saved = style.pop("save", False)
        filename = style.pop("filename", None)
        picture = self._drawn(conf=conf, line_width=line_width, **style)  # type: ignore[misc]  # the rest is popped
        if is_saved:
            self._save_picture(picture, filename)
        if is_shown:
            _as_pil(picture).show(self.path)
        return _as_pil(picture) if pil else picture

    def show(self, **style: Unpack[DrawStyle]) -> None:
        """Open what `plot` gives in a viewer."""
        _as_pil(self._drawn(**style)).show(self.path)

    def save(self, filename: PathLike | None = None, **style: Unpack[DrawStyle]) -> str:
        """Write what `plot` gives. Returns the path."""
        return self._save_picture(self._drawn(**style), filename)

    def save_txt(self, txt_file: PathLike, save_conf: bool = False) -> str:
        """Replace the file with YOLO-OBB rows; without detections it is empty."""
        write_file(Path(txt_file), yolo_text(self.obb.detections, self.orig_shape[::-1], save_conf))
        return str(txt_file)

    def save_crop(self, save_dir: PathLike, file_name: PathLike = "im.jpg") -> None:
        """Write each object's pixels, turned upright."""
        found = self.obb.detections.scaled(self._preview_gain)
        write_crops(Path(save_dir), Path(file_name).stem, ArrayScene(self.orig_img, PixelMapping()), found, self.names)

    def summary(self, normalize: bool = False, decimals: int = 5) -> list[Record]:
        """A record for each box."""
        found = self.obb.detections
        corners = as_float64(self.obb.xyxyxyxyn if normalize else self.obb.xyxyxyxy).round(decimals).reshape(-1, 8)
        records: list[Record] = []
        for index, category in enumerate(found.classes.tolist()):
            box = dict(zip(_CORNER_KEYS, corners[index].tolist(), strict=True))
            confidence = round(float(found.scores[index]), decimals)
            records.append({"name": self.names[category], "class": category, "confidence": confidence, "box": box})
            if found.ids is not None:
                records[-1]["track_id"] = int(found.ids[index])
        return records

    def to_json(self, normalize: bool = False, decimals: int = 5) -> str:
        return json.dumps(self.summary(normalize, decimals), ensure_ascii=False)

    def to_csv(self, normalize: bool = False, decimals: int = 5) -> str:
        """Ultralytics' columns. `save_csv=True` writes one column per value."""
        records = [{**row, "name": spreadsheet_text(row["name"])} for row in self.summary(normalize, decimals)]
        text = io.StringIO()
        writer = csv.DictWriter(text, list(records[0]) if records else [], lineterminator="\n")
        writer.writeheader()
        writer.writerows(records)
        return text.getvalue()

    def to_df(self, normalize: bool = False, decimals: int = 5) -> "polars.DataFrame":
        import polars

        return polars.DataFrame(self.summary(normalize, decimals))

    def to_ultralytics(self) -> "Results":
        """A copy as Ultralytics' own class, for code that asks for that."""
        import torch
        from ultralytics.engine.results import Results

        import jcpb_yolo.compat  # noqa: F401 - keeps it from downloading a font

        table = torch.from_numpy(self.obb.detections.scaled(self._preview_gain).table()).float()
        return Results(self.orig_img, self.path, self.names, obb=table, speed=self.speed)

    def verbose(self) -> str:
        """The count of each class, as the log shows it."""
        if not len(self):
            return "(no detections), "
        return f"{count_classes(self.obb.detections.classes.tolist(), self.names)}, "

    def update(self, obb: Array) -> None:
        """Replace the boxes with rows like those of `obb.data`."""
        self.obb = OrientedBoxes(obb, self.orig_shape)

    def new(self) -> Self:
        """A result for the same image, without boxes."""
        return self[:0]

    def cpu(self) -> Self:
        return self._with(self.obb.cpu())

    def numpy(self) -> Self:
        return self._with(self.obb.numpy())

    def cuda(self) -> Self:
        return self._with(self.obb.cuda())

    def to(self, *args: object, **kwargs: object) -> Self:
        return self._with(self.obb.to(*args, **kwargs))

    def __len__(self) -> int:
        return len(self.obb)

    def __iter__(self) -> Iterator[Self]:
        return (self._with(box) for box in self.obb)

    def __getitem__(self, index: object) -> Self:
        return self._with(self.obb[index])

    def __repr__(self) -> str:
        return f"Result for {self.path}: {self.verbose().removesuffix(', ')}"

    def _repr_jpeg_(self) -> bytes:
        """A notebook shows the picture with its boxes."""
        picture = self._drawn()
        gain = min(_NOTEBOOK_SIDE / max(picture.shape[:2]), 1)
        shown = resized(picture, scaled_size(picture.shape[1::-1], gain), antialias=True)
        return cv2.imencode(".jpg", shown)[1].tobytes()

    def _with(self, obb: OrientedBoxes) -> Self:
        result = copy(self)
        result.obb = obb
        return result

    def _drawn(self, **style: Unpack[DrawStyle]) -> np.ndarray:
        if unknown := style.keys() - DrawStyle.__optional_keys__:
            raise TypeError(f"plot() got an unexpected keyword argument '{min(unknown)}'")
        if style.keys() & StockStyle.__optional_keys__:
            picture = self.to_ultralytics().plot(**style)
            return np.array(picture)[..., ::-1] if isinstance(picture, Image.Image) else picture
        options = Style(
            show_boxes=style.get("boxes", True),
            show_labels=style.get("labels", True),
            show_conf=style.get("conf", True),
            line_width=style.get("line_width"),
        )
        if (canvas := style.get("img")) is not None:
            return draw_detections(np.asarray(canvas), self.obb.detections, self.names, options)
        return draw_detections(self.orig_img, self.obb.detections.scaled(self._preview_gain), self.names, options)

    def _save_picture(self, picture: np.ndarray, filename: PathLike | None) -> str:
        path = Path(filename or f"results_{Path(self.path).stem}.jpg")
        if path.resolve() == Path(self.path).resolve():
            raise InputError(f"{path} is the source image; save to another name")
        write_image(path, picture, is_drawn=True)
        return str(path)

    @property
    def _preview_gain(self) -> float:
        return self.orig_img.shape[1] / self.orig_shape[1]


def _as_pil(picture: np.ndarray) -> Image.Image:
    return Image.fromarray(picture[..., ::-1])
