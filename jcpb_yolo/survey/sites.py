"""Sites: rasters of like resolution that touch, of whatever visit. They share a zoom and a lattice of tiles.

So rasters that were cut from one picture give that picture's boxes, and two visits are looked at alike.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import shapely

from jcpb_yolo.imagery.georeference import METRES_PER_DEGREE, Georeference
from jcpb_yolo.imagery.warping import SAME_PIXEL
from jcpb_yolo.imagery.windows import Size
from jcpb_yolo.survey.rasters import MappedRaster

_TOUCHING = 2  # px
_MOST_UNLIKE = 4  # times as coarse; such a neighbour lends nothing that helps
_FARTHEST = 1 << 20  # px from a raster; its projection may not reach much further


class Grid(NamedTuple):
    georeference: Georeference
    size: Size
    gsd: float

    @property
    def pixel(self) -> tuple[object, ...]:
        """The same for grids that differ only in where they begin."""
        linear = self.georeference.matrix[:2, :2]
        unit = np.abs(linear).max()
        return self.georeference.crs.to_string(), f"{unit:.6g}", *(linear / unit).round(6).flat

    @property
    def key(self) -> tuple[object, ...]:
        origin = np.linalg.solve(self.georeference.matrix[:2, :2], self.georeference.matrix[:2, 2])
        return *self.pixel, *origin.round(2), self.size


def are_alike(gsd: float, other: float) -> bool:
    return max(gsd, other) <= _MOST_UNLIKE * min(gsd, other)


class Neighbourhood:
    """Some rasters, by where they lie."""

    def __init__(self, rasters: list[MappedRaster]) -> None:
        self.rasters = rasters
        self._tree = shapely.STRtree([raster.footprint for raster in rasters])

    def under(self, shape: shapely.Geometry) -> list[MappedRaster]:
        return [self.rasters[index] for index in sorted(self._tree.query(shape, "intersects"))]

    def around(self, raster: MappedRaster, pixels: float = _TOUCHING) -> list[MappedRaster]:
        """The others, within so many of its pixels."""
        reach = pixels * raster.gsd / METRES_PER_DEGREE / np.cos(np.radians(raster.footprint.centroid.y))
        found = (self.rasters[index] for index in sorted(self._tree.query(raster.footprint, "dwithin", reach)))
        return [other for other in found if other is not raster]


class Site(Neighbourhood):
    def grid_of(self, raster: MappedRaster) -> Grid:
        """The raster's own pixels, made square if they aren't, and continued over the whole site."""
        own = raster.georeference
        if (squaring := own.squaring(raster.size)) is not None:
            matrix = np.eye(3)
            matrix[:2, :2] = own.matrix[:2, :2] @ np.linalg.inv(squaring)
            # Whole pixels from the map's origin, so that like rasters get the same ones.
            matrix[:2, 2] = matrix[:2, :2] @ np.linalg.solve(matrix[:2, :2], own.matrix[:2, 2]).round()
            own = own._replace(matrix=matrix)
        points = raster.georeference.onto(own, raster.border)
        if len(self.rasters) > 1:
            reach = _FARTHEST * raster.gsd / METRES_PER_DEGREE
            x, y = raster.footprint.centroid.coords[0]
            near = self._hull.clip((x - reach, y - reach), (x + reach, y + reach))
            points = np.concatenate([points, own.of_degrees(near)])
        start = np.floor(points.min(0) + 10 * SAME_PIXEL)
        width, height = np.ceil(points.max(0) - 10 * SAME_PIXEL) - start
        return Grid(own.from_pixel(start), (int(width), int(height)), raster.gsd)

    @cached_property
    def _hull(self) -> np.ndarray:
        points = shapely.get_coordinates([raster.footprint for raster in self.rasters])
        return shapely.get_coordinates(shapely.multipoints(points).convex_hull)


def find_sites(everywhere: Neighbourhood) -> Iterator[Site]:
    order = {raster: index for index, raster in enumerate(everywhere.rasters)}
    placed: set[MappedRaster] = set()
    for first in everywhere.rasters:
        if first in placed:
            continue
        members = [first]
        placed.add(first)
        for raster in members:  # it grows on the way
            joining = [o for o in everywhere.around(raster) if o not in placed and are_alike(raster.gsd, o.gsd)]
            members += joining
            placed.update(joining)
        yield Site(sorted(members, key=order.__getitem__))
