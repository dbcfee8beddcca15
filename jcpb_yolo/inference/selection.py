"""From a network's raw output to detections: rows of cx, cy, w, h, θ, score, class, best first."""

from dataclasses import dataclass

import numpy as np

from jcpb_yolo.geometry import rotated_nms
from jcpb_yolo.geometry.merging import merged_boxes


@dataclass
class Selection:
    conf: float
    iou: float
    max_det: int
    classes: list[int] | None = None
    agnostic: bool = False
    every_class: bool = False  # a box counts once for each class that passes `conf`, as scoring wants
    by_shape: bool = False
    merge: bool = False

    def select(self, output: np.ndarray, is_final: bool) -> np.ndarray:
        return self._from_final(output) if is_final else self._from_candidates(output)

    def _from_candidates(self, output: np.ndarray) -> np.ndarray:
        """From one image's (4 + nc + 1, A) output. Low scores go first, so the rest costs little."""
        scores = output[4:-1]
        cells = np.flatnonzero(scores.max(0) > self.conf)
        if not len(cells):
            return np.empty((0, 7))
        if self.every_class:
            classes, among = np.nonzero(scores[:, cells] > self.conf)
            cells = cells[among]
        else:
            classes = scores[:, cells].argmax(0)
        rows = np.column_stack([output[:4, cells].T, output[-1, cells], scores[classes, cells], classes])
        return self.suppress(self._wanted(rows), self.merge)

    def _from_final(self, output: np.ndarray) -> np.ndarray:
        """From one image's (N, 7) output of an NMS-free head, in the engine's order: box, score, class, θ."""
        return self._wanted(output[output[:, 4] > self.conf][:, [0, 1, 2, 3, 6, 4, 5]].astype(np.float64))

    def suppress(self, rows: np.ndarray, merge: bool = False) -> np.ndarray:
        boxes, scores, groups = rows[:, :5], rows[:, 5], rows[:, 6] * (not self.agnostic)
        kept = rotated_nms(boxes, scores, self.iou, groups, self.by_shape)
        if not merge or len(kept) == len(rows):
            return rows[kept]
        return np.column_stack([merged_boxes(boxes, scores, groups, kept, self.iou), rows[kept, 5:]])

    def _wanted(self, rows: np.ndarray) -> np.ndarray:
        rows = rows[np.isfinite(rows).all(1)]
        return rows if self.classes is None else rows[np.isin(rows[:, 6], self.classes)]
