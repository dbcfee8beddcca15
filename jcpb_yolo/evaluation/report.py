"""The self-contained HTML report that val writes."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from jcpb_yolo.config import PixelMapping
from jcpb_yolo.evaluation.diagnosis import KINDS, Case, Diagnosis
from jcpb_yolo.evaluation.scorecard import Scorecard
from jcpb_yolo.geometry import polygon_area, polygon_overlaps
from jcpb_yolo.imagery.drawing import draw_boxes
from jcpb_yolo.imagery.opening import open_scene
from jcpb_yolo.imagery.scenes import Scene
from jcpb_yolo.pages import as_jpeg_text, write_page

_GALLERY_SIZE, _THUMBNAIL = 12, 352
_TRUE_COLOUR, _DETECTED_COLOUR = (255, 200, 60), (0, 150, 255)  # BGR; blue and orange suit colour-blind readers too


def write_report(card: Scorecard, path: Path, title: str, scaling: PixelMapping) -> None:
    diagnosis = Diagnosis(card)
    kinds = diagnosis.error_kinds(_GALLERY_SIZE)
    by_image = defaultdict(list)
    for case in (case for kind in kinds for case in kind.worst):
        by_image[case.image].append(case)
    figures = {}
    for index, cases in by_image.items():
        image = card.images[index].sample.image
        with open_scene(image, scaling) as scene:
            for case in cases:
                true = diagnosis.true_corners[case.truth] if case.truth >= 0 else None
                picture = thumbnail(scene, true, diagnosis.corners[case.detection] if case.detection >= 0 else None)
                figures[case] = {"picture": picture, "file": image.name, "caption": _caption(diagnosis, case)}
    parts = {"kinds": kinds, "meanings": KINDS, "figures": figures, "slices": diagnosis.slices()}
    write_page(path, "report.html", title=title, overall=card.as_dict(), **parts)


def _caption(diagnosis: Diagnosis, case: Case) -> str:
    names = diagnosis.card.names
    parts = []
    if case.detection >= 0:
        parts.append(f"{names[diagnosis.classes[case.detection]]} {diagnosis.scores[case.detection]:.2f}")
    if case.truth >= 0:
        parts.append(f"label: {names[diagnosis.true_classes[case.truth]]}")
    if case.detection >= 0 and case.truth >= 0:
        found, true = diagnosis.corners[case.detection], diagnosis.true_corners[case.truth]
        shared = polygon_overlaps(found, true)[2].sum()
        parts.append(f"IoU {shared / (polygon_area(found) + polygon_area(true) - shared):.2f}")
    return "; ".join(parts)


def thumbnail(scene: Scene, true: np.ndarray | None, detected: np.ndarray | None) -> str:
    """A JPEG in base64 of the ground around a label's corners and a detection's."""
    shapes = {shade: own for shade, own in ((_TRUE_COLOUR, true), (_DETECTED_COLOUR, detected)) if own is not None}
    corners = np.array(list(shapes.values()))
    low, high = corners.min((0, 1)), corners.max((0, 1))
    side = np.minimum(max(1.4 * (high - low).max(), 48), scene.size).astype(int)
    start = np.clip((low + high - side) / 2, 0, scene.size - side).astype(int)
    gain = _THUMBNAIL / side.max()
    (x0, y0), (x1, y1), (width, height) = np.array([start, start + side, np.ceil(side * gain)], int).tolist()
    image = draw_boxes(scene.picture((x0, y0, x1, y1), (width, height)), (corners - start) * gain, list(shapes), (), 2)
    return as_jpeg_text(image)
