"""Boxes as text: YOLO txt, JSON, CSV and DOTA's task files."""

import csv
import io
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from jcpb_yolo.files import safe_name, spreadsheet_text, write_file
from jcpb_yolo.geometry import box_corners, enclosing_boxes
from jcpb_yolo.inference.outputs.base import Output
from jcpb_yolo.inference.prediction import Prediction
from jcpb_yolo.labels.description import describe_predictions
from jcpb_yolo.labels.formats import dota, yolo


def yolo_text(rows: np.ndarray, ids: np.ndarray | None, size: tuple[int, int], with_scores: bool) -> str:
    extra_columns = [rows[:, 5].round(6)] * with_scores + ([] if ids is None else [ids])
    return yolo.to_text(box_corners(rows[:, :5]), rows[:, 6], size, *extra_columns)


def csv_header(with_ids: bool) -> str:
    return "file,frame,class,score,cx,cy,length,width,angle_deg" + ",id" * with_ids + "\r\n"


def csv_text(file: str, frame: int | None, rows: np.ndarray, ids: np.ndarray | None, names: dict[int, str]) -> str:
    numbers = np.column_stack([rows[:, 5].round(5), rows[:, :4].round(2), np.degrees(rows[:, 4]).round(3)]).tolist()
    file = spreadsheet_text(file)
    lines: Iterable[list[Any]] = (
        [file, frame, spreadsheet_text(names[int(row[6])]), *values, *([] if ids is None else [int(ids[i])])]
        for i, (row, values) in enumerate(zip(rows, numbers, strict=True))
    )
    text = io.StringIO()
    csv.writer(text).writerows(lines)
    return text.getvalue()


class YoloText(Output):
    def start(self) -> None:
        self._roots: set[Path | None] = set()

    def write(self, prediction: Prediction) -> None:
        source = prediction.source
        root = source.location.parents[len(source.output.parts) - 1] if source.kind == "image" else None
        if root not in self._roots:
            self._roots.add(root)
            describe_predictions(self.folder, self.names, root)
        text = yolo_text(prediction.rows, prediction.ids, prediction.scene.size, self.options.save_conf)
        write_file(self.folder / "labels" / f"{prediction.output}.txt", text)


class Csv(Output):
    def start(self) -> None:
        self._file = self.growing_file("predictions.csv", csv_header(self.options.mode == "track"))

    def write(self, prediction: Prediction) -> None:
        frame = prediction.frame.number if prediction.frame else None
        self._file.add(csv_text(prediction.source.name, frame, prediction.rows, prediction.ids, self.names))


class Json(Output):
    """A list of detections, with the keys of Ultralytics' predictions.json and a few more."""

    def start(self) -> None:
        self._file, self._separator = self.growing_file("predictions.json", "[", "\n]\n"), "\n"

    def write(self, prediction: Prediction) -> None:
        shared: dict[str, Any] = {"image_id": prediction.source.output.as_posix(), "file_name": prediction.source.name}
        shared |= {"frame": prediction.frame.number} if prediction.frame else {}
        for i, (row, category) in enumerate(zip(prediction.rows, prediction.classes, strict=True)):
            record = shared | {"category_id": category + 1, "name": self.names[category], "score": round(row[5], 5)}
            record["rbox"] = [*row[:4].round(3).tolist(), float(row[4])]
            record["poly"] = prediction.corners[i].reshape(8).round(3).tolist()
            record |= {} if prediction.ids is None else {"id": int(prediction.ids[i])}
            self._file.add(self._separator + json.dumps(record, ensure_ascii=False))
            self._separator = ",\n"


class DotaTasks(Output):
    """One file per class: Task1 with corners, Task2 with upright boxes."""

    def start(self) -> None:
        self._files = {
            (task, index): self.growing_file(f"Task{task}/Task{task}_{safe_name(dota.one_word(name))}.txt")
            for task in (1, 2)
            for index, name in self.names.items()
        }

    def write(self, prediction: Prediction) -> None:
        image, rows = prediction.output.as_posix(), prediction.rows
        for task, shapes in ((1, prediction.corners.reshape(-1, 8)), (2, enclosing_boxes(rows[:, :5]))):
            for category, score, shape in zip(prediction.classes, rows[:, 5].tolist(), shapes.tolist(), strict=True):
                self._files[task, category].add(f"{image} {score:.6f} {' '.join(f'{v:.2f}' for v in shape)}\n")
