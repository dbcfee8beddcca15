"""The boxes found in one image, with what is known of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jcpb_yolo.geometry import box_corners, canonical, fit_boxes, transform_boxes
from jcpb_yolo.geometry.headings import front_first, fronts_of, heading_angles, heading_confidences, transform_headings


@dataclass(frozen=True, eq=False)
class Detections:
    """Its fields are indexed together: `detections[detections.scores > 0.5]`."""

    boxes: np.ndarray  # (N, 5): cx, cy, w, h, θ
    scores: np.ndarray  # (N,)
    classes: np.ndarray  # (N,) integers
    ids: np.ndarray | None = None  # (N,) when tracking
    headings: np.ndarray | None = None  # (N, 2) from a model that has them; geometry/headings.py has the form

    @classmethod
    def empty(cls) -> "Detections":
        return cls(np.empty((0, 5)), np.empty(0), np.empty(0, int))

    @classmethod
    def concatenate(cls, parts: Sequence["Detections"]) -> "Detections":
        """Of parts without ids, from one model."""
        columns = zip(*((part.boxes, part.scores, part.classes) for part in [cls.empty(), *parts]), strict=True)
        known = [part.headings for part in parts if part.headings is not None]
        return replace(cls(*map(np.concatenate, columns)), headings=np.concatenate(known) if known else None)

    @classmethod
    def from_table(cls, table: np.ndarray) -> "Detections":
        ids = table[:, 5].astype(int) if table.shape[1] == 8 else None
        return cls(table[:, :5], table[:, -2], table[:, -1].astype(int), ids)

    def table(self) -> np.ndarray:
        """Rows as Ultralytics' results hold them: the box, its id if tracking, its score and its class."""
        ids = [] if self.ids is None else [self.ids]
        return np.column_stack([self.boxes, *ids, self.scores, self.classes])

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, index: np.ndarray | slice | list[int]) -> "Detections":
        ids, headings = (None if values is None else values[index] for values in (self.ids, self.headings))
        return Detections(self.boxes[index], self.scores[index], self.classes[index], ids, headings)

    @cached_property
    def corners(self) -> np.ndarray:
        """Clockwise on screen. Where there is a heading, the first edge is the front."""
        corners = box_corners(self.boxes)
        return corners if self.headings is None else front_first(corners, self.headings)

    @property
    def heading_angles(self) -> np.ndarray:
        return heading_angles(self.boxes, np.zeros((len(self), 2)) if self.headings is None else self.headings)

    @property
    def heading_confidences(self) -> np.ndarray:
        return np.zeros(len(self)) if self.headings is None else heading_confidences(self.boxes, self.headings)

    @property
    def areas(self) -> np.ndarray:
        return np.abs(self.boxes[:, 2] * self.boxes[:, 3])

    def transformed(self, matrix: np.ndarray) -> "Detections":
        if not len(self):
            return self
        headings = None if self.headings is None else transform_headings(self.headings, matrix)
        return replace(self, boxes=transform_boxes(self.boxes, matrix), headings=headings)

    def with_corners(self, corners: np.ndarray) -> "Detections":
        """With its `corners` moved by any map, which may skew them."""
        if not len(self):
            return self
        headings = None if self.headings is None else fronts_of(corners) * self.heading_confidences[:, None]
        return replace(self, boxes=fit_boxes(corners), headings=headings)

    def scaled(self, gain: float) -> "Detections":
        return replace(self, boxes=self.boxes * (gain, gain, gain, gain, 1))

    def float32_table(self) -> np.ndarray:
        """Rounding to float32 can push an angle out of its range, so the boxes are put back into it."""
        return replace(self, boxes=canonical(self.boxes.astype(np.float32))).table().astype(np.float32)
