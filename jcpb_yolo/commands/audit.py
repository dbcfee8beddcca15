"""`jcpb check model=`: a list and a gallery of the labels most likely to be wrong."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from jcpb_yolo.detections import Detections
from jcpb_yolo.evaluation.audit import LEAST_SCORE, Suspect, find_suspects
from jcpb_yolo.evaluation.report import thumbnail
from jcpb_yolo.files import Document, csv_rows, write_file
from jcpb_yolo.geometry.boxes import fit_boxes, upright_bounds
from jcpb_yolo.imagery.opening import open_scene
from jcpb_yolo.labels.annotations import Sample
from jcpb_yolo.labels.classes import renumber_classes
from jcpb_yolo.model import YOLO
from jcpb_yolo.pages import write_page
from jcpb_yolo.runtime import LOGGER
from jcpb_yolo.settings.resolving import checked

_LEAST_SUSPICION, _GALLERY_SIZE = 0.2, 200
_SCALES = [1.0, 1.4]  # a closer pass finds more of the small objects, and time matters little here
_TEXT = "The labels that the model most disagrees with, worst first; either may be wrong. suspects.csv has them all."
_HEADER = ["suspicion", "kind", "image", "object", "label", "predicted", "score", "x", "y"]


def audit(model: str, samples: list[Sample], names: list[str], folder: Path, keys: Document) -> None:
    """`keys` are predict's, and val's `class_map`."""
    detector = YOLO(model, plugins=keys.get("plugins"))
    keys = {"conf": LEAST_SCORE, "scales": _SCALES, "verbose": False} | keys
    class_map = checked("class_map", keys.pop("class_map", None))
    run = detector.predict_run([sample.image for sample in samples], **keys)
    run.detector.selection = replace(run.detector.selection, every_class=True)
    samples = renumber_classes(samples, names, list(run.names.values()), class_map)
    found = [own.detections for own in tqdm(run.predictions(), "Predicting", len(samples), leave=False, disable=None)]
    found = [own[sample.is_labelled_at(own.boxes[:, :2])] for sample, own in zip(samples, found, strict=True)]
    found = [_as_bounds(own) if sample.has_upright else own for sample, own in zip(samples, found, strict=True)]
    suspects = [own for own in find_suspects(samples, found, len(run.names)) if own.suspicion >= _LEAST_SUSPICION]
    rows = [_row(suspect, samples[suspect.image], found[suspect.image], run.names) for suspect in suspects]
    write_file(folder / "suspects.csv", csv_rows([_HEADER, *(row.values() for row in rows)]))

    by_image = defaultdict(list)
    for suspect, row in zip(suspects[:_GALLERY_SIZE], rows, strict=False):
        by_image[suspect.image].append((suspect, row))
    for index, own in by_image.items():
        with open_scene(samples[index].image, run.scaling) as scene:
            for (*_, label, detection), row in own:
                true = samples[index].corners[label] if label >= 0 else None
                row["picture"] = thumbnail(scene, true, found[index].corners[detection] if detection >= 0 else None)
                parts = [f"label: {row['label']}"] if label >= 0 else []
                if detection >= 0:
                    parts.append(f"{row['predicted']} {row['score']}")
                row |= {"caption": "; ".join(parts), "file": samples[index].image.name}
    figures = rows[:_GALLERY_SIZE]
    write_page(folder / "suspects.html", "suspects.html", title="Labels to look at", text=_TEXT, figures=figures)
    kinds = Counter(suspect.kind for suspect in suspects[:_GALLERY_SIZE])
    LOGGER.info(f"{folder / 'suspects.html'} shows the most suspicious labels: {dict(kinds.most_common())}")


def _as_bounds(found: Detections) -> Detections:
    return replace(found, boxes=fit_boxes(upright_bounds(found.corners)), headings=None)


def _row(suspect: Suspect, sample: Sample, found: Detections, names: dict[int, str]) -> dict[str, object]:
    label, detection = suspect.label, suspect.detection
    row: dict[str, object] = dict.fromkeys(_HEADER)
    row |= {"suspicion": round(suspect.suspicion, 3), "kind": suspect.kind, "image": str(sample.image)}
    if label >= 0:
        row |= {"object": label + 1, "label": names[sample.classes[label]]}
    if detection >= 0:
        row |= {"predicted": names[found.classes[detection]], "score": round(found.scores[detection], 2)}
    x, y = (sample.boxes[label] if label >= 0 else found.boxes[detection])[:2]
    return row | {"x": round(x), "y": round(y)}
