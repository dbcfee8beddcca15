"""Areas of interest, from any vector file."""

import json
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import read_bytes

_MOST_MEGABYTES = 1024
_PIECES = 64  # of the longest side; a straight side bends in another coordinate system
# GDAL would follow these to other files or hosts.
_LINKS = re.compile(
    rb'OGRVRTDataSource|OGRWFSDataSource|WFS_Capabilities|gdal_streamed_alg|"crs"\s*:\s*\{[^}]*"(?:href|url)"', re.I
)
_LOCAL_GML = {"GML_DOWNLOAD_SCHEMA": "NO", "GML_DOWNLOAD_WFS_SCHEMA": "NO", "GML_SAVE_RESOLVED_TO": "NONE"}


class Areas(NamedTuple):
    names: list[str]
    polygons: shapely.STRtree  # in longitude and latitude

    def holding(self, outlines: np.ndarray) -> np.ndarray:
        """(2, pairs): the index of an outline, and of an area that holds its centre."""
        return self.polygons.query(shapely.points(outlines.mean(1)), "intersects")


def read_areas(path: Path) -> Areas:
    if not path.exists():
        raise InputError(f"aoi={path}: no such file")
    content = read_bytes(path, _MOST_MEGABYTES) if path.is_file() else b""
    if _LINKS.search(content):
        raise InputError(f"{path} refers to other sources, which are not followed; save its polygons in a file")
    pyogrio.set_gdal_config_options(_LOCAL_GML)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # GDAL's, about features that are then reported below
            layer = _polygon_layer(path)
            description, _, geometry, columns = pyogrio.raw.read(path.absolute(), layer, force_2d=True)
        shapes = shapely.from_wkb(geometry, on_invalid="fix")
    except (DataSourceError, DataLayerError, shapely.errors.GEOSException) as error:
        raise InputError(f"{path} can't be read as a vector file: {error}") from None
    if path.suffix.lower() in {".geojson", ".json"}:
        _require_every_feature(path, content, len(shapes))
    if not np.isfinite(shapely.get_coordinates(shapes)).all():
        raise InputError(f"{path} has a coordinate that is not a finite number")
    if not len(shapes):
        raise InputError(f"{path} holds no polygons")
    shapes = shapely.make_valid(shapes)
    for number, shape in enumerate(shapes, 1):
        if shape is None or not shape.area:
            kind = "has no geometry" if shape is None else f"is a {shape.geom_type} with no area"
            raise InputError(f"{path}: feature {number} {kind}; aoi= takes polygons")
    fields = dict(zip(map(str.lower, description["fields"]), columns, strict=True))
    texts = fields.get("name", next((column for column in columns if column.dtype == object), [None] * len(shapes)))
    names = [str(number if text in (None, "") else text) for number, text in enumerate(texts, 1)]
    return Areas(names, shapely.STRtree(_in_degrees(shapes, description["crs"], path)))


def densified(shapes: np.ndarray) -> np.ndarray:
    return shapely.segmentize(shapes, shapely.length(shapely.envelope(shapes)) / (4 * _PIECES))


def _require_every_feature(path: Path, content: bytes, count: int) -> None:
    """GDAL skips a feature whose type is misspelt, without a word."""
    features = []
    with suppress(ValueError):  # GDAL also reads what is not strictly JSON
        features = json.loads(content).get("features", [])
    if len(features) > count:
        raise InputError(f'{path}: only {count} of its features have the "type": "Feature" that GeoJSON requires')


def _polygon_layer(path: Path) -> str:
    layers = [(name, kind) for name, kind in pyogrio.list_layers(path.absolute()) if kind]
    likely = [name for name, kind in layers if "Polygon" in kind] or [name for name, _ in layers]
    if len(likely) != 1:
        raise InputError(f"{path} has {len(likely)} layers with shapes {likely}; save the one that you mean by itself")
    return str(likely[0])


def _in_degrees(shapes: np.ndarray, crs: str | None, path: Path) -> np.ndarray:
    if not crs or CRS(crs).name.startswith("Undefined"):
        raise InputError(f"{path} has no coordinate system; a shapefile keeps it in its .prj file")
    if CRS(crs).is_geographic and (np.abs(shapely.total_bounds(shapes)) > (360, 90, 360, 90)).any():
        raise InputError(f"{path} names no coordinate system for its numbers, which are not longitude and latitude")
    try:
        transformer = Transformer.from_crs(crs, "OGC:CRS84", always_xy=True)
        moved = shapely.transform(
            densified(shapes),
            lambda points: np.column_stack(transformer.transform(points[:, 0], points[:, 1], errcheck=True)),
        )
    except ProjError as error:
        raise InputError(f"{path} can't be placed on the Earth: {error}") from None
    return shapely.make_valid(moved)
