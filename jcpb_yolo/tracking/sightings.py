"""A frame's boxes with what else shows of each object: its colour, and whether the frame's edge cuts it."""

import math
from dataclasses import dataclass

import numpy as np

from jcpb_yolo.detections import Detections
from jcpb_yolo.geometry.boxes import turned
from jcpb_yolo.imagery.windows import Size
from jcpb_yolo.tracking.columns import Columns

_EDGE = 2  # px; a box this near the frame's edge may be cut by it
_LEAST_SLANT = 0.2  # an edge that an axis meets at less than this sine takes nothing off along it
_SPOTS = np.array([(along, across) for along in (-0.35, -0.18, 0, 0.18, 0.35) for across in (-0.2, 0, 0.2)])
_TO_OPPONENTS = np.array(
    [[1 / 3, 1 / 2, -1 / 4], [1 / 3, 0, 1 / 2], [1 / 3, -1 / 2, -1 / 4]]
)  # brightness and two hues


@dataclass
class Sightings(Columns):
    boxes: np.ndarray
    outward: np.ndarray  # (N, 2) toward the edges that cut it; 0 for a whole box
    colours: np.ndarray

    @classmethod
    def of(cls, found: Detections, image: np.ndarray, size: Size) -> "Sightings":
        """`image` may be a shrunk picture of a frame of this `size`."""
        boxes = found.boxes
        reach = found.corners.max(1) - boxes[:, :2]
        outward = (boxes[:, :2] + reach > np.subtract(size, _EDGE)).astype(float) - (boxes[:, :2] - reach < _EDGE)
        spots = boxes[:, None, :2] + turned(_SPOTS * boxes[:, None, 2:4], boxes[:, 4:])
        x, y = (spots * image.shape[1] / size[0]).astype(int).T
        pixels = image[y.clip(0, image.shape[0] - 1), x.clip(0, image.shape[1] - 1)]
        return cls(boxes, outward, pixels.mean(0) @ _TO_OPPONENTS)

    @property
    def is_whole(self) -> np.ndarray:
        return np.asarray(~self.outward.any(1))


def turn_between(start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """The least turn from one axis to another."""
    return (stop - start + math.pi / 2) % math.pi - math.pi / 2


def whole_centres(boxes: np.ndarray, outward: np.ndarray, sides: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """Where objects with these `sides` and `angles` have their centres, though their `boxes` may be cut.

    A cut box's own centre moves at half the speed, and also when only the camera does.
    """
    is_crosswise = np.abs(turn_between(angles, boxes[:, 4])) > math.pi / 4
    seen = np.where(is_crosswise[:, None], boxes[:, 3:1:-1], boxes[:, 2:4])
    ways = turned(outward, -angles)
    ways = np.sign(ways) * (np.abs(ways) > _LEAST_SLANT)
    return boxes[:, :2] + turned(ways * np.maximum(sides - seen, 0) / 2, angles)
