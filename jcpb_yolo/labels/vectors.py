"""Reading polygons and their fields from any vector file on this disk."""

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
from pyproj.exceptions import CRSError, ProjError

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import read_bytes
from jcpb_yolo.labels.class_fields import class_field_of

PARQUET_SUFFIXES = {".parquet", ".geoparquet"}
_MOST_MEGABYTES = 1024
# GDAL would follow these to other files or hosts.
_LINKS = re.compile(
    rb'OGRVRTDataSource|OGRWFSDataSource|WFS_Capabilities|gdal_streamed_alg|"crs"\s*:\s*\{[^}]*"(?:href|url)"', re.I
)
_LOCAL_GML = {"GML_DOWNLOAD_SCHEMA": "NO", "GML_DOWNLOAD_WFS_SCHEMA": "NO", "GML_SAVE_RESOLVED_TO": "NONE"}


class VectorLayer(NamedTuple):
    path: Path
    shapes: np.ndarray  # None for a feature without a geometry
    fields: dict[str, np.ndarray]  # by their names in lower case
    crs: CRS

    def in_crs(self, crs: CRS | str, shapes: np.ndarray | None = None) -> np.ndarray:
        """Its shapes, or these that are in its coordinate system."""
        try:
            transformer = Transformer.from_crs(self.crs, crs, always_xy=True)
            return shapely.transform(
                self.shapes if shapes is None else shapes,
                lambda points: np.column_stack(transformer.transform(points[:, 0], points[:, 1], errcheck=True)),
            )
        except ProjError as error:
            raise InputError(f"{self.path} can't be placed on the Earth: {error}") from None

    def require_polygons(self, may_be_missing: bool = False) -> None:
        for index in np.flatnonzero(~(shapely.area(self.shapes) > 0)):
            shape = self.shapes[index]
            if shape is None and may_be_missing:
                continue
            kind = "has no geometry" if shape is None else f"is a {shape.geom_type} with no area"
            raise InputError(f"{self.path}: feature {index + 1} {kind}; expected polygons")

    def class_names(self, field: str | None) -> list[str] | None:
        """Each feature's class, from `field` or one of the usual fields. None if it has none of those."""
        field = class_field_of({name: column.tolist() for name, column in self.fields.items()}, field, self.path)
        if field is None:
            return None
        names = [_as_text(value) for value in self.fields[field].tolist()]
        for number, (name, shape) in enumerate(zip(names, self.shapes, strict=True), 1):
            if not name and shape is not None:
                raise InputError(f"{self.path}: feature {number} has no {field}")
        return names


def read_vector(path: Path) -> VectorLayer:
    if not path.exists():
        raise InputError(f"{path}: no such file")
    read = _read_parquet if path.suffix.lower() in PARQUET_SUFFIXES else _read_with_gdal
    geometry, fields, crs = read(path)
    try:
        shapes = shapely.from_wkb(geometry, on_invalid="fix")
    except shapely.errors.GEOSException as error:
        raise InputError(f"{path} can't be read as a vector file: {error}") from None
    if not np.isfinite(shapely.get_coordinates(shapes)).all():
        raise InputError(f"{path} has a coordinate that is not a finite number")
    if crs is None or crs.name.startswith("Undefined"):
        raise InputError(f"{path} has no coordinate system; a shapefile keeps it in its .prj file")
    if crs.is_geographic and len(shapes) and (np.abs(shapely.total_bounds(shapes)) > (360, 90, 360, 90)).any():
        raise InputError(f"{path} names no coordinate system for its numbers, which are not longitude and latitude")
    is_invalid = ~shapely.is_valid(shapes)
    shapes[is_invalid] = shapely.make_valid(shapes[is_invalid])
    return VectorLayer(path, shapes, {name.lower(): column for name, column in fields.items()}, crs)


def _read_with_gdal(path: Path) -> tuple[np.ndarray, dict[str, np.ndarray], CRS | None]:
    content = read_bytes(path, _MOST_MEGABYTES) if path.is_file() else b""
    if _LINKS.search(content):
        raise InputError(f"{path} refers to other sources, which are not followed; save its polygons in a file")
    pyogrio.set_gdal_config_options(_LOCAL_GML)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # GDAL's, about features that are then reported
            description, _, geometry, columns = pyogrio.raw.read(path.absolute(), _polygon_layer(path), force_2d=True)
    except (DataSourceError, DataLayerError) as error:
        raise InputError(f"{path} can't be read as a vector file: {error}") from None
    if path.suffix.lower() in {".geojson", ".json"}:
        _require_every_feature(path, content, len(geometry))
    crs = CRS(description["crs"]) if description["crs"] else None
    return geometry, dict(zip(description["fields"], columns, strict=True)), crs


def _read_parquet(path: Path) -> tuple[np.ndarray, dict[str, np.ndarray], CRS | None]:
    import pyarrow as pa
    from pyarrow import parquet

    try:
        table = parquet.read_table(path)
        geo = json.loads(table.schema.metadata[b"geo"])
        crs = geo["columns"][geo["primary_column"]].get("crs", "OGC:CRS84")
        fields = {name: table[name].to_numpy() for name in table.column_names}
        return fields.pop(geo["primary_column"]), fields, CRS(crs) if crs else None
    except (pa.ArrowException, LookupError, TypeError, ValueError, CRSError) as error:
        raise InputError(f"{path} can't be read as GeoParquet: {error}") from None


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


def _as_text(value: object) -> str:
    """GDAL gives a column of whole numbers as floats if any is missing."""
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{value:g}"
    return "" if value is None else str(value).strip()
