"""The boxes found in one image, with what is known of each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from jcpb_yolo.geometry import box_corners, canonical, transform_boxes


@dataclass(frozen=True, eq=False)
class Detections:
    """Its fields are indexed together: `detections[detections.scores > 0.5]`."""

    boxes: np.ndarray  # (N, 5): cx, cy, w, h, θ
    scores: np.ndarray  # (N,)
    classes: np.ndarray  # (N,) integers
    ids: np.ndarray | None = None  # (N,) when tracking

    @classmethod
    def empty(cls) -> "Detections":
        return cls(np.empty((0, 5)), np.empty(0), np.empty(0, int))

    @classmethod
    def concatenate(cls, parts: Sequence["Detections"]) -> "Detections":
        """Of parts without ids."""
        columns = zip(*((part.boxes, part.scores, part.classes) for part in [cls.empty(), *parts]), strict=True)
        return cls(*map(np.concatenate, columns))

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
        ids = None if self.ids is None else self.ids[index]
        return Detections(self.boxes[index], self.scores[index], self.classes[index], ids)

    @cached_property
    def corners(self) -> np.ndarray:
        return box_corners(self.boxes)

    @property
    def areas(self) -> np.ndarray:
        return np.abs(self.boxes[:, 2] * self.boxes[:, 3])

    def transformed(self, matrix: np.ndarray) -> "Detections":
        return replace(self, boxes=transform_boxes(self.boxes, matrix)) if len(self) else self

    def scaled(self, gain: float) -> "Detections":
        return replace(self, boxes=self.boxes * (gain, gain, gain, gain, 1))

    def float32_table(self) -> np.ndarray:
        """Rounding to float32 can push an angle out of its range, so the boxes are put back into it."""
        return replace(self, boxes=canonical(self.boxes.astype(np.float32))).table().astype(np.float32)
