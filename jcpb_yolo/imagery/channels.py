"""8-bit images of any number of channels: blue, green and red, and then the other bands in their order."""

from collections.abc import Callable

import cv2
import numpy as np

_MOST_FOR_OPENCV = 4


def colour_of(pixels: np.ndarray) -> np.ndarray:
    """The part that people look at."""
    return pixels if pixels.shape[2] == 3 else np.ascontiguousarray(pixels[..., :3])


def grey_of(pixels: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(colour_of(pixels), cv2.COLOR_BGR2GRAY)


def swapped_order(channels: int) -> list[int]:
    return [2, 1, 0, *range(3, channels)]


def swap_red_and_blue(pixels: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    if pixels.shape[2] == 3 and pixels[..., 0].flags.c_contiguous:  # in planes, which NumPy interleaves slowly
        return cv2.merge([pixels[..., 2], pixels[..., 1], pixels[..., 0]], dst=out)
    if pixels.shape[2] == 3:
        return cv2.cvtColor(np.ascontiguousarray(pixels), cv2.COLOR_BGR2RGB, dst=out)
    return np.take(pixels, swapped_order(pixels.shape[2]), axis=2, out=out)


def in_parts(function: Callable[[np.ndarray], np.ndarray], pixels: np.ndarray) -> np.ndarray:
    """An OpenCV `function` of `pixels`, which may have more channels than it takes."""
    if pixels.ndim == 2 or pixels.shape[2] <= _MOST_FOR_OPENCV:
        return function(pixels)
    starts = range(0, pixels.shape[2], _MOST_FOR_OPENCV)
    return np.dstack([function(np.ascontiguousarray(pixels[..., at : at + _MOST_FOR_OPENCV])) for at in starts])
