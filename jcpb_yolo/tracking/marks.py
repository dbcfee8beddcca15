"""Lines and zones, as drawn on a frame in GeoJSON or LabelMe JSON."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import shapely

from jcpb_yolo.errors import InputError
from jcpb_yolo.files import Document, read_text
from jcpb_yolo.imagery.windows import Size

_MOST_MEGABYTES = 256  # LabelMe holds the frame too
_LEAST_EXTENT = 2  # px
_KINDS = {"line": "line", "linestrip": "line", "LineString": "line", "MultiLineString": "line"}
_KINDS |= dict.fromkeys(("polygon", "rectangle", "rotation", "Polygon", "MultiPolygon"), "zone")


@dataclass(frozen=True)
class Mark:
    kind: str  # line or zone
    name: str
    shape: shapely.Geometry

    @property
    def border(self) -> shapely.Geometry:
        return self.shape.boundary if self.kind == "zone" else self.shape

    @cached_property
    def actions(self) -> tuple[str, str]:
        """A zone's, or the ways across a line on the frame: to the right of how it was drawn, and to the left."""
        if self.kind == "zone":
            return "enter", "exit"
        points = shapely.get_coordinates(self.shape)
        x, y = points[-1] - points[0]
        if abs(x) >= abs(y):
            return ("down", "up") if x > 0 else ("up", "down")
        return ("left", "right") if y > 0 else ("right", "left")


@dataclass(frozen=True)
class Drawing:
    path: Path
    marks: list[Mark]
    size: Size | None  # of the picture that it was drawn on, if the file says

    def on_frame(self, size: Size) -> list[Mark]:
        gain = np.divide(size, self.size or size)
        if abs(gain[0] / gain[1] - 1) > 0.01:
            raise InputError(f"{self.path} was drawn on a picture of {self.size}, and the video's frames are {size}")
        if shapely.total_bounds([mark.shape for mark in self.marks])[3] <= 0:  # a GIS has y upward from the top
            gain = gain * (1, -1)
        marks = [replace(mark, shape=shapely.transform(mark.shape, lambda xy: xy * gain)) for mark in self.marks]
        for mark in marks:
            if mark.shape.length < _LEAST_EXTENT:
                cause = "is under 2 px long; give it in a frame's pixels, not in degrees or shares"
            elif not mark.shape.intersects(shapely.box(0, 0, *size)):
                cause = f"misses the frame of {size[0]}x{size[1]} px: it lies at {mark.shape.bounds}"
            else:
                continue
            raise InputError(f"{self.path}: the {mark.kind} '{mark.name}' {cause}")
        return marks


def read_drawing(path: Path, kind: str) -> Drawing:
    """The marks of one `kind`, so that one file can hold both."""
    if not path.is_file():
        raise InputError(f"{kind}s={path}: no such file")
    try:
        content = json.loads(read_text(path, _MOST_MEGABYTES))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from None
    marks: list[Mark] = []
    try:
        is_labelme = "shapes" in content
        for type_name, name, shape in (_labelme_shapes if is_labelme else _geojson_shapes)(content):
            if type_name not in _KINDS:
                raise InputError(f"{path}: '{name or len(marks) + 1}' is a {type_name}; expected a line or a polygon")
            if _KINDS[type_name] == kind:
                marks.append(Mark(kind, str(f"{kind} {len(marks) + 1}" if name in (None, "") else name).strip(), shape))
        width = int(content.get("imageWidth") or 0)
        height = int(content.get("imageHeight") or 0)
    except InputError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, shapely.errors.ShapelyError) as error:
        raise InputError(f"{path} is neither valid GeoJSON nor LabelMe JSON: {error!r}") from None
    if not marks:
        raise InputError(f"{path} holds no {'lines' if kind == 'line' else 'polygons'}")
    for index, mark in enumerate(marks):
        if not mark.shape.is_valid:
            raise InputError(f"{path}: the {kind} '{mark.name}' is not valid: {shapely.is_valid_reason(mark.shape)}")
        if any(mark.name == earlier.name for earlier in marks[:index]):
            raise InputError(f"{path}: two {kind}s are called '{mark.name}'; give each its own name")
    return Drawing(path, marks, (width, height) if width and height else None)


def _labelme_shapes(content: Document) -> Iterator[tuple[str, object, shapely.Geometry]]:
    for entry in content["shapes"]:
        type_name = entry.get("shape_type") or "polygon"
        points = np.array(entry["points"], float)
        if type_name == "rectangle":
            yield type_name, entry.get("label"), shapely.box(*points.min(0), *points.max(0))
        else:
            build = {"line": shapely.LineString, "zone": shapely.Polygon}.get(_KINDS.get(type_name, ""))
            yield type_name, entry.get("label"), build and build(points)


def _geojson_shapes(content: Document) -> Iterator[tuple[str, object, shapely.Geometry]]:
    for feature in content["features"] if content["type"] == "FeatureCollection" else [content]:
        properties = {key.lower(): value for key, value in (feature.get("properties") or {}).items()}
        name = next((properties[key] for key in ("name", "label", "id") if properties.get(key) is not None), None)
        shape = shapely.force_2d(shapely.geometry.shape(feature.get("geometry", feature)))
        yield shape.geom_type, name, shape
