"""Following the camera, so that what lies still on the ground keeps its place.

Each frame is matched to a key frame, not to the one before: a hovering drone's small errors then don't add up.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from jcpb_yolo.geometry.boxes import projected
from jcpb_yolo.imagery.channels import grey_of
from jcpb_yolo.imagery.scenes import resized
from jcpb_yolo.imagery.windows import Size, scaled_size

_SIDE = 480  # px, of the frames that are matched
_MOST_POINTS = 200
_FEWEST_POINTS = 10
_FEWEST_FOR_A_TILT = 40
_MOST_ERROR = 1.0  # px
_TILT_GAIN = 0.6  # a homography has more ways to drift, so it must fit clearly better than a shift, turn and zoom
_LEAST_SHARE_KEPT = 0.5  # of a key frame's points
_LEAST_SHARE_AGREEING = 0.2
_BORDER = 8  # px
_MOST_LANDMARKS, _FEWEST_LANDMARKS = 800, 25
_LANDMARK_ERROR = 2.0  # px
_DISTINCT = 0.8  # Lowe's ratio
_FRAMES_PER_SEARCH = 4


@dataclass
class _Landmarks:
    grey: np.ndarray
    pose: np.ndarray  # from its own pixels

    @cached_property
    def features(self) -> tuple[np.ndarray, np.ndarray | None]:
        return _features(self.grey)


class Camera:
    def __init__(self) -> None:
        self.pose = np.eye(3)  # from the latest frame's pixels to the first's
        self.is_lost = False  # since a cut, say; `pose` then only tells how the camera has moved from frame to frame
        self._key: np.ndarray | None = None
        self._landmarks: list[_Landmarks] = []  # of the first key frame, and of the last before the camera was lost
        self._searches = 0

    def update(self, image: np.ndarray, size: Size, moving: np.ndarray) -> np.ndarray:
        """Take the next frame, with corners (N, 4, 2) of what may move. Returns the motion (3, 3) since the last."""
        grey = grey_of(resized(image, scaled_size(size, min(_SIDE / max(size), 1)), antialias=True))
        before = self.pose
        (gain_x, gain_y) = np.divide(grey.shape[::-1], size)
        shrink = np.array([[gain_x, 0, -0.5], [0, gain_y, -0.5], [0, 0, 1]])  # to OpenCV's pixel indices
        kept = self._match(grey) if self._key is not None and self._key.shape == grey.shape else 0
        if kept:
            self.pose = self._key_pose @ np.linalg.inv(shrink) @ self._to_key @ shrink
        elif self._key is None:
            self._landmarks = [_Landmarks(grey, np.linalg.inv(shrink))]
        elif not self.is_lost:
            self._landmarks[1:] = [_Landmarks(self._key, self._key_pose @ np.linalg.inv(shrink))]
            self.is_lost = True
            self._searches = 0
        motion = np.linalg.solve(self.pose, before)
        if self.is_lost and (pose := self._search(grey)) is not None:
            self.pose = pose @ shrink
            self.is_lost = False
            kept = 0
            if self._searches == 1:  # it has only jumped
                motion = np.linalg.solve(self.pose, before)
        if not kept or kept < _LEAST_SHARE_KEPT * len(self._points):
            self._start_key(grey, projected(shrink, moving))
        return motion

    def _search(self, grey: np.ndarray) -> np.ndarray | None:
        """The pose of a shrunk frame that shows known ground, however it is shifted, turned or zoomed."""
        self._searches += 1
        if self._searches % _FRAMES_PER_SEARCH != 1:
            return None
        points, descriptors = _features(grey)
        for known in reversed(self._landmarks):
            if descriptors is None or known.features[1] is None:
                continue
            nearest = cv2.BFMatcher(cv2.NORM_HAMMING).knnMatch(descriptors, known.features[1], 2)
            matches = [
                pair[0] for pair in nearest if len(pair) == 2 and pair[0].distance < _DISTINCT * pair[1].distance
            ]
            source = points[[match.queryIdx for match in matches]]
            target = known.features[0][[match.trainIdx for match in matches]]
            matrix, kept = _best_fit(source, target, _LANDMARK_ERROR)
            if kept >= _FEWEST_LANDMARKS:
                return known.pose @ matrix
        return None

    def _start_key(self, grey: np.ndarray, moving: np.ndarray) -> None:
        mask = np.full_like(grey, 255)
        for outline in moving.round().astype(np.int32):
            cv2.fillConvexPoly(mask, outline, 0)
        mask = cv2.erode(mask, np.ones((9, 9)))
        points = cv2.goodFeaturesToTrack(grey, _MOST_POINTS, qualityLevel=0.005, minDistance=10, mask=mask)
        self._points = np.empty((0, 2), np.float32) if points is None else points[:, 0]
        self._key = grey
        self._key_pose = self.pose / self.pose[2, 2]
        self._to_key = np.eye(3)

    def _match(self, grey: np.ndarray) -> int:
        """Renew `_to_key`. Returns how many points agree with it, or 0 if the frame can't be matched."""
        size = grey.shape[::-1]
        back = np.linalg.inv(self._to_key)
        expected = projected(back, self._points)
        points = self._points[((expected > _BORDER) & (expected < np.subtract(size, _BORDER))).all(1)]
        if len(points) < _FEWEST_POINTS:
            return 0
        aligned = cv2.warpPerspective(grey, self._to_key, size, borderMode=cv2.BORDER_REPLICATE)
        moved, is_found, _ = cv2.calcOpticalFlowPyrLK(self._key, aligned, points, None, winSize=(15, 15))
        is_found = is_found[:, 0] > 0
        matrix, kept = _best_fit(projected(back, moved[is_found]), points[is_found], _MOST_ERROR)
        if kept < _LEAST_SHARE_AGREEING * len(points):
            return 0
        self._to_key = matrix
        return kept


def _features(grey: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    points, descriptors = cv2.ORB.create(_MOST_LANDMARKS, fastThreshold=7).detectAndCompute(grey, None)
    return np.array([point.pt for point in points]).reshape(-1, 2), descriptors


def _best_fit(source: np.ndarray, target: np.ndarray, most_error: float) -> tuple[np.ndarray, int]:
    def errors(matrix: np.ndarray) -> np.ndarray:
        return np.linalg.norm(projected(matrix, source) - target, axis=1)

    if len(source) < _FEWEST_POINTS:
        return np.eye(3), 0
    similarity = cv2.estimateAffinePartial2D(source, target, ransacReprojThreshold=most_error)[0]
    if similarity is None or not 0.5 < math.hypot(*similarity[:, 0]) < 2:  # a cut, or nothing to hold on to
        return np.eye(3), 0
    best = np.vstack([similarity, [0, 0, 1]])
    if len(source) >= _FEWEST_FOR_A_TILT:
        homography = cv2.findHomography(source, target, cv2.RANSAC, most_error, maxIters=200)[0]
        if homography is not None and np.median(errors(homography)) < _TILT_GAIN * np.median(errors(best)):
            best = homography
    kept = int((errors(best) < most_error).sum())
    return best, kept if kept >= _FEWEST_POINTS else 0
