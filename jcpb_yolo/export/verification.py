"""Checking an export against the PyTorch model that it came from."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from jcpb_yolo.geometry import box_corners, rotated_iou
from jcpb_yolo.imagery.scenes import Scene
from jcpb_yolo.inference.detector import Detector, Job

_COMPARED_CELLS = 20  # per image, the highest-scoring
_SAME_BOX_IOU = 0.99


@dataclass
class Difference:
    pixels: float = 0.0  # the farthest that a corner moved, given the same input
    score: float = 0.0
    boxes: int = 0  # that predict gives, on whichever side has more
    same_boxes: int = 0

    def __str__(self) -> str:
        text = f"on the same input, corners differ by at most {self.pixels:.3g} px and scores by {self.score:.2g}"
        if not self.boxes:
            return f"{text}; predict finds no boxes to compare"
        return f"{text}; in predict, {self.same_boxes} of {self.boxes} boxes match at IoU {_SAME_BOX_IOU}"

    def add_outputs(self, reference: Detector, exported: Detector, batch: np.ndarray, in_order: bool) -> None:
        """`in_order` says that both give the same cell at the same index; proposals with tied scores may swap."""
        for expected, output in zip(reference.network(batch), exported.network(batch), strict=True):
            if exported.network.gives_final_boxes:
                ours = reference.selection.select(expected, reference.network.gives_final_boxes)
                ours, theirs = _paired_boxes(ours, exported.selection.select(output, True))
            else:  # cell by cell, which also tests a model that finds nothing here
                ours, theirs = _paired_cells(expected, output, in_order)
            moves = np.linalg.norm(box_corners(ours[:, :5])[:, :, None] - box_corners(theirs[:, :5])[:, None], axis=-1)
            self.pixels = float(np.max(moves.min(-1), initial=self.pixels))
            self.score = float(np.max(np.abs(ours[:, 5] - theirs[:, 5]), initial=self.score))

    def add_predictions(self, reference: Detector, exported: Detector, scenes: Iterable[Scene]) -> None:
        """What a user will see: each side scales, pads and tiles as its predict does."""
        for scene in scenes:
            ours, theirs = (
                next(side.run([Job(scene, "")], overlap=False)).detections for side in (reference, exported)
            )
            self.boxes += max(len(ours), len(theirs))
            self.same_boxes += int((_same_class_iou(ours, theirs).max(1, initial=0) >= _SAME_BOX_IOU).sum())


def _same_class_iou(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    return rotated_iou(ours[:, :5], theirs[:, :5]) * (ours[:, None, 6] == theirs[:, 6])


def _paired_boxes(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    iou = _same_class_iou(ours, theirs)
    if not iou.size:
        return ours[:0], theirs[:0]
    is_paired = iou.max(1) > 0.5
    return ours[is_paired], theirs[iou.argmax(1)[is_paired]]


def _paired_cells(expected: np.ndarray, output: np.ndarray, in_order: bool) -> tuple[np.ndarray, np.ndarray]:
    cells = expected[4:-1].max(0).argsort()[-_COMPARED_CELLS:]
    twins = cells if in_order else np.abs(expected[:, cells, None] - output[:, None]).sum(0).argmin(1)
    return _rows(expected[:, cells]), _rows(output[:, twins])


def _rows(columns: np.ndarray) -> np.ndarray:
    return np.column_stack([columns[[0, 1, 2, 3, -1]].T, columns[4:-1].max(0)])
