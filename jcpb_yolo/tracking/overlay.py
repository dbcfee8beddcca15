"""Drawing a counter on its latest frame: marks, their counts, and trails."""

from bisect import bisect_left

import cv2
import numpy as np
import shapely

from jcpb_yolo.geometry.boxes import projected
from jcpb_yolo.imagery.drawing import colour, draw_label
from jcpb_yolo.tracking.counting import TrafficCounter
from jcpb_yolo.tracking.trajectory import directions_of

_TRAIL_SECONDS = 2.0
_COLOURS = {"line": (255, 255, 255), "zone": (255, 220, 120)}


def draw_counts(image: np.ndarray, counter: TrafficCounter) -> None:
    to_frame = np.linalg.inv(counter.pose)
    width = max(round(max(image.shape) / 700), 1)

    def stroke(points: np.ndarray, shade: tuple[int, int, int]) -> None:
        outline = projected(to_frame, points).clip(-1e6, 1e6).round().astype(np.int32)
        cv2.polylines(image, [outline], False, shade, width, cv2.LINE_AA)

    now = max((trajectory.times[-1] for trajectory in counter.trajectories.values()), default=0.0)
    for track, trajectory in counter.trajectories.items():
        if recent := trajectory.points[bisect_left(trajectory.times, now - _TRAIL_SECONDS) :]:
            stroke(np.array(recent), colour(track))
    for mark in counter.marks:
        is_line = mark.kind == "line"
        for part in shapely.get_parts(mark.shape if is_line else mark.shape.boundary):
            stroke(shapely.get_coordinates(part), _COLOURS[mark.kind])
        actions = sorted(directions_of(mark.shape)) if is_line else ["enter", "exit"]
        counts = ", ".join(f"{action} {counter.tally[mark, action]}" for action in actions)
        place = projected(to_frame, shapely.get_coordinates(mark.shape)[0])
        draw_label(image, f"{mark.name}: {counts}", _COLOURS[mark.kind], 11 + 4 * width, place)
