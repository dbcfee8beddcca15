"""Signs, which only a whole dataset shows, that its files were misread."""

from pathlib import Path

import numpy as np

from jcpb_yolo.labels.annotations import Annotation, Report, Sample
from jcpb_yolo.labels.formats import yolo

_MANY_CLASSES = 20
_FEWEST_TO_JUDGE = 5
_PERCENT = 110  # boxes may run past the border


def report_implausible(
    splits: dict[str, list[Sample]], annotations: dict[Path, Annotation], names: list[str], report: Report
) -> None:
    samples = [sample for own in splits.values() for sample in own if len(sample.classes)]
    if not samples:
        report.warnings.append("the dataset has no boxes at all: every label file is without objects")
        return
    corners = np.concatenate([sample.corners for sample in samples])
    used = len(np.unique(np.concatenate([sample.classes for sample in samples])))
    if used > max(_MANY_CLASSES, len(corners) / 2):
        report.warnings.append(f"{len(corners)} boxes have {used} classes; are those names or transcriptions?")
    in_pixels = [
        s for s in samples if (annotations[s.image].format, annotations[s.image].units) == (yolo.NAME, "pixels")
    ]
    are_large = len(corners) >= _FEWEST_TO_JUDGE and all(min(sample.size) > 2 * _PERCENT for sample in in_pixels)
    if in_pixels and are_large and all(sample.corners.max() <= _PERCENT for sample in in_pixels):
        report.errors.append(f"the YOLO rows, as of {in_pixels[0].image}, look like percent; give shares from 0 to 1")
