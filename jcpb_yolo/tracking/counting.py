"""A video's traffic, as it goes by. Marks and trajectories lie in the pixels of the frame that was drawn on."""

from collections import Counter
from collections.abc import Callable

import numpy as np
import shapely

from jcpb_yolo.detections import Detections
from jcpb_yolo.geometry.boxes import projected
from jcpb_yolo.imagery.windows import Size
from jcpb_yolo.tracking.ground import Ground
from jcpb_yolo.tracking.marks import Mark
from jcpb_yolo.tracking.trajectory import JITTER, Trajectory

_EDGE = 2  # px; a box this near the frame's edge may be cut by it


class TrafficCounter:
    def __init__(self, marks: list[Mark], ground: Ground, from_first: np.ndarray) -> None:
        """`from_first` (3, 3) leads from the video's first frame to the one that was drawn on."""
        self.marks = marks
        self.ground = ground
        self._from_first = from_first
        self.pose = from_first  # from the latest frame
        self.trajectories: dict[int, Trajectory] = {}  # those under way, by id
        self.tally = Counter[tuple[Mark, str]]()  # events so far, by their action
        self._ended: list[tuple[int, Trajectory]] = []
        self._borders = np.array([m.shape.boundary if m.kind == "zone" else m.shape for m in marks], object)
        # A lane may be hardly wider than what drives in it.
        self._most_margins = np.array([m.shape.area / m.shape.length / 2 or np.inf for m in marks])
        shapely.prepare([mark.shape for mark in marks])

    def update(
        self, found: Detections, time: float, pose: np.ndarray, size: Size, is_alive: Callable[[int], bool]
    ) -> None:
        """Take a frame's tracked boxes. `pose` leads from it to the first frame."""
        assert found.ids is not None
        self.pose = self._from_first @ pose
        corners = projected(self.pose, found.corners)
        points = projected(self.pose, found.boxes[:, :2])
        margins = JITTER * _sides(corners)[:, 1]
        is_whole = ((found.corners > _EDGE) & (found.corners < np.subtract(size, _EDGE))).all((1, 2))
        matrix = self.ground.matrix
        on_ground = np.column_stack([projected(matrix, points), _sides(projected(matrix, corners)), is_whole])
        distances = shapely.distance(shapely.points(points)[:, None], self._borders)
        are_clear = (distances > np.minimum(margins[:, None], self._most_margins)).tolist()
        for index, track in enumerate(found.ids.tolist()):
            trajectory = self.trajectories.setdefault(track, Trajectory())
            trajectory.category = int(found.classes[index])
            trajectory.margin = margins[index]
            trajectory.times.append(time)
            trajectory.points.append(points[index].copy())
            trajectory.on_ground.append(on_ground[index].copy())
            if len(trajectory.times) == 1:
                trajectory.start(self.marks)
            else:
                self.tally.update((event.mark, event.action) for event in trajectory.advance(are_clear[index]))
        self.end([track for track in self.trajectories if not is_alive(track)])

    def end(self, tracks: list[int]) -> None:
        for track in tracks:
            trajectory = self.trajectories.pop(track)
            self.tally.subtract((event.mark, event.action) for event in trajectory.events if event.action != "appear")
            trajectory.end()
            self.tally.update((event.mark, event.action) for event in trajectory.events)
            self._ended.append((track, trajectory))

    def take_ended(self) -> list[tuple[int, Trajectory]]:
        ended = self._ended
        self._ended = []
        return ended


def _sides(corners: np.ndarray) -> np.ndarray:
    """The length and width (N, 2) of quadrilaterals."""
    edges = np.linalg.norm(corners - np.roll(corners, -1, 1), axis=-1)
    return np.sort((edges[:, :2] + edges[:, 2:]) / 2)[:, ::-1]
