"""The real size and bearing of boxes on the map."""

from typing import NamedTuple

import numpy as np


class Measures(NamedTuple):
    """On the ellipsoid: a projection's own metres and north are off."""

    length: np.ndarray  # metres
    width: np.ndarray
    bearing: np.ndarray  # of the long axis, in degrees from true north, 0 to 180

    @classmethod
    def of(cls, outlines: np.ndarray) -> "Measures":
        """For corners (N, 4, 2) in longitude and latitude."""
        middles = (outlines + np.roll(outlines, -1, 1)) / 2
        along, bearing = geodesics(middles[:, 3], middles[:, 1])
        across, cross_bearing = geodesics(middles[:, 0], middles[:, 2])
        bearing = np.where(across > along, cross_bearing, bearing)  # pixels need not be square on the ground
        return cls(np.maximum(along, across).round(3), np.minimum(along, across).round(3), bearing.round(2) % 180)

    def columns(self) -> dict[str, np.ndarray]:
        return {"length_m": self.length, "width_m": self.width, "bearing": self.bearing.round(2)}


def geodesics(start: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Metres, and degrees from true north, between places (N, 2)."""
    from pyproj import Geod

    bearings, _, metres = Geod(ellps="WGS84").inv(*start.T.tolist(), *stop.T.tolist())
    return np.array(metres), np.array(bearings)
