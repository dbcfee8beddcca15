"""Following the camera, so that what lies still on the ground keeps its place.

Each frame is matched to a key frame, not to the one before: a hovering drone's small errors then don't add up.
"""

import math

import cv2
import numpy as np

from jcpb_yolo.geometry.boxes import projected
from jcpb_yolo.imagery.channels import grey_of
from jcpb_yolo.imagery.scenes import resized
from jcpb_yolo.imagery.windows import scaled_size

_SIDE = 480  # px, of the frames that are matched
_MOST_POINTS = 200
_FEWEST_POINTS = 10
_FEWEST_FOR_A_TILT = 40
_MOST_ERROR = 1.0  # px
_TILT_GAIN = 0.6  # a homography has more ways to drift, so it must fit clearly better than a shift, turn and zoom
_LEAST_SHARE_KEPT = 0.5  # of a key frame's points
_BORDER = 8  # px


class Camera:
    def __init__(self) -> None:
        self.pose = np.eye(3)  # from the latest frame's pixels to the first's
        self.is_lost = False  # in the latest frame; it then counts as having stood still
        self._key: np.ndarray | None = None

    def update(self, image: np.ndarray, moving: np.ndarray) -> np.ndarray:
        """Take the next frame, with corners (N, 4, 2) of what may move. Returns the motion (3, 3) since the last."""
        size = image.shape[1], image.shape[0]
        small = resized(image, scaled_size(size, min(_SIDE / max(size), 1)), antialias=True)
        grey = grey_of(small)
        before = self.pose
        (gain_x, gain_y) = np.divide(grey.shape[::-1], size)
        shrink = np.array([[gain_x, 0, -0.5], [0, gain_y, -0.5], [0, 0, 1]])  # to OpenCV's pixel indices
        kept = self._match(grey) if self._key is not None and self._key.shape == grey.shape else 0
        self.is_lost = self._key is not None and not kept
        if kept:
            self.pose = self._key_pose @ np.linalg.inv(shrink) @ self._to_key @ shrink
        if not kept or kept < _LEAST_SHARE_KEPT * len(self._points):
            self._start_key(grey, projected(shrink, moving))
        return np.linalg.solve(self.pose, before)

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
        matrix, kept = _best_fit(projected(back, moved[is_found]), points[is_found])
        if kept:
            self._to_key = matrix
        return kept


def _best_fit(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, int]:
    def errors(matrix: np.ndarray) -> np.ndarray:
        return np.linalg.norm(projected(matrix, source) - target, axis=1)

    if len(source) < _FEWEST_POINTS:
        return np.eye(3), 0
    similarity = cv2.estimateAffinePartial2D(source, target, ransacReprojThreshold=_MOST_ERROR)[0]
    if similarity is None or not 0.5 < math.hypot(*similarity[:, 0]) < 2:  # a cut, or nothing to hold on to
        return np.eye(3), 0
    best = np.vstack([similarity, [0, 0, 1]])
    if len(source) >= _FEWEST_FOR_A_TILT:
        homography = cv2.findHomography(source, target, cv2.RANSAC, _MOST_ERROR, maxIters=200)[0]
        if homography is not None and np.median(errors(homography)) < _TILT_GAIN * np.median(errors(best)):
            best = homography
    kept = int((errors(best) < _MOST_ERROR).sum())
    return best, kept if kept >= _FEWEST_POINTS else 0
