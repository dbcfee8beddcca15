"""Ids across frames. The tracker also says which of them it is not sure of, and when frames lie too far apart."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from jcpb_yolo.detections import Detections
from jcpb_yolo.geometry import canonical, rotated_nms
from jcpb_yolo.geometry.boxes import projected
from jcpb_yolo.imagery.windows import Size
from jcpb_yolo.tracking.association import best_pairs, have_other_readings, near_pairs, odds_by_looks
from jcpb_yolo.tracking.columns import Columns
from jcpb_yolo.tracking.motion import NEAR_SQUARE, Motion
from jcpb_yolo.tracking.sightings import Sightings, turn_between
from jcpb_yolo.tracking.tracker_settings import TrackerSettings

_SAME_OBJECT_IOU = 0.7  # boxes of two classes; a pitch inside its running track overlaps less
_NEW_OBJECTS = 0.02  # per square unit: what a match's likelihood is held against
_WEAK_BOX_ODDS, _MISSED_ODDS = 0.3, 0.3
_KEPT_FRAMES, _KEPT_SECONDS = 30, 15.0  # a queue may stand under a bridge
_MEMORY = 0.8  # of colours and headings, so that one frame can't turn an object round
_UNTIMED_STEP = 0.1  # seconds
_LONGEST_STEP = 1.5  # seconds; a time lapse shows slow objects, so its steps count as no longer
_SAFE_STEP, _PAUSE = 0.2, 3  # seconds; and times the step before
_STANDING = 0.5  # units
_FEWEST_BROKEN = 2


@dataclass
class Tracks(Columns):
    keys: np.ndarray  # rising, from the first sighting
    ids: np.ndarray  # 0 until it is seen twice, so that one-frame false alarms use up no ids
    sightings: np.ndarray
    missed: np.ndarray  # frames
    is_sure: np.ndarray  # at some step, no other box could have been it
    votes: np.ndarray  # (N, classes) summed scores
    colours: np.ndarray
    headings: np.ndarray

    @property
    def classes(self) -> np.ndarray:
        return self.votes.argmax(1)


class Step(NamedTuple):
    """What became of a frame."""

    shown: Detections  # with their ids
    tracks: Tracks  # all that were seen, with or without an id
    seen: Sightings
    velocities: np.ndarray  # pixels a second
    ended: Tracks
    is_too_long: bool  # the frame came too long after the last for its objects to be followed


class Tracker:
    def __init__(self, settings: TrackerSettings, classes: int) -> None:
        self.settings = settings
        self._classes = classes
        self._last_key = 0
        self._last_id = 0
        nothing = Sightings(np.empty((0, 5)), np.empty((0, 2)), np.empty((0, 3)))
        self.tracks = self._new_tracks(nothing)
        self._motion = Motion.starting(nothing)
        self._frames: list[Sightings] = []  # the last two, in the latest frame's pixels
        self._time: float | None = None
        self._seconds = math.inf  # of the last step

    def update(
        self, found: Detections, image: np.ndarray, size: Size, time: float | None, camera: np.ndarray | None
    ) -> Step:
        """Take the next frame. `camera` (3, 3) leads from the last frame's pixels to this one's."""
        found = found[found.scores >= self.settings.track_low_thresh]
        found = found[rotated_nms(found.boxes, found.scores, _SAME_OBJECT_IOU)]
        seen = Sightings.of(found, image, size)
        is_pause = self._advance(time, camera)
        rows, columns = self._match(seen, found.scores)
        before = self._motion.take(rows)
        found.boxes[columns] = _with_steady_axes(found.boxes[columns], before.angles)
        has_moved = self._motion.update(rows, seen.take(columns)) > _STANDING
        self._settle(rows, columns, before, has_moved, seen, size)

        is_new = found.scores >= max(self.settings.track_high_thresh, self.settings.new_track_thresh)
        is_new[columns] = False
        is_too_long = is_pause or self._is_broken(rows, int(has_moved.sum()), seen.take(is_new), size)
        rows = np.concatenate([rows, len(self.tracks) + np.arange(is_new.sum())])
        is_confirmed = (np.arange(len(rows)) < len(columns)) | (not self._frames)
        columns = np.concatenate([columns, np.flatnonzero(is_new)])
        self.tracks = self.tracks.joined(self._new_tracks(seen.take(is_new)))
        self._motion = self._motion.joined(Motion.starting(seen.take(is_new)))
        self._frames = [*self._frames[-1:], seen]

        order = columns.argsort()
        rows = rows[order]
        columns = columns[order]
        self._number(rows[is_confirmed[order]])
        shown = self._noted(rows, found[columns], seen.colours[columns])
        pace = min(_LONGEST_STEP / self._seconds, 1)
        velocities = self._motion.frame_velocities[rows] * pace
        return Step(shown, self.tracks.take(rows), seen.take(columns), velocities, self._end(size), is_too_long)

    def _advance(self, time: float | None, camera: np.ndarray | None) -> bool:
        """Returns whether the source has paused."""
        seconds = _UNTIMED_STEP if time is None or self._time is None else max(time - self._time, 1e-3)
        is_pause = len(self._frames) > 1 and seconds > max(_LONGEST_STEP, _PAUSE * self._seconds)
        self._motion.unseen += seconds if is_pause else min(seconds, _LONGEST_STEP)
        self.tracks.missed += 1
        self._time = time
        self._seconds = seconds
        if camera is not None:
            self._motion.follow_camera(camera)
            for index, frame in enumerate(self._frames):
                boxes = np.column_stack([projected(camera, frame.boxes[:, :2]), frame.boxes[:, 2:]])
                self._frames[index] = replace(frame, boxes=boxes)
        return is_pause

    def _match(self, seen: Sightings, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        settings = self.settings
        tracks = self.tracks
        rows, columns = near_pairs(self._motion.expected_places(), self._motion.reaches(), seen.boxes[:, :2])
        motion = self._motion.take(rows)
        boxes = seen.take(columns)
        is_new = tracks.sightings[rows] == 1
        odds = motion.likelihoods(boxes, is_new) / _NEW_OBJECTS
        odds *= odds_by_looks(tracks.colours[rows], motion.sides, boxes)
        odds[tracks.missed[rows] > 1] *= _MISSED_ODDS
        is_weak = scores[columns] < settings.track_high_thresh
        odds[is_weak] *= _WEAK_BOX_ODDS * (tracks.ids[rows[is_weak]] > 0)
        if settings.fuse_score:
            odds *= scores[columns]
        chosen = best_pairs(rows, columns, odds * settings.match_thresh / (1 - settings.match_thresh + 1e-6))
        return rows[chosen], columns[chosen]

    def _settle(
        self, rows: np.ndarray, columns: np.ndarray, before: Motion, has_moved: np.ndarray, seen: Sightings, size: Size
    ) -> None:
        tracks = self.tracks
        # A cut box may stay where it is while its object goes on.
        can_tell = (seen.is_whole[columns] & (before.whole_sightings > 0)) | (self._seconds < _SAFE_STEP)
        is_standing = ~has_moved & can_tell
        tracks.is_sure[rows[is_standing]] = True
        is_open = ~tracks.is_sure[rows] & can_tell
        if not is_open.any():
            return
        free = np.setdiff1d(np.arange(len(seen)), columns[is_standing])
        own = np.searchsorted(free, columns[is_open])
        earlier = self._frames[0] if len(self._frames) > 1 else None
        colours = tracks.colours[rows[is_open]]
        has_rival = have_other_readings(before.take(is_open), colours, seen.take(free), own, earlier, size)
        tracks.is_sure[rows[is_open]] = ~has_rival

    def _is_broken(self, matched: np.ndarray, moving: int, new: Sightings, size: Size) -> bool:
        """Whether more objects vanish here and turn up there than are followed on their way."""
        if self._seconds < _SAFE_STEP:
            return False
        is_lost = (self.tracks.missed == 1) & _lie_inside(self._motion.expected_places(), size)
        is_lost[matched] = False
        broken = min(int(is_lost.sum()), len(new))
        return broken >= _FEWEST_BROKEN and broken > moving

    def _new_tracks(self, seen: Sightings) -> Tracks:
        count = len(seen)
        keys = self._last_key + 1 + np.arange(count)
        self._last_key += count
        ids, sightings, missed = np.zeros((3, count), int)
        votes = np.zeros((count, self._classes))
        return Tracks(keys, ids, sightings, missed, np.zeros(count, bool), votes, seen.colours, np.zeros((count, 2)))

    def _number(self, rows: np.ndarray) -> None:
        unnumbered = rows[self.tracks.ids[rows] == 0]
        self.tracks.ids[unnumbered] = self._last_id + 1 + np.arange(len(unnumbered))
        self._last_id += len(unnumbered)

    def _noted(self, rows: np.ndarray, found: Detections, colours: np.ndarray) -> Detections:
        """Take in these tracks' boxes. Returns those that have an id, with their tracks' classes and headings."""
        tracks = self.tracks
        if found.headings is not None:
            memory = _MEMORY * tracks.headings[rows].any(1, keepdims=True)
            tracks.headings[rows] = memory * tracks.headings[rows] + (1 - memory) * found.headings
            found = replace(found, headings=tracks.headings[rows])
        tracks.missed[rows] = 0
        tracks.sightings[rows] += 1
        tracks.votes[rows, found.classes] += found.scores
        tracks.colours[rows] += (1 - _MEMORY) * (colours - tracks.colours[rows])
        ids = tracks.ids[rows]
        return replace(found, classes=tracks.classes[rows], ids=ids)[ids > 0]

    def _end(self, size: Size) -> Tracks:
        tracks = self.tracks
        motion = self._motion
        if self.settings.track_buffer is None:
            is_over = (tracks.missed > _KEPT_FRAMES) & (motion.unseen > _KEPT_SECONDS)
        else:
            is_over = tracks.missed > self.settings.track_buffer
        is_over |= (tracks.ids == 0) & (tracks.missed > 1)
        # One that drives out must not be taken for the next that drives in. One that stands is only out of view.
        is_driving = np.hypot(*motion.velocities.T) > _STANDING * motion.units
        is_over |= is_driving & (tracks.missed > 0) & ~_lie_inside(motion.expected_places(), size)
        if is_over.any():
            self.tracks = tracks.take(~is_over)
            self._motion = motion.take(~is_over)
        return tracks.take(is_over)


def _lie_inside(places: np.ndarray, size: Size) -> np.ndarray:
    return np.asarray(((places > 0) & (places < size)).all(1))


def _with_steady_axes(boxes: np.ndarray, angles: np.ndarray) -> np.ndarray:
    """A near-square keeps its track's axis. If w < h along that, the square of the same area keeps the convention."""
    is_swapped = (np.abs(turn_between(angles, boxes[:, 4])) > math.pi / 4) & (boxes[:, 2] < NEAR_SQUARE * boxes[:, 3])
    own = boxes[is_swapped]
    sides = np.sqrt(own[:, 2] * own[:, 3])
    boxes[is_swapped] = canonical(np.column_stack([own[:, :2], sides, sides, own[:, 4] + math.pi / 2]))
    return boxes
