"""A video's traffic, as it goes by. Marks and sightings lie in the pixels of the frame that was drawn on."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from jcpb_yolo.geometry.boxes import projected, projected_boxes
from jcpb_yolo.imagery.video import Frame
from jcpb_yolo.tracking.columns import Columns
from jcpb_yolo.tracking.coverage import AMBIGUOUS, CAMERA_LOST, TOO_FAR_APART, Coverage
from jcpb_yolo.tracking.ground import Ground
from jcpb_yolo.tracking.marks import Mark
from jcpb_yolo.tracking.passages import JITTER, Anchors, Gates, Passage
from jcpb_yolo.tracking.sightings import whole_centres
from jcpb_yolo.tracking.spool import BOX, OUTWARD, TIME, Spool
from jcpb_yolo.tracking.tracker import Step, Tracks
from jcpb_yolo.tracking.trajectory import Trajectory

_TRAIL_SECONDS = 2.0
_MOMENT = 0.1  # seconds, for which a velocity is followed to see it on the ground


@dataclass
class _UnderWay(Columns):
    keys: np.ndarray  # rising
    first: np.ndarray  # its first row
    whole: np.ndarray  # its latest whole box; 0 until there is one


class TrafficCounter:
    def __init__(self, marks: list[Mark], ground: Ground, from_first: np.ndarray) -> None:
        """`from_first` (3, 3) leads from the video's first frame to the one that was drawn on."""
        self.marks = marks
        self.ground = ground
        self.pose = from_first  # from the latest frame
        self.coverage = Coverage()
        self.tally = Counter[tuple[Mark, str]]()  # passages so far, by their action
        self.trails = deque[tuple[float, np.ndarray, np.ndarray]]()  # the last frames' times, ids and places
        self.is_lost = False
        self._from_first = from_first
        self._gates = Gates(marks)
        self._spool = Spool()
        self._objects = _UnderWay(np.empty(0, int), np.empty((0, 9)), np.empty((0, 5)))
        self._anchors = self._gates.anchors_at(np.empty((0, 2)), np.empty(0))
        self._passages: dict[int, list[Passage]] = defaultdict(list)  # by key
        self._ended: list[tuple[Tracks, _UnderWay, Anchors]] = []

    def update(self, step: Step, frame: Frame, pose: np.ndarray | None) -> None:
        """`pose` leads from this frame to the first; it is None if the camera is lost."""
        time = frame.time or 0.0
        cause = TOO_FAR_APART if step.is_too_long else ""
        self.coverage.advance(time, CAMERA_LOST if pose is None or self.is_lost else cause)
        self.is_lost = pose is None
        if pose is not None:
            self.pose = self._from_first @ pose
            self._see(step, frame.number, time)
        self.end(step.ended)

    def speeds(self, step: Step) -> np.ndarray:
        """Of the step's objects over the ground, a second."""
        to_ground = self.ground.matrix @ self.pose
        places = step.seen.boxes[:, :2]
        moved = projected(to_ground, places + _MOMENT * step.velocities) - projected(to_ground, places)
        return np.hypot(*moved.T) / _MOMENT

    def end(self, tracks: Tracks) -> None:
        if not len(tracks):
            return
        is_over = np.isin(self._objects.keys, tracks.keys)
        tracks = tracks.take(np.isin(tracks.keys, self._objects.keys))
        self._ended.append((tracks, self._objects.take(is_over), self._anchors.take(is_over)))
        self._objects = self._objects.take(~is_over)
        self._anchors = self._anchors.take(~is_over)

    def take_ended(self) -> Iterator[Trajectory]:
        """One at a time, since each may be long."""
        while self._ended:
            tracks, objects, anchors = self._ended.pop(0)
            for row, key in enumerate(tracks.keys.tolist()):
                rows = self._spool.pop(key)
                passages = self._passages.pop(key, [])
                if not tracks.ids[row]:
                    continue
                own = int(tracks.ids[row]), int(tracks.classes[row]), bool(tracks.is_sure[row])
                trajectory = Trajectory(*own, rows, self.ground)
                is_anchored = bool(objects.whole[row].any())
                passages = self._completed(trajectory, passages, anchors.take(np.array([row])) if is_anchored else None)
                if not trajectory.is_sure:
                    self._doubt(passages)
                trajectory.note(passages)
                yield trajectory

    def close(self) -> None:
        self._spool.close()

    def _see(self, step: Step, number: int, time: float) -> None:
        seen = step.seen
        keys = step.tracks.keys
        boxes = projected_boxes(self.pose, seen.boxes)
        outward = (projected(self.pose, seen.boxes[:, :2] + seen.outward) - boxes[:, :2]) * ~seen.is_whole[:, None]
        outward /= np.hypot(*outward.T).clip(1e-9)[:, None]
        table = np.column_stack([np.full((len(keys), 2), (number, time)), boxes, outward])
        self._spool.add(keys, table)
        self.trails.append((time, step.tracks.ids, boxes[:, :2]))
        while self.trails[0][0] < time - _TRAIL_SECONDS:
            self.trails.popleft()

        rows = self._rows_of(keys, table)
        objects = self._objects
        newly_whole = rows[seen.is_whole & (objects.whole[rows, 2] == 0)]
        objects.whole[rows[seen.is_whole]] = boxes[seen.is_whole]
        if not self.marks:
            return
        self._anchor(newly_whole)
        is_anchored = objects.whole[rows, 2] > 0
        rows = rows[is_anchored]
        whole = objects.whole[rows]
        places = whole_centres(boxes[is_anchored], outward[is_anchored], whole[:, 2:4], whole[:, 4])
        for row, passage in self._gates.move(self._anchors, rows, places, time, JITTER * whole[:, 3]):
            self._passages[int(objects.keys[row])].append(passage)
            self.tally[passage.mark, passage.action] += 1

    def _rows_of(self, keys: np.ndarray, table: np.ndarray) -> np.ndarray:
        is_new = ~np.isin(keys, self._objects.keys)
        if is_new.any():
            new = table[is_new]
            objects = self._objects.joined(_UnderWay(keys[is_new], new, np.zeros((len(new), 5))))
            order = objects.keys.argsort()
            self._objects = objects.take(order)
            self._anchors = self._anchors.joined(self._gates.anchors_at(new[:, BOX][:, :2], new[:, TIME])).take(order)
        return np.searchsorted(self._objects.keys, keys)

    def _anchor(self, rows: np.ndarray) -> None:
        """Once an object has been seen whole, it is known where its centre was at first."""
        if not len(rows):
            return
        first = self._objects.first[rows]
        whole = self._objects.whole[rows]
        places = whole_centres(first[:, BOX], first[:, OUTWARD], whole[:, 2:4], whole[:, 4])
        anchors = self._gates.anchors_at(places, first[:, TIME])
        self._anchors.places[rows] = anchors.places
        self._anchors.is_inside[rows] = anchors.is_inside

    def _completed(self, trajectory: Trajectory, passages: list[Passage], anchors: Anchors | None) -> list[Passage]:
        """With its last step, which counts however near a mark it ends, and where it was first and last seen."""
        first, last = trajectory.times[[0, -1]].tolist()
        if anchors is None:
            anchors = self._gates.anchors_at(trajectory.pixels[:1], trajectory.times[:1])
        place = trajectory.pixels[-1:]
        hardly_moved = np.linalg.norm(anchors.places[0] - place, axis=1) < trajectory.least_move
        was_inside = anchors.is_inside[0].copy()
        moves = self._gates.move(anchors, np.array([0]), place, last, np.zeros(1))
        last_step = [passage for _, passage in moves if not hardly_moved[self.marks.index(passage.mark)]]
        self.tally.update((passage.mark, passage.action) for passage in last_step)
        passages = passages + last_step
        ends_inside = np.where(hardly_moved, was_inside, anchors.is_inside[0])
        for mark, is_inside in zip(self.marks, ends_inside, strict=True):
            actions = [passage.action for passage in passages if passage.mark is mark]
            if actions[:1] == ["exit"] or (is_inside and not actions):
                passages.insert(0, Passage(mark, "appear", first, first))
            if is_inside:
                passages.append(Passage(mark, "vanish", last, last))
        return passages

    def _doubt(self, passages: list[Passage]) -> None:
        for passage in passages:
            self.coverage.leave_out(passage.start, passage.stop, AMBIGUOUS)
