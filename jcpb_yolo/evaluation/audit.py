"""The labels that a model most disagrees with."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from jcpb_yolo.detections import Detections
from jcpb_yolo.geometry import angle_error, polygon_overlaps, rotated_nms
from jcpb_yolo.labels.annotations import Sample

LEAST_SCORE = 0.02
_SAME_OBJECT = 0.5  # IoU
_TOUCHING = 0.3  # the share of the smaller box
_HALF_SUSPECT = 3.0  # usual errors; a box that is off by so many has a suspicion of ½
_MISSING_POWER = 3  # a model's own false alarms are many, but seldom its surest boxes
_SQUARISH = 1.3  # w/h; such boxes' angles have a spread of their own
_USUAL_SCORE, _USUAL_ERRORS = 0.6, (0.08, 0.06)  # until a class has enough labels to tell
_HARMLESS_TURN = 0.2  # radians × h/w; a turn moves a stout box little, so it is never unusual
_UNSEEN = 0.3  # the suspicion of a label at which nothing is found: the model may just be weak


class Suspect(NamedTuple):
    suspicion: float  # 0 to 1
    kind: str  # missing, wrong class, loose, turned or no object
    image: int
    label: int  # in the image, or -1
    detection: int  # likewise


class _Usual(NamedTuple):
    """By class, for labels that the model agrees with. A weak class must not be suspected for being so."""

    score: np.ndarray
    error: np.ndarray  # (classes, 2, 2): of size and of angle, for slender and for squarish labels


class _Pairs(NamedTuple):
    detection: np.ndarray
    label: np.ndarray
    iou: np.ndarray
    share: np.ndarray  # of the smaller of the two

    @classmethod
    def of(cls, sample: Sample, found: Detections) -> "_Pairs":
        i, j, shared = polygon_overlaps(found.corners, sample.corners)
        areas = found.areas[i], (sample.boxes[:, 2] * sample.boxes[:, 3])[j]
        return cls(i, j, shared / (areas[0] + areas[1] - shared), shared / np.minimum(*areas))


def find_suspects(samples: list[Sample], found: list[Detections], classes: int) -> list[Suspect]:
    """Most suspicious first. `found` has a box for each class that scores, from `LEAST_SCORE` up."""
    pairs = [_Pairs.of(*image) for image in zip(samples, found, strict=True)]
    usual = _usual(samples, found, pairs, classes)
    suspects: list[Suspect] = []
    for index, image in enumerate(zip(samples, found, pairs, strict=True)):
        suspects += _in_image(index, *image, usual)
    return sorted((suspect for suspect in suspects if suspect.suspicion > 0), reverse=True)


def _usual(samples: list[Sample], found: list[Detections], pairs: list[_Pairs], classes: int) -> _Usual:
    parts = [np.empty((0, 5))]
    for sample, own, (i, j, iou, _) in zip(samples, found, pairs, strict=True):
        agrees = (iou > _SAME_OBJECT) & (own.classes[i] == sample.classes[j])
        seen, boxes = own[i[agrees]], sample.boxes[j[agrees]]
        parts.append(np.column_stack([seen.classes, _is_squarish(boxes), seen.scores, _errors(seen.boxes, boxes)]))
    rows = np.concatenate(parts)
    usual = _Usual(np.empty(classes), np.empty((classes, 2, 2)))
    for index, is_squarish in np.ndindex(classes, 2):
        own_rows = rows[rows[:, 0] == index]
        usual.score[index] = np.median([*own_rows[:, 2], _USUAL_SCORE])
        errors = np.vstack([own_rows[own_rows[:, 1] == is_squarish, 3:], *[_USUAL_ERRORS] * 3])
        usual.error[index, is_squarish] = np.maximum(np.quantile(errors, 0.7, axis=0), np.divide(_USUAL_ERRORS, 2))
    return usual


def _is_squarish(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] < _SQUARISH * boxes[:, 3]).astype(int)


def _errors(predicted: np.ndarray, true: np.ndarray) -> np.ndarray:
    """(N, 2): the log ratio of the sizes plus the shift in lengths, and radians."""
    sizes = [np.sqrt(boxes[:, 2] * boxes[:, 3]).clip(1e-3) for boxes in (predicted, true)]
    shift = np.linalg.norm(predicted[:, :2] - true[:, :2], axis=1) / predicted[:, 2]
    return np.column_stack([np.hypot(np.log(sizes[0] / sizes[1]), shift), angle_error(predicted, true)])


def _in_image(index: int, sample: Sample, found: Detections, pairs: _Pairs, usual: _Usual) -> Iterator[Suspect]:
    sureness = np.minimum(found.scores / np.sqrt(usual.score[found.classes]), 1)
    # Each detection speaks of the label that it fits best.
    best_first = np.argsort(-pairs.iou, kind="stable")
    best_first = best_first[pairs.share[best_first] > _TOUCHING]
    detections, first = np.unique(pairs.detection[best_first], return_index=True)
    labels = pairs.label[best_first[first]]
    ious = pairs.iou[best_first[first]]
    is_explained = np.zeros(len(found), bool)
    is_explained[detections[ious > _SAME_OBJECT]] = True
    for label in range(len(sample.classes)):
        near = detections[labels == label]
        iou = ious[labels == label]
        suspicion, kind, detection = _judge_label(sample, label, found[near], iou, sureness[near], usual)
        if detection >= 0:
            is_explained[detection := near[detection]] = True
        if not sample.difficult[label]:
            yield Suspect(suspicion, kind, index, label, int(detection))
    overlap = np.zeros(len(found))
    overlap[detections] = ious
    unexplained = np.flatnonzero(~is_explained)
    # The same object may have been found as several classes.
    for detection in unexplained[rotated_nms(found.boxes[unexplained], found.scores[unexplained], _SAME_OBJECT)]:
        yield Suspect(
            float(sureness[detection] ** _MISSING_POWER * (1 - overlap[detection])),
            "missing",
            index,
            -1,
            int(detection),
        )


def _judge_label(
    sample: Sample, label: int, near: Detections, iou: np.ndarray, sureness: np.ndarray, usual: _Usual
) -> tuple[float, str, int]:
    """Its suspicion, the kind of fault, and which of the `near` detections shows it."""
    if not len(near):
        return _UNSEEN * usual.score[sample.classes[label]], "no object", -1
    category, box = sample.classes[label], sample.boxes[label]
    is_own = near.classes == category
    support = sureness * np.minimum(iou / _SAME_OBJECT, 1)
    best = int(support.argmax())
    if not is_own[best]:
        return float(support[best] - support[is_own].max(initial=0)), "wrong class", best
    size_error, turn = _errors(near.boxes[[best]], box[None])[0]
    usual_size_error, usual_turn = usual.error[category, _is_squarish(box[None])[0]]
    size = size_error / usual_size_error
    angle = turn / max(usual_turn, _HARMLESS_TURN * box[3] / box[2])
    misfit = (max(size, angle) / _HALF_SUSPECT) ** 4
    return float(misfit / (1 + misfit) * sureness[best]), "turned" if angle > size else "loose", best
