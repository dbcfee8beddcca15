"""A whole split's figures, per class."""

from dataclasses import dataclass

import numpy as np

from jcpb_yolo.evaluation.average_precision import AVERAGE_PRECISION, best_precision_at, precision_recall
from jcpb_yolo.evaluation.matching import IGNORED, THRESHOLDS, ImageMatches
from jcpb_yolo.files import Document
from jcpb_yolo.geometry import angle_error, fit_boxes

CURVE_POINTS = np.linspace(0, 1, 1000)
AP75_INDEX = 5  # in THRESHOLDS


@dataclass
class ClassScore:
    index: int
    images: int
    objects: int
    ap: np.ndarray  # at each of THRESHOLDS
    angle_errors: np.ndarray  # degrees, of the detections that are right at IoU 0.5
    best_conf: float  # the threshold with the highest F1 at IoU 0.5
    precision_by_conf: np.ndarray  # at CURVE_POINTS
    recall_by_conf: np.ndarray
    precision_by_recall: np.ndarray


def score_classes(images: list[ImageMatches], protocol: str = "coco") -> list[ClassScore]:
    """The score of each class that has objects other than difficult ones."""
    scores = np.concatenate([image.detections.scores for image in images])
    order = np.argsort(-scores, kind="stable")
    classes = np.concatenate([image.detections.classes for image in images])[order]
    matches = np.concatenate([image.matches for image in images])[order]
    errors = np.concatenate([angle_errors(image) for image in images])[order]
    counted = [image.sample.classes[image.sample.difficult == 0] for image in images]
    object_counts = np.bincount(np.concatenate(counted))
    image_counts = np.bincount(np.concatenate([np.unique(found) for found in counted]))

    results = []
    for index in np.flatnonzero(object_counts).tolist():
        own = np.flatnonzero(classes == index)
        total = int(object_counts[index])
        curves = [precision_recall(column[column != IGNORED] >= 0, total) for column in matches[own].T]
        precision, recall = curves[0]
        ranked_scores = scores[order[own]][matches[own, 0] != IGNORED]
        kept = np.searchsorted(-ranked_scores, -CURVE_POINTS, side="right")  # detections at or above each point
        f1 = 2 * precision * recall / np.maximum(precision + recall, 1e-12)
        results.append(
            ClassScore(
                index=index,
                images=int(image_counts[index]),
                objects=total,
                ap=np.array([AVERAGE_PRECISION[protocol](*curve) for curve in curves]),
                angle_errors=errors[own][(matches[own, 0] >= 0) & ~np.isnan(errors[own])],
                best_conf=float(ranked_scores[f1.argmax()]) if len(f1) else 0.0,
                precision_by_conf=np.append(float(len(precision) > 0), precision)[kept],
                recall_by_conf=np.append(0.0, recall)[kept],
                precision_by_recall=best_precision_at(CURVE_POINTS, precision, recall),
            )
        )
    return results


def angle_errors(image: ImageMatches) -> np.ndarray:
    """Degrees for each detection that is right at IoU 0.5, and NaN for the rest and for upright labels."""
    truth = image.matches[:, 0]
    right = truth >= 0
    errors = np.full(len(truth), np.nan)
    if right.any() and not image.sample.has_upright:
        predicted = fit_boxes(image.detections.corners[right])
        errors[right] = np.degrees(angle_error(predicted, image.sample.boxes[truth[right]]))
    return errors


def figures(classes: list[ClassScore]) -> Document:
    """AP as the mean over `classes`, from 0 to 1, and the mean angle error in degrees; None if nothing matched."""
    ap = np.mean([score.ap for score in classes], 0) if classes else np.zeros(len(THRESHOLDS))
    errors = np.concatenate([np.empty(0), *(score.angle_errors for score in classes)])
    return {
        "AP50": float(ap[0]),
        "AP75": float(ap[AP75_INDEX]),
        "mAP": float(ap.mean()),
        "angle_error": float(errors.mean()) if len(errors) else None,
        "objects": sum(score.objects for score in classes),
    }


def confusion_matrix(images: list[ImageMatches], class_count: int, least_score: float, iou: float = 0.5) -> np.ndarray:
    """Counts by [predicted, true] class; the last row and column are background."""
    matrix = np.zeros((class_count + 1, class_count + 1))
    for image in images:
        truth = image.across_classes(least_score, iou)
        true_classes = np.append(image.sample.classes, class_count)  # UNMATCHED, -1, picks background
        counted = truth != IGNORED
        np.add.at(matrix, (image.detections.classes[counted], true_classes[truth[counted]]), 1)
        missed = image.sample.difficult == 0
        missed[truth[truth >= 0]] = False
        np.add.at(matrix[class_count], image.sample.classes[missed], 1)
    return matrix
