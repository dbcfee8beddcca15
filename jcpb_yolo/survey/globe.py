"""Longitudes that run on across the antimeridian, so that a survey's shapes can be compared as if on a plane."""

from typing import NamedTuple

import numpy as np
import shapely

from jcpb_yolo.predict.layer_file import cut_to


class Globe(NamedTuple):
    """Its longitudes lie within 180° of `middle`."""

    middle: float

    @classmethod
    def around(cls, longitudes: np.ndarray) -> "Globe":
        """With its seam in the widest gap between them."""
        ordered = np.sort(longitudes % 360)
        gaps = np.diff(ordered, append=ordered[0] + 360)
        seam = ordered[gaps.argmax()] + gaps.max() / 2
        return cls(float(seam % 360 - 180))

    def outlines(self, outlines: np.ndarray) -> np.ndarray:
        """Small shapes (N, K, 2), each in one piece."""
        longitudes = np.unwrap(outlines[..., 0], period=360)
        longitudes -= 360 * np.round((longitudes[:, :1] - self.middle) / 360)
        return np.stack([longitudes, outlines[..., 1]], -1)

    def shapes(self, shapes: np.ndarray) -> np.ndarray:
        """Polygons of any size, whose longitudes run on along each ring."""
        west, _, east, _ = shapely.bounds(shapes).T
        moved = shapes.copy()
        for index in np.flatnonzero((west < self.middle - 180) | (east > self.middle + 180)):
            moved[index] = cut_to(shapes[index], self.middle)
        return moved
