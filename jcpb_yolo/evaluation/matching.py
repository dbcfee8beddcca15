"""Pairing one image's detections with its true objects."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from jcpb_yolo.detections import Detections
from jcpb_yolo.geometry import polygon_area, polygon_overlaps
from jcpb_yolo.geometry.jit import kernel
from jcpb_yolo.labels.annotations import Sample

THRESHOLDS = np.arange(50, 100, 5) / 100
UNMATCHED, IGNORED = -1, -2  # a detection's match is one of these, or its object's index


class Outlines(NamedTuple):
    """Detections as they are scored. Another detector's may be any quadrilaterals."""

    corners: np.ndarray  # (N, 4, 2)
    scores: np.ndarray
    classes: np.ndarray

    @classmethod
    def of(cls, found: Detections) -> "Outlines":
        return cls(found.corners, found.scores, found.classes)

    def take(self, chosen: np.ndarray) -> "Outlines":
        return Outlines(*(column.take(chosen, axis=0) for column in self))


class Pairs(NamedTuple):
    """Every overlapping (detection, object) pair, in detection order."""

    detection: np.ndarray
    truth: np.ndarray
    iou: np.ndarray

    def take(self, chosen: np.ndarray) -> "Pairs":
        return Pairs(*(column[chosen] for column in self))


class ImageMatches:
    """One image's detections, best first, against its labels.

    With `dota`, a detection can only take the object that it overlaps most, as in the DOTA and VOC tools. Otherwise
    it takes the best one still free, as in COCO. A detection of a `difficult` object is neither right nor wrong.
    """

    def __init__(self, sample: Sample, detections: Outlines, dota: bool = False) -> None:
        self.sample = sample
        self.dota = dota
        self.detections = detections = detections.take(np.argsort(-detections.scores, kind="stable"))
        i, j, shared = polygon_overlaps(detections.corners, sample.corners)
        union = polygon_area(detections.corners)[i] + polygon_area(sample.corners)[j] - shared
        self.pairs = Pairs(i, j, shared / union).take(np.argsort(i * len(sample.classes) + j, kind="stable"))

    @cached_property
    def same_class(self) -> np.ndarray:
        return self.detections.classes[self.pairs.detection] == self.sample.classes[self.pairs.truth]

    @cached_property
    def matches(self) -> np.ndarray:
        """(N, thresholds): each detection's object."""
        return self._match(self.pairs.take(self.same_class), THRESHOLDS)

    def across_classes(self, least_score: float, iou: float) -> np.ndarray:
        """(N,): each confident detection's object of any class, for the confusion matrix."""
        confident = self.detections.scores >= least_score
        matches = self._match(self.pairs.take(confident[self.pairs.detection]), np.array([iou]))[:, 0]
        return np.where(confident, matches, IGNORED)

    def _match(self, pairs: Pairs, thresholds: np.ndarray) -> np.ndarray:
        return _greedy(*pairs, self.sample.difficult > 0, len(self.detections.scores), thresholds, self.dota)


@kernel
def _greedy(
    detection: np.ndarray,
    truth: np.ndarray,
    iou: np.ndarray,
    difficult: np.ndarray,
    count: int,
    thresholds: np.ndarray,
    dota: bool,
) -> np.ndarray:
    matches = np.full((count, len(thresholds)), UNMATCHED, np.int32)
    for t, threshold in enumerate(thresholds):
        taken = np.zeros(len(difficult), np.bool_)
        best = -1
        best_rank = 0.0
        for k in range(len(detection)):
            j = truth[k]
            passes = iou[k] > threshold if dota else iou[k] >= threshold and not taken[j]
            rank = iou[k] if dota or difficult[j] else iou[k] + 1  # COCO prefers any object that counts
            if passes and rank > best_rank:
                best, best_rank = j, rank
            if k + 1 == len(detection) or detection[k + 1] != detection[k]:
                if best >= 0 and difficult[best]:
                    matches[detection[k], t] = IGNORED
                elif best >= 0 and not taken[best]:
                    matches[detection[k], t], taken[best] = best, True
                best = -1
                best_rank = 0.0
    return matches
