"""Ids across frames: ByteTrack's two-stage matching on exact IoU, with the camera's motion taken out."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

import lap
import numpy as np

from jcpb_yolo.detections import Detections
from jcpb_yolo.errors import InputError
from jcpb_yolo.files import read_yaml
from jcpb_yolo.geometry import canonical, rotated_iou, rotated_nms
from jcpb_yolo.geometry.boxes import projected
from jcpb_yolo.tracking.camera import Camera

_NEAR_SQUARE = 1.3  # below this w/h, a detector's choice of long edge is not to be trusted from frame to frame
_LOW_SCORE_IOU = 0.5
_SAME_OBJECT_IOU = 0.7  # boxes of two classes; a pitch inside its running track overlaps less
_HEADING_MEMORY = 0.8  # so that one frame can't turn an object round
_GROWTH = 2.0  # a small, fast object may not overlap its last box at all, so a last try uses grown boxes


@dataclass
class TrackerSettings:
    """The keys of Ultralytics' tracker YAMLs that apply."""

    track_high_thresh: float = 0.25
    track_low_thresh: float = 0.1
    new_track_thresh: float = 0.25
    track_buffer: int = 30
    match_thresh: float = 0.8
    gmc_method: str | None = "sparseOptFlow"

    @classmethod
    def named(cls, name: str) -> "TrackerSettings":
        if not Path(name).is_file():
            if name not in {"botsort.yaml", "bytetrack.yaml"}:
                raise InputError(f"tracker={name}: expected botsort.yaml, bytetrack.yaml or your own file of that kind")
            return cls() if name == "botsort.yaml" else cls(gmc_method=None)
        values = read_yaml(Path(name))
        if values.get("with_reid") or values.get("tracker_type", "botsort") not in {"botsort", "bytetrack"}:
            raise InputError(f"{name}: only tracker_type botsort and bytetrack are supported, without with_reid")
        own = {item.name: values[item.name] for item in fields(cls) if item.name in values}
        if wrong := [key for key, value in own.items() if key != "gmc_method" and not isinstance(value, int | float)]:
            raise InputError(f"{name}: {wrong[0]} must be a number")
        if values.get("tracker_type") == "bytetrack" or str(own.get("gmc_method", "")).lower() == "none":
            own["gmc_method"] = None
        return cls(**own)


@dataclass
class _Track:
    box: np.ndarray  # where it is expected
    velocity: np.ndarray
    id: int = 0  # 0 until it is seen twice, so that one-frame false alarms use up no ids
    missed: int = 0
    votes: dict[int, float] = field(default_factory=lambda: defaultdict(float))  # summed scores by class
    heading: np.ndarray | None = None

    def vote(self, category: int, score: float) -> int:
        """Count a detection, and return the class that leads."""
        self.votes[category] += score
        return max(self.votes, key=self.votes.__getitem__)

    def steady(self, heading: np.ndarray) -> np.ndarray:
        self.heading = (
            heading + _HEADING_MEMORY * (self.heading - heading) if self.heading is not None else heading.copy()
        )
        return self.heading


class Tracker:
    def __init__(self, settings: TrackerSettings) -> None:
        self.settings = settings
        self._tracks: list[_Track] = []
        self.camera = Camera() if settings.gmc_method else None
        self._last_id = 0
        self._frames = 0

    def update(self, found: Detections, image: np.ndarray) -> Detections:
        """Take the next frame's detections; return those that belong to a track, with their ids."""
        found = found[rotated_nms(found.boxes, found.scores, _SAME_OBJECT_IOU)]
        settings = self.settings
        boxes = found.boxes
        scores = found.scores
        self._frames += 1
        motion = self.camera.update(image, found.corners) if self.camera else np.eye(3)
        self._move_tracks(motion if settings.gmc_method else np.eye(3))
        is_high = scores >= settings.track_high_thresh
        is_low = ~is_high & (scores >= settings.track_low_thresh)
        track_of: dict[int, _Track] = {}
        for candidates, may_match, least_iou, growth in (
            (is_high, lambda track: track.id, 1 - settings.match_thresh, 1.0),
            (is_low, lambda track: track.id and track.missed == 1, _LOW_SCORE_IOU, 1.0),
            (is_high, lambda track: True, 1 - settings.match_thresh, _GROWTH),
        ):
            free = [i for i in np.flatnonzero(candidates).tolist() if i not in track_of]
            waiting = [track for track in self._tracks if track.missed and may_match(track)]
            for t, d in _best_pairs([track.box for track in waiting], boxes[free], least_iou, growth):
                track_of[free[d]] = waiting[t]
                boxes[free[d]] = self._follow(waiting[t], boxes[free[d]])

        self._tracks = [track for track in self._tracks if track.missed <= (settings.track_buffer if track.id else 0)]
        for i in np.flatnonzero(is_high & (scores >= settings.new_track_thresh)).tolist():
            if i not in track_of:
                track_of[i] = _Track(boxes[i].copy(), np.zeros(2), self._new_id() if self._frames == 1 else 0)
                self._tracks.append(track_of[i])
        for i, track in track_of.items():
            found.classes[i] = track.vote(found.classes[i], scores[i])
            if found.headings is not None:
                found.headings[i] = track.steady(found.headings[i])
        shown = sorted(i for i, track in track_of.items() if track.id)
        return replace(found[shown], ids=np.array([track_of[i].id for i in shown], int))

    def ids(self) -> set[int]:
        """Of the tracks that may still be seen again."""
        return {track.id for track in self._tracks}

    def _new_id(self) -> int:
        self._last_id += 1
        return self._last_id

    def _move_tracks(self, motion: np.ndarray) -> None:
        # Not transform_boxes: rounding there can make a square's other side the long one, and turn it by 90°.
        motion = motion / motion[2, 2]
        zoom = math.sqrt(abs(np.linalg.det(motion[:2, :2])))
        turn = math.atan2(motion[1, 0], motion[0, 0])
        for track in self._tracks:
            track.velocity = motion[:2, :2] @ track.velocity
            centre = projected(motion, track.box[:2]) + track.velocity
            track.box = np.array([*centre, *track.box[2:4] * zoom, track.box[4] + turn])
            track.missed += 1

    def _follow(self, track: _Track, box: np.ndarray) -> np.ndarray:
        """Update `track` from its detection, and return the box to report."""
        turn = (box[4] - track.box[4] + math.pi / 2) % math.pi - math.pi / 2
        if abs(turn) > math.pi / 4 and box[2] < _NEAR_SQUARE * box[3]:
            # Keep the track's axis. Along it w < h, so the square of the same area is what keeps the convention.
            side = math.sqrt(box[2] * box[3])
            box = canonical(np.array([box[0], box[1], side, side, box[4] + math.pi / 2]))
        track.velocity = track.velocity + (0.4 if track.id else 1.0) * (box[:2] - track.box[:2]) / track.missed
        track.box = box.copy()
        track.missed = 0
        track.id = track.id or self._new_id()
        return box


def _best_pairs(
    expected: list[np.ndarray], boxes: np.ndarray, least_iou: float, growth: float
) -> list[tuple[int, int]]:
    if not expected or not len(boxes):
        return []
    grown = (1, 1, growth, growth, 1)
    cost = 1 - rotated_iou(np.array(expected) * grown, boxes * grown)
    chosen = lap.lapjv(cost, extend_cost=True, cost_limit=1 - least_iou)[1]
    return [(t, d) for t, d in enumerate(chosen.tolist()) if d >= 0]
