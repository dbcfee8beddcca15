"""Where a scene's pixels lie on the Earth."""

import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from rasterio import warp
from rasterio.crs import CRS
from rasterio.errors import CRSError
from rasterio.io import DatasetReader

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import read_text
from jcpb_yolo.geometry.boxes import projected
from jcpb_yolo.imagery.turns import Turn
from jcpb_yolo.imagery.windows import Size

_CRS_NAME = re.compile(r"(?:urn:ogc:def:crs:)?(EPSG|OGC|ESRI):(?:[\d.]*:)?(\w+)", re.IGNORECASE)
METRES_PER_DEGREE = 111_195  # on a sphere, which is within 0.6%
_ABOUT_SQUARE = 1.05
_TURN = 360
_EASTWARD = 0.25  # turns; a scene lies east of its origin


class Georeference(NamedTuple):
    crs: CRS
    matrix: np.ndarray  # (3, 3) from pixels to the CRS

    def longitude_latitude(self, points: np.ndarray) -> np.ndarray:
        """Of pixel positions (..., 2), on WGS 84."""
        x, y = projected(self.matrix, points.reshape(-1, 2)).T
        return np.column_stack(warp.transform(self.crs, "OGC:CRS84", x, y)).reshape(points.shape)

    def outlines(self, corners: np.ndarray) -> np.ndarray:
        """The longitude and latitude of shapes (N, K, 2). One that crosses the antimeridian stays in one piece."""
        outlines = self.longitude_latitude(corners)
        outlines[..., 0] = np.unwrap(outlines[..., 0], period=360)
        return outlines

    def onto(self, other: "Georeference", points: np.ndarray) -> np.ndarray:
        """Pixel positions (..., 2) as those of `other`."""
        places = projected(self.matrix, points.reshape(-1, 2))
        if self.crs != other.crs:
            places = np.column_stack(warp.transform(self.crs, other.crs, *places.T))
        return other.of_places(places).reshape(points.shape)

    def from_pixel(self, origin: np.ndarray) -> "Georeference":
        """The same grid, counted from `origin`."""
        return Georeference(self.crs, self.matrix @ [[1, 0, origin[0]], [0, 1, origin[1]], [0, 0, 1]])

    def pixels(self, points: np.ndarray, crs_name: str) -> np.ndarray:
        """Of map positions (N, 2). Raises ValueError with the cause if they can't be placed."""
        if not (code := _CRS_NAME.fullmatch(crs_name)):  # GDAL would also take a path or an address
            raise ValueError(f"have the crs '{crs_name}'; expected a code such as EPSG:32633")
        try:
            moved = warp.transform(f"{code[1].upper()}:{code[2]}", self.crs, *points.T)
        except Exception as error:  # GDAL's errors have no public base class
            raise ValueError(f"can't be moved from {crs_name} to its map: {error}") from error
        return self.of_places(np.column_stack(moved))

    def of_degrees(self, points: np.ndarray) -> np.ndarray:
        """The pixel positions of longitudes and latitudes (N, 2)."""
        places = np.column_stack(warp.transform("OGC:CRS84", self.crs, *points.T))
        return self.of_places(places)

    def gsd(self, size: Size) -> float | None:
        """Metres on the ground per pixel, mid-scene. A map's own metres can be far off, as Web Mercator's are."""
        steps = self._ground_steps(size)
        return None if steps is None else math.sqrt(abs(np.linalg.det(steps)))

    def squaring(self, size: Size) -> np.ndarray | None:
        """(2, 2) from its pixels to square ones of the same area. None if they are about square on the ground."""
        if (steps := self._ground_steps(size)) is None:
            return None
        directions, lengths, _ = np.linalg.svd(steps)
        if lengths[0] < _ABOUT_SQUARE * lengths[1]:
            return None
        stretch = (directions * lengths) @ directions.T / math.sqrt(lengths.prod())
        return stretch.round(2)  # so that neighbouring rasters get the same

    def _ground_steps(self, size: Size) -> np.ndarray | None:
        """Metres east and north for a pixel's step along x, and along y."""
        try:
            centre, *neighbours = self.longitude_latitude(np.divide(size, 2) + np.array([[0, 0], [1, 0], [0, 1]]))
        except Exception:  # the scene lies outside its projection
            return None
        degrees = (np.array(neighbours) - centre + 180) % 360 - 180
        steps = degrees * (math.cos(math.radians(centre[1])), 1) * METRES_PER_DEGREE
        return steps if abs(centre[1]) < 90 and 0 < abs(np.linalg.det(steps)) < math.inf else None

    def of_places(self, places: np.ndarray) -> np.ndarray:
        """Of positions in its CRS. A longitude means the turn of the Earth that is nearest to the scene."""
        if self.crs.is_geographic:
            east_of_origin = (places[:, :1] - self.matrix[0, 2]) / _TURN
            turns = np.round(east_of_origin - _EASTWARD)
            places = places - turns * (_TURN, 0)
        return projected(np.linalg.inv(self.matrix), places)


def read_georeference(raster: DatasetReader, turn: Turn) -> Georeference | None:
    """For the raster's pixels after `turn`."""
    if raster.transform.is_identity:  # what GDAL gives for a file without a geotransform
        return None
    crs = raster.crs or _crs_beside(Path(raster.name))
    if not (crs and (crs.is_projected or crs.is_geographic)):
        return None
    to_stored = np.linalg.inv(turn.matrix((raster.width, raster.height)))
    return Georeference(crs, np.reshape(tuple(raster.transform), (3, 3)) @ to_stored)


def _crs_beside(image: Path) -> CRS | None:
    """The .prj file that GIS tools write beside a world file; GDAL reads it only for some formats."""
    for file in filter(Path.is_file, (image.with_suffix(".prj"), image.with_suffix(".PRJ"))):
        try:
            return CRS.from_wkt(read_text(file, 1).strip())
        except CRSError:
            raise InputError(f"{file} is not a coordinate system in WKT") from None
    return None
