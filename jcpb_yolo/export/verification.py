"""Checking an export against the PyTorch model that it came from."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from jcpb_yolo.detect.detector import Detector
from jcpb_yolo.detect.request import SceneRequest
from jcpb_yolo.detections import Detections
from jcpb_yolo.geometry import rotated_iou
from jcpb_yolo.imagery.scenes import Scene

_COMPARED_CELLS = 20  # per image, the highest-scoring
_SHARE_OF_REGIONS = 0.9  # at a tie, rounding gives a two-stage model another proposal or neighbour
_SAME_BOX_IOU = 0.99


@dataclass
class Difference:
    pixels: float = 0.0  # the farthest that a corner moved, given the same input
    score: float = 0.0
    boxes: int = 0  # that predict gives, on whichever side has more
    same_boxes: int = 0
    share: float = 1.0  # of the compared cells that `pixels` and `score` hold for

    def __str__(self) -> str:
        text = f"on the same input, corners differ by at most {self.pixels:.3g} px and scores by {self.score:.2g}"
        if self.share < 1:
            text += f" for {self.share:.0%} of the regions"
        if not self.boxes:
            return f"{text}; predict finds no boxes to compare"
        return f"{text}; in predict, {self.same_boxes} of {self.boxes} boxes match at IoU {_SAME_BOX_IOU}"

    def add_outputs(self, reference: Detector, exported: Detector, batch: np.ndarray, in_order: bool) -> None:
        """`in_order` says that both give the same cell at the same index; proposals with tied scores may swap."""
        self.share = 1.0 if in_order else _SHARE_OF_REGIONS
        rows = 5 + len(reference.network.names)  # without a heading
        for expected, output in zip(reference.network(batch), exported.network(batch), strict=True):
            if exported.network.gives_final_boxes:
                ours = reference.selection.select(expected, reference.network.gives_final_boxes)
                ours, theirs = _paired_boxes(ours, exported.selection.select(output, True))
            else:  # cell by cell, which also tests a model that finds nothing here
                ours, theirs = _paired_cells(expected[:rows], output[:rows], in_order)
            moves = np.linalg.norm(ours.corners[:, :, None] - theirs.corners[:, None], axis=-1)
            if len(ours):
                self.pixels = max(float(np.quantile(moves.min(-1).max(-1), self.share)), self.pixels)
                self.score = max(float(np.quantile(np.abs(ours.scores - theirs.scores), self.share)), self.score)

    def add_predictions(self, reference: Detector, exported: Detector, scenes: Iterable[Scene]) -> None:
        """What a user will see: each side scales, pads and tiles as its predict does."""
        for scene in scenes:
            ours, theirs = (
                next(side.run([SceneRequest(scene, "")], overlap=False)).detections for side in (reference, exported)
            )
            self.boxes += max(len(ours), len(theirs))
            self.same_boxes += int((_same_class_iou(ours, theirs).max(1, initial=0) >= _SAME_BOX_IOU).sum())


def _same_class_iou(ours: Detections, theirs: Detections) -> np.ndarray:
    return rotated_iou(ours.boxes, theirs.boxes) * (ours.classes[:, None] == theirs.classes)


def _paired_boxes(ours: Detections, theirs: Detections) -> tuple[Detections, Detections]:
    iou = _same_class_iou(ours, theirs)
    if not iou.size:
        return ours[:0], theirs[:0]
    is_paired = iou.max(1) > 0.5
    return ours[is_paired], theirs[iou.argmax(1)[is_paired]]


def _paired_cells(expected: np.ndarray, output: np.ndarray, in_order: bool) -> tuple[Detections, Detections]:
    cells = expected[4:-1].max(0).argsort()[-_COMPARED_CELLS:]
    twins = cells if in_order else np.abs(expected[:, cells, None] - output[:, None]).sum(0).argmin(1)
    return _detections(expected[:, cells]), _detections(output[:, twins])


def _detections(columns: np.ndarray) -> Detections:
    return Detections(columns[[0, 1, 2, 3, -1]].T, columns[4:-1].max(0), columns[4:-1].argmax(0))
