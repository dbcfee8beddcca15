"""Which way objects point.

A heading is held as a vector (x, y) toward the front, whose length is its confidence; (0, 0) says that there is none.
Vectors have no jump anywhere on the circle, and can be averaged. In a list of corners, the first edge is the front.
"""

import numpy as np


def fronts_of(corners: np.ndarray) -> np.ndarray:
    """Unit vectors (N, 2) from the centres of quadrilaterals (N, 4, 2) to the middles of their first edges."""
    return with_length(corners[:, :2].mean(1) - corners.mean(1), 1.0)


def front_first(corners: np.ndarray, headings: np.ndarray) -> np.ndarray:
    """The same quadrilaterals, each starting with the edge that its heading points at."""
    middles = (corners + np.roll(corners, -1, 1)) / 2 - corners.mean(1, keepdims=True)
    first = (with_length(middles, 1.0) * headings[:, None]).sum(-1).argmax(1)
    return np.take_along_axis(corners, (first[:, None, None] + np.arange(4)[:, None]) % 4, 1)


def transform_headings(headings: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return with_length(headings @ matrix[:2, :2].T, np.linalg.norm(headings, axis=-1, keepdims=True))


def with_length(vectors: np.ndarray, length: np.ndarray | float) -> np.ndarray:
    return vectors * length / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def heading_angles(boxes: np.ndarray, headings: np.ndarray) -> np.ndarray:
    """Radians in [−π, π), measured like θ, of the box's edge that each heading points at; NaN where there is none."""
    quarters = np.round((np.arctan2(headings[:, 1], headings[:, 0]) - boxes[:, 4]) / (np.pi / 2))
    angles = (boxes[:, 4] + quarters * np.pi / 2 + np.pi) % (2 * np.pi) - np.pi
    return np.where(headings.any(1), angles, np.nan)


def heading_confidences(boxes: np.ndarray, headings: np.ndarray) -> np.ndarray:
    """From 0 to 1: how far each vector reaches toward that edge."""
    angles = np.nan_to_num(heading_angles(boxes, headings))
    return (headings[:, 0] * np.cos(angles) + headings[:, 1] * np.sin(angles)).clip(0, 1)
