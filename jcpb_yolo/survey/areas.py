"""Areas of interest."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

from jcpb_yolo.errors import InputError
from jcpb_yolo.imagery.georeference import METRES_PER_DEGREE
from jcpb_yolo.labels.vectors import VectorLayer, read_vector
from jcpb_yolo.survey.globe import Globe

# A straight side bends in another coordinate system: by under a centimetre in 500 m.
_SHORTEST_PIECE = 500  # m
_MOST_PIECES = 256  # around a polygon


class Areas(NamedTuple):
    names: list[str]
    polygons: shapely.STRtree  # in the globe's longitude and latitude

    def holding(self, centres: np.ndarray) -> np.ndarray:
        """(2, pairs): the index of a point, and of an area that holds it."""
        return self.polygons.query(shapely.points(centres), "intersects")

    def holds(self, centres: np.ndarray) -> np.ndarray:
        return np.isin(np.arange(len(centres)), self.holding(centres)[0])

    def near(self, shape: shapely.Geometry) -> np.ndarray:
        """The polygons that touch it."""
        return self.polygons.geometries[self.polygons.query(shape, "intersects")]


def read_areas(path: Path, globe: Globe) -> Areas:
    layer = read_vector(path)
    if not len(layer.shapes):
        raise InputError(f"{path} holds no polygons")
    layer.require_polygons()
    return Areas(_names(layer), shapely.STRtree(globe.shapes(_in_degrees(layer))))


def _names(layer: VectorLayer) -> list[str]:
    text_fields = [column for column in layer.fields.values() if column.dtype == object]
    texts = layer.fields.get("name", text_fields[0] if text_fields else np.full(len(layer.shapes), None))
    return [str(number if text in (None, "") else text) for number, text in enumerate(texts, 1)]


def _in_degrees(layer: VectorLayer) -> np.ndarray:
    unit = METRES_PER_DEGREE if layer.crs.is_geographic else layer.crs.axis_info[0].unit_conversion_factor
    pieces = np.maximum(shapely.length(shapely.envelope(layer.shapes)) / _MOST_PIECES, _SHORTEST_PIECE / unit)
    shapes = layer.in_crs("OGC:CRS84", shapely.segmentize(layer.shapes, pieces))
    west, _, east, _ = shapely.bounds(shapes).T
    if not layer.crs.is_geographic:
        for index in np.flatnonzero(east - west > 180):
            shapes[index] = shapely.transform(shapes[index], _unwrapped)
    return shapely.make_valid(shapes)


def _unwrapped(points: np.ndarray) -> np.ndarray:
    return np.column_stack([np.unwrap(points[:, 0], period=360), points[:, 1]])
