"""One object's whole way over the ground."""

import math
from typing import NamedTuple

import numpy as np
import shapely

from jcpb_yolo.geometry.boxes import projected, projected_boxes
from jcpb_yolo.tracking.ground import Ground
from jcpb_yolo.tracking.marks import Mark
from jcpb_yolo.tracking.passages import JITTER, Passage
from jcpb_yolo.tracking.sightings import whole_centres
from jcpb_yolo.tracking.smoothing import smoothed
from jcpb_yolo.tracking.spool import BOX, FRAME, OUTWARD, TIME

_SLOWEST = 0.15  # widths a second, or 1 km/h for a car; less is its box's jitter
_MOMENTS = 33  # among which that of a passage is sought


class Event(NamedTuple):
    time: float
    mark: Mark
    action: str
    speed: float  # NaN if it is not known


class Trajectory:
    """Its arrays have a row for each frame that showed it. What is not known is NaN."""

    def __init__(self, id: int, category: int, is_sure: bool, rows: np.ndarray, ground: Ground) -> None:
        self.id = id
        self.category = category
        self.is_sure = is_sure
        self.events: list[Event] = []
        self.frames = rows[:, FRAME].astype(int)
        self.times = rows[:, TIME]
        boxes = rows[:, BOX]
        is_whole = ~rows[:, OUTWARD].any(1)
        sized = np.flatnonzero(is_whole) if is_whole.any() else np.array([boxes[:, 2].argmax()])
        sides = np.median(boxes[sized, 2:4], axis=0)
        nearest = sized[np.searchsorted(sized, np.arange(len(rows))).clip(max=len(sized) - 1)]
        self.pixels = whole_centres(boxes, rows[:, OUTWARD], sides, boxes[nearest, 4])
        self.least_move = 2 * JITTER * sides[1] if is_whole.any() else sides[0]  # a cut box moves with the camera

        on_ground = projected_boxes(ground.matrix, boxes[sized])
        self.length, self.width = np.median(on_ground[:, 2:4], axis=0).tolist()
        self.places = projected(ground.matrix, self.pixels)
        self.speeds, self.accelerations, self.headings = np.full((3, len(rows)), np.nan)
        self.path = math.nan
        if is_sure and self.times[-1] > self.times[0]:
            self._measure()
        if not is_whole.any():
            self.length = self.width = math.nan

    @property
    def mean_speed(self) -> float:
        """With its stops."""
        return math.nan if math.isnan(self.path) else self.path / (self.times[-1] - self.times[0])

    @property
    def direction(self) -> float:
        """From its first place to its last, in degrees clockwise from north."""
        east, north = self.places[-1] - self.places[0]
        return math.degrees(math.atan2(east, north)) % 360 if self.path > 0 else math.nan

    def note(self, passages: list[Passage]) -> None:
        """Find when each passage happened, and at what speed."""
        for mark, action, start, stop in passages:
            moments = np.linspace(start, stop, _MOMENTS + 2)[1:-1]
            places = np.column_stack([np.interp(moments, self.times, axis) for axis in self.pixels.T])
            time = float(moments[shapely.distance(shapely.points(places), mark.border).argmin()])
            self.events.append(Event(time, mark, action, float(np.interp(time, self.times, self.speeds))))
        self.events.sort(key=lambda event: event.time)

    def _measure(self) -> None:
        middle = np.median(self.pixels, axis=0)
        if np.linalg.norm(self.pixels - middle, axis=1).max() < self.least_move:
            self.places[:] = np.median(self.places, axis=0)
            self.speeds[:] = self.accelerations[:] = self.path = 0.0
            return
        self.places, velocities, accelerations = smoothed(self.times, self.places)
        speeds = np.hypot(*velocities.T)
        steady_speed = math.dist(self.places[0], self.places[-1]) / (self.times[-1] - self.times[0])
        is_moving = speeds > min(_SLOWEST * self.width, steady_speed / 2 + _SLOWEST * self.width / 3)  # a ship is slow
        self.speeds = speeds * is_moving
        self.accelerations = (velocities * accelerations).sum(1) / speeds.clip(1e-9) * is_moving
        self.path = float(np.hypot(*np.diff(self.places, axis=0).T) @ (is_moving[1:] | is_moving[:-1]))
        if len(moving := np.flatnonzero(is_moving)):  # while it waits, it points as it last drove
            latest = moving[(np.searchsorted(moving, np.arange(len(speeds)), "right") - 1).clip(0)]
            self.headings = np.degrees(np.arctan2(*velocities[latest].T)) % 360
