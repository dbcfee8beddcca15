"""A GeoJSON layer of polygons over one GeoTIFF or several."""

import numpy as np

from jcpb_yolo.errors import InputError
from jcpb_yolo.labels.annotations import Annotation, Report, Shape
from jcpb_yolo.labels.formats.documents import Node
from jcpb_yolo.labels.formats.label_file import LabelFile
from jcpb_yolo.labels.formats.values import collect, difficulty, point_pairs, polygon

NAME = "GeoJSON"
_MOST_LONE_CLASSES = 5  # more names than this, each used once, are proper names
_CLASS_KEYS = ("class", "label", "category", "class_name", "classname", "type", "name")  # in order of preference
_DEFAULT_CRS = "OGC:CRS84"  # RFC 7946; QGIS and GDAL still write the older `crs` member for any other


def recognises(file: LabelFile) -> bool:
    return file.has_keys("type", "features")


def read(file: LabelFile, report: Report) -> list[Annotation]:
    root = file.json
    try:
        crs = Node(Node(root.get("crs", {}), "").get("properties", {}), "").get("name", _DEFAULT_CRS)
    except InputError as error:
        raise InputError(f"{root.where}: crs: {error}") from None
    features = root.items("features")
    class_key = _class_key(collect(features, _properties, Report()))

    def read_feature(node: Node) -> Shape:
        properties = Node(_properties(node), node.where)
        outline = _outline(Node(node.need("geometry", dict), ""))
        if crs == _DEFAULT_CRS and (np.abs(outline) > (360, 90)).any():
            raise InputError("the coordinates are not longitude and latitude, and the file names no crs")
        category = str(properties.need(class_key, str | int)) if class_key else 0
        return Shape(outline, category, difficulty(properties.get("difficult")), node.where)

    if features and not class_key:
        report.warnings.append(f"{root.where} has no class property among {', '.join(_CLASS_KEYS)}, so it is one class")
    return [Annotation(collect(features, read_feature, report), units=str(crs))]


def _class_key(tables: list[dict[str, object]]) -> str | None:
    keys = {key for properties in tables for key in properties}
    names = [str(properties.get("name") or "") for properties in tables]
    if not all(names) or len(set(names)) == len(names) > _MOST_LONE_CLASSES:
        keys.discard("name")
    return next((key for key in _CLASS_KEYS if key in keys), None)


def _properties(node: Node) -> dict[str, object]:
    properties = node.need("properties", dict) if node.get("properties") else {}
    return {key.lower(): value for key, value in properties.items()}


def _outline(geometry: Node) -> np.ndarray:
    kind = geometry.get("type")
    if kind not in ("Polygon", "MultiPolygon"):
        raise InputError(f"a {kind} gives no box; use polygons")
    coordinates = geometry.need("coordinates", list)
    polygons = [coordinates] if kind == "Polygon" else coordinates
    if not polygons or not all(isinstance(rings, list) and rings for rings in polygons):
        raise InputError("the polygon has no ring")
    return polygon(np.concatenate([point_pairs(rings[0]) for rings in polygons]))
