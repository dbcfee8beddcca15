"""The real size and bearing of boxes on the map."""

from typing import NamedTuple

import numpy as np


class Measures(NamedTuple):
    """On the ellipsoid: a projection's own metres and north are off."""

    length: np.ndarray  # metres
    width: np.ndarray
    bearing: np.ndarray  # of the long axis, in degrees from true north, 0 to 180; or of the front, 0 to 360

    @classmethod
    def of(cls, outlines: np.ndarray, headings: np.ndarray | None = None) -> "Measures":
        """For corners (N, 4, 2) in longitude and latitude. Where `headings` has one, the first edge is the front."""
        middles = (outlines + np.roll(outlines, -1, 1)) / 2
        along, bearing = geodesics(middles[:, 3], middles[:, 1])
        across, cross_bearing = geodesics(middles[:, 2], middles[:, 0])
        bearing = np.where(across > along, cross_bearing, bearing).round(2) % 180  # pixels may not be square
        if headings is not None:
            bearing = np.where(headings.any(1), cross_bearing.round(2) % 360, bearing)
        return cls(np.maximum(along, across).round(3), np.minimum(along, across).round(3), bearing)


def geodesics(start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Metres, and degrees from true north, between places (N, 2)."""
    from pyproj import Geod

    bearings, _, metres = Geod(ellps="WGS84").inv(*start.T.tolist(), *stop.T.tolist())
    return np.array(metres), np.array(bearings)
