"""Which images are most worth labelling: those that the model is unsure of, and that are unlike each other."""

import cv2
import numpy as np

from jcpb_yolo.detections import Detections
from jcpb_yolo.imagery.channels import grey_of

LEAST_SCORE = 0.05
THUMBNAIL = 64  # px
_LEAST_DOUBT = 0.1  # an image on which nothing is found may hold what the model has never seen


def doubt_of(found: Detections) -> float:
    """It grows with the number of middling scores, but slowly: a crowd costs more to label."""
    return _LEAST_DOUBT + float(np.log1p((4 * found.scores * (1 - found.scores)).sum()))


def look_of(thumbnail: np.ndarray, found: Detections, classes: int) -> np.ndarray:
    """A few numbers that are near for images with like colours, layout and objects."""
    colours = cv2.calcHist([thumbnail], [0, 1, 2], None, [4] * 3, [0, 256] * 3).ravel()
    layout = cv2.resize(grey_of(thumbnail), (6, 6), interpolation=cv2.INTER_AREA).ravel().astype(float)
    by_class = np.bincount(found.classes, found.scores, classes)
    by_size = np.histogram(np.log2(found.areas + 1) / 2, 8, (2, 10), weights=found.scores)[0]
    parts = np.sqrt(colours), layout - layout.mean(), np.sqrt(by_class), np.sqrt(by_size)
    return np.concatenate([part / max(np.linalg.norm(part), 1e-6) for part in parts]).astype(np.float32)


def pick(doubts: np.ndarray, looks: np.ndarray, count: int) -> list[int]:
    """Best first: each has the most doubt times distance from those before it."""
    distances, picked = np.full(len(doubts), 1e3), list[int]()
    for _ in range(min(count, len(doubts))):
        picked.append(int((doubts * distances).argmax()))
        distances = np.minimum(distances, np.linalg.norm(looks - looks[picked[-1]], axis=1))
        distances[picked[-1]] = -1
    return picked
