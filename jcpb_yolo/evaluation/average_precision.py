"""Precision-recall curves and average precision."""

from collections.abc import Callable

import numpy as np


def precision_recall(is_right: np.ndarray, total: int) -> tuple[np.ndarray, np.ndarray]:
    """Precision and recall after each detection, best first, among `total` true objects."""
    found = np.cumsum(is_right)
    return found / np.arange(1, len(found) + 1), found / max(total, 1)


def best_precision_at(levels: np.ndarray, precision: np.ndarray, recall: np.ndarray) -> np.ndarray:
    """The highest precision at or past each recall level; 0 where it is never reached."""
    envelope = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0.0)
    return envelope[np.searchsorted(recall, levels)]


def _sampled(levels: np.ndarray) -> Callable[[np.ndarray, np.ndarray], float]:
    return lambda precision, recall: float(best_precision_at(levels, precision, recall).mean())


def _area(precision: np.ndarray, recall: np.ndarray) -> float:
    return float((np.diff(recall, prepend=0.0) * best_precision_at(recall, precision, recall)).sum())


# The levels are spelled as in the reference tools, because their rounding decides ties such as a recall of 0.3.
AVERAGE_PRECISION = {
    "coco": _sampled(np.linspace(0.0, 1.0, 101)),
    "voc07": _sampled(np.arange(0.0, 1.1, 0.1)),
    "voc12": _area,
}
