"""Why it missed: the kinds of error at IoU 0.5, what each costs, and AP over slices of the objects."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jcpb_yolo.evaluation.average_precision import AVERAGE_PRECISION, precision_recall
from jcpb_yolo.evaluation.matching import IGNORED, THRESHOLDS, UNMATCHED
from jcpb_yolo.evaluation.scorecard import Scorecard
from jcpb_yolo.evaluation.scores import AP75_INDEX
from jcpb_yolo.files import Document
from jcpb_yolo.geometry import angle_error, fit_boxes, rotated_iou

KINDS = {
    "missed": "No detection comes near the object.",
    "low score": "The box is right, but its score is under the class's best threshold.",
    "wrong class": "The box fits an object of another class.",
    "wrong angle": "The box would fit if it were turned to the object's angle.",
    "poor fit": "The box overlaps its object by 0.1 to 0.5, and turning it would not do.",
    "duplicate": "The box fits an object that a better detection already took.",
    "background": "There is no such object here, or it has no label.",
}
_FIXABLE = ("wrong class", "wrong angle", "poor fit")
_FIT_IOU, _NEAR_IOU = 0.5, 0.1
_SLICES: dict[str, tuple[Callable[[np.ndarray], np.ndarray], list[float]]] = {
    "Size (square root of the area, px)": (lambda b: np.sqrt(b[:, 2] * b[:, 3]), [0, 8, 16, 32, 64, 128, 256, np.inf]),
    "Aspect ratio": (lambda b: b[:, 2] / np.maximum(b[:, 3], 1e-9), [1, 1.1, 1.5, 2, 3, 5, 8, np.inf]),
    "True angle (degrees; the first and last rows meet at the boundary)": (
        lambda b: np.degrees(b[:, 4]),
        list(range(-90, 91, 15)),
    ),
}


class Case(NamedTuple):
    image: int
    detection: int  # index over the whole split, or -1
    truth: int  # the same


@dataclass
class ErrorKind:
    name: str
    count: int
    confident: int  # of them, how many a user meets at the best thresholds
    cost: float  # the AP50 gained by fixing only these
    worst: list[Case]
    class_costs: list[float]  # each scored class's part of that


class Diagnosis:
    """The split's detections and objects as flat arrays, with each detection's verdict."""

    def __init__(self, card: Scorecard) -> None:
        self.card = card
        images = card.images
        samples = [image.sample for image in images]
        found = [image.detections for image in images]
        self.corners, self.scores, self.classes = (np.concatenate(column) for column in zip(*found, strict=True))
        self.boxes = fit_boxes(self.corners)
        self.true_corners, self.true_boxes, self.true_classes, difficult = (
            np.concatenate([getattr(sample, key) for sample in samples])
            for key in ("corners", "boxes", "classes", "difficult")
        )
        self.counted = difficult == 0
        counts = [len(d.scores) for d in found]
        true_counts = [len(sample.classes) for sample in samples]
        self.image_of, self.true_image_of = (np.repeat(np.arange(len(images)), c) for c in (counts, true_counts))
        starts, true_starts = (np.cumsum(c) - c for c in (counts, true_counts))
        local = np.concatenate([image.matches for image in images])
        self.matches = np.where(local >= 0, local + true_starts[self.image_of, None], local)

        detection = np.concatenate([image.pairs.detection + starts[i] for i, image in enumerate(images)])
        truth = np.concatenate([image.pairs.truth + true_starts[i] for i, image in enumerate(images)])
        iou = np.concatenate([image.pairs.iou for image in images])
        self._judge(*(column[self.counted[truth]] for column in (detection, truth, iou)))

    def _judge(self, detection: np.ndarray, truth: np.ndarray, iou: np.ndarray) -> None:
        match = self.matches[:, 0]
        self.kind = np.where(match == UNMATCHED, "background", "").astype(object)
        self.target = match.clip(-1)
        same = self.classes[detection] == self.true_classes[truth]
        turned = np.column_stack([self.boxes[detection, :4], self.true_boxes[truth, 4]])
        fits_if_turned = rotated_iou(turned, self.true_boxes[truth], aligned=True) >= _FIT_IOU
        for kind, applies in (  # a later kind overrules an earlier one
            ("poor fit", same & (iou >= _NEAR_IOU)),
            ("wrong angle", same & fits_if_turned),
            ("wrong class", ~same & (iou >= _FIT_IOU)),
            ("duplicate", same & (iou >= _FIT_IOU)),
        ):
            chosen = np.flatnonzero(applies & (match[detection] == UNMATCHED))
            chosen = chosen[np.argsort(iou[chosen])]  # the best overlap is written last
            self.kind[detection[chosen]] = kind
            self.target[detection[chosen]] = truth[chosen]

        self.threshold = np.zeros(len(self.card.names))
        self.threshold[[score.index for score in self.card.classes]] = [score.best_conf for score in self.card.classes]
        self.kind[(match >= 0) & (self.scores < self.threshold[self.classes])] = "low score"
        self.missed = self.counted.copy()
        self.missed[self.target[self.target >= 0]] = False

    def error_kinds(self, most_cases: int) -> list[ErrorKind]:
        scored = [score.index for score in self.card.classes]
        baseline = self._class_aps(self.matches[:, 0], self.scores, self.classes, self.counted, scored)
        kinds = []
        for name in KINDS:
            costs = ((self._aps_without(name, scored) - baseline) / max(len(scored), 1)).tolist()
            if name == "missed":
                objects = np.flatnonzero(self.missed)
                largest = objects[np.argsort(-self.true_boxes[objects, 2:4].prod(1))[:most_cases]]
                cases = [Case(self.true_image_of[j], -1, j) for j in largest]
                kinds.append(ErrorKind(name, len(objects), len(objects), sum(costs), cases, costs))
                continue
            own = np.flatnonzero(self.kind == name)
            is_low = name == "low score"
            worst = own[np.argsort(self.scores[own] * (1 if is_low else -1))[:most_cases]]
            confident = len(own) if is_low else int((self.scores[own] >= self.threshold[self.classes[own]]).sum())
            cases = [Case(self.image_of[i], i, self.target[i]) for i in worst]
            kinds.append(ErrorKind(name, len(own), confident, sum(costs), cases, costs))
        return sorted(kinds, key=lambda kind: -kind.cost)

    def _aps_without(self, kind: str, scored: list[int]) -> np.ndarray:
        """Each class's AP50 had this kind of error not been made, as TIDE defines it; a low score moves to the top."""
        match = self.matches[:, 0].copy()
        scores = self.scores.astype(float)
        classes = self.classes.copy()
        own = np.flatnonzero(self.kind == kind)
        if kind == "low score":
            scores[own] = np.inf
        else:
            match[own] = IGNORED
        if kind in _FIXABLE:
            own = own[np.argsort(-scores[own], kind="stable")]
            own = own[~np.isin(self.target[own], match)]
            best = own[np.unique(self.target[own], return_index=True)[1]]
            match[best] = self.target[best]
            classes[best] = self.true_classes[self.target[best]]
        counted = self.counted & ~self.missed if kind == "missed" else self.counted
        return self._class_aps(match, scores, classes, counted, scored)

    def _mean_ap(self, match: np.ndarray, counted: np.ndarray) -> float:
        present = np.unique(self.true_classes[counted]).tolist()
        return float(self._class_aps(match, self.scores, self.classes, counted, present).mean())

    def _class_aps(
        self, match: np.ndarray, scores: np.ndarray, classes: np.ndarray, counted: np.ndarray, scored: list[int]
    ) -> np.ndarray:
        totals = np.bincount(self.true_classes[counted], minlength=len(self.card.names))
        order = np.flatnonzero(match != IGNORED)
        order = order[np.argsort(-scores[order], kind="stable")]
        average = AVERAGE_PRECISION[self.card.protocol]
        values = []
        for index in scored:
            curve = precision_recall(match[order[classes[order] == index]] >= 0, totals[index])
            values.append(average(*curve) if totals[index] else 1.0)  # nothing left to find
        return np.array(values)

    def slices(self) -> dict[str, list[Document]]:
        """AP by size, aspect ratio and angle. As in COCO, a false detection counts in the slice of its own box."""
        tables = {}
        has_angles = not any(image.sample.has_upright for image in self.card.images)
        for title, (measure, edges) in _SLICES.items():
            own, true = (np.digitize(measure(boxes), edges[1:-1]) for boxes in (self.boxes, self.true_boxes))
            slice_of = np.where(self.matches >= 0, np.append(true, 0)[self.matches.clip(-1)], own[:, None])
            rows = []
            for index in np.unique(true[self.counted]):
                counted = self.counted & (true == index)
                matches = np.where(slice_of == index, self.matches, IGNORED)
                ap = [self._mean_ap(matches[:, t], counted) for t in range(len(THRESHOLDS))]
                right = (matches[:, 0] >= 0) & has_angles
                errors = np.degrees(angle_error(self.boxes[right], self.true_boxes[matches[right, 0]]))
                low, high = edges[index : index + 2]
                rows.append(
                    {
                        "range": f"{low:g} and over" if high == np.inf else f"{low:g} to {high:g}",
                        "objects": int(counted.sum()),
                        "AP50": ap[0],
                        "AP75": ap[AP75_INDEX],
                        "mAP": float(np.mean(ap)),
                        "angle_error": float(errors.mean()) if len(errors) else None,
                    }
                )
            tables[title] = rows
        return tables
