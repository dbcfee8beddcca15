"""A scored split: its table, and the files that val writes."""

import json
import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from jcpb_yolo.evaluation.matching import ImageMatches, Outlines
from jcpb_yolo.evaluation.scores import CURVE_POINTS, figures, score_classes
from jcpb_yolo.files import Document, write_file
from jcpb_yolo.geometry.boxes import upright_bounds
from jcpb_yolo.labels.annotations import Sample
from jcpb_yolo.runtime import LOGGER

_COLUMNS = {
    "P": "precision",
    "R": "recall",
    "mAP50": "AP50",
    "mAP75": "AP75",
    "mAP50-95": "mAP",
    "Angle°": "angle_error",
}
HEADER = f"{'Class':>22}" + "".join(f"{title:>11}" for title in ("Images", "Instances", *_COLUMNS))
_SMOOTHING = 101  # curve points


class Scorecard:
    def __init__(self, samples: list[Sample], found: list[Outlines], names: dict[int, str], protocol: str) -> None:
        self.names = names
        self.protocol = protocol
        self.headings: dict[str, float] = {}  # their figures, if the model gives them
        self.images = [
            ImageMatches(*_comparable(*pair), dota=protocol != "coco") for pair in zip(samples, found, strict=True)
        ]
        self.remarks: list[str] = []
        if upright := sum(sample.has_upright for sample in samples):
            self.remarks.append(f"{upright} images have upright labels, so there the boxes' upright bounds are scored.")
        if any(sample.ground is not None for sample in samples):
            self.remarks.append("Only the labelled ground is scored.")
        self.classes = score_classes(self.images, protocol)
        self.precision, self.recall = (
            np.reshape([getattr(score, curve) for score in self.classes], (-1, len(CURVE_POINTS)))
            for curve in ("precision_by_conf", "recall_by_conf")
        )
        self.f1 = 2 * self.precision * self.recall / (self.precision + self.recall + 1e-16)
        # As in Ultralytics, precision and recall are quoted where the smoothed mean F1 peaks.
        padded = np.pad(self.f1.sum(0), _SMOOTHING // 2, mode="edge")
        self.best_point = int(np.convolve(padded, np.ones(_SMOOTHING), "valid").argmax())

    def as_dict(self) -> Document:
        """The content of metrics.json."""
        precision = self.precision[:, self.best_point]
        recall = self.recall[:, self.best_point]
        per_class = {
            self.names[score.index]: figures([score])
            | {"images": score.images, "precision": precision[i], "recall": recall[i], "best_conf": score.best_conf}
            for i, score in enumerate(self.classes)
        }
        count = max(len(self.classes), 1)
        method = {"protocol": self.protocol} | ({"remarks": self.remarks} if self.remarks else {})
        overall = {"images": len(self.images), "precision": precision.sum() / count, "recall": recall.sum() / count}
        return figures(self.classes) | overall | self.headings | method | {"classes": per_class}

    def log(self, per_class: bool) -> None:
        overall = self.as_dict()
        rows = [("all", overall), *(overall["classes"].items() if per_class and len(self.names) > 1 else ())]
        for name, values in rows:
            numbers = "".join(f"{or_nan(values[key]):>11.3g}" for key in _COLUMNS.values())
            LOGGER.info(f"{name:>22}{values['images']:>11}{values['objects']:>11}{numbers}")
        if self.headings:
            text = "Heading: mean error {heading_error:.1f}°; {heading_within_20:.1%} of {heading_objects} within 20°"
            LOGGER.info(text.format(**self.headings))
        for remark in self.remarks if per_class else ():
            LOGGER.info(remark)
        if not self.classes:
            LOGGER.warning("There are no objects to score in this split.")

    def save(self, folder: Path) -> None:
        write_file(folder / "metrics.json", json.dumps(self.as_dict(), indent=2, ensure_ascii=False) + "\n")


def _comparable(sample: Sample, found: Outlines) -> tuple[Sample, Outlines]:
    found = found.take(np.flatnonzero(sample.is_labelled_at(found.corners.mean(1))))
    if not sample.has_upright:
        return sample, found
    return replace(sample, corners=upright_bounds(sample.corners)), found._replace(
        corners=upright_bounds(found.corners)
    )


def or_nan(value: float | None) -> float:
    return math.nan if value is None else value
