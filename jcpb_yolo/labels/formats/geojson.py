"""A GeoJSON layer of polygons over one raster or several."""

import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.labels.annotations import Annotation, Report, Shape
from jcpb_yolo.labels.class_fields import class_field_of
from jcpb_yolo.labels.formats import xview
from jcpb_yolo.labels.formats.documents import Node
from jcpb_yolo.labels.formats.label_file import LabelFile
from jcpb_yolo.labels.formats.values import collect, difficulty, point_pairs, polygon

NAME = "GeoJSON"
_DEFAULT_CRS = "OGC:CRS84"  # RFC 7946; QGIS and GDAL still write the older `crs` member for any other


def recognises(file: LabelFile) -> bool:
    return (file.has_keys("type", "features") and not xview.recognises(file)) or file.has_keys("type", "geometry")


def read(file: LabelFile, report: Report) -> list[Annotation]:
    root = file.json
    try:
        crs = Node(Node(root.get("crs", {}), "").get("properties", {}), "").get("name", _DEFAULT_CRS)
    except InputError as error:
        raise InputError(f"{root.where}: crs: {error}") from None
    return [read_features(root.items("features") if file.has_keys("features") else [root], str(crs), file, report)]


def read_features(features: list[Node], crs: str, file: LabelFile, report: Report) -> Annotation:
    """Each part of a multipolygon is an object. A feature without a geometry is none."""
    features = collect(features, lambda node: node if node.get("geometry") else None, report)
    tables = collect(features, _properties, Report())
    columns = {key: [table.get(key) for table in tables] for key in dict.fromkeys(k for own in tables for k in own)}
    field = class_field_of(columns, file.class_field, file.path) if features else None

    def read_feature(node: Node) -> list[Shape]:
        properties = Node(_properties(node), node.where)
        outlines = _outlines(Node(node.need("geometry", dict), ""))
        if crs == _DEFAULT_CRS and (np.abs(np.concatenate(outlines)) > (360, 90)).any():
            raise InputError("the coordinates are not longitude and latitude, and the file names no crs")
        category = properties.identifier(field) if field else 0
        return [Shape(outline, category, difficulty(properties.get("difficult")), node.where) for outline in outlines]

    if features and not field:
        report.warnings.append(f"{file.path} has no class property, so it is one class; class_field= names one")
    return Annotation([shape for shapes in collect(features, read_feature, report) for shape in shapes], units=crs)


def _properties(node: Node) -> dict[str, object]:
    properties = node.need("properties", dict) if node.get("properties") else {}
    return {key.lower(): value for key, value in properties.items()}


def _outlines(geometry: Node) -> list[np.ndarray]:
    kind = geometry.get("type")
    if kind not in ("Polygon", "MultiPolygon"):
        raise InputError(f"a {kind} gives no box; use polygons")
    coordinates = geometry.need("coordinates", list)
    polygons = [coordinates] if kind == "Polygon" else coordinates
    if not polygons or not all(isinstance(rings, list) and rings for rings in polygons):
        raise InputError("the polygon has no ring")
    return [polygon(point_pairs(rings[0])) for rings in polygons]
