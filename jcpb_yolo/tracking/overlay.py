"""Drawing marks, their counts, and trails."""

from collections import defaultdict

import cv2
import numpy as np
import shapely

from jcpb_yolo.geometry.boxes import projected
from jcpb_yolo.imagery.drawing import colour, draw_label
from jcpb_yolo.tracking.counting import TrafficCounter
from jcpb_yolo.tracking.marks import Mark

_COLOURS = {"line": (255, 255, 255), "zone": (255, 220, 120)}
_WARNING_COLOUR = (60, 60, 230)
_TRAIL_POINTS = 12


class Pen:
    """Draws on `image` what lies in the pixels of the frame that was drawn on. `matrix` leads from those to it."""

    def __init__(self, image: np.ndarray, matrix: np.ndarray) -> None:
        self.image = image
        self._matrix = matrix
        self._width = max(round(max(image.shape) / 700), 1)
        self.text_size = 11 + 4 * self._width

    def stroke(self, points: np.ndarray, shade: tuple[int, int, int]) -> None:
        outline = projected(self._matrix, points).clip(-1e6, 1e6).round().astype(np.int32)
        cv2.polylines(self.image, [outline], False, shade, self._width, cv2.LINE_AA)

    def mark(self, mark: Mark, text: str) -> None:
        for part in shapely.get_parts(mark.border):
            self.stroke(shapely.get_coordinates(part), _COLOURS[mark.kind])
        place = projected(self._matrix, shapely.get_coordinates(mark.shape)[0])
        draw_label(self.image, text, _COLOURS[mark.kind], self.text_size, place)


def draw_counts(image: np.ndarray, counter: TrafficCounter) -> None:
    pen = Pen(image, np.linalg.inv(counter.pose))
    if counter.is_lost:
        draw_label(image, "Not counted: the ground is lost", _WARNING_COLOUR, pen.text_size, np.zeros(2))
        return
    trails = defaultdict(list)
    for _, ids, places in list(counter.trails)[:: -(len(counter.trails) // _TRAIL_POINTS + 1)]:
        for track, place in zip(ids[ids > 0].tolist(), places[ids > 0].tolist(), strict=True):
            trails[track].append(place)
    for track, points in trails.items():
        pen.stroke(np.array(points), colour(track))
    for mark in counter.marks:
        counts = ", ".join(f"{action} {counter.tally[mark, action]}" for action in sorted(mark.actions))
        pen.mark(mark, f"{mark.name}: {counts}")
