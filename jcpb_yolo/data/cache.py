"""Decoded training images, in one block of memory that all of a loader's workers share, however they were started."""

import math
from collections.abc import Callable, Mapping
from multiprocessing.sharedctypes import RawArray

import numpy as np

Shape = tuple[int, int, int]


class ImageCache:
    """It has a place for each image that fits its limit. Views are drawn at random, so replacing one gains nothing."""

    def __init__(self, shapes: Mapping[int, Shape], most_bytes: float, is_shared: bool) -> None:
        self._places: dict[int, tuple[int, Shape]] = {}
        size = 0
        for index, shape in shapes.items():
            if size + 1 + math.prod(shape) <= most_bytes:
                self._places[index] = size, shape
                size += 1 + math.prod(shape)  # the first byte says whether the image is there
        self._memory = RawArray("B", size) if is_shared else np.zeros(size, np.uint8)
        self._latest: dict[int, np.ndarray] = {}  # a tiled scene is asked for several times in a row

    def get(self, index: int, decode: Callable[[int], np.ndarray]) -> np.ndarray:
        """Two workers may fill a place at once, with the same bytes."""
        if index not in self._places:
            if index not in self._latest:
                self._latest = {index: decode(index)}
            return self._latest[index]
        start, shape = self._places[index]
        place = np.frombuffer(self._memory, np.uint8, 1 + math.prod(shape), start)
        pixels = place[1:].reshape(shape)
        if not place[0]:
            pixels[:] = decode(index)
            place[0] = 1
        return pixels
