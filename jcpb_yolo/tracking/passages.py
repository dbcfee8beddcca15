"""Objects against lines and zones, frame by frame."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from jcpb_yolo.tracking.columns import Columns
from jcpb_yolo.tracking.marks import Mark

JITTER = 0.25  # of an object's width; a box's centre moves less than that while the object stands


class Passage(NamedTuple):
    mark: Mark
    action: str  # of a line: up, down, left or right; of a zone: enter or exit, or appear or vanish inside it
    start: float  # it happened between these times
    stop: float


@dataclass
class Anchors(Columns):
    """Each object's last place that was clear of each mark. So one that waits on a line counts once."""

    places: np.ndarray  # (N, marks, 2)
    times: np.ndarray  # (N, marks)
    is_inside: np.ndarray


class Gates:
    def __init__(self, marks: list[Mark]) -> None:
        self.marks = marks
        self._segments = [_segments(mark.border) for mark in marks]
        # A lane may be hardly wider than what drives in it.
        self._most_margins = [mark.shape.area / mark.shape.length / 2 or np.inf for mark in marks]
        shapely.prepare([mark.shape for mark in marks])

    def anchors_at(self, places: np.ndarray, times: np.ndarray) -> Anchors:
        count = len(self.marks)
        is_inside = np.zeros((len(places), count), bool)
        for index, mark in enumerate(self.marks):
            is_inside[:, index] = mark.kind == "zone" and shapely.contains_xy(mark.shape, *places.T)
        return Anchors(places[:, None].repeat(count, 1), times[:, None].repeat(count, 1), is_inside)

    def move(
        self, anchors: Anchors, rows: np.ndarray, places: np.ndarray, time: float, margins: np.ndarray
    ) -> list[tuple[int, Passage]]:
        """Move those `rows` to `places`, for each mark that they are a margin clear of."""
        passages = []
        for index, (mark, segments) in enumerate(zip(self.marks, self._segments, strict=True)):
            is_clear = _distances(places, segments) >= np.minimum(margins, self._most_margins[index])
            own = rows[is_clear]
            reached = places[is_clear]
            if mark.kind == "line":
                changes = _net_crossings(anchors.places[own, index], reached, segments)
            else:
                is_inside = shapely.contains_xy(mark.shape, *reached.T)
                changes = is_inside.astype(int) - anchors.is_inside[own, index]
                anchors.is_inside[own, index] = is_inside
            for row, change in zip(own[changes != 0].tolist(), changes[changes != 0], strict=True):
                passages.append((row, Passage(mark, mark.actions[int(change < 0)], anchors.times[row, index], time)))
            anchors.places[own, index] = reached
            anchors.times[own, index] = time
        return passages


def _segments(lines: shapely.Geometry) -> np.ndarray:
    """(2, K, 2): their starts, and their ends."""
    parts = [shapely.get_coordinates(part) for part in shapely.get_parts(lines)]
    return np.concatenate([np.stack([points[:-1], points[1:]]) for points in parts], 1)


def _distances(places: np.ndarray, segments: np.ndarray) -> np.ndarray:
    start, stop = segments @ (1, 1j)
    along = stop - start
    offsets = (places @ (1, 1j))[:, None] - start
    shares = ((offsets * along.conj()).real / (np.abs(along) ** 2 + 1e-12)).clip(0, 1)
    return np.abs(offsets - shares * along).min(1)


def _net_crossings(starts: np.ndarray, stops: np.ndarray, segments: np.ndarray) -> np.ndarray:
    """How often each step passes to the right of a line, less how often to its left."""

    def is_right(a: np.ndarray, b: np.ndarray, point: np.ndarray) -> np.ndarray:
        return ((b - a).conj() * (point - a)).imag > 0

    a, b = segments @ (1, 1j)
    start = (starts @ (1, 1j))[:, None]
    stop = (stops @ (1, 1j))[:, None]
    is_between = is_right(start, stop, a) != is_right(start, stop, b)
    return (is_between * (is_right(a, b, stop).astype(int) - is_right(a, b, start))).sum(1)
