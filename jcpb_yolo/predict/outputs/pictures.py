"""Drawn images and videos, and crops."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from jcpb_yolo.detections import Detections
from jcpb_yolo.files import safe_name
from jcpb_yolo.imagery.drawing import colour, draw_arrows, draw_boxes, upright_crop, usual_width
from jcpb_yolo.imagery.pictures import write_image
from jcpb_yolo.imagery.scenes import Scene
from jcpb_yolo.imagery.video import video_file
from jcpb_yolo.predict.outputs.base import Output
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.settings import SourceSettings
from jcpb_yolo.sources.finding import Source


class Style(NamedTuple):
    show_boxes: bool
    show_labels: bool
    show_conf: bool
    line_width: int | None


def drawn(prediction: Prediction, settings: SourceSettings) -> np.ndarray:
    style = Style(settings.show_boxes, settings.show_labels, settings.show_conf, settings.line_width)
    gain = prediction.image.shape[1] / prediction.scene.size[0]
    image = draw_detections(
        prediction.image, prediction.detections.scaled(gain), prediction.names, style, prediction.remarks
    )
    prediction.draw_over(image)
    return image


def draw_detections(
    image: np.ndarray, found: Detections, names: dict[int, str], style: Style, remarks: Sequence[str] = ()
) -> np.ndarray:
    """An object's remark takes the place of its score."""
    if not style.show_boxes:
        return image.copy()
    classes = found.classes.tolist()
    ids = found.ids
    labels = []
    for i, (category, score) in enumerate(zip(classes, found.scores.tolist(), strict=True)):
        name = names[category] if ids is None else f"#{ids[i]} {names[category]}"
        words = [name] if style.show_labels else []
        if remarks and remarks[i] and style.show_labels:
            words.append(remarks[i])
        elif style.show_conf:
            words.append(f"{score:.2f}")
        labels.append(" ".join(words))
    coloured_by = classes if ids is None else ids.tolist()
    colours = [colour(index) for index in coloured_by]
    image = draw_boxes(image, found.corners, colours, labels, style.line_width)
    draw_headings(image, found, colours, style.line_width)
    return image


def draw_headings(image: np.ndarray, found: Detections, colours: list[tuple[int, int, int]], width: int | None) -> None:
    if found.headings is not None:
        known = np.flatnonzero(found.headings.any(1))
        draw_arrows(image, found.corners[known], [colours[i] for i in known], width or usual_width(image, len(found)))


def write_crops(folder: Path, stem: str, scene: Scene, found: Detections, names: dict[int, str]) -> None:
    objects = zip(found.boxes, found.classes.tolist(), found.heading_angles, strict=True)
    for number, (box, category, heading) in enumerate(objects, 1):
        write_image(folder / safe_name(names[category]) / f"{stem}_{number}.jpg", upright_crop(scene, box, heading))


class Crops(Output[SourceSettings]):
    def write(self, prediction: Prediction) -> None:
        write_crops(self.folder / "crops", str(prediction.output), prediction.scene, prediction.detections, self.names)


class Pictures(Output[SourceSettings]):
    def start(self) -> None:
        self._source: Source | None = None
        self._written = 0

    def write(self, prediction: Prediction) -> None:
        image = drawn(prediction, self.options)
        frame = prediction.frame
        source = prediction.source
        if frame is None:
            write_image(self.folder / f"{source.output}.jpg", image, is_drawn=True)
            return
        if self.options.save_frames:
            write_image(self.folder / f"{source.output}_frames" / f"{prediction.output.name}.jpg", image, is_drawn=True)
        fps = frame.fps / self.options.vid_stride
        if source is not self._source:
            video = video_file(self.folder / f"{source.output}.mp4", fps, (image.shape[1], image.shape[0]))
            self._add_frame = self._open.enter_context(video)
            self._source = source
            self._written = 0
        # A live source's frames come when they come, and the saved video keeps their time.
        due = round(frame.time * fps) + 1 if frame.is_live and frame.time else self._written + 1
        for _ in range(due - self._written):
            self._add_frame(image)
        self._written = max(due, self._written)

    def end_source(self) -> None:
        self.close()
