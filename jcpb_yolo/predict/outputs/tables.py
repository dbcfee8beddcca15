"""Boxes as text: YOLO txt, JSON, CSV and DOTA's task files."""

import json
import math
from pathlib import Path

import numpy as np

from jcpb_yolo.detections import Detections
from jcpb_yolo.files import csv_rows, safe_name, write_file
from jcpb_yolo.geometry import enclosing_boxes
from jcpb_yolo.labels.description import describe_predictions
from jcpb_yolo.labels.formats import dota, yolo
from jcpb_yolo.predict.outputs.base import Output
from jcpb_yolo.predict.prediction import Prediction
from jcpb_yolo.settings import DetectorSettings

CSV_HEADER = "file,frame,class,score,cx,cy,length,width,angle_deg"


def yolo_text(found: Detections, size: tuple[int, int], with_scores: bool) -> str:
    extra_columns = [found.scores.round(6)] if with_scores else []
    if found.ids is not None:
        extra_columns.append(found.ids)
    return yolo.to_text(found.corners, found.classes, size, *extra_columns)


def _headings(found: Detections, angles: np.ndarray) -> list[tuple[float | None, ...]]:
    """Each box's angle and confidence, or twice None; nothing at all from a model without headings."""
    if found.headings is None:
        return [()] * len(found)
    pairs = zip(angles.tolist(), found.heading_confidences.round(3).tolist(), strict=True)
    return [(None, None) if math.isnan(pair[0]) else pair for pair in pairs]


class YoloText(Output[DetectorSettings]):
    def start(self) -> None:
        self._roots: set[Path | None] = set()

    def write(self, prediction: Prediction) -> None:
        source = prediction.source
        root = source.location.parents[len(source.output.parts) - 1] if source.kind == "image" else None
        if root not in self._roots:
            self._roots.add(root)
            describe_predictions(self.folder, self.names, root)
        text = yolo_text(prediction.detections, prediction.scene.size, self.options.save_conf)
        write_file(self.folder / "labels" / f"{prediction.output}.txt", text)


class Csv(Output[DetectorSettings]):
    spans_the_run = has_fixed_names = True

    def start(self) -> None:
        header = CSV_HEADER
        if self.options.mode == "track":
            header += ",id"
        if self.has_headings:
            header += ",heading_deg,heading_conf"
        self._file = self.growing_file("predictions.csv", header + "\r\n")

    def write(self, prediction: Prediction) -> None:
        found = prediction.detections
        frame = prediction.frame.number if prediction.frame else None
        numbers = np.column_stack(
            [found.scores.round(5), found.boxes[:, :4].round(2), np.degrees(found.boxes[:, 4]).round(3)]
        )
        rows = []
        headings = _headings(found, np.degrees(found.heading_angles).round(3))
        for i, (category, values) in enumerate(zip(found.classes.tolist(), numbers.tolist(), strict=True)):
            track = [] if found.ids is None else [int(found.ids[i])]
            rows.append([prediction.source.name, frame, self.names[category], *values, *track, *headings[i]])
        self._file.add(csv_rows(rows))


class Json(Output[DetectorSettings]):
    """A list of detections, with the keys of Ultralytics' predictions.json and a few more."""

    spans_the_run = has_fixed_names = True

    def start(self) -> None:
        self._file = self.growing_file("predictions.json", "[", "\n]\n")
        self._separator = "\n"

    def write(self, prediction: Prediction) -> None:
        shared: dict[str, object] = {
            "image_id": prediction.source.output.as_posix(),
            "file_name": prediction.source.name,
        }
        shared |= {"frame": prediction.frame.number} if prediction.frame else {}
        found = prediction.detections
        headings = _headings(found, found.heading_angles)
        for i, (box, category) in enumerate(zip(found.boxes, found.classes.tolist(), strict=True)):
            record = shared | {
                "category_id": category + 1,
                "name": self.names[category],
                "score": round(found.scores[i], 5),
            }
            record["rbox"] = [*box[:4].round(3).tolist(), float(box[4])]
            record["poly"] = found.corners[i].reshape(8).round(3).tolist()
            record |= {} if found.ids is None else {"id": int(found.ids[i])}
            record |= zip(("heading", "heading_conf"), headings[i], strict=False)
            self._file.add(self._separator + json.dumps(record, ensure_ascii=False))
            self._separator = ",\n"


class DotaTasks(Output[DetectorSettings]):
    """One file per class: Task1 with corners, Task2 with upright boxes."""

    spans_the_run = has_fixed_names = True

    def start(self) -> None:
        self._files = {
            (task, index): self.growing_file(f"Task{task}/Task{task}_{safe_name(dota.one_word(name))}.txt")
            for task in (1, 2)
            for index, name in self.names.items()
        }

    def write(self, prediction: Prediction) -> None:
        image = prediction.output.as_posix()
        found = prediction.detections
        for task, shapes in ((1, found.corners.reshape(-1, 8)), (2, enclosing_boxes(found.boxes))):
            for category, score, shape in zip(
                found.classes.tolist(), found.scores.tolist(), shapes.tolist(), strict=True
            ):
                self._files[task, category].add(f"{image} {score:.6f} {' '.join(f'{v:.2f}' for v in shape)}\n")
