"""One object's way over the ground: its measures, and the lines and zones that it passes."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import shapely

from jcpb_yolo.tracking.marks import Mark

JITTER = 0.25  # of an object's width; a box's centre moves less than that while the object stands


class Event(NamedTuple):
    time: float
    mark: Mark
    action: str  # of a line: up, down, left or right; of a zone: enter or exit, or appear or vanish inside it


class Measures(NamedTuple):
    path_length: float
    speed: float | None  # per second, stops included
    direction: float | None  # from the first place to the last, in degrees clockwise from north
    length: float
    width: float


@dataclass
class Passage:
    """An object and one mark. It changes sides only once it is clear of the mark, so waiting there counts once."""

    mark: Mark
    anchor: np.ndarray  # the last place that was clear of it
    anchor_time: float
    is_inside: bool = False

    def move(self, point: np.ndarray, time: float, is_clear: bool) -> Event | None:
        if not is_clear:
            return None
        action = self._action(point)
        middle = (self.anchor_time + time) / 2
        self.anchor = point
        self.anchor_time = time
        return Event(middle, self.mark, action) if action else None

    def _action(self, point: np.ndarray) -> str:
        if self.mark.kind == "line":
            return _crossing(self.anchor, point, self.mark.shape)
        was_inside = self.is_inside
        self.is_inside = bool(shapely.contains_xy(self.mark.shape, *point))
        return "" if was_inside == self.is_inside else "enter" if self.is_inside else "exit"


@dataclass
class Trajectory:
    category: int = 0
    times: list[float] = field(default_factory=list)
    points: list[np.ndarray] = field(default_factory=list)  # in the pixels of the frame that was drawn on
    on_ground: list[np.ndarray] = field(default_factory=list)  # east, north, length, width, and 1 if wholly in view
    passages: list[Passage] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    margin: float = 0.0  # its jitter, in those pixels

    def start(self, marks: list[Mark]) -> None:
        point, time = self.points[0], self.times[0]
        for mark in marks:
            is_inside = mark.kind == "zone" and bool(shapely.contains_xy(mark.shape, *point))
            self.passages.append(Passage(mark, point, time, is_inside))
            if is_inside:
                self.events.append(Event(time, mark, "appear"))

    def advance(self, are_clear: list[bool]) -> list[Event]:
        """The events of its latest step, given which marks it is clear of."""
        point, time = self.points[-1], self.times[-1]
        moves = [own.move(point, time, is_clear) for own, is_clear in zip(self.passages, are_clear, strict=True)]
        self.events += (events := [event for event in moves if event])
        return events

    def end(self) -> None:
        """Its last place counts however near a mark it is, unless it hardly moved."""
        self.advance([math.dist(passage.anchor, self.points[-1]) > 2 * self.margin for passage in self.passages])
        self.events += [Event(self.times[-1], passage.mark, "vanish") for passage in self.passages if passage.is_inside]
        self.events.sort(key=lambda event: event.time)

    def measures(self) -> Measures:
        """From the frames that show all of it, if any: the centre of a cut box moves at half the speed."""
        rows, times = np.array(self.on_ground), np.array(self.times)
        if (is_whole := rows[:, 4] > 0).sum() > 1:
            rows, times = rows[is_whole], times[is_whole]
        length, width = np.median(rows[:, 2:4], axis=0).tolist()
        if times[-1] == times[0]:
            return Measures(0.0, None, None, length, width)
        path = shapely.LineString(rows[:, :2])
        (east, north) = rows[-1, :2] - rows[0, :2]
        reach = np.linalg.norm(rows[:, :2] - np.median(rows[:, :2], axis=0), axis=1).max()
        has_moved = reach > (JITTER * length if rows[:, 4].all() else rows[:, 2].max())  # the cut moves with the camera
        distance = path.simplify(JITTER * width, preserve_topology=False).length if has_moved else 0.0
        direction = math.degrees(math.atan2(east, north)) % 360 if has_moved else None
        return Measures(distance, distance / (times[-1] - times[0]), direction, length, width)


def directions_of(line: shapely.Geometry) -> tuple[str, str]:
    """On the frame, the ways across a line: to the right of how it was drawn, and to the left."""
    points = shapely.get_coordinates(line)
    x, y = points[-1] - points[0]
    pair = ("down", "up") if abs(x) >= abs(y) else ("left", "right")
    return pair if (x if abs(x) >= abs(y) else y) > 0 else (pair[1], pair[0])


def _crossing(start: np.ndarray, stop: np.ndarray, line: shapely.Geometry) -> str:
    def is_right(a: np.ndarray, b: np.ndarray, point: np.ndarray) -> np.ndarray:
        along, to_point = b - a, point - a
        return along[..., 0] * to_point[..., 1] > along[..., 1] * to_point[..., 0]

    if not line.intersects(shapely.LineString([start, stop])):
        return ""
    net = 0
    for part in shapely.get_parts(line):
        points = shapely.get_coordinates(part)
        a = points[:-1]
        b = points[1:]
        is_between = is_right(start, stop, a) != is_right(start, stop, b)
        net += (is_between * (is_right(a, b, stop).astype(int) - is_right(a, b, start))).sum()
    return directions_of(line)[int(net < 0)] if net else ""
