"""Sizes of scenes, and windows into them."""

import numpy as np

Window = tuple[int, int, int, int]  # x0, y0, x1, y1
Size = tuple[int, int]  # width, height


def window_size(window: Window) -> Size:
    return window[2] - window[0], window[3] - window[1]


def corners_of(window: Window) -> np.ndarray:
    """(4, 2), clockwise on screen."""
    x0, y0, x1, y1 = window
    return np.array([[x0, y0], [x1, y0], [x1, y1], [x0, y1]], float)


def scaled_size(size: Size, gain: float) -> Size:
    return max(round(size[0] * gain), 1), max(round(size[1] * gain), 1)


def clipped_window(start: np.ndarray, stop: np.ndarray, size: Size) -> Window:
    """The part of `start` to `stop` inside a scene of `size`, never less than one pixel."""
    x0, y0 = np.clip(start, 0, np.subtract(size, 1)).astype(int).tolist()
    x1, y1 = np.clip(stop, (x0 + 1, y0 + 1), size).astype(int).tolist()
    return x0, y0, x1, y1
