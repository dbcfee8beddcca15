"""From a network's output to detections, best first."""

from dataclasses import dataclass, replace

import numpy as np

from jcpb_yolo.detections import Detections
from jcpb_yolo.geometry import rotated_nms
from jcpb_yolo.geometry.merging import as_vectors, from_vectors, merged_boxes, merged_values

_BOX = [0, 1, 2, 3, -1]  # in both of Ultralytics' layouts, the angle comes last; only a heading follows it
_FINAL_COLUMNS = 7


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
    class_conf: np.ndarray | None = None  # each class's own threshold, from `conf` up
    has_front: np.ndarray | None = None  # by class, if the network gives headings

    def select(self, output: np.ndarray, is_final: bool) -> Detections:
        return self._from_final(output) if is_final else self._from_candidates(output)

    def _from_candidates(self, output: np.ndarray) -> Detections:
        """From one image's (4 + classes + 1, cells) output. Low scores go first, so the rest costs little."""
        output, headings = (output, None) if self.has_front is None else (output[:-2], output[-2:].T)
        scores = output[4:-1]
        cells = np.flatnonzero(scores.max(0) > self.conf)
        if not len(cells):
            return self._with_headings(Detections.empty(), headings, cells)
        if self.every_class:
            classes, among = np.nonzero(scores[:, cells] > self.conf)
            cells = cells[among]
        else:
            classes = scores[:, cells].argmax(0)
        boxes = output[:, cells][_BOX].T.astype(np.float64)
        found = Detections(boxes, scores[classes, cells].astype(np.float64), classes)
        return self.suppress(self._wanted(self._with_headings(found, headings, cells)), self.merge)

    def _from_final(self, output: np.ndarray) -> Detections:
        """From one image's rows of cx, cy, w, h, score, class, θ."""
        passing = np.flatnonzero(output[:, 4] > self.conf)
        rows = output[passing, :_FINAL_COLUMNS].astype(np.float64)
        found = Detections(rows[:, _BOX], rows[:, 4], rows[:, 5].astype(int))
        return self._wanted(self._with_headings(found, output[:, _FINAL_COLUMNS:], passing))

    def _with_headings(self, found: Detections, headings: np.ndarray | None, chosen: np.ndarray) -> Detections:
        if headings is None or self.has_front is None:
            return found
        return replace(found, headings=headings[chosen].astype(np.float64) * self.has_front[found.classes, None])

    def suppress(self, found: Detections, merge: bool = False) -> Detections:
        groups = found.classes * float(not self.agnostic)
        kept = rotated_nms(found.boxes, found.scores, self.iou, groups, self.by_shape)
        if not merge or len(kept) == len(found):
            return found[kept]
        votes = found.boxes, found.scores, groups, kept, self.iou
        if found.headings is None:
            return replace(found[kept], boxes=merged_boxes(*votes))
        means = merged_values(np.column_stack([as_vectors(found.boxes), found.headings]), *votes)
        merged = replace(found[kept], boxes=from_vectors(means[:, :-2]))
        return self._with_headings(merged, means[:, -2:], np.arange(len(kept)))

    def _wanted(self, found: Detections) -> Detections:
        is_wanted = np.isfinite(found.boxes).all(1) & np.isfinite(found.scores)
        if self.classes is not None:
            is_wanted &= np.isin(found.classes, self.classes)
        if self.class_conf is not None:
            is_wanted &= found.scores > self.class_conf[found.classes]
        return found[is_wanted]
