"""The labels of one training view."""

from typing import NamedTuple

import numpy as np

from jcpb_yolo.geometry import box_corners, crop_boxes, fit_boxes, transform_boxes
from jcpb_yolo.geometry.headings import transform_headings
from jcpb_yolo.labels.annotations import SLIVER, Sample

LEAST_VISIBLE = 0.3  # a smaller part of an object is a sliver
_THINNEST = 1.0  # px
_SLACK_OF_CUT = 0.5


class Objects(NamedTuple):
    boxes: np.ndarray  # (N, 5)
    classes: np.ndarray  # (N,)
    ignored: np.ndarray  # (M, 5) slivers: neither target nor background
    headings: np.ndarray | None = None  # (N, 2), if the model learns them
    slack: np.ndarray | None = None  # (N,) if the dataset has upright labels; as `Sample.slack`

    def only(self, is_kept: np.ndarray) -> "Objects":
        """These targets, without the slivers."""
        headings, slack = (None if values is None else values[is_kept] for values in (self.headings, self.slack))
        return Objects(self.boxes[is_kept], self.classes[is_kept], self.ignored[:0], headings, slack)


class Example(NamedTuple):
    image: np.ndarray  # (H, W, channels)
    objects: Objects
    name: str


def objects_in(
    sample: Sample, matrix: np.ndarray, window: tuple[float, float, float, float], has_front: tuple[bool, ...] = ()
) -> Objects:
    """The sample's objects after `matrix`, cut to `window`. A cut box keeps its angle."""
    linear = matrix[:2, :2]
    if abs(linear[:, 0] @ linear[:, 1]) < 1e-3 * (linear**2).sum():
        boxes = transform_boxes(sample.boxes, matrix)
    else:  # sheared
        boxes = fit_boxes(box_corners(sample.boxes) @ linear.T + matrix[:2, 2])
    boxes, visible = crop_boxes(boxes, window)
    is_target = (visible >= LEAST_VISIBLE) & (boxes[:, 3] >= _THINNEST) & (sample.difficult != SLIVER)
    classes = sample.classes[is_target]
    headings = None
    if has_front:
        headings = transform_headings(sample.fronts[is_target], matrix) * np.take(has_front, classes)[:, None]
    slack = None
    if sample.upright is not None:  # what is left of a cut label no longer bounds what is left of its object
        slack = (sample.slack + np.where(sample.upright, _SLACK_OF_CUT * (1 - visible), 0))[is_target]
    return Objects(boxes[is_target], classes, boxes[~is_target & (visible > 0)], headings, slack)


def joined(parts: list[Objects]) -> Objects:
    columns = zip(*parts, strict=True)
    return Objects._make(None if column[0] is None else np.concatenate(column) for column in columns)
